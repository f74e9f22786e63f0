"""Prints the tables of docs/speed.md."""

import argparse
import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .rows import EXACT, Contenders, Goal, Table
from .timing import Timing, time_together


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", description="Times halfulp beside PyTorch, onnxruntime and JAX."
    )
    parser.add_argument(
        "patterns",
        nargs="*",
        type=re.compile,
        metavar="PATTERN",
        help='only the rows whose "table: row" has one of these regular expressions',
    )
    parser.add_argument("--list", action="store_true", help="print the names of the rows, and stop")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="COLUMN", help='such as JAX or "exact AVX2"'
    )
    parser.add_argument(
        "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores"
    )
    parser.add_argument(
        "--rounds", type=int, default=7, help="samples of each contender; fewer of a slow one (default: 7)"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 2 or not 1 <= arguments.threads <= len(os.sched_getaffinity(0)):
        parser.error("give at least 2 rounds, and from 1 thread to as many as there are cores")
    return arguments


def _machine(threads: int) -> str:
    import halfulp

    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("torch", "onnxruntime", "jax")
    )
    processor = found[1] if found else platform.machine()
    return f"{processor}, {halfulp.available_kernels()[0]}, {threads} threads; {peers}"


def _print_row(cells: Sequence[str], heading: bool = False) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
    if heading:
        print("|---" + "|--:" * (len(cells) - 1) + "|")


def _milliseconds(timing: Timing | None) -> str:
    if timing is None:
        return ""
    time = timing.median * 1e3
    return (f"{time:.3g}" if time < 999 else f"{time:.0f}") + f" ±{timing.spread:.0%}"


def _ratio(goal: Goal, timings: dict[str, Timing]) -> str:
    baselines = [timings[name].median for name in goal.baselines if name in timings]
    if not baselines or goal.subject not in timings:
        return ""
    ratio = timings[goal.subject].median / min(baselines)
    return f"**{ratio:.2f}** (miss)" if goal.limit and ratio > goal.limit else f"{ratio:.2f}"


def _tier_shares(contenders: Contenders) -> list[str]:
    import halfulp

    tiers = halfulp.TierCounts()
    contenders[EXACT](tiers=tiers)
    total = max(tiers.first + tiers.second + tiers.last, 1)
    return [f"{100 * count / total:.3g}%" for count in (tiers.second, tiers.last)]


def _run(table: Table, arguments: argparse.Namespace) -> None:
    print(f"\n### {table.name}\n")
    columns: list[str] = []
    for row in table.rows:
        contenders = row.prepare(arguments.threads)
        shares = _tier_shares(contenders)
        contenders = {name: call for name, call in contenders.items() if name not in arguments.skip}
        timings = time_together(contenders, arguments.rounds)
        if not columns:
            columns = list(contenders)
            goals = [goal.title + (f" (≤ {goal.limit:.3g})" if goal.limit else "") for goal in table.goals]
            _print_row(["ms", *columns, *goals, "second tier", "last tier"], heading=True)
        times = [_milliseconds(timings.get(name)) for name in columns]
        _print_row([row.name, *times, *(_ratio(goal, timings) for goal in table.goals), *shares])
        del contenders  # before the next model is loaded


def main() -> None:
    arguments = _arguments()
    # JAX takes its number of threads from the cores that the process may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    import torch

    from . import attention, checking, composites, graphs, memory, models, operations, scaling

    torch.set_num_threads(arguments.threads)

    def wanted(table: str, row: str) -> bool:
        name = f"{table}: {row}"
        matches = not arguments.patterns or any(pattern.search(name) for pattern in arguments.patterns)
        if matches and arguments.list:
            print(name)
        return matches and not arguments.list

    tables = [
        Table(table.name, table.goals, [row for row in table.rows if wanted(table.name, row.name)])
        for module in (models, checking, operations, composites, attention, graphs)
        for table in module.tables()
    ]
    memory_rows = [name for name in memory.ROWS if wanted("Peak memory", name)]
    scaling_rows = [name for name in scaling.ROWS if wanted("Cost scaling", name)]
    if arguments.list:
        return
    if not memory_rows and not scaling_rows and not any(table.rows for table in tables):
        raise SystemExit("no row matches; ./dev bench --list prints their names")
    print(_machine(arguments.threads))
    for table in tables:
        if table.rows:
            _run(table, arguments)
    if scaling_rows:
        print("\n### Cost scaling\n")
        _print_row(["work", *scaling.COLUMNS], heading=True)
        for name in scaling_rows:
            _print_row([name, *scaling.figures(name, arguments.rounds)])
    if memory_rows:
        print("\n### Peak memory\n")
        _print_row(["MB", *memory.COLUMNS], heading=True)
        for name in memory_rows:
            _print_row([name, *memory.figures(name, arguments.threads)])


if __name__ == "__main__":
    main()
