"""What halfulp raises. Each class is also the built-in exception that a caller would expect."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TypeVar

_Kind = TypeVar("_Kind")


class Error(Exception):
    """The base of them all. The message names the cause and, where there is one, the remedy."""


class ShapeError(Error, ValueError):
    """Shapes or axes that do not fit the operation."""


class DTypeError(Error, TypeError):
    """A dtype that the operation does not take, or an argument of the wrong type."""


class SymbolError(Error, KeyError):
    """An unknown or repeated name, or a symbol that belongs to another network."""

    # KeyError would put the whole message in quotes.
    __str__ = Exception.__str__


class RangeError(Error, ValueError):
    """A value outside what is allowed: an index out of range, an unknown choice."""


class UsageError(Error, ValueError):
    """A call that this object cannot serve: recording on a sealed tape, reading a value that was not kept."""


class FileError(Error, ValueError, OSError):
    """A file that cannot be read, understood or written."""


class UnsupportedError(Error, ValueError, NotImplementedError):
    """Valid input that halfulp, or the chosen backend, has no meaning for."""


class SourceError(UnsupportedError):
    """PyTorch or JAX code raised an exception while it was imported. That exception is the `__context__`."""


class LimitError(Error, ValueError):
    """Input past one of the limits."""


class TrapError(Error, ValueError, FloatingPointError):
    """The opt-in trap met the first node that made a NaN or an infinity."""


class BackendError(Error, ValueError):
    """Another framework failed to run a network. Its own exception is the cause."""


class MissingExtraError(Error, ModuleNotFoundError):
    """An optional framework is not installed."""


def require(package: str, extra: str | None = None) -> ModuleType:
    """Imports an optional framework. By default its extra has its name."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name not in (package, package.partition(".")[0]):
            raise
        remedy = f"pip install 'halfulp[{extra or package}]'"
        message = f"this needs {package}, which is not installed; run: {remedy}"
        raise MissingExtraError(message, name=package) from None


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")


def position_of(choice: str, choices: tuple[str, ...], what: str) -> int:
    if choice not in choices:
        raise RangeError(f"unknown {what} {choice!r}; use one of {', '.join(choices)}")
    return choices.index(choice)


def require_order(low: float, high: float) -> None:
    if not low <= high:
        raise RangeError(f"there is nothing to draw from {low} to {high}")


def expect(given: object, kind: type[_Kind], what: str = "") -> _Kind:
    if not isinstance(given, kind):
        raise DTypeError(f"expected {what or kind.__name__}, but got {type(given).__name__}")
    return given


def accepts(function: Callable[..., object], /, *arguments: object, **keywords: object) -> bool:
    """Whether the call fits the function's signature."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


@contextlib.contextmanager
def running(package: str) -> Iterator[None]:
    """What another framework raises in here becomes a `BackendError`."""
    require(package)
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise BackendError(f"{package} failed: {type(error).__name__}: {error}") from error
