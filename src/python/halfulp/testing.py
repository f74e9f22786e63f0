"""For pytest: is this kernel right, in its own dtype, with no tolerance to choose?"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import ops
from .arrays import Array, ArrayLike, array, is_floating, to_torch, type_text
from .backends import GRADIENT
from .errors import DTypeError, UnsupportedError, UsageError, require
from .judging import as_model, check
from .model import Model
from .network import Network, Path
from .pytorch import from_torch
from .report import Report, Verdict
from .tape import Tape
from .value import Value

_TARGET = "weighted sum of the outputs"


def _is_instance(value: Any, package: str, path: str) -> bool:
    """Without importing a framework that the caller does not use."""
    kind: Any = sys.modules.get(package)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def _listed(results: Any) -> list[Any]:
    if isinstance(results, Mapping):
        results = list(results.values())
    if not isinstance(results, tuple | list):
        return [] if results is None else [results]
    return [leaf for result in results for leaf in _listed(result)]


class _Arguments:
    """The arguments of a call, of which some are arrays."""

    def __init__(self, inputs: Any) -> None:
        self._by_keyword = isinstance(inputs, Mapping)
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        self.given: dict[str, Any] = (
            dict(inputs) if self._by_keyword else {f"input_{at}": each for at, each in enumerate(listed)}
        )
        self.arrays = {name: each for name, each in self.given.items() if hasattr(each, "__dlpack__")}
        if not self.arrays:
            raise UsageError("the inputs hold no array; give NumPy, torch or JAX arrays")

    def packed(self, arrays: Mapping[str, Any]) -> Any:
        merged = self.given | dict(arrays)
        return merged if self._by_keyword else tuple(merged.values())

    def call(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> list[Any]:
        packed = self.packed(arrays)
        return _listed(function(**packed) if self._by_keyword else function(*packed))

    def are_of(self, package: str, kind: str) -> bool:
        return any(_is_instance(each, package, kind) for each in self.arrays.values())


def _recorded(reference: Callable[..., Any], arguments: _Arguments) -> Model:
    tape = Tape()
    inputs = {name: tape.input(name, each.shape, each.dtype) for name, each in arguments.arrays.items()}
    outputs = arguments.call(reference, inputs)
    for at, output in enumerate(outputs):
        if not isinstance(output, Value):
            raise DTypeError(f"the reference gave {type(output).__name__}, not a Value of halfulp")
        tape.output(output, f"output_{at}" if len(outputs) > 1 else "output")
    return Model(tape.seal())


def _reference_model(reference: Any, arguments: _Arguments) -> Model:
    if not callable(reference) or _is_instance(reference, "torch", "nn.Module"):
        return as_model(reference, arguments.packed({}))
    attempts: list[Callable[[], Model]] = [lambda: _recorded(reference, arguments)]
    if "torch" in sys.modules:
        # A function such as x.max(0) has a meaning in both, and then the inputs say which is meant.
        at = 0 if arguments.are_of("torch", "Tensor") else 1
        attempts.insert(at, lambda: from_torch(reference, arguments.packed({})))
    failures = []
    for attempt in attempts:
        try:
            return attempt()
        except (TypeError, AttributeError, UnsupportedError) as error:
            failures.append(str(error))
    raise UnsupportedError("the reference must be written with halfulp or torch:\n- " + "\n- ".join(failures))


Pullback = Callable[[Mapping[int, Array]], dict[str, ArrayLike]]


def _run_torch(candidate: Any, arguments: _Arguments, wrt: Sequence[str]) -> tuple[list[Any], Pullback]:
    torch = require("torch")

    def own(each: Any) -> Any:
        # A copy, since the kernel may write to it. It keeps a transposed layout.
        return each.detach().clone() if isinstance(each, torch.Tensor) else to_torch(each)

    leaves = {name: own(each).requires_grad_(name in wrt) for name, each in arguments.arrays.items()}
    with torch.enable_grad():
        outputs = arguments.call(candidate, leaves)
    sources = {name: leaves[name] for name in wrt}
    if isinstance(candidate, torch.nn.Module):
        sources |= {name: each for name, each in candidate.named_parameters() if each.requires_grad}

    def pullback(cotangents: Mapping[int, Array]) -> dict[str, ArrayLike]:
        tracked = [at for at in cotangents if getattr(outputs[at], "requires_grad", False)]
        if not tracked:
            raise AssertionError(
                "no output of the candidate has a gradient; for values alone, pass gradients=False"
            )
        seeds = [to_torch(cotangents[at]).to(outputs[at]) for at in tracked]
        found = torch.autograd.grad(
            [outputs[at] for at in tracked], list(sources.values()), seeds, materialize_grads=True
        )
        return dict(zip(sources, found, strict=True))

    return outputs, pullback


def _run_jax(candidate: Any, arguments: _Arguments, wrt: Sequence[str]) -> tuple[list[Any], Pullback]:
    jax = require("jax")

    def pullback(cotangents: Mapping[int, Array]) -> dict[str, ArrayLike]:
        def floats(leaves: dict[str, Any]) -> list[Any]:
            results = arguments.call(candidate, leaves)
            return [results[at] for at in cotangents]

        results, vjp = jax.vjp(floats, {name: arguments.arrays[name] for name in wrt})
        seeds = [
            jax.numpy.asarray(seed, result.dtype)
            for seed, result in zip(cotangents.values(), results, strict=True)
        ]
        return dict(vjp(seeds)[0])

    return arguments.call(candidate, {}), pullback


def _weighted(network: Network, cotangents: Mapping[int, Array]) -> Network:
    """With a scalar whose gradient by each output is exactly that output's cotangent."""
    tape = network.reopen()
    outputs = [tape[name] for name in network.output_names]
    terms = [ops.dot(outputs[at], tape.constant(seed)).astype("f64") for at, seed in cotangents.items()]
    tape.name(ops.add_all(terms), _TARGET)
    return tape.seal()


def _default_wrt(arguments: _Arguments) -> list[str]:
    floats = [name for name, each in arguments.arrays.items() if is_floating(array(each).dtype)]
    return [name for name in floats if getattr(arguments.arrays[name], "requires_grad", False)] or floats


def assert_correct(
    candidate: Callable[..., Any] | type,
    reference: Callable[..., Any] | Model | Network | Path,
    inputs: Any,
    *,
    gradients: bool | None = None,
    profile: Path | Mapping[str, Any] | None = None,
    seed: int = 0,
    allow_inconclusive: bool = False,
) -> Report:
    """Checks a function's values and gradients in its own dtype. A failure's message is the report.

    `candidate` is a function of NumPy, torch or JAX arrays, a torch module or an `autograd.Function`.
    `reference` says what it should compute: a function of halfulp's values, a torch function or module, or a
    model. Only its mathematics counts, since halfulp evaluates it. `inputs` is one array, a tuple of
    arguments or a dict of keyword arguments.

    Gradients are checked for torch and JAX, under seeded random cotangents: by the inputs that have
    `requires_grad`, or else by every floating-point one, and by a module's parameters.
    """
    __tracebackhide__ = True
    arguments = _Arguments(inputs)
    model = _reference_model(reference, arguments)
    if len(model.input_names) < len(arguments.arrays):
        raise UsageError(
            f"{len(arguments.arrays)} arrays were given, but the reference takes {model.input_names}"
        )
    by_name = arguments.arrays.keys() <= set(model.input_names)
    names = dict(zip(arguments.arrays, arguments.arrays if by_name else model.input_names, strict=False))
    # Before the candidate runs, since it may write to its inputs.
    network, feeds = model.bind({names[name]: each for name, each in arguments.arrays.items()})

    is_torch = arguments.are_of("torch", "Tensor") or _is_instance(candidate, "torch", "nn.Module")
    run = _run_torch if is_torch else _run_jax if arguments.are_of("jax", "Array") else None
    if run is None and gradients:
        raise UsageError("NumPy has no gradients; give torch or JAX inputs")
    function = candidate.apply if isinstance(candidate, type) and hasattr(candidate, "apply") else candidate
    wrt = [] if gradients is False else _default_wrt(arguments)
    outputs, pullback = run(function, arguments, wrt) if run else (arguments.call(function, {}), None)
    if len(outputs) != len(network.output_names):
        raise AssertionError(
            f"the candidate gave {len(outputs)} results, but the reference gives {network.output_names}"
        )
    against = {name: array(output) for name, output in zip(network.output_names, outputs, strict=True)}

    random, cotangents = np.random.default_rng(seed), {}
    for at, (name, output) in enumerate(against.items()):
        node = network.node(name)
        if (output.dtype, output.shape) != (node.dtype, node.shape):
            found, expected = type_text(output.dtype, output.shape), type_text(node.dtype, node.shape)
            raise AssertionError(f"wrong: {name} is {found}, but the reference gives {expected}")
        if is_floating(node.dtype):
            cotangents[at] = array(random.standard_normal(node.shape), node.dtype)
    target, cotangent = None, None
    if pullback is not None and cotangents and gradients is not False and (wrt or network.parameter_names):
        against |= {
            GRADIENT + names.get(name, name): array(each) for name, each in pullback(cotangents).items()
        }
        if len(outputs) == 1:
            target, cotangent = network.output_names[0], cotangents[0]
        else:
            network, target = _weighted(network, cotangents), _TARGET

    report = check(network, feeds, against, grad=target, cotangent=cotangent, profile=profile, seed=seed)
    if report.unknown:
        raise AssertionError(f"the reference has no parameters for {report.unknown}\n{report.text()}")
    if not report.passed and not (allow_inconclusive and report.verdict == Verdict.inconclusive):
        raise AssertionError(report.text())
    return report
