"""Prints the table of docs/quantised.md. The exit status is 1 if an outcome is not the expected one."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

from . import fused, quantised
from .case import Case, Outcome, faulty, honest

SOURCES = (quantised.cases, fused.cases)


def cell(outcome: Outcome, words: str) -> str:
    return words if outcome.as_expected else f"**unexpected:** {words}"


def honest_cell(outcome: Outcome) -> str:
    report = outcome.report
    hidden = max(each.smallest_visible for each in report.findings)
    worth = f", hides {hidden:.2g}" if report.verdict.passed else ""
    return cell(outcome, f"{report.verdict}{worth}, {outcome.seconds:.1f} s")


def print_row(case: Case, verbose: bool) -> bool:
    passes = [honest(case), honest(case, intermediates=False)]
    faults = {name: faulty(case, fault) for name, fault in case.faults.items()}
    found = "; ".join(cell(each, f"{name}: {each.report.verdict}") for name, each in faults.items())
    print(f"| {case.label} | {' | '.join(map(honest_cell, passes))} | {found} |", flush=True)
    outcomes = [*passes, *faults.values()]
    for outcome in outcomes:
        if verbose or not outcome.as_expected:
            print(outcome.report, file=sys.stderr)
    return all(outcome.as_expected for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev deployed", description=__doc__)
    parser.add_argument("words", nargs="*", help="judge only the models whose label has one of these")
    parser.add_argument("--verbose", action="store_true", help="print every report")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # the quantisers' advice
    print("| model | with intermediates | from its outputs | planted faults |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        results = [
            print_row(case, arguments.verbose)
            for cases in SOURCES
            for case in cases(Path(folder))
            if any(word in case.label for word in arguments.words or [""])
        ]
    if not results:
        parser.error(f"no label has any of {arguments.words}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
