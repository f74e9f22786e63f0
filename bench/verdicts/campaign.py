"""Runs the trials of the chosen families, and prints their tables."""

import argparse
import fnmatch
import functools
import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from . import tables
from .families import FAMILIES
from .family import DTYPES
from .trials import Examination, Trial


class Table(NamedTuple):
    trials: Callable[[Examination, Callable[[str], bool]], Iterator[Trial]]
    show: Callable[[list[Trial]], None]
    dtypes: tuple[str, ...]
    #: Whether a family takes only one of the dtypes, unless the run is thorough or they were asked for.
    alternates: bool = False


NARROW = ("bf16", "f16")
KERNEL_TABLES = {
    "kernels": Table(Examination.kernels, tables.print_kernels, (*NARROW, "f32")),
    "spellings": Table(Examination.other_spellings, tables.print_spellings, NARROW, alternates=True),
    "fused": Table(Examination.demanding_fused, tables.print_fused, NARROW, alternates=True),
    "diagnosis": Table(Examination.faults, tables.print_diagnosis, (*NARROW, "f32")),
    "floors": Table(Examination.floors, tables.print_floors, (*NARROW, "f32")),
}


def examine(options: argparse.Namespace, job: tuple[str, str]) -> dict[str, list[Trial]]:
    """One family in one dtype, for each table that takes it."""
    name, dtype = job
    torch.set_num_threads(1)
    examination = functools.cache(lambda: Examination(name, dtype, options.seed, options.thorough))
    turn = NARROW[(list(FAMILIES).index(name) + options.seed) % 2]
    found: dict[str, list[Trial]] = {}
    printed: set[str] = set()
    for title, table in KERNEL_TABLES.items():
        skips = table.alternates and dtype != turn and not (options.thorough or options.dtypes)
        if title not in options.tables or dtype not in table.dtypes or skips:
            continue
        for trial in table.trials(
            examination(), lambda kernel: any(fnmatch.fnmatch(kernel, each) for each in options.kernels)
        ):
            found.setdefault(title, []).append(trial)
            if options.verbose and trial.label not in printed:
                printed.add(trial.label)
                print(trial, flush=True)
    return found


def print_kernel_tables(options: argparse.Namespace) -> int:
    """Returns the number of false alarms."""
    jobs, work = (
        itertools.product(options.families, options.dtypes or DTYPES),
        functools.partial(examine, options),
    )
    if options.jobs > 1:
        # A fork would inherit the frameworks' locks without their threads.
        with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
            parts = pool.map(work, jobs, chunksize=1)
    else:
        parts = list(map(work, jobs))
    false_alarms = 0
    for title, table in KERNEL_TABLES.items():
        if trials := [trial for part in parts for trial in part.get(title, [])]:
            table.show(trials)
            false_alarms += sum(trial.is_false_alarm for trial in trials)
    return false_alarms
