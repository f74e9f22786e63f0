"""A function for each operation of docs/operations.md, made from its record, as is ops.pyi.

Axes may count from the end. Operands broadcast as NumPy's do, and never change dtype silently.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from . import _core
from .errors import DTypeError
from .value import Value, apply, apply_all


def _signature(parameters: list[_core.Parameter]) -> inspect.Signature:
    made: list[inspect.Parameter] = []
    has_default = True
    for each in reversed(parameters):
        kind = (
            inspect.Parameter.KEYWORD_ONLY if each.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        # Python allows none before a parameter that must be given.
        has_default = has_default and each.optional
        default = bool(each.fallback) if each.kind == "flag" else each.fallback
        made.append(
            inspect.Parameter(
                each.name,
                inspect.Parameter.VAR_POSITIONAL if each.kind == "rest" else kind,
                default=default if has_default else inspect.Parameter.empty,
            )
        )
    return inspect.Signature(made[::-1])


def _function(definition: _core.Definition) -> Callable[..., Value | Sequence[Value]]:
    name, count, signature = definition.name, definition.results, _signature(definition.parameters)
    roles = [
        (each.name, each.kind in ("list", "rest"), each.is_operand, bool(each.choices))
        for each in definition.parameters
    ]
    plain = {key: each for key, each in signature.parameters.items() if each.kind != each.VAR_POSITIONAL}
    positional = [key for key, each in plain.items() if each.kind != each.KEYWORD_ONLY]
    required = {key for key, each in plain.items() if each.default is each.empty}

    def function(*arguments: Any, **keywords: Any) -> Value | Sequence[Value]:
        given = dict(zip(positional, arguments, strict=False)) | keywords
        # `bind` takes longer than recording, so it is kept for the calls that are not plain.
        if len(given) < len(arguments) + len(keywords) or not required <= given.keys() <= plain.keys():
            try:
                given = signature.bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise DTypeError(f"{name}{signature}: {error}") from None
        operands: list[Any] = []
        attributes = {}
        for key, is_list, is_operand, has_choices in roles:
            argument = given.get(key)
            if is_list:
                if not isinstance(argument, list | tuple | None):
                    raise DTypeError(f"{name}: expected a list of Values, but got {repr(argument)[:80]}")
                operands += argument or ()
            elif is_operand and not (has_choices and isinstance(argument, str)):
                operands.append(argument)
            elif argument is not None:
                attributes[key] = argument
        results = apply_all(name, operands, attributes)
        return results[0] if count == "one" else results if count == "many" else tuple(results)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = definition.summary or None
    function.__dict__["__signature__"] = signature
    return function


_FUNCTIONS = {definition.name: _function(definition) for definition in _core.definitions()}
__all__ = ["apply", *_FUNCTIONS]
globals().update(_FUNCTIONS)
