"""Interleaved timing."""

import dataclasses
import math
import statistics
import time

from .rows import Call, Contenders

#: A sample is as many calls as fill this many seconds.
SAMPLE_SECONDS = 0.015
#: Long calls vary little, so three samples are enough once they add up to this.
ENOUGH_SECONDS = 2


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


def has_enough(seconds: list[float], rounds: int) -> bool:
    return len(seconds) >= rounds or (len(seconds) >= 3 and sum(seconds) >= ENOUGH_SECONDS)


def time_together(contenders: Contenders, rounds: int) -> dict[str, Timing]:
    """Each round takes one sample of every contender, so that drift in the machine meets them all alike."""
    counts = {}
    samples: dict[str, list[float]] = {}
    for name, call in contenders.items():
        _wait_until_idle()
        call()  # may compile, or allocate
        once = _seconds_per_call(call, 1)
        counts[name] = math.ceil(SAMPLE_SECONDS / once)
        samples[name] = [once] if counts[name] == 1 else []
    for _ in range(rounds):
        for name, call in contenders.items():
            if has_enough(samples[name], rounds):
                continue
            _wait_until_idle()
            if counts[name] > 1:
                call()  # wakes the threads and fills the caches
            samples[name].append(_seconds_per_call(call, counts[name]))
    timings = {}
    for name, seconds in samples.items():
        lower, median, upper = statistics.quantiles(seconds, n=4, method="inclusive")
        timings[name] = Timing(median, (upper - lower) / 2 / median)
    return timings
