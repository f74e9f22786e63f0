"""Fuzzes a framework, saves each distinct finding, and has mpmath confirm it.

The exit status is 1 if a finding is not confirmed, since halfulp may then be at fault.
"""

import argparse
import collections
import contextlib
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import halfulp as hu
from halfulp.fuzzing import Campaign
from halfulp.fuzzing.campaign import merged
from halfulp.fuzzing.worker import Worker

from .confirm import Status, confirm, is_shared

OUTCOMES = ("passed", "failed", "convention", "inconclusive", "unsupported")
#: What a case may take.
SECONDS = 60


class Settings(NamedTuple):
    profile: str | None = None
    has_gradients: bool = True
    #: The cases that are saved together.
    shard: int = 500
    #: The backend whose program it is given.
    source: str | None = None


SETTINGS = {
    "jax": Settings("jax"),
    # It flushes subnormals too.
    "iree": Settings("jax", shard=50, source="jax"),
    "onnxruntime": Settings(has_gradients=False),
}


def shards(arguments: argparse.Namespace, settings: Settings, folder: Path) -> Iterator[Campaign]:
    for first in range(0, arguments.cases, settings.shard):
        count = min(settings.shard, arguments.cases - first)
        path = folder / f"seed-{arguments.seed}-cases-{first}-{first + count - 1}.pickle"
        if arguments.resume and path.exists():
            yield pickle.loads(path.read_bytes())
            continue
        shard = hu.fuzz_backend(
            arguments.backend,
            seed=arguments.seed,
            first=first,
            cases=count,
            profile=settings.profile,
            timeout=SECONDS,
        )
        unfinished = path.with_suffix(".part")
        unfinished.write_bytes(pickle.dumps(shard))
        unfinished.replace(path)
        print(f"{first + count:,} of {arguments.cases:,} cases", file=sys.stderr)
        yield shard


def confirm_each(campaign: Campaign, backend: str, settings: Settings, saved_as: Path) -> list[Status]:
    """Prints the findings."""
    statuses = []
    with Worker(backend, SECONDS) as worker, contextlib.ExitStack() as stack:
        source = settings.source and stack.enter_context(Worker(settings.source, SECONDS))
        for finding in campaign.findings:
            opinion = confirm(worker, finding, settings.profile, settings.has_gradients)
            folder = f"{saved_as}-case-{finding.number}"
            finding.save(folder)
            print(f"{finding.text()}\n  {opinion.status}: {opinion.detail}")
            if source:
                shared = is_shared(source, finding, settings.profile)
                print(f"  {settings.source} {'fails it too' if shared else 'does not fail it'}")
            print(f"  saved in {folder}\n", flush=True)
            statuses.append(opinion.status)
    return statuses


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev campaign", description=__doc__)
    parser.add_argument("backend", choices=hu.backends.BACKENDS)
    parser.add_argument("--cases", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="take the cases that an earlier run has saved")
    parser.add_argument("--out", type=Path, default=Path("build-campaign"), help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.cases < 1 or arguments.seed < 0:
        parser.error("--cases must be positive, and --seed at least 0")
    settings, folder = SETTINGS.get(arguments.backend, Settings()), arguments.out / arguments.backend
    # JAX compiles each operator once for each shape, which is most of a campaign's time.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(arguments.out.resolve() / "xla-cache"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        campaign = merged(shards(arguments, settings, folder))
        statuses = confirm_each(campaign, arguments.backend, settings, folder / f"seed-{arguments.seed}")
    except (hu.Error, OSError) as error:
        parser.exit(2, f"{error}\n")

    counts = {"cases": arguments.cases} | {each: campaign.outcomes.get(each, 0) for each in OUTCOMES}
    counts["distinct findings"] = len(statuses)
    print(f"| backend | {' | '.join(counts)} |")
    print(f"| {arguments.backend} | {' | '.join(f'{count:,}' for count in counts.values())} |")
    print(", ".join(f"{count} {status}" for status, count in collections.Counter(statuses).most_common()))
    return int(not {Status.confirmed, Status.repeated}.issuperset(statuses))


if __name__ == "__main__":
    sys.exit(main())
