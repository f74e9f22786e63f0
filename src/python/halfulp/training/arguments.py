"""What the calls of training take. Parameters and gradients meet by name, which holds in any process."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from ..arrays import DTYPES, ArrayLike, is_literal, to_tensor, type_text
from ..errors import DTypeError, RangeError, ShapeError, SymbolError, UsageError, expect
from ..files import require_whole
from ..graph import Feeds, Graph
from ..model import Model
from ..network import Network
from ..run import Gradients, Parameters

#: All the parameters of a model or a network, or any arrays by name.
Trainable: TypeAlias = Model | Network | Mapping[str, ArrayLike]


class Type(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return type_text(DTYPES[self.dtype], self.shape)


def types_of(tensors: Mapping[str, _core.Tensor]) -> dict[str, Type]:
    return {name: Type(tensor.dtype, tuple(tensor.shape)) for name, tensor in tensors.items()}


def require_mapping(given: object, what: str) -> None:
    if not isinstance(given, Mapping):
        raise DTypeError(f"expected {what}, but got {type(given).__name__}")
    require_whole(given)


def to_parameters(given: Trainable) -> Parameters:
    given = given.network if isinstance(given, Model) else given
    given = given.parameters() if isinstance(given, Network | Gradients) else given
    if isinstance(given, Parameters):
        return given
    require_mapping(given, "a model, a network, its parameters() or a dict of arrays")
    return Parameters._named({expect(name, str, "a name"): to_tensor(given[name]) for name in given})


def to_trainable(given: Trainable) -> tuple[dict[str, _core.Tensor], Graph | None]:
    """The tensors, and the network whose values and symbols are keys for them, if they came with one."""
    parameters = to_parameters(given)
    if not parameters:
        raise UsageError("there are no parameters to train; record some with tape.parameter")
    return parameters._tensors(), parameters.network if isinstance(parameters.network, Network) else None


def require_alike(own: Mapping[str, Type], other: Mapping[str, Type], what: str) -> None:
    for name, expected in own.items():
        if name not in other:
            raise SymbolError(f"{what} has nothing for the parameter {name!r}")
        if other[name] != expected:
            kind = DTypeError if other[name].shape == expected.shape else ShapeError
            raise kind(f"{what} has {other[name]} for the parameter {name!r}, which is {expected}")
    for name in other:
        if name not in own:
            raise SymbolError(f"{what} has {name!r}, which is none of these parameters")


def to_gradients(given: Feeds, types: Mapping[str, Type], network: Graph | None) -> dict[str, _core.Tensor]:
    """One for each of `types`, in that order. The gradients that a scan has of other values are left out."""
    require_mapping(given, "the result of backward(), an accumulator's mean() or a dict of arrays")
    tensors = {}
    for key in types if isinstance(given, Gradients) else given:
        array = given[key]
        name = (
            expect(key, str, "a name") if network is None or isinstance(key, str) else network.node(key).name
        )
        tensors[name] = to_tensor(array, types[name].dtype if name in types and is_literal(array) else None)
    require_alike(types, types_of(tensors), "the gradient")
    return {name: tensors[name] for name in types}


def real(given: Any, what: str) -> float:
    try:
        if not isinstance(given, str | bytes):
            return float(given)
    except (TypeError, ValueError, OverflowError):
        pass
    raise DTypeError(f"{what} must be a number, but is {given!r}")


def natural(given: Any, what: str, bits: int = 63) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise DTypeError(f"{what} must be an integer, but is {given!r}") from None
    if not 0 <= number < 2**bits:
        raise RangeError(f"{what} is {number}; it must be from 0 to 2**{bits} - 1")
    return number
