"""What one run gives."""

import dataclasses
from collections.abc import Mapping

from ..arrays import Array


@dataclasses.dataclass(frozen=True)
class Trace:
    #: In the order of computation. No later run writes to them.
    tensors: Mapping[str, Array]
    outputs: frozenset[str]
