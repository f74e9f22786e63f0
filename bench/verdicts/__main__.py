"""How often halfulp flags honest and faulty results, beside the usual rules on the same cases.

The exit status is 1 if an honest result does not pass.
"""

import argparse
import sys
from pathlib import Path

from . import reports, tables
from .campaign import KERNEL_TABLES, print_kernel_tables
from .families import FAMILIES
from .family import DTYPES

TABLES = ["dumps", *KERNEL_TABLES, "reports"]


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev verdicts", description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=TABLES, default=TABLES, metavar="NAME", help=", ".join(TABLES))
    add(
        "--families",
        nargs="+",
        choices=FAMILIES,
        default=list(FAMILIES),
        metavar="NAME",
        help=", ".join(FAMILIES),
    )
    add("--dtypes", nargs="+", choices=DTYPES)
    add("--kernels", nargs="+", default=["*"], metavar="PATTERN", help="only the kernels with such names")
    add("--seed", type=int, default=0, help="of the kernels' inputs, and of check")
    add("--jobs", type=int, default=1, help="how many families are judged at once")
    add("--thorough", action="store_true", help="take no samples: every fault in every spelling, every floor")
    add("-v", "--verbose", action="store_true", help="print each trial, with ! where halfulp is wrong")
    add("--faults", type=int, default=12, help="for the dumps: how many of each kind, in each network")
    add(
        "--models",
        type=Path,
        help="judge only dumps, of the folders here with model.onnx and inputs.safetensors",
    )
    add("--minilm", action="store_true", help="download MiniLM, and time its check instead")
    return parser.parse_args()


def print_reports(seed: int) -> int:
    found = {name: list(reports.complaints(name, seed)) for name in reports.REPORTS}
    rows = (
        [name, reports.REPORTS[name]().source, "; ".join(each) or "holds"] for name, each in found.items()
    )
    tables.print_table(["replayed", "report on GitHub", "outcome"], rows)
    return sum(each.startswith("false alarm") for part in found.values() for each in part)


def main() -> int:
    options, false_alarms = parsed(), 0
    if options.minilm or options.models or "dumps" in options.tables:
        # onnxruntime takes seconds to load, and the other tables do not need it.
        from . import dump_table, minilm

        if options.minilm:
            return int(minilm.print_times() > 0)
        false_alarms += dump_table.print_dumps(options.models, options.faults)
    if not options.models:
        false_alarms += print_kernel_tables(options)
        false_alarms += print_reports(options.seed) if "reports" in options.tables else 0
    return int(false_alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
