"""Runs PyTorch's own test samples through `from_torch`, values and gradients. docs/torch-operators.md has the
method.
"""

import argparse
import collections
import dataclasses
import fnmatch
import functools
import itertools
import operator
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import halfulp as hu

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
DTYPES = FLOATS | {"i64": torch.int64, "i8": torch.int8, "u8": torch.uint8, "bool": torch.bool}
OPERATORS = {op.full_name: op for op in op_db}

#: Where a difference is not ours: patterns of the operator's name and of the difference, and the reason.
DOUBTFUL = [
    (r".*empty.*", "", "PyTorch's result is whatever the memory held"),
    (r"as_strided_scatter", "gradient", "PyTorch gives the cotangent to the elements that were overwritten"),
    (r"msort", "gradient", "PyTorch may give a cotangent to any of equal elements"),
    (r"remainder|fmod|__rmod__", "gradient.*: nan .* not -?inf", "the divisor is 0, so the result is NaN"),
    (r"sinc", "gives -?0.0 here", "at a whole number PyTorch gives the rounding error of pi x"),
    (r".*polygamma.*", "gives inf here", "at a pole PyTorch gives a finite number"),
    (r"sort|argsort|topk|kthvalue|mode", "other integers", "PyTorch may name any of equal elements"),
]


@dataclasses.dataclass(frozen=True)
class Outcome:
    #: One of KINDS.
    kind: str
    detail: str = ""


#: "rounded" and "near" are the two ways to be right.
KINDS = ("rounded", "near", "refused", "doubtful", "invalid", "wrong", "error")


def samples(name, dtype, count=None):
    op = OPERATORS[name]
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    return itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=differentiable), count)


def as_function(name, sample):
    """A function of the sample's tensors that gives a list of tensors, and those operands."""
    leaves, structure = pytree.tree_flatten(
        (sample.input, sample.args, sample.kwargs), lambda each: isinstance(each, torch.Size)
    )

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, arguments, keywords = pytree.tree_unflatten(filled, structure)
        results = pytree.tree_leaves(OPERATORS[name](first, *arguments, **keywords))
        return [torch.as_tensor(each) for each in results if each is not None]

    return function, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _copies(tensors, wide=False):
    copies = [
        each.detach().to(torch.float64 if wide and each.is_floating_point() else None, copy=True)
        for each in tensors
    ]
    return [copy.requires_grad_(each.requires_grad) for copy, each in zip(copies, tensors, strict=True)]


class _InF64(torch.overrides.TorchFunctionMode):
    """Makes f64 of the floats that a call asks for by `dtype=`, or gets by default."""

    def __enter__(self):
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *exception):
        torch.set_default_dtype(torch.float32)
        return super().__exit__(*exception)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        if getattr(keywords.get("dtype"), "is_floating_point", False):
            keywords["dtype"] = torch.float64
        return function(*arguments, **keywords)


def _gradients(result, operands, cotangent):
    """By position among the operands. None where PyTorch has no derivative."""
    varied = {at: each for at, each in enumerate(operands) if each.requires_grad}
    if not result.requires_grad:
        return {at: torch.zeros_like(each) for at, each in varied.items()}
    try:
        found = torch.autograd.grad(
            result,
            list(varied.values()),
            cotangent.to(result.dtype),
            retain_graph=True,
            materialize_grads=True,
        )
    except RuntimeError:
        return None
    return {at: each.to_dense() for at, each in zip(varied, found, strict=True)}


def _ulp(x, dtype):
    info = torch.finfo(dtype)
    return info.eps * torch.exp2(torch.floor(torch.log2(x.abs().clamp(min=info.tiny))))


def compare(ours, eager, wide):
    """ "rounded", "near", or how it differs. `wide` is PyTorch's result from the same operands in f64."""
    if (ours.dtype, ours.shape) != (eager.dtype, eager.shape):
        return f"{ours.dtype}{list(ours.shape)}, not {eager.dtype}{list(eager.shape)}"
    dtype, wide = ours.dtype, wide if wide.shape == eager.shape else eager
    if not ours.is_floating_point():
        return "rounded" if ours.equal(wide) else "near" if ours.equal(eager) else "other integers"
    ours, eager, wide = (each.detach().double() for each in (ours, eager, wide))

    def within(other, bound):
        same = (ours == other.to(dtype)) | (ours.isnan() & other.isnan())
        return same | (((ours - other).abs() <= bound) & other.isfinite())

    def largest(x):
        return x[x.isfinite()].abs().max() if x.isfinite().any() else torch.tensor(0.0)

    # The second term allows for the reference's own cancellation.
    is_rounded = within(wide, 0.501 * _ulp(wide, dtype) + 1e-13 * max(largest(wide), 1))
    if is_rounded.all():
        return "rounded"
    noise = 4 * _ulp(largest(wide), dtype)
    is_near = (
        is_rounded | within(wide, noise + 2 * (eager - wide).abs().nan_to_num(0, 0, 0)) | within(eager, noise)
    )
    if is_near.all():
        return "near"
    at = (~is_near).flatten().nonzero()[0]
    got, right, precise = (each.flatten()[at].item() for each in (ours, eager, wide))
    return f"{got:.9g} at {at.item()}, not {right:.9g} (in f64 {precise:.9g})"


def judge(function, tensors):
    """Compares `from_torch` of the function with PyTorch, under a seeded cotangent for each result."""
    try:
        eager_operands = _copies(tensors)
        eager = function(*eager_operands)
    except Exception as error:
        return Outcome("invalid", f"PyTorch raises {type(error).__name__}")
    try:
        model = hu.from_torch(function, tuple(each.detach() for each in _copies(tensors)))
    except hu.UnsupportedError as error:
        return Outcome("refused", str(error).splitlines()[0][:300])
    try:
        wide_operands = _copies(tensors, wide=True)
        with _InF64():
            wide = function(*wide_operands)
    except RuntimeError:
        wide_operands, wide = eager_operands, eager
    run = functools.cache(lambda numerics: model.run(tuple(each.detach() for each in tensors), numerics))

    def verdict(read, right, precise):
        """Several operators may lose digits between them. `ideal` does not, and so shows their function."""
        found = compare(hu.to_torch(read(run("exact"))), right, precise)
        if found not in KINDS and compare(hu.to_torch(read(run("ideal"))), right, precise) == "rounded":
            return "near"
        return found

    values, slopes, generator = {}, {}, torch.Generator().manual_seed(1)
    for name, right, precise in zip(model.output_names, eager, wide, strict=True):
        values[name] = verdict(operator.itemgetter(name), right, precise)
        if not right.is_floating_point() or values[name] not in KINDS:
            continue
        cotangent = torch.randn(right.shape, generator=generator).to(right.dtype)
        expected = _gradients(right, eager_operands, cotangent) or {}
        reference = (expected and _gradients(precise, wide_operands, cotangent)) or expected
        for at, gradient in expected.items():
            read = functools.partial(_our_gradient, name, cotangent, model.input_names[at])
            slopes[f"gradient of {name} by operand {at}"] = verdict(read, gradient, reference[at])
    for what, found in (values | slopes).items():
        if found not in KINDS:
            return Outcome("wrong", f"{what}: {found}")
    return Outcome("near" if "near" in values.values() else "rounded")


def _our_gradient(output, cotangent, source, run):
    return run.vjp(output, cotangent, [source])[source]


def outcomes(name, dtype, count=None):
    """For the operator's first samples."""
    with warnings.catch_warnings(action="ignore"):
        return [_outcome(name, sample) for sample in samples(name, dtype, count)]


def _outcome(name, sample):
    try:
        outcome = judge(*as_function(name, sample))
    except Exception as error:
        return Outcome("error", f"{type(error).__name__}: {error}".splitlines()[0][:200])
    # The check that `from_torch` makes of itself turns a wrong rule into a refusal.
    if outcome.kind == "refused" and "in PyTorch, on the example inputs" in outcome.detail:
        outcome = Outcome("wrong", outcome.detail)
    for names, difference, reason in DOUBTFUL if outcome.kind == "wrong" else ():
        if re.fullmatch(names, name) and re.search(difference, outcome.detail):
            return Outcome("doubtful", f"{reason}: {outcome.detail}")
    return outcome


def main():
    parser = argparse.ArgumentParser("./dev opinfo", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of operators' names, such as 'linalg.*'")
    parser.add_argument("--dtype", action="append", choices=DTYPES, help="by default the three floats")
    parser.add_argument("--samples", type=int, help="the first so many of each operator; by default all")
    parser.add_argument("--all", action="store_true", help="list the right samples too")
    options = parser.parse_args()
    names = [name for name in OPERATORS if any(fnmatch.fnmatchcase(name, each) for each in options.patterns)]
    if not names:
        parser.error("no operator has such a name")
    totals = collections.defaultdict(collections.Counter)
    for dtype, name in itertools.product(options.dtype or FLOATS, names):
        for number, outcome in enumerate(outcomes(name, DTYPES[dtype], options.samples)):
            totals[dtype][outcome.kind] += 1
            if options.all or outcome.kind not in ("rounded", "near"):
                print(dtype, name, number, outcome.kind, outcome.detail, flush=True)
    print("\n| dtype | samples |", " | ".join(KINDS), "|\n|---|" + "---:|" * (len(KINDS) + 1))
    for dtype, counts in totals.items():
        print(f"| {dtype} | {counts.total()} |", " | ".join(str(counts[kind]) for kind in KINDS), "|")
    return int(any(counts["wrong"] or counts["error"] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
