"""Operations of your own."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from . import _core
from .errors import DTypeError
from .value import Value

_Callback = Callable[[list[_core.Value], dict[str, Any]], _core.Value]


class Recipe:
    """A composite operation: one node whose steps are typed f64, rounded once to its operands' dtype.

    `forward(*operands, **attributes)` records it. `rules` has an entry for each operand: a function
    `rule(cotangent, *operands, **attributes)`, None to differentiate `forward`, or False for no cotangent.

    Both kinds of function are called when new types or attributes are met, possibly much later and on
    another thread. They must depend on their arguments alone.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Value],
        rules: Sequence[Callable[..., Value] | Literal[False] | None] = (),
    ) -> None:
        self.name = name
        callbacks = [rule if rule is None or rule is False else _callback(name, rule) for rule in rules]
        self._handle = _core.Recipe(name, _callback(name, forward), callbacks)

    def __call__(self, *operands: Value, **attributes: float | str | Sequence[int]) -> Value:
        for operand in operands:
            if not isinstance(operand, Value):
                raise DTypeError(
                    f"{self.name}: expected a Value of halfulp, but got {type(operand).__name__}; "
                    "give numbers by keyword, as attributes"
                )
        return Value(self._handle.apply([operand._handle for operand in operands], attributes))

    def __repr__(self) -> str:
        return f"Recipe({self.name!r})"


def _callback(name: str, function: Callable[..., Value]) -> _Callback:
    if not callable(function):
        raise DTypeError(f"{name}: a recipe and its rules are functions, but got {function!r}")

    def call(handles: list[_core.Value], attributes: dict[str, Any]) -> _core.Value:
        result = function(*map(Value, handles), **attributes)
        if not isinstance(result, Value):
            raise DTypeError(f"{name}: a recipe or a rule must return one Value, but returned {result!r}")
        return result._handle

    return call
