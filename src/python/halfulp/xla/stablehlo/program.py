"""A StableHLO module as plain data, which any thread can read, and which is quick to go over many times."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...arrays import DTYPES

_SPELLINGS = {"i1": "bool", "index": "i64", "f4e2m1fn": "f4e2m1", "f8e8m0fnu": "e8m0"}


def dtype_called(name: str) -> np.dtype[Any] | None:
    """By its name in MLIR or in JAX's schema, such as ui8, f8E5M2 or f8_e5m2."""
    name = name.lower().replace("_", "").replace("ui", "u").replace("si", "i")
    return DTYPES.get(_SPELLINGS.get(name, name))


@dataclasses.dataclass(frozen=True)
class Type:
    #: None for what is no tensor: a token or a tuple.
    dtype: np.dtype[Any] | None = None
    #: A dynamic extent is None.
    shape: tuple[int | None, ...] = ()
    #: If halfulp has no such values, the words for a refusal.
    lack: str = ""
    is_tuple: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    type: Type
    #: Of an argument, what its location calls it, or "".
    name: str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    #: With its dialect, such as "stablehlo.add".
    name: str
    operands: tuple[Variable, ...]
    results: tuple[Variable, ...]
    #: Numbers, text, lists, arrays and dicts. One that could not be read is `Unreadable`.
    attributes: Mapping[str, Any]
    regions: tuple["Block", ...]
    #: The name in its location, such as "jit(f)/mlp/dot_general", or else its line.
    place: str = ""

    @property
    def callee(self) -> str | None:
        key = {"func.call": "callee", "stablehlo.composite": "decomposition"}.get(self.name)
        return None if key is None else str(self.attributes[key])


@dataclasses.dataclass(frozen=True)
class Unreadable:
    reason: str


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    """A function or a region. A region may read the variables of the blocks around it."""

    arguments: tuple[Variable, ...]
    operations: tuple[Operation, ...]
    results: tuple[Variable, ...]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    #: Of its file, for messages.
    name: str
    functions: Mapping[str, Block]
    main: Block
    #: What JAX calls each of the results, such as "result['loss']", or "".
    result_names: tuple[str, ...]
