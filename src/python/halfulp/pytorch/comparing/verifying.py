"""Compares an import with its source on the example inputs, and refuses one that is another function.

Most imports end at the first comparison, of outputs and gradients. A difference there proves nothing: deep
networks magnify rounding, ties go either way, and PyTorch's narrow arithmetic overflows. So it is then
sought in each of three places: an operator, the following of writes and gradients, and the recording.
"""

import collections
import contextlib
import math
import random
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...arrays import Array, pairs_as_bytes, to_torch
from ...cotangents import one_target, random_cotangents
from ...errors import DTypeError, Error, RangeError, SourceError, UnsupportedError
from ...run import Run
from ..importing import Imported
from ..recording.failures import cause_of, place_of
from ..recording.isolation import isolated
from ..recording.steps import DataAssignment, Operation, Override, Recording, Step
from ..recording.writes import running_statistics
from . import eager
from .closeness import agree, agree_as_a_whole, agreeing, distance, size_of, widened
from .eager import LARGE, Request, Results
from .operator_check import check_gradients, check_values, writes_an_element_twice
from .replay import Replay

#: Two evaluations by PyTorch may be this many times further apart than one of them is from ours.
_NOISE_MARGIN = 8
#: A gradient that took a wrong way is off by more than this part of the largest.
_LEAST_DETOUR = 0.01
#: How many operations of one operator, types and arguments have their gradients compared.
_GRADIENTS_PER_KIND = 2
#: How PyTorch says that a device lacks a kernel.
_NO_KERNEL = ("not implemented for", "only supports per-tensor scaling")


class _ZeroedMemory(TorchFunctionMode):
    """What `empty` leaves is zeros in the network."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if "empty" in getattr(func, "__name__", "") and isinstance(result, Tensor):
            result.detach().zero_()
        return result


@contextlib.contextmanager
def _if_possible() -> Iterator[None]:
    """PyTorch lacks some operators in f64, and the derivatives of some."""
    try:
        yield
    except Error:
        raise
    except RuntimeError:
        pass


class _Lockstep(Replay):
    """Gives each operation our own operands, so that nothing adds up and every branch goes as ours did."""

    def __init__(self, imported: Imported, wrt: Sequence[str], run: Run) -> None:
        super().__init__(imported, wrt)
        self._run_of_ours = run
        self._kinds: collections.Counter[str] = collections.Counter()
        #: The `id` of each storage with running statistics that were updated.
        self._statistics: set[int] = set()
        #: Whether PyTorch's gradients are still those of the values that it kept.
        self.has_true_gradients = True

    def execute(self, step: Operation) -> list[Tensor]:
        computation = self._imported.computations.get(step)
        if computation is None:
            return super().execute(step)
        operands = {id(each): self.real(each) for each in step.pure.tensors}
        for each in step.pure.tensors:
            if id(each.untyped_storage()) in self._imported.recording.written:
                value = to_torch(self._run_of_ours[computation.operands[id(each)]])
                self._require_same(step, self.real(each), value)
        self._statistics.update(
            id(self.real(each).untyped_storage()) for each in running_statistics(step.called)
        )
        is_view = not step.writes and any(
            step.layouts[0].storage is each.untyped_storage() for each in step.called.tensors
        )
        # A view's values are not needed, and a copy of a weight's would be large.
        ours = [] if is_view else [to_torch(self._run_of_ours[each]) for each in computation.results]
        if not is_view and not computation.is_frozen:
            with _if_possible():
                self.has_true_gradients &= not writes_an_element_twice(step, operands)
                check_values(step, operands, ours)
            kind = str((step.pure.target, step.pure.replacing(lambda each: (each.dtype, each.shape))))
            self._kinds[kind] += 1
            if self._kinds[kind] <= _GRADIENTS_PER_KIND:
                with _if_possible():
                    check_gradients(step, operands)
        results = super().execute(step)
        for result, value in zip(results, ours, strict=False):
            if 0 not in result.stride():
                result.data.copy_(value)
        return results

    def _require_same(self, step: Operation, theirs: Tensor, ours: Tensor) -> None:
        if id(theirs.untyped_storage()) in self._statistics and 0 not in theirs.stride():
            # No result holds them, so they become ours only here.
            theirs.data.copy_(ours)
        elif not (agreeing(ours, theirs) | ~theirs.cpu().isfinite()).all():
            raise UnsupportedError(
                f"{step.called.target.__name__} reads a tensor that was written in place in a way that "
                "halfulp does not follow; clone the tensor before writing to it"
            )


def _wrt(imported: Imported) -> list[str]:
    """A large parameter shows nothing that the cotangents flowing past it do not."""
    leaves = [each for each in imported.recording.leaves if each.is_differentiable]
    small = [each for each in leaves if each.layout.size <= LARGE]
    return [each.names[0] for each in small or leaves[:1]]


def _theirs(imported: Imported, cotangents: Mapping[str, Array], wrt: Sequence[str]) -> Results | None:
    has_empty = any(
        isinstance(each, Operation) and "empty" in each.called.name for each in imported.recording.steps
    )
    with _ZeroedMemory() if has_empty else contextlib.nullcontext(), torch.compiler.set_stance("force_eager"):
        if wrt:
            with contextlib.suppress(Exception):
                return eager.run(imported, Request(cotangents, wrt))
        try:
            return eager.run(imported, Request())
        except Exception as error:
            if isinstance(error, NotImplementedError) or any(text in str(error) for text in _NO_KERNEL):
                return None
            place = place_of(error, imported.source.module)
            raise SourceError(f"the source fails on its example inputs{place}: {cause_of(error)}") from None


def _first_apart(
    ours: Mapping[str, Tensor],
    source: Mapping[str, Tensor],
    replayed: Mapping[str, Tensor],
    rounding: float = 0,
) -> str | None:
    """Of the source and the replay, with our distance from the replay as the measure of rounding.

    They may also differ by `rounding` times their size.
    """
    for name in (name for name in ours if name in source and name in replayed):
        a, b = source[name], replayed[name]
        if agree(a, b) or agree(ours[name], a):
            continue
        has_other_nans = (widened(a).isfinite() != widened(b).isfinite()).any() and agree(ours[name], b)
        if has_other_nans or distance(a, b) > _NOISE_MARGIN * distance(ours[name], b) + rounding * size_of(b):
            return name
    return None


def _last_operator(imported: Imported, output: str) -> str:
    tensor = list(imported.recording.outputs.values())[imported.network.output_names.index(output)]
    steps = (each for each in reversed(imported.recording.steps) if isinstance(each, Operation))
    return next(
        (f" of {each.called.target.__name__}" for each in steps if any(tensor is t for t in each.results)), ""
    )


def _coarsest_rounding(recording: Recording) -> float:
    steps = recording.steps
    dtypes = {each.dtype for step in steps if isinstance(step, Operation) for each in step.layouts}
    return max((float(torch.finfo(each).eps) for each in dtypes if each.is_floating_point), default=0)


def _check_recording(imported: Imported, ours: Results, source: Results, replayed: Results) -> None:
    if name := _first_apart(ours.values, source.values, replayed.values):
        raise UnsupportedError(
            f"the result {name!r}{_last_operator(imported, name)} is another when the source is traced than "
            "when it runs; it must not depend on being traced, on Python's random numbers or on a count of "
            "its calls"
        )
    # Autocast shares a cast among its uses only at times, so the parts of a gradient add up in either dtype.
    rounding = _coarsest_rounding(imported.recording)
    if name := _first_apart(ours.gradients, source.gradients, replayed.gradients, rounding):
        raise UnsupportedError(
            f"the gradient by {name!r} is changed by something that tracing does not see, such as a hook on "
            "a node of autograd's graph or on its saved tensors; use a tensor's hook or an autograd.Function"
        )


def _detour(step: Step, written: Container[int]) -> str | None:
    """The name of a step that takes a gradient off the way of the values."""
    if isinstance(step, Operation):
        is_written = id(step.layouts[0].storage) in written
        is_unseen = (step.writes and not step.differentiable) or (is_written and step.called.name == "detach")
        is_detour = is_unseen or step.reshapes or step.called.name in ("as_strided", "detach_")
        return step.called.target.__name__ if is_detour else None
    if isinstance(step, Override):
        return step.description
    return "an assignment to .data" if isinstance(step, DataAssignment) else None


def _detours(recording: Recording) -> list[str]:
    names = (_detour(step, recording.written) for step in recording.steps)
    return list(dict.fromkeys(filter(None, names)))


def _check_detours(recording: Recording, ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> None:
    """Where every operator's gradient is right, only a detour can make the whole wrong."""
    rounding = _coarsest_rounding(recording)
    # The branches are alike, so at least half the digits of the largest gradient stand.
    scale = max(size_of(each[name]) for each in (ours, theirs) for name in ours)
    allowed = max(math.sqrt(rounding), _LEAST_DETOUR) * scale + rounding
    for name in ours:
        if distance(ours[name], theirs[name]) > allowed:
            way = " or ".join(_detours(recording))
            raise UnsupportedError(f"the gradient by {name!r} is not PyTorch's, on its way through {way}")


def _require_same_types(imported: Imported, ours: Results, source: Results) -> None:
    for name, value in ours.values.items():
        found, expected = (f"{each.dtype}{list(each.shape)}" for each in (value, source.values[name]))
        if found != expected:
            raise UnsupportedError(
                f"the result {name!r}{_last_operator(imported, name)} is {found} when traced, but {expected} "
                "when the source runs"
            )


def _ours(imported: Imported, cotangents: Mapping[str, Array], wrt: Sequence[str]) -> tuple[Run, Results]:
    target = one_target(imported.network, cotangents) if wrt else None
    try:
        run = (target.network if target else imported.network).forward(
            pairs_as_bytes(imported.source.examples)
        )
    except RangeError as error:
        raise UnsupportedError(f"the network fails on the example inputs, unlike PyTorch: {error}") from None
    results = Results({name: to_torch(run[name]) for name in imported.network.output_names}, {})
    if target:
        # A gradient that is refused cannot be wrong.
        with contextlib.suppress(UnsupportedError, DTypeError):
            found = run.vjp(target.name, target.cotangent, wrt)
            results.gradients.update({name: to_torch(found[name]) for name in wrt})
    return run, results


def verify(imported: Imported, with_gradients: bool) -> None:
    with isolated(), warnings.catch_warnings(action="ignore"):
        # So that a source which draws from these gets other numbers than when it was recorded.
        random.random()
        np.random.random()
        _verify(imported, with_gradients)


def _verify(imported: Imported, with_gradients: bool) -> None:
    cotangents = random_cotangents(imported.network, 0) if with_gradients else {}
    source = _theirs(imported, cotangents, _wrt(imported) if cotangents else [])
    if source is None:
        return
    run, ours = _ours(imported, cotangents, list(source.gradients))
    _require_same_types(imported, ours, source)
    wrt = list(ours.gradients)
    if all(agree_as_a_whole(ours.gradients[name], source.gradients[name]) for name in wrt):
        if all(agree(value, source.values[name]) for name, value in ours.values.items()):
            return
        wrt, cotangents = [], {}
    detours = _detours(imported.recording)
    try:
        lockstep = _Lockstep(imported, wrt, run)
        in_step = lockstep.run(cotangents if detours else {})
        replayed = Replay(imported, wrt).run(cotangents)
    except Error:
        raise
    except (RuntimeError, IndexError) as error:
        raise UnsupportedError(
            "the network differs from its source, and PyTorch fails on the traced operators: "
            + cause_of(error)
        ) from None
    _check_recording(imported, ours, source, replayed)
    if detours and wrt and lockstep.has_true_gradients:
        _check_detours(imported.recording, ours.gradients, in_step.gradients)
