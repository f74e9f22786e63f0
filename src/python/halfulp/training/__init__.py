"""Training whose bits depend on no machine, count of workers or order. docs/training.md is the manual."""

from .accumulator import GradientAccumulator
from .optimizers import Adam, AdamW, Sgd
from .seed import Seed
from .state import Training, digest

__all__ = ["Adam", "AdamW", "GradientAccumulator", "Seed", "Sgd", "Training", "digest"]
