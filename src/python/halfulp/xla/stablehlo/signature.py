"""How a program is called: the names of its inputs and results, and the VJP that came with it."""

import ast
import dataclasses
import re
from collections.abc import Mapping, Sequence

from ...arrays import Array
from ...model import Input
from .program import Operation, Program, Variable
from .support import require_supported

#: A step of a path as JAX prints it: ['key'], [0] or .field.
_STEP = re.compile(
    r"""\[('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]|\[<flat index (\d+)>\]|\[([^\]]*)\]|\.?([^.\[]+)"""
)


@dataclasses.dataclass(frozen=True)
class Signature:
    program: Program
    inputs: Sequence[Input]
    #: For arguments of the main function, the position among `inputs`, or a fixed value. A token has neither.
    feeds: Mapping[Variable, int | Array]
    outputs: Sequence[str]
    #: It takes the inputs and then a cotangent for each output, and gives a gradient for each input.
    #: Text says why the one in the file cannot be imported.
    vjp: "Signature | str | None" = None


def steps_of(path: str) -> list[str]:
    """params['layers'][0].w has the steps params, layers, 0 and w."""
    return [ast.literal_eval(key) if key else "".join(rest) for key, *rest in _STEP.findall(path)]


def output_name(steps: Sequence[str]) -> str:
    if not steps:
        return "output"
    return ".".join([f"output_{steps[0]}" if steps[0].isdigit() else steps[0], *steps[1:]])


def distinct(names: Sequence[str], taken: Sequence[str], prefix: str) -> list[str]:
    """A name that is taken gets the prefix, as when a step of training returns the keys that it takes."""
    used, result = set(taken), []
    for name in names:
        while name in used:
            name = f"{prefix}.{name}"
        used.add(name)
        result.append(name)
    return result


def argument_names(program: Program) -> dict[Variable, str]:
    """With dynamic shapes, JAX leaves the names on a function that the main one passes its arguments to."""
    names = {each: each.name for each in program.main.arguments}
    calls: list[Operation] = [each for each in program.main.operations if each.name == "func.call"]
    for call in calls:
        if call.callee == "_wrapped_jax_export_main" and call.callee in program.functions:
            for given, taken in zip(call.operands, program.functions[call.callee].arguments, strict=True):
                if names.get(given) == "":
                    names[given] = taken.name
    return names


def declared(name: str, argument: Variable, dimensions: Sequence[str] = ()) -> Input:
    named = dict(enumerate(dimensions))
    shape = (
        extent if extent is not None else named[axis] if named.get(axis, "").isidentifier() else "?"
        for axis, extent in enumerate(argument.type.shape)
    )
    assert argument.type.dtype is not None
    return Input(name, argument.type.dtype, tuple(shape), False)


def tensors(variables: Sequence[Variable]) -> list[Variable]:
    return [each for each in variables if each.type.dtype is not None]


def plain_signature(program: Program) -> Signature:
    """Of a module with nothing around it."""
    require_supported(program)
    arguments, called = tensors(program.main.arguments), argument_names(program)
    names = [".".join(steps_of(called[each])) or f"arg{at}" for at, each in enumerate(arguments)]
    names = distinct(names, (), "input")
    paths = [
        steps_of(path.removeprefix("result"))
        for path, each in zip(program.result_names, program.main.results, strict=True)
        if each.type.dtype is not None
    ]
    outputs = [
        output_name(steps if steps or len(paths) == 1 else [str(at)]) for at, steps in enumerate(paths)
    ]
    feeds = {each: at for at, each in enumerate(arguments)}
    return Signature(
        program, list(map(declared, names, arguments)), feeds, distinct(outputs, names, "output")
    )
