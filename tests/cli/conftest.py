"""The command line's tests run the built program: build/halfulp, or $HALFULP."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("HALFULP", ROOT / "build" / "halfulp")).resolve()


@pytest.fixture
def halfulp(tmp_path):
    """Runs the program in the test's folder, and checks its exit status unless `status` is None.

    `caps` maps `resource` limits to the values that the program runs under.
    """

    def run(*arguments, status=0, caps=None, **options):
        def apply_caps():
            for kind, value in caps.items():
                resource.setrlimit(kind, (value, value))

        done = subprocess.run(
            [PROGRAM, *map(str, arguments)],
            **{"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
            encoding="utf-8",
            timeout=300,
            preexec_fn=apply_caps if caps else None,
        )
        assert status is None or done.returncode == status, (done.returncode, done.stdout, done.stderr)
        return done

    return run
