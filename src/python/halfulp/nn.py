from typing import Literal

from .ops import *  # noqa: F403

Reduction = Literal["none", "mean", "sum"]
