"""One operator's values and gradients here against PyTorch's, from the same operands."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ...arrays import to_torch
from ...cotangents import one_target, random_cotangents
from ...errors import UnsupportedError
from ...network import Tape
from ..recording.steps import Operation, tensors_in
from ..recording.writes import running_statistics
from ..tracing import compute
from .closeness import agreeing, size_of, widened
from .eager import LARGE

#: Which of several equal elements they name is PyTorch's free choice.
_CHOOSE_AMONG_TIES = (
    "topk", "sort", "argsort", "argmax", "argmin", "max", "min", "median", "nanmedian", "mode", "kthvalue",
    "cummax", "cummin",
)  # fmt: skip
_PROBES = 4
_PROBE_MARGIN = 8
_LOST_IN_F64 = 2.0**-44
#: Past it and its reciprocal the squares of f64 numbers leave the range, and PyTorch has nothing wider.
_LARGEST_SAFE = 1e150

Operands = Mapping[int, Tensor]
#: From operands, and whether they are widened to f64.
Evaluation = Callable[[Operands, bool], Sequence[Tensor]]


def _evaluated(step: Operation, operands: Operands, is_wide: bool) -> list[Tensor]:
    def wide_dtype(dtype: torch.dtype) -> torch.dtype:
        return torch.float64 if is_wide and dtype.is_floating_point else dtype

    changed = set(
        map(id, [*running_statistics(step.pure), *(step.results if step.pure is step.called else [])])
    )
    given = step.pure.replacing(
        lambda each: operands[id(each)].clone() if id(each) in changed else operands[id(each)]
    )
    arguments, keywords = pytree.tree_map_only(torch.dtype, wide_dtype, given)
    return tensors_in(step.pure.target(*arguments, **keywords))


def _in_f64(operands: Operands, random: torch.Generator | None = None) -> Operands:
    """With `random`, each element moves by about one of its own roundings."""

    def wide(tensor: Tensor) -> Tensor:
        result = tensor.detach().double()
        if random is None:
            return result
        shifts = torch.randn(tensor.shape, generator=random, dtype=torch.float64).to(tensor.device)
        return result * (1 + torch.finfo(tensor.dtype).eps / 2 * shifts)

    return {key: wide(each) if each.is_floating_point() else each for key, each in operands.items()}


def _is_in_safe_range(tensor: Tensor) -> bool:
    if tensor.dtype != torch.float64:
        return True
    sizes = tensor.detach().abs()
    return not (
        sizes.isfinite() & ((sizes > _LARGEST_SAFE) | ((sizes > 0) & (sizes < 1 / _LARGEST_SAFE)))
    ).any()


@dataclasses.dataclass(frozen=True)
class _Difference:
    ours: Any
    theirs: Any


def _difference(
    ours: Sequence[Tensor], evaluate: Evaluation, operands: Operands, floor: float = 0
) -> _Difference | None:
    """An element passes if it is near PyTorch's, or as near its f64 result as the conditioning allows."""
    native = evaluate(operands, False)
    pairs = list(zip(ours, native, strict=False))
    if any(a.shape != b.shape for a, b in pairs):
        return _Difference(*next((list(a.shape), list(b.shape)) for a, b in pairs if a.shape != b.shape))
    # The cast of a weight is exact, and would take much memory in f64.
    if all(torch.equal(a, b.cpu()) for a, b in pairs):
        return None
    # The contract gives a value in some places where PyTorch has none.
    passed = [agreeing(a, b) | b.cpu().isnan() for a, b in pairs]
    if all(each.all() for each in passed) or not all(map(_is_in_safe_range, operands.values())):
        return None
    wide, random = evaluate(_in_f64(operands), True), torch.Generator().manual_seed(0)
    probes = [evaluate(_in_f64(operands, random), True) for _ in range(_PROBES)]
    for at, (a, b) in enumerate(pairs):
        noise: Tensor | float = 0
        if a.is_floating_point():
            moves = torch.stack([widened(each[at]) - widened(wide[at]) for each in (*probes, native)])
            moves = moves.abs().nan_to_num(0, 0, 0)
            # PyTorch's own error shows the cancellation that the probes, which keep zeros, do not.
            noise = _PROBE_MARGIN * (moves[:-1].amax(0) + min(size_of(moves), moves.amax(0).median().item()))
            noise = torch.maximum(noise, moves[-1]) + floor
        wrong = ~(passed[at] | agreeing(a, wide[at], noise) | wide[at].cpu().isnan())
        if wrong.any():
            return _Difference(a.cpu()[wrong][0].item(), b.cpu()[wrong][0].item())
    return None


def _refuse(step: Operation, what: str, difference: _Difference | None) -> None:
    if difference is not None:
        where = f" in {step.module[0]!r}" if step.module[0] else ""
        raise UnsupportedError(
            f"{step.called.target.__name__}{where} {what} {difference.ours} here, but {difference.theirs} in "
            "PyTorch, on the example inputs; write it with other operators"
        )


def writes_an_element_twice(step: Operation, operands: Operands) -> bool:
    """PyTorch may then keep any of the writes, and gives the gradient to those that it drops too."""
    tensors = step.pure.tensors
    if step.pure.name not in ("index_put", "scatter", "index_copy", "put") or "reduce" in step.pure.named():
        return False
    target, source = id(tensors[0]), id(tensors[-1])
    if target == source or not all(operands[each].is_floating_point() for each in (target, source)):
        return False
    with torch.enable_grad():
        ones = torch.ones_like(operands[source], dtype=torch.float64, requires_grad=True)
        zeros = torch.zeros_like(operands[target], dtype=torch.float64)
        kept = _evaluated(step, {**operands, target: zeros, source: ones}, True)[0].sum()
        return bool(torch.autograd.grad(kept, ones)[0].sum() > kept)


def _is_unspecified(step: Operation, operands: Operands) -> bool:
    name = step.pure.name
    floats = [each for each in operands.values() if each.is_floating_point()]
    if (
        name in ("to", "_to_copy", "copy", "type_as")
        and floats
        and not step.computed[0].dtype.is_floating_point
    ):
        # What a float out of range becomes as an integer depends on the processor.
        dtype = step.computed[0].dtype
        low, high = (
            (-torch.inf, torch.inf)
            if dtype == torch.bool
            else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        return not ((floats[0].double() > low - 1.0) & (floats[0].double() < high + 1.0)).all()
    return "empty" in name or writes_an_element_twice(step, operands)


def check_values(step: Operation, operands: Operands, ours: Sequence[Tensor]) -> None:
    def comparable(results: Sequence[Tensor]) -> Sequence[Tensor]:
        name = step.pure.name
        if name not in _CHOOSE_AMONG_TIES or len(step.pure.tensors) > 1:
            return results
        named, x = step.pure.named(), next(iter(operands.values()))
        if name == "topk" and not named["sorted"]:
            return [results[0].sort(named["dim"]).values]
        if name == "argsort":
            return [x.gather(named["dim"], results[0].to(x.device))]
        return results[:1]

    if not _is_unspecified(step, operands):
        with torch.no_grad():
            found = _difference(
                comparable(ours), lambda *given: comparable(_evaluated(step, *given)), operands
            )
        _refuse(step, "gives", found)


def check_gradients(step: Operation, operands: Operands) -> None:
    wrt = [key for key, each in operands.items() if each.requires_grad]
    # A large operand costs much, and a rule does not depend on sizes.
    if any(each.numel() > LARGE for each in operands.values()):
        return
    if not wrt or not step.differentiable or not any(each.dtype.is_floating_point for each in step.computed):
        return
    if writes_an_element_twice(step, operands):
        return
    tape = Tape()
    inputs = {key: tape.input(f"x{key}", default=each) for key, each in operands.items()}
    for at, value in enumerate(compute(tape, step.pure, step.computed, inputs)):
        tape.output(value, str(at))
    network = tape.seal()
    cotangents = random_cotangents(network, 0)
    target = one_target(network, cotangents)
    run = target.network.forward()
    gradients = run.vjp(target.name, target.cotangent, [f"x{key}" for key in wrt])

    def evaluate(given: Operands, is_wide: bool) -> Sequence[Tensor]:
        leaves = {key: each.detach().requires_grad_(key in wrt) for key, each in given.items()}
        results = _evaluated(step, leaves, is_wide)
        roots = {name: results[int(name)] for name in cotangents if results[int(name)].requires_grad}
        seeds = [to_torch(cotangents[name]).to(each) for name, each in roots.items()]
        sources = [leaves[key] for key in wrt]
        if not roots:
            return [torch.zeros_like(each) for each in sources]
        found = torch.autograd.grad(list(roots.values()), sources, seeds, materialize_grads=True)
        return [each.to_dense() for each in found]

    with torch.no_grad():
        theirs = _evaluated(step, operands, False)
    indices = [(name, theirs[int(name)]) for name in network.output_names if name not in cotangents]
    # Where a tie went another way, so does the gradient.
    if all(torch.equal(to_torch(run[name]), each.cpu()) for name, each in indices):
        ours = [to_torch(gradients[f"x{key}"]) for key in wrt]
        # PyTorch's formulas lose a slope far below result / operand even in f64, as a saturated softmax's.
        slope = max(map(size_of, theirs)) / min(size_of(operands[key]) or 1 for key in wrt)
        _refuse(step, "has the gradient", _difference(ours, evaluate, operands, _LOST_IN_F64 * max(slope, 1)))
