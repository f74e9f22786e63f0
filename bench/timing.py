"""Interleaved timing."""

import dataclasses
import math
import statistics
import time

from .rows import Call, Contenders

#: A sample is as many calls as fill this many seconds.
SAMPLE_SECONDS = 0.015


@dataclasses.dataclass(frozen=True)
class Timing:
    #: Seconds for one call.
    median: float
    #: Half the interquartile range, over the median.
    spread: float


def _wait_until_idle() -> None:
    """Each library's threads spin for a while after its work, and would slow the next library down."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def _seconds_per_call(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def time_together(contenders: Contenders, rounds: int) -> dict[str, Timing]:
    """Each round takes one sample of every contender, so that drift in the machine meets them all alike."""
    counts = {}
    for name, call in contenders.items():
        _wait_until_idle()
        call()  # may compile, or allocate
        counts[name] = math.ceil(SAMPLE_SECONDS / _seconds_per_call(call, 1))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            _wait_until_idle()
            if counts[name] > 1:
                call()  # wakes the threads and fills the caches
            samples[name].append(_seconds_per_call(call, counts[name]))
    timings = {}
    for name, seconds in samples.items():
        lower, median, upper = statistics.quantiles(seconds, n=4, method="inclusive")
        timings[name] = Timing(median, (upper - lower) / 2 / median)
    return timings
