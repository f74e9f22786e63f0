"""The settings of a step. They mean what they do in PyTorch."""

import dataclasses
from typing import TypeAlias

from .. import _core
from ..errors import DTypeError
from .arguments import real


@dataclasses.dataclass(frozen=True)
class Sgd:
    rate: float = 1e-3
    _: dataclasses.KW_ONLY
    momentum: float = 0
    weight_decay: float = 0
    nesterov: bool = False


@dataclasses.dataclass(frozen=True)
class _Adaptive:
    rate: float = 1e-3
    _: dataclasses.KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adam(_Adaptive):
    #: Added to the gradient.
    weight_decay: float = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(_Adaptive):
    #: Shrinks the parameter.
    weight_decay: float = 1e-2


Optimizer: TypeAlias = Sgd | Adam | AdamW


def to_optimizer(optimizer: Optimizer) -> _core.Optimizer:
    def settings(*names: str) -> list[float]:
        return [real(getattr(optimizer, name), f"the optimiser's {name}") for name in names]

    if isinstance(optimizer, Sgd):
        rate, momentum, decay = settings("rate", "momentum", "weight_decay")
        if optimizer.nesterov not in (False, True):
            raise DTypeError(f"the optimiser's nesterov must be True or False, but is {optimizer.nesterov!r}")
        return _core.sgd(rate, momentum, decay, bool(optimizer.nesterov))
    if not isinstance(optimizer, Adam | AdamW):
        raise DTypeError(f"expected halfulp's Sgd(...), Adam(...) or AdamW(...), but got {type(optimizer)}")
    make = _core.adam if isinstance(optimizer, Adam) else _core.adamw
    return make(*settings("rate", "beta1", "beta2", "eps", "weight_decay"))
