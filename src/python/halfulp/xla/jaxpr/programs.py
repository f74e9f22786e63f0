"""A jaxpr as a list of steps, with its calls inlined, so that two spellings of one function compare equal."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core, source_info_util

from ...arrays import DTYPES, Array, array, is_floating

#: The primitives that only call a jaxpr.
_CALLS = ("jit", "closed_call", "call", "remat2", "custom_vmap_call", "composite")
#: Those that also hold a derivative rule.
CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")
JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep


class Origin(NamedTuple):
    """A call that gave a value. Its name is a hint, since anyone may give a function any name."""

    name: str
    operands: Sequence["Term"]


@dataclasses.dataclass(eq=False)
class Term:
    """A value of a program: an input, a constant or a step's result."""

    aval: Any
    step: "Step | None" = None
    #: Of a constant. One of rank 0 stands for each element.
    value: Any = None
    #: The outermost first.
    origins: list[Origin] = dataclasses.field(default_factory=list)
    #: From `checkpoint_name`.
    names: list[str] = dataclasses.field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.aval.shape)

    @property
    def dtype(self) -> Any:
        return self.aval.dtype

    @property
    def is_floating(self) -> bool:
        return isinstance(self.dtype, np.dtype) and is_floating(self.dtype)

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.aval.weak_type)

    @property
    def number(self) -> Array | None:
        """If all its elements are one constant."""
        return self.value if isinstance(self.value, np.ndarray) and self.value.ndim == 0 else None

    def operand(self, *path: int) -> "Term | None":
        """That operand of its step, that operand of that one's step, and so on."""
        if not path:
            return self
        if self.step is None or path[0] >= len(self.step.operands):
            return None
        return self.step.operands[path[0]].operand(*path[1:])

    def is_from(self, primitive: str, *path: int) -> bool:
        """It, or its `operand(*path)`."""
        term = self.operand(*path)
        return term is not None and term.step is not None and term.step.name == primitive


@dataclasses.dataclass(eq=False)
class Step:
    """One equation."""

    equation: Any
    operands: Sequence[Term]
    results: Sequence[Term]
    #: The `jax.named_scope`s around it, the outermost first.
    scopes: tuple[str, ...]
    #: The equation that the user's code made. JAX traces a function of its own once, for its first caller.
    caller: Any

    @property
    def name(self) -> str:
        return str(self.equation.primitive.name)

    @property
    def params(self) -> Mapping[str, Any]:
        return dict(self.equation.params)

    @functools.cached_property
    def place(self) -> str:
        """The file and line of the user's code."""
        return os.path.basename(":".join(source_info_util.summarize(self.caller.source_info).split(":")[:2]))

    def evaluate(self, *operands: Any, **params: Any) -> list[Any]:
        """In JAX, with some of its parameters replaced."""
        equation = self.equation
        inputs, outputs = ([core.Var(each.aval) for each in terms] for terms in (self.operands, self.results))
        alone = equation.replace(invars=inputs, outvars=outputs, params=equation.params | params)
        about = core.DebugInfo("halfulp", self.name, None, None)
        jaxpr = core.Jaxpr((), inputs, outputs, [alone], equation.effects, about)
        return list(core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, ()))(*operands))

    @functools.cached_property
    def bodies(self) -> dict[str, list["Program"]]:
        """The jaxprs among its parameters."""
        kinds = core.Jaxpr | core.ClosedJaxpr
        listed = {key: each if isinstance(each, tuple) else [each] for key, each in self.params.items()}
        found = {key: [read(one) for one in each if isinstance(one, kinds)] for key, each in listed.items()}
        return {key: each for key, each in found.items() if each}


@dataclasses.dataclass(eq=False)
class Program:
    inputs: Sequence[Term]
    #: Only those that the outputs need.
    steps: Sequence[Step]
    outputs: Sequence[Term]

    @classmethod
    def between(cls, inputs: Sequence[Term], outputs: Sequence[Term]) -> "Program":
        """The part of a program that computes `outputs` from `inputs` and constants."""
        steps: dict[Step, None] = {}

        def visit(term: Term) -> None:
            if term not in inputs and term.step is not None and term.step not in steps:
                for each in term.step.operands:
                    visit(each)
                steps[term.step] = None

        for each in outputs:
            visit(each)
        return cls(inputs, list(steps), outputs)

    def evaluate(self, inputs: Sequence[Any], apply: Callable[..., list[Any]] = Step.evaluate) -> list[Any]:
        """In JAX. `apply(step, *operands)` gives each step's results."""
        values = dict(zip(self.inputs, inputs, strict=True))

        def value(term: Term) -> Any:
            return values[term] if term.value is None else jax.numpy.broadcast_to(term.value, term.shape)

        for step in self.steps:
            values.update(zip(step.results, apply(step, *map(value, step.operands)), strict=True))
        return list(map(value, self.outputs))

    def all_steps(self) -> Iterator[Step]:
        """With those of loops, branches and the like."""
        for step in self.steps:
            yield step
            for bodies in step.bodies.values():
                for body in bodies:
                    yield from body.all_steps()


def _constant(aval: Any, value: Any) -> Term:
    is_plain = isinstance(getattr(aval, "dtype", None), np.dtype)
    return Term(aval, value=np.array(value, aval.dtype) if is_plain else value)


def _folded(equation: Any, operands: Sequence[Term]) -> Term | None:
    """A number stays one when it is broadcast, or converted to a float."""
    if len(operands) != 1 or (number := operands[0].number) is None or not equation.outvars:
        return None
    result = Term(equation.outvars[0].aval)
    if equation.primitive.name == "broadcast_in_dim":
        result.value = number
    elif equation.primitive.name == "convert_element_type" and result.is_floating:
        known = DTYPES.values()
        result.value = (
            array(number, result.dtype) if number.dtype in known and result.dtype in known else None
        )
    return None if result.value is None else result


def is_jaxs(about: Any) -> bool:
    """Whether JAX's notes on a function place it in JAX."""
    return bool((about.func_filename or "").startswith(JAX_FOLDER))


def _inline(
    closed: Any, operands: Sequence[Term], scopes: tuple[str, ...], caller: Any, steps: list[Step]
) -> list[Term]:
    jaxpr, constants = (closed.jaxpr, closed.consts) if isinstance(closed, core.ClosedJaxpr) else (closed, ())
    terms = dict(zip(jaxpr.invars, operands, strict=True))
    terms |= {
        each: _constant(each.aval, value) for each, value in zip(jaxpr.constvars, constants, strict=True)
    }

    def term(atom: Any) -> Term:
        return _constant(atom.aval, atom.val) if isinstance(atom, core.Literal) else terms[atom]

    for equation in jaxpr.eqns:
        name, given = equation.primitive.name, list(map(term, equation.invars))
        stack = equation.source_info.name_stack.stack
        inner = (*scopes, *(each.name for each in stack if type(each).__name__ == "Scope"))
        callee = equation.params.get("call_jaxpr", equation.params.get("jaxpr", equation.params.get("call")))
        about = getattr(callee, "jaxpr", callee).debug_info if name in (*_CALLS, *CUSTOM_CALLS) else None
        if name in _CALLS:
            results = _inline(callee, given, inner, caller or (equation if is_jaxs(about) else None), steps)
        elif name == "copy":
            results = given
        elif name == "name":
            results = given
            results[0].names.append(equation.params["name"])
        elif folded := _folded(equation, given):
            results = [folded]
        else:
            results = [Term(each.aval) for each in equation.outvars]
            steps.append(Step(equation, given, results, inner, caller or equation))
            for result in results:
                result.step = steps[-1]
        if about is not None and len(results) == 1:
            results[0].origins.insert(0, Origin(about.func_name, given))
        terms.update(zip(equation.outvars, results, strict=True))
    return list(map(term, jaxpr.outvars))


def read(jaxpr: Any) -> Program:
    steps: list[Step] = []
    inputs = [Term(each.aval) for each in getattr(jaxpr, "jaxpr", jaxpr).invars]
    outputs = _inline(jaxpr, inputs, (), None, steps)
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(step.results):
            needed.update(step.operands)
            kept.append(step)
    return Program(inputs, kept[::-1], outputs)


def traced(function: Callable[..., Any], *types: Any) -> Program:
    # JAX remembers the jaxpr of a function that it has seen, whose closure may have changed since.
    return read(jax.make_jaxpr(lambda *operands: function(*operands))(*types))


def backward_of(step: Step, wrt: Sequence[int]) -> Program:
    """By JAX's rule: from a cotangent for each float result and then the operands, to the gradients."""
    floats = [at for at, each in enumerate(step.results) if each.is_floating]

    def backward(cotangents: list[Any], operands: list[Any]) -> Any:
        def forward(*varied: Any) -> list[Any]:
            results = step.evaluate(
                *(dict(enumerate(operands)) | dict(zip(wrt, varied, strict=True))).values()
            )
            return [results[at] for at in floats]

        return jax.vjp(forward, *(operands[at] for at in wrt))[1](cotangents)

    return traced(backward, [step.results[at].type for at in floats], [each.type for each in step.operands])
