"""The command line's tests run the built program: build/halfulp, or $HALFULP."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("HALFULP", ROOT / "build" / "halfulp")).resolve()
