"""Compares an import with its source on the example inputs, and refuses one that is another function.

Most imports end at the first comparison, of outputs and gradients. A difference there proves nothing: deep
networks magnify rounding, and ties go either way. So it is then sought in a second tracing of the source,
and in each operation alone, from our own operands.
"""

import collections
import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import ml_dtypes
import numpy as np

from ...arrays import Array, array, is_floating
from ...cotangents import one_target, random_cotangents
from ...errors import DTypeError, UnsupportedError, UsageError
from ...network import Network
from ...run import Run
from . import custom_rules
from .control import CONTROL
from .importing import Imported
from .keys import is_key
from .matching import same_program
from .planning import Operation
from .programs import CUSTOM_CALLS, Program, Step
from .recording import TapeRecorder, Translation
from .running import Arrays, Results, compiled, differentiable

#: How many operations of one primitive, types and parameters are compared.
_PER_KIND = 2
#: So often are the operands moved by a rounding, to learn what a result owes to that.
_PROBES = 3
_PROBE_MARGIN = 8

_Runner = Callable[[Arrays, Arrays], Results]


def _size(x: Array) -> float:
    """The root mean square of the finite elements."""
    finite = np.abs(x[np.isfinite(x)])
    largest = finite.max(initial=0)
    return float(largest * np.sqrt(np.square(finite / largest).mean())) if largest else 0


def _distance(ours: Array, theirs: Array) -> float:
    """Where JAX has overflowed, or has no value, there is nothing to compare."""
    if not is_floating(ours.dtype):
        return 0 if np.array_equal(ours, theirs) else np.inf
    a, b = array(ours, "f64"), array(theirs, "f64")
    is_lost = np.isfinite(array(theirs, ours.dtype).astype(np.float64)) & ~np.isfinite(a)
    return np.inf if is_lost.any() else _size(a - b)


def _allowed(ours: Array, size: float) -> float:
    """Narrow formats are rounded at each step, and wide ones in each sum. XLA flushes subnormals."""
    if not is_floating(ours.dtype):
        return 0
    info = ml_dtypes.finfo(ours.dtype)
    return float(info.eps) * (4 if ours.itemsize < 4 else 64) * size + float(info.smallest_normal)


def _apart(ours: Results, theirs: Results, noise: Mapping[tuple[int, str], float]) -> set[tuple[int, str]]:
    """Values are 0, and gradients 1. A gradient may be zero but for rounding, so all go by the largest."""
    largest = max((_size(array(each, "f64")) for each in theirs.gradients.values()), default=0)
    return {
        (kind, name)
        for kind, tensors in enumerate(ours)
        for name, each in tensors.items()
        if name in theirs[kind]
        and _distance(each, theirs[kind][name])
        > _allowed(each, largest if kind else _size(array(theirs[kind][name], "f64")))
        + noise.get((kind, name), 0)
    }


def _theirs(run: _Runner, arrays: Arrays, cotangents: Arrays) -> Results | None:
    """JAX lacks the derivative of a `while`, and XLA some operations in some dtypes."""
    for seeds in (cotangents, {}) if cotangents else ({},):
        with contextlib.suppress(Exception):
            return run(arrays, seeds)
    return None


def _ours(network: Network, feeds: Arrays, cotangents: Arrays) -> tuple[Run, Results]:
    target = one_target(network, cotangents) if cotangents else None
    run = (target.network if target else network).forward(feeds)
    results = Results({name: run[name] for name in network.output_names}, {})
    if target and network.differentiable_names:
        # A gradient that is refused cannot be wrong.
        with contextlib.suppress(UnsupportedError, DTypeError):
            results.gradients.update(run.vjp(target.name, target.cotangent, network.differentiable_names))
    return run, results


def _in_f64(step: Step, *operands: Any) -> list[Any]:
    def wide(each: Any) -> bool:
        return isinstance(each, np.dtype) and is_floating(each)

    params: dict[str, Any] = {key: np.dtype(np.float64) for key, each in step.params.items() if wide(each)}
    params |= {"precision": None} if "precision" in step.params else {}
    operands = tuple(each.astype(np.float64) if wide(each.dtype) else each for each in operands)
    if step.name in CUSTOM_CALLS:
        return step.bodies["call_jaxpr"][0].evaluate(operands, _in_f64)
    if step.name == "scatter-add":
        form = {key: step.params[key] for key in ("dimension_numbers", "mode")}
        return [jax.lax.scatter_add(*operands, **form)]
    return step.evaluate(*operands, **params)


def _moved(x: Array, random: np.random.Generator) -> Array:
    """Each element by about one of its own roundings."""
    factors = 1 + float(ml_dtypes.finfo(x.dtype).eps) * random.standard_normal(x.shape)
    return array(array(x, "f64") * factors, x.dtype)


@dataclasses.dataclass
class _Alone:
    """One operation, here and in JAX."""

    operation: Operation
    translation: Translation

    def __post_init__(self) -> None:
        terms = list(dict.fromkeys(each for each in self.operation.operands if each.value is None))
        self.names = {term: f"x{at}" for at, term in enumerate(terms)}
        self._program = Program.between(terms, self.operation.step.results)
        recorder = TapeRecorder(self.translation)
        inputs = [recorder.tape.input(name, term.shape, term.dtype) for term, name in self.names.items()]
        for at, result in enumerate(recorder.run(self._program, inputs)):
            recorder.tape.output(result, str(at))
        self._network = recorder.tape.seal()
        self._cotangents = random_cotangents(self._network, 0)
        self._native = self._runner(Step.evaluate)

    def _runner(self, apply: Callable[..., list[Any]]) -> _Runner:
        def function(arrays: Arrays) -> Arrays:
            results = self._program.evaluate([arrays[name] for name in self.names.values()], apply)
            return {str(at): each for at, each in enumerate(results)}

        return compiled(function, self._network.differentiable_names)

    def difference(self, arrays: Arrays) -> str | None:
        """It must be near JAX's result, or its result in f64, or as near as the conditioning allows."""
        ours = _ours(self._network, arrays, self._cotangents)[1]
        native = _theirs(self._native, arrays, self._cotangents)
        if native is None or not (apart := _apart(ours, native, {})):
            return None
        with jax.enable_x64(True):
            wide = _theirs(self._runner(_in_f64), arrays, self._cotangents)
        random, noise = np.random.default_rng(0), dict.fromkeys(apart, 0.0)
        for _ in range(_PROBES):
            moved = arrays | {name: _moved(arrays[name], random) for name in differentiable(arrays)}
            probe = self._native(moved, self._cotangents if native.gradients else {})
            for kind, name in apart:
                change = _PROBE_MARGIN * _distance(probe[kind][name], native[kind][name])
                noise[kind, name] = max(noise[kind, name], change)
        apart = _apart(ours, native, noise) & (_apart(ours, wide, {}) if wide else apart)
        if not apart:
            return None
        kind, name = min(apart)
        a, b = (array(each[kind][name], "f64").ravel() for each in (ours, native))
        worst = np.argmax(np.where(np.isfinite(b), np.nan_to_num(np.abs(a - b), nan=np.inf), 0))
        return f"{'has the gradient' if kind else 'gives'} {a[worst]:.9g} here, but {b[worst]:.9g} in JAX"

    def has_another_forward(self, arrays: Arrays) -> bool:
        """Whether the rule computes other values than the function, as JAX then does for a gradient."""
        plain, again = _theirs(self._native, arrays, {}), _theirs(self._native, arrays, self._cotangents)
        if plain is None or again is None:
            return False
        ours = _ours(self._network, arrays, {})[1]
        noise = {
            (0, name): _PROBE_MARGIN * _distance(each, plain.values[name])
            for name, each in ours.values.items()
        }
        return bool(_apart(plain, again, noise))


def _flushed(x: Array) -> Array:
    """XLA reads a subnormal number as zero."""
    is_tiny = is_floating(x.dtype) and np.abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal
    return np.where(is_tiny, x * np.zeros((), x.dtype), x)


def _check_operations(imported: Imported, run: Run) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for operation, operands in imported.first.log:
        step = operation.step
        is_custom = operation.function is None and custom_rules.is_users(step)
        has_keys = any(is_key(each.dtype) for each in (*operation.operands, *step.results))
        if has_keys or (operation.function is None and step.name in CONTROL and not is_custom):
            continue
        types = [(each.shape, each.dtype, each.number) for each in operation.operands]
        counts[kind := repr((operation.name, types, step.params))] += 1
        if counts[kind] > _PER_KIND:
            continue
        try:
            alone = _Alone(operation, imported.translation)
        # It needs the value of an operand, which is an input here.
        except (UnsupportedError, UsageError):
            continue
        arrays = {
            alone.names[term]: _flushed(run[each])
            for term, each in zip(operation.operands, operands, strict=True)
            if term in alone.names
        }
        if is_custom and alone.has_another_forward(arrays):
            raise UnsupportedError(
                f"{custom_rules.description(step)} at {step.place} computes other values than the function "
                "does, so JAX's gradients are not taken at its values; make the two agree"
            )
        if not is_custom and (difference := alone.difference(arrays)):
            raise UnsupportedError(
                f"{operation.name} at {step.place} {difference}, on the example inputs; write it "
                "with other primitives"
            )


def _verify(imported: Imported) -> None:
    source, network = imported.source, imported.network
    keys = dict(zip(network.output_names, imported.keys, strict=True))
    cotangents, wrt = random_cotangents(network, 0), differentiable(source.arrays)
    seeds = {keys[name]: each for name, each in cotangents.items() if wrt}
    theirs = _theirs(compiled(source, wrt), source.arrays, seeds)
    if theirs is None:
        return
    run, ours = _ours(network, imported.examples, cotangents if theirs.gradients else {})
    ours = Results({keys[name]: each for name, each in ours.values.items()}, ours.gradients)
    shapes = [{name: each.shape for name, each in results.values.items()} for results in (ours, theirs)]
    if shapes[0] == shapes[1] and not _apart(ours, theirs, {}):
        return
    if not same_program(source.trace()[0], imported.program):
        raise UnsupportedError(
            "the function is another when it is traced again; it must not depend on Python's random numbers "
            "or on a count of its calls"
        )
    _check_operations(imported, run)


def verify(imported: Imported) -> None:
    with (
        jax.enable_x64(imported.source.has_x64),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        _verify(imported)
