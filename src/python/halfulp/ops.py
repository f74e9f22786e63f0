"""A function for each operation of docs/operations.md, made from its record, as is ops.pyi.

Axes may count from the end. Operands broadcast as NumPy's do, and never change dtype silently.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from .errors import DTypeError
from .value import Value, apply, apply_all

_Kind = _core.ParameterKind


def _signature(parameters: list[_core.Parameter]) -> inspect.Signature:
    made: list[inspect.Parameter] = []
    has_default = True
    for each in reversed(parameters):
        kind = (
            inspect.Parameter.KEYWORD_ONLY if each.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        # Python allows none before a parameter that must be given.
        has_default = has_default and each.optional
        default = bool(each.fallback) if each.kind == _Kind.flag else each.fallback
        made.append(
            inspect.Parameter(
                each.name,
                inspect.Parameter.VAR_POSITIONAL if each.kind == _Kind.rest else kind,
                default=default if has_default else inspect.Parameter.empty,
            )
        )
    return inspect.Signature(made[::-1])


def _function(definition: _core.Definition) -> Callable[..., Value | Sequence[Value]]:
    name, parameters = definition.name, definition.parameters
    signature = _signature(parameters)

    def function(*arguments: Any, **keywords: Any) -> Value | Sequence[Value]:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise DTypeError(f"{name}{signature}: {error}") from None
        operands: list[Any] = []
        attributes = {}
        for parameter in parameters:
            argument = given.get(parameter.name)
            if parameter.kind in (_Kind.list, _Kind.rest):
                if not isinstance(argument, list | tuple | None):
                    raise DTypeError(f"{name}: expected a list of Values, but got {repr(argument)[:80]}")
                operands += argument or ()
            elif parameter.is_operand and not (parameter.choices and isinstance(argument, str)):
                operands.append(argument)
            else:
                attributes[parameter.name] = argument
        results = apply_all(name, operands, attributes)
        if definition.results == "many":
            return results
        return results[0] if definition.results == "one" else tuple(results)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = definition.summary or None
    function.__dict__["__signature__"] = signature
    return function


_FUNCTIONS = {definition.name: _function(definition) for definition in _core.definitions()}
__all__ = ["apply", *_FUNCTIONS]
globals().update(_FUNCTIONS)
