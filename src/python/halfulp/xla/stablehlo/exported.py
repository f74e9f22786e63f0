"""A serialised `jax.export.Exported`: a FlatBuffer around a portable artifact.

It is read by the classes that JAX generates from its schema. `jax.export.deserialize` refuses a named tuple
or a custom node until its class is registered, which the user of a command cannot do.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...errors import Error, FileError, MissingExtraError, UnsupportedError
from ...model import Input
from .isolation import parse_apart
from .program import Program, Variable, dtype_called
from .signature import Signature, argument_names, declared, distinct, output_name, steps_of, tensors
from .support import require_supported

#: The newest calling convention that is known here.
_CONVENTION = 10


def is_export(content: bytes) -> bool:
    """Of the forms of StableHLO, it alone starts with a small number: the offset of its root table."""
    return content[1:4] == bytes(3)


def _schema() -> Any:
    try:
        from jax._src.export import serialization_generated
    except ModuleNotFoundError as error:
        message = "a file of jax.export needs flatbuffers, which is not installed"
        raise MissingExtraError(f"{message}; run: pip install 'halfulp[jax]'", name=error.name) from None
    return serialization_generated


def _paths(tree: Any) -> Iterator[list[str]]:
    """Of its leaves. Only a dict has names for its children."""
    if tree.Kind() == _schema().PyTreeDefKind.leaf:
        yield []
    for at in range(tree.ChildrenLength()):
        step = tree.ChildrenNames(at).decode() if tree.ChildrenNamesLength() else str(at)
        yield from ([step, *rest] for rest in _paths(tree.Children(at)))


def _types(export: Any) -> list[Any]:
    if export.InAvalsIdxsLength():
        return [export.UniqueAvals(at) for at in export.InAvalsIdxsAsNumpy().tolist()]
    return [export.InAvals(at) for at in range(export.InAvalsLength())]


def _dimensions(type: Any) -> list[str]:
    return [type.Shape(axis).decode() for axis in range(type.ShapeLength())]


def _unused(name: str, type: Any) -> Input:
    """An argument that JAX left out of the module. It stays an input, so that the positions hold."""
    spelling = next((key for key, code in vars(_schema().DType).items() if code == type.Dtype()), "")
    shape = [
        int(each) if each.isdigit() else each if each.isidentifier() else "?" for each in _dimensions(type)
    ]
    if spelling.startswith("key_"):
        spelling, shape = "ui32", [*shape, 2 if spelling == "key_fry" else 4]
    # f0 is the dtype of an integer's cotangent.
    dtype = dtype_called("i1" if spelling == "f0" else spelling)
    if dtype is None:
        raise UnsupportedError(f"the input {name!r} has the dtype {spelling}, which halfulp lacks")
    return Input(name, dtype, tuple(shape), False)


def _input_names(export: Any, program: Program, kept: dict[int, Variable]) -> list[str]:
    """The tree is (args, kwargs), and does not name the positional arguments. The module's locations do."""
    paths, called = list(_paths(export.InTree())), argument_names(program)
    located = {at: steps_of(called[each]) for at, each in kept.items() if called[each]}
    roots = {
        paths[at][1]: steps[: 1 + len(steps) - len(paths[at][1:])]
        for at, steps in located.items()
        if paths[at][0] == "0"
    }
    names = []
    for at, (group, root, *rest) in enumerate(paths):
        first = [root] if group == "1" else roots.get(root) or [f"arg{root}"]
        names.append(".".join(located.get(at) or [*first, *rest]))
    return distinct(names, (), "input")


def _signature(export: Any, name: str, order: int = 0) -> Signature:
    """Of the function, or of its VJP of that order."""
    if (convention := export.CallingConventionVersion()) > _CONVENTION:
        raise UnsupportedError(
            f"{name} has calling convention {convention} of jax.export, which is newer than halfulp knows; "
            f"export it with JAX_EXPORT_CALLING_CONVENTION_VERSION={_CONVENTION}"
        )
    program = parse_apart(
        export.MlirModuleSerializedAsNumpy().tobytes(), f"the VJP in {name}" if order else name
    )
    require_supported(program)
    arguments = tensors(program.main.arguments)
    feeds: dict[Variable, int | Array] = {}
    platforms = [export.Platforms(at).decode() for at in range(export.PlatformsLength())]
    if len(platforms) > 1:
        index = arguments.pop(0)
        feeds[index] = np.array(platforms.index("cpu") if "cpu" in platforms else 0, index.type.dtype)
    positions = [export.ModuleKeptVarIdx(at) for at in range(export.ModuleKeptVarIdxLength())]
    kept = dict(zip(positions, arguments, strict=True))
    feeds |= {argument: at for at, argument in kept.items()}
    names = _input_names(export, program, kept)
    inputs = [
        declared(called, kept[at], _dimensions(type)) if at in kept else _unused(called, type)
        for at, (called, type) in enumerate(zip(names, _types(export), strict=True))
    ]
    printed = [
        path
        for path, each in zip(program.result_names, program.main.results, strict=True)
        if each.type.dtype is not None
    ]
    # The module knows the fields of a named tuple, and the tree does not.
    outputs = [
        output_name(steps_of(path.removeprefix("result")) or steps)
        for path, steps in zip(printed, _paths(export.OutTree()), strict=True)
    ]
    return Signature(
        program, inputs, feeds, distinct(outputs, names, "output"), _vjp(export, name, order + 1)
    )


def _vjp(export: Any, name: str, order: int) -> Signature | str | None:
    if export.Vjp() is None:
        return (
            None
            if order == 1
            else f"{name} has no VJP of order {order}; serialise it with a higher vjp_order"
        )
    try:
        return _signature(export.Vjp(), name, order)
    except UnsupportedError as error:
        return str(error)


def read_export(content: bytes, name: str) -> Signature:
    try:
        return _signature(_schema().Exported.GetRootAsExported(content), name)
    except Error:
        raise
    except (struct.error, ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise FileError(f"{name} is not a file of jax.export, or is damaged: {error}") from None
