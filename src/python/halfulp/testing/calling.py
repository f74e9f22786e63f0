"""Calls a kernel of NumPy, torch or JAX arrays, and its backward. The caller's arrays stay as they were."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import numpy as np

from ..arrays import Array, ArrayLike, to_torch
from ..errors import SourceError, require
from ..frameworks import is_instance
from .arguments import Arguments
from .layouts import like

#: From cotangents by output: the gradients, and any outputs that differentiating computed anew.
_Pullback: TypeAlias = Callable[[Mapping[str, Array]], tuple[dict[str, ArrayLike], dict[str, ArrayLike]]]
#: Among the names of what a kernel wrote to.
COTANGENT = "the cotangent"


class NoDerivative(AssertionError):
    """The kernel has none to judge, as a Pallas kernel with no rule."""


class Called(NamedTuple):
    """A candidate that has run."""

    outputs: dict[str, Any]
    pullback: _Pullback | None
    #: Whether its gradients go through any of these `autograd.Function`s, hooks or rules.
    runs_any: Callable[[Collection[object]], bool]
    #: The names of the arrays whose memory it has changed so far.
    written: Callable[[], list[str]]


Runner: TypeAlias = Callable[[Any, Arguments, Sequence[str]], contextlib.AbstractContextManager[Called]]


def _bytes_of(tensor: Any) -> Any:
    """All of its storage."""
    return tensor.new_empty(0, dtype=require("torch").uint8).set_(tensor.untyped_storage())


def _with_its_surroundings(tensor: Any) -> Any:
    """A copy of the storage too, so that a kernel which ignores strides reads what it would have read."""
    plain = tensor.detach().resolve_neg()
    memory = plain.untyped_storage().clone()
    return plain.new_empty(0).set_(memory, plain.storage_offset(), plain.shape, plain.stride())


def _opening_objects(candidate: Any) -> Callable[..., Any]:
    """It gets a copy of an object such as a cache, and one that it returns stands for its tensors."""
    from ..pytorch.recording.nesting import Nesting
    from ..pytorch.recording.source import named_outputs

    def own(argument: Any) -> Any:
        nesting = Nesting(argument)
        return nesting.rebuilt([each.value for each in nesting.leaves]) if nesting.held else argument

    def call(*arguments: Any, **keywords: Any) -> Any:
        result = candidate(*map(own, arguments), **{name: own(each) for name, each in keywords.items()})
        return named_outputs(result) if Nesting(result).held else result

    return call


@contextlib.contextmanager
def _run_torch(candidate: Any, arguments: Arguments, wrt: Sequence[str]) -> Iterator[Called]:
    torch = require("torch")
    from ..pytorch.comparing.eager import functions_behind, gradients_by
    from ..pytorch.recording.functions import Joined
    from ..pytorch.recording.isolation import Snapshot, copied, plain_modes
    from ..pytorch.recording.steps import HOOKS

    hooks: set[object] = set()
    register_hook = torch.Tensor.register_hook
    #: Each tensor that the kernel is given, with its name and the tensor that it is a copy of.
    lent: list[tuple[str, Any, Any]] = []

    def lend(name: str, original: Any) -> Any:
        lent.append((name, _with_its_surroundings(original), original))
        return lent[-1][1].detach()

    def written() -> list[str]:
        changed = (
            name
            for name, copy, original in lent
            if not torch.equal(_bytes_of(copy), _bytes_of(original.detach().resolve_neg()))
        )
        return list(dict.fromkeys(changed))

    def noting_hook(tensor: Any, hook: Any) -> Any:
        hooks.add(HOOKS)
        return register_hook(tensor, hook)

    def pullback(cotangents: Mapping[str, Array]) -> tuple[dict[str, ArrayLike], dict[str, ArrayLike]]:
        tracked = [key for key in cotangents if getattr(outputs[key], "requires_grad", False)]
        if not tracked:
            raise AssertionError(
                "no output of the candidate has a gradient; for values alone, pass gradients=False"
            )
        seeds = [lend(COTANGENT, like(outputs[key].detach(), cotangents[key])) for key in tracked]
        found = gradients_by(list(sources.values()), [outputs[key] for key in tracked], seeds)
        return dict(zip(sources, found, strict=True)), {}

    with plain_modes(), Snapshot() as snapshot:
        leaves = {
            name: lend(name, each if isinstance(each, torch.Tensor) else to_torch(each)).requires_grad_(
                name in wrt
            )
            for name, each in arguments.arrays.items()
        }
        sources = {name: leaves[name] for name in wrt}
        if isinstance(candidate, torch.nn.Module):
            sources |= {name: each for name, each in candidate.named_parameters() if each.requires_grad}
            for each in (*candidate.parameters(), *candidate.buffers()):
                snapshot.lend(each, copied(each))
        # The graph does not show the hooks of the tensors inside it.
        with mock.patch.object(torch.Tensor, "register_hook", noting_hook):
            outputs = arguments.call(
                _opening_objects(candidate), leaves | {name: Joined.apply(leaves[name]) for name in wrt}
            )
        nodes = (getattr(each, "grad_fn", None) for each in outputs.values())
        own = functions_behind(nodes) | hooks
        yield Called(outputs, pullback, lambda backwards: not own.isdisjoint(backwards), written)


@contextlib.contextmanager
def _run_jax(candidate: Any, arguments: Arguments, wrt: Sequence[str]) -> Iterator[Called]:
    jax = require("jax")
    from ..xla.jaxpr.custom_rules import kernel_without_rule, users_rules
    from ..xla.jaxpr.running import differentiable
    from ..xla.jaxpr.source import Source

    source = Source(candidate, arguments.arrays, arguments.invoke)
    varied = {
        name: source.arrays[name] for name in differentiable(source.arrays) if name in (*wrt, *source.weights)
    }

    def call(arrays: Mapping[str, Any]) -> dict[str, Any]:
        """On copies, since a jitted function may take over the memory of its arguments."""
        return source({name: each.copy() for name, each in arrays.items()})

    def program() -> Any:
        """None if it branches on values, as eager code may."""
        with contextlib.suppress(SourceError):
            return source.trace()[0]

    def pullback(cotangents: Mapping[str, Array]) -> tuple[dict[str, ArrayLike], dict[str, ArrayLike]]:
        def floats(leaves: dict[str, Any]) -> dict[str, Any]:
            results = call(source.arrays | leaves)
            return {key: results[key] for key in cotangents}

        try:
            results, vjp = jax.vjp(floats, varied)
            seeds = {key: jax.numpy.asarray(seed, results[key].dtype) for key, seed in cotangents.items()}
            return dict(vjp(seeds)[0]), results
        except Exception as error:
            if (traced := program()) is None or (kernel := kernel_without_rule(traced)) is None:
                raise
            raise NoDerivative(f"JAX cannot differentiate the {kernel}, which has no custom_vjp") from error

    def runs_any(backwards: Collection[object]) -> bool:
        return (traced := program()) is None or not users_rules(traced).isdisjoint(backwards)

    yield Called(call(source.arrays), pullback, runs_any, list)


def for_jax(candidate: Any, arguments: Arguments) -> Arguments | None:
    """The arguments as JAX's arrays, if they are NumPy's and the candidate is written in JAX."""
    jax = require("jax")
    if runner_of(candidate, arguments) is not run_numpy:
        return None
    converted = arguments.replacing({name: jax.numpy.array(each) for name, each in arguments.arrays.items()})
    with run_numpy(candidate, arguments, []) as called:
        is_jax = any(isinstance(each, jax.Array) for each in called.outputs.values())
    try:
        return (
            converted
            if is_jax and jax.eval_shape(lambda x: converted.call(candidate, x), converted.arrays)
            else None
        )
    # It only hands its results to JAX.
    except (TypeError, AttributeError):
        return None


@contextlib.contextmanager
def run_numpy(candidate: Any, arguments: Arguments, wrt: Sequence[str]) -> Iterator[Called]:
    # The arrays themselves, for their strides. What the kernel writes to them is undone.
    given = {name: each for name, each in arguments.arrays.items() if isinstance(each, np.ndarray)}
    before = {name: each.copy() for name, each in given.items() if each.flags.writeable}

    def written() -> list[str]:
        return [name for name, each in before.items() if each.tobytes() != given[name].tobytes()]

    try:
        yield Called(arguments.call(candidate, {}), None, lambda _: False, written)
    finally:
        for name, each in before.items():
            np.copyto(given[name], each)


def is_torch(candidate: Any, arguments: Arguments) -> bool:
    return arguments.are_of("torch", "Tensor") or is_instance(candidate, "torch", "nn.Module")


def runner_of(candidate: Any, arguments: Arguments) -> Runner:
    if is_torch(candidate, arguments):
        return _run_torch
    return _run_jax if arguments.are_of("jax", "Array") else run_numpy


@contextlib.contextmanager
def nan_in_new_memory() -> Iterator[None]:
    """What `torch.empty` and its like leave unwritten may be anything, and in this scope floats are NaN."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Filling(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            is_new = func.namespace == "aten" and "empty" in func.overloadpacket.__name__.split("_")
            return result.fill_(float("nan")) if is_new and result.is_floating_point() else result

    with Filling():
        yield
