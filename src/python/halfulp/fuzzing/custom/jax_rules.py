"""Differentiates a `custom_vjp` or a `custom_jvp`. Compiling is slow, so a case is one program."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ...arrays import Array, ArrayLike, array, is_floating
from ...errors import SourceError
from ...testing.arguments import Arguments
from ...testing.calling import Called
from ...testing.probes.bench import may_decline
from ...xla.jaxpr.custom_rules import users_rules
from ...xla.jaxpr.source import Source
from .case import Case
from .framework import Candidate, Framework, Function, Offer, parameters_of

#: The programs are tiny, and run a few times each.
COMPILER_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}


def _compiled(function: Function) -> Function:
    """A rule that reads values, as one that calls NumPy does, works only outside `jit`."""
    jitted = jax.jit(function, compiler_options=COMPILER_OPTIONS)

    def call(*arguments: Any) -> Any:
        try:
            return jitted(*arguments)
        except jax.errors.JAXTypeError:
            return function(*arguments)

    return call


def _abstractly(function: Function, *arguments: Any) -> Any:
    try:
        return jax.eval_shape(function, *arguments)
    except jax.errors.JAXTypeError:
        return function(*arguments)


def _pullback(
    function: Function, operands: Sequence[Any], wrt: Sequence[int], seeds: Sequence[Any]
) -> tuple[list[Any], tuple[Any, ...]]:
    """The outputs, and the gradients by those positions. A seed of None leaves its output unused."""

    def used(*varied: Any) -> tuple[list[Any], list[Any]]:
        given = dict(enumerate(operands)) | dict(zip(wrt, varied, strict=True))
        outputs = list(function(*given.values()))[: len(seeds)]
        return [each for each, seed in zip(outputs, seeds, strict=True) if seed is not None], outputs

    results, vjp, outputs = jax.vjp(used, *(operands[at] for at in wrt), has_aux=True)
    given = (each for each in seeds if each is not None)
    return outputs, vjp([seed.astype(each.dtype) for each, seed in zip(results, given, strict=True)])


def _positions(case: Case) -> list[int]:
    return [list(case.operands).index(name) for name in case.wrt]


class Jax(Framework):
    name, imports, profile = "JAX", "import jax.numpy as jnp", "jax"
    has_memory, cases_per_signature = False, 8

    def __init__(self) -> None:
        self._programs: dict[tuple[Any, ...], Function] = {}

    @property
    def dtypes(self) -> list[str]:
        return ["f32", *(["f64"] if jax.config.jax_enable_x64 else []), "bf16", "f16"]

    def array(self, values: Array, requires_grad: bool = False) -> Any:
        return jax.device_put(np.array(values))

    def values(self, array: Any) -> Array:
        return np.array(array)

    def literal(self, elements: str, values: Array, requires_grad: bool) -> str:
        maker = f"array({elements}" if values.size else f"zeros({values.shape}"
        return f"jnp.{maker}, jnp.{values.dtype.name})"

    def written_as(self, rule: Any) -> tuple[Function, list[inspect.Parameter] | None]:
        return rule, parameters_of(rule)

    def _operands(self, case: Case) -> list[Any]:
        return [self.array(each) for each in case.operands.values()]

    def _program(self, function: Function, *key: Any) -> Function:
        if key not in self._programs:
            self._programs[key] = _compiled(function)
        return self._programs[key]

    def try_out(self, function: Function, case: Case) -> Sequence[Any]:
        return list(_abstractly(case.on_operands(function), *self._operands(case)))

    def evaluate(self, function: Function, case: Case) -> list[Array]:
        program = self._program(case.on_operands(function), id(function), case.signature)
        return [array(each) for each in program(*self._operands(case))]

    def offer(self, rule: Function, case: Case, count: int) -> Offer:
        gives = dict.fromkeys(case.wrt, False)

        def watched(name: str, operand: Any) -> Any:
            """A gradient of None arrives here as a symbolic zero."""

            def backward(_: None, cotangent: Any) -> tuple[Any]:
                gives[name] = not isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
                return (cotangent if gives[name] else None,)

            identity = jax.custom_vjp(lambda x: x)
            identity.defvjp(lambda x: (x.value, None), backward, symbolic_zeros=True)
            return identity(operand) if name in gives else operand

        def call(*operands: Any) -> tuple[Any, ...]:
            return case.on_operands(rule)(*map(watched, case.operands, operands))

        def differentiate(*operands: Any) -> Any:
            outputs = case.on_operands(rule)(*operands)[:count]
            return _pullback(
                call, operands, _positions(case), [y if is_floating(y.dtype) else None for y in outputs]
            )

        outputs, _ = _abstractly(differentiate, *self._operands(case))
        return Offer([is_floating(each.dtype) for each in outputs], gives)

    def _candidate(
        self, function: Function, wrt: Sequence[int], seeds: Sequence[Any], *key: Any
    ) -> Candidate:
        def everything(operands: Sequence[Any], seeds: Sequence[Any]) -> Any:
            return function(*operands)[: len(seeds)], *_pullback(function, operands, wrt, seeds)

        program = self._program(everything, tuple(wrt), *key)

        @contextlib.contextmanager
        def runner(_: Any, arguments: Arguments, __: Sequence[str]) -> Iterator[Called]:
            names, operands = list(arguments.arrays), list(arguments.arrays.values())
            run = functools.cache(
                lambda: program(operands, [None if g is None else np.array(g) for g in seeds])
            )

            def pullback(_: Mapping[str, Array]) -> tuple[dict[str, ArrayLike], dict[str, ArrayLike]]:
                _outputs, again, gradients = run()
                by_name = {names[at]: each for at, each in zip(wrt, gradients, strict=True)}
                return by_name, {str(at): each for at, each in enumerate(again)}

            def runs_any(backwards: Collection[object]) -> bool:
                try:
                    return not users_rules(Source(function, operands).trace()[0]).isdisjoint(backwards)
                # It branches on values.
                except SourceError:
                    return True

            try:
                outputs = run()[0]
            except Exception:
                # If the forward pass is not the cause, the pullback raises it again.
                with may_decline():
                    outputs = _compiled(function)(*operands)[: len(seeds)]
            yield Called({str(at): each for at, each in enumerate(outputs)}, pullback, runs_any, list)

        return Candidate(function, runner)

    def as_written(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = jax.disable_jit()
        return scope

    def first(self, rule: Function, case: Case) -> Candidate:
        return self._candidate(
            case.on_operands(rule), _positions(case), case.cotangents, id(rule), case.signature
        )

    def second(self, rule: Function, case: Case) -> Candidate:
        count, wrt = len(case.operands), _positions(case)
        used = tuple(each is not None for each in case.cotangents)

        def gradients(*arrays: Any) -> tuple[Any, ...]:
            given = iter(arrays[count:])
            seeds = [next(given) if is_used else None for is_used in used]
            outputs, found = _pullback(case.on_operands(rule), arrays[:count], wrt, seeds)
            return *outputs, *found

        by, seeds = [*wrt, *range(count, count + sum(used))], [*[None] * len(used), *case.second]
        return self._candidate(gradients, by, seeds, id(rule), case.signature, used)
