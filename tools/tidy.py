"""Runs clang-tidy on the units that compile the given files, but for those that have passed as they are."""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATABASE = ROOT / "build/compile_commands.json"
#: One empty file for each pass. Checkouts share it, as they do ccache's.
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "halfulp/tidy"
TIDY = ["clang-tidy-22", "-p", "build", "--quiet"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


def digest_of(content: bytes) -> str:
    """The same in any checkout, though commands and united files hold its path."""
    return hashlib.sha256(content.replace(os.fsencode(ROOT), b"")).hexdigest()


@functools.cache
def digest_of_file(path: Path) -> str:
    return digest_of(path.read_bytes())


def files_read() -> dict[Path, set[Path]]:
    """By each unit that the build compiles and Clang can scan."""
    scan = output_of("clang-scan-deps-22", "-compilation-database", DATABASE, "-format", "experimental-full")
    reads: dict[Path, set[Path]] = {}
    for unit in json.loads(scan)["translation-units"]:
        for command in unit["commands"]:
            reads.setdefault(Path(command["input-file"]), set()).update(map(Path, command["file-deps"]))
    return reads


def keys(reads: dict[Path, set[Path]]) -> dict[Path, str]:
    """For each unit, a digest of all that decides the outcome."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads(DATABASE.read_text()):
        commands.setdefault(Path(entry["file"]), []).append(entry["command"])
    tool = [TIDY, output_of(TIDY[0], "--version")]

    def key(unit: Path) -> str:
        settings = [each for folder in unit.parents for each in folder.glob(".clang-tidy")]
        facts = [tool, commands[unit], sorted(map(digest_of_file, [*settings, *reads[unit]]))]
        return digest_of(repr(facts).encode())

    return {unit: key(unit) for unit in reads}


def passes(unit: Path, key: str | None) -> bool:
    if subprocess.run([*TIDY, unit], cwd=ROOT, check=False).returncode != 0:
        return False
    if key:
        (PASSED / key).touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    sources = {Path(name).resolve() for name in sys.argv[1:]}
    reads = {unit: files for unit, files in files_read().items() if files & sources}
    known = keys(reads)
    # A file that is in no unit is read alone, every time.
    units = [*reads, *sources.difference(*reads.values())]
    changed = [each for each in units if each not in known or not (PASSED / known[each]).exists()]
    print(f"clang-tidy: {len(changed)} of {len(units)} units have not passed as they are", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(passes, changed, map(known.get, changed)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
