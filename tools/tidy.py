"""Runs clang-tidy on the given files, but for those that have passed as they and their includes are now."""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATABASE = ROOT / "build-lint/compile_commands.json"
#: One empty file for each pass. Checkouts share it, as they do ccache's.
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "halfulp/tidy"
TIDY = ["clang-tidy-22", "-p", "build-lint", "--quiet"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


@functools.cache
def digest_of(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def keys() -> dict[Path, str]:
    """A digest of all that decides the outcome, for each file that the build compiles and Clang can scan."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads(DATABASE.read_text()):
        commands.setdefault(Path(entry["file"]), []).append(entry["command"])
    scan = output_of("clang-scan-deps-22", "-compilation-database", DATABASE, "-format", "experimental-full")
    reads: dict[Path, set[str]] = {}
    for unit in json.loads(scan)["translation-units"]:
        for command in unit["commands"]:
            reads.setdefault(Path(command["input-file"]), set()).update(command["file-deps"])
    tool = [TIDY, output_of(TIDY[0], "--version")]

    def key(source: Path) -> str:
        settings = [each for folder in source.parents for each in folder.glob(".clang-tidy")]
        facts = [tool, commands[source], sorted(map(digest_of, [*settings, *reads[source]]))]
        return hashlib.sha256(repr(facts).replace(str(ROOT), "").encode()).hexdigest()

    return {source: key(source) for source in reads}


def passes(source: Path, key: str | None) -> bool:
    if subprocess.run([*TIDY, source], cwd=ROOT, check=False).returncode != 0:
        return False
    if key:
        (PASSED / key).touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    known, sources = keys(), [Path(name).resolve() for name in sys.argv[1:]]
    changed = [each for each in sources if each not in known or not (PASSED / known[each]).exists()]
    print(f"clang-tidy: {len(changed)} of {len(sources)} files have not passed as they are", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(passes, changed, map(known.get, changed)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
