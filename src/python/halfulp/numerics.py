"""Which arithmetic a run uses, and how it is carried out."""

import dataclasses
from collections.abc import Callable
from typing import Literal, TypeAlias, TypedDict, get_args

from . import _core
from .errors import DTypeError, RangeError, position_of

Format: TypeAlias = Literal["native", "f64", "f32", "tf32", "f16", "bf16", "f8e4m3fn", "f8e5m2"]
Order: TypeAlias = Literal["sequential", "pairwise", "lanes", "split_k"]
Rounding: TypeAlias = Literal["nearest", "truncate", "stochastic"]
Kinks: TypeAlias = Literal["pytorch", "jax"]
TierCounts = _core.TierCounts


@dataclasses.dataclass(frozen=True)
class Ideal:
    """The whole graph in real arithmetic. What `max_bits` of precision do not settle is uncertified."""

    max_bits: int = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Emulated:
    """A stated hardware arithmetic for sums and contractions, reproducible anywhere."""

    operands: Format = "native"
    accumulator: Format = "native"
    order: Order = "sequential"
    ways: int = 8
    fma: bool = True
    flush_subnormals: bool = False
    rounding: Rounding = "nearest"
    seed: int = 0


Numerics: TypeAlias = Literal["exact", "ideal", "fast", "emulated"] | Ideal | Emulated


class Execution(TypedDict, total=False):
    """Keywords that every computing call takes. None of them changes an `exact` result."""

    #: 0 is all cores.
    threads: int
    kernels: Literal["best", "avx512", "avx2", "neon", "scalar", "spec"]
    #: Raises TrapError at the first node that makes a NaN or an infinity.
    trap: bool
    #: Called with (done, total) between nodes, and inside a long `ideal` one. It may raise, to stop the work.
    progress: Callable[[int, int], object] | None
    tiers: TierCounts


def to_numerics(numerics: Numerics) -> _core.Numerics:
    if isinstance(numerics, str):
        return _core.numerics(numerics)
    if isinstance(numerics, Ideal):
        return _core.ideal(numerics.max_bits)
    if not isinstance(numerics, Emulated):
        raise DTypeError(f"numerics is a name, an Ideal or an Emulated, but got {numerics!r}")
    return _core.emulated(
        position_of(numerics.operands, get_args(Format), "format"),
        position_of(numerics.accumulator, get_args(Format), "format"),
        position_of(numerics.order, get_args(Order), "order"),
        numerics.ways,
        numerics.fma,
        numerics.flush_subnormals,
        position_of(numerics.rounding, get_args(Rounding), "rounding"),
        numerics.seed,
    )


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
