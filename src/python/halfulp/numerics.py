"""Which arithmetic a run uses, and how it is carried out."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Literal, TypeAlias, TypedDict, get_args

from . import _core
from .arrays import DTypeLike, dtype_name
from .errors import DTypeError, RangeError, position_of

#: "native", "tf32", or a floating-point dtype in any spelling.
Format: TypeAlias = DTypeLike
Order: TypeAlias = Literal["sequential", "pairwise", "lanes", "split_k"]
Rounding: TypeAlias = Literal["nearest", "truncate", "stochastic"]
Unit: TypeAlias = Literal["v100", "a100", "ada", "h100", "b200", "mi100", "mi250", "mi300", "vdpbf16ps"]
Addend: TypeAlias = Literal["last", "first"]
Kinks: TypeAlias = Literal["pytorch", "jax"]
TierCounts = _core.TierCounts


@dataclasses.dataclass(frozen=True)
class Ideal:
    """The whole graph in real arithmetic. What `max_bits` of precision do not settle is uncertified."""

    max_bits: int = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Emulated:
    """A machine's arithmetic, reproducible anywhere."""

    #: The matrix unit that computes matrix products and convolutions.
    unit: Unit | None = None
    storage: Format = "native"
    operands: Format = "native"
    accumulator: Format = "native"
    order: Order = "sequential"
    ways: int = 8
    #: Holds each part of a split until they are added.
    partials: Format = "native"
    #: A unit starts again from zero after this many terms, and the parts are added in f32. 0 is never.
    restart: int = 0
    #: Whether a bias starts the sum or joins its total.
    addend: Addend = "last"
    fma: bool = True
    flush_subnormals: bool = False
    rounding: Rounding = "nearest"
    seed: int = 0

    def __post_init__(self) -> None:
        for setting in ("storage", "operands", "accumulator", "partials"):
            # What is no dtype is left to the engine, which knows the other formats.
            with contextlib.suppress(DTypeError):
                object.__setattr__(self, setting, dtype_name(getattr(self, setting)))
        # So that a mistake is refused on the line that made it.
        to_numerics(self)


Numerics: TypeAlias = Literal["exact", "ideal", "fast", "emulated"] | Ideal | Emulated


class Execution(TypedDict, total=False):
    """Keywords that every computing call takes. None of them changes an `exact` result."""

    #: 0 is all cores.
    threads: int
    kernels: Literal["best", "avx512", "avx2", "neon", "scalar", "spec"]
    #: Raises TrapError at the first node that makes a NaN or an infinity.
    trap: bool
    #: A long call shows a bar, unless this is False. A function takes the bar's place. It is called with
    #: (done, total) between nodes and inside a long `ideal` one, and may raise, to stop the work.
    progress: Callable[[int, int], object] | bool | None
    tiers: TierCounts


def to_numerics(numerics: Numerics) -> _core.Numerics:
    if isinstance(numerics, str):
        return _core.numerics(numerics)
    if isinstance(numerics, Ideal):
        return _core.ideal(numerics.max_bits)
    if not isinstance(numerics, Emulated):
        raise DTypeError(f"numerics is a name, an Ideal or an Emulated, but got {numerics!r}")
    settings = dataclasses.asdict(numerics)
    settings["flush"] = settings.pop("flush_subnormals")
    return _core.emulated({name: str(value).lower() for name, value in settings.items()})


def to_conventions(kinks: Kinks, zero_annihilates: bool) -> _core.Conventions:
    return _core.Conventions(position_of(kinks, get_args(Kinks), "kink convention") == 1, zero_annihilates)


def available_kernels() -> list[str]:
    """Those that this processor can run, the fastest first."""
    return _core.available_kernels()


def limits(**changes: int) -> dict[str, int]:
    """The limits of the process, such as `memory_bytes`, as they were before any `changes`."""
    current = _core.limits()
    names = ("rank", "elements", "nodes", "nesting", "header_bytes", "memory_bytes")
    before = {name: getattr(current, name) for name in names}
    for name, limit in changes.items():
        position_of(name, names, "limit")
        if limit < 0:
            raise RangeError(f"the limit {name} cannot be negative")
        setattr(current, name, limit)
    _core.set_limits(current)
    return before
