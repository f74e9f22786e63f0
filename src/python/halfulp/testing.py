"""For pytest: is this kernel right, in its own dtype, with no tolerance to choose?"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from .arrays import Array, ArrayLike, array, is_floating, to_tensor, to_torch, type_text
from .backends import GRADIENT
from .cotangents import one_target, random_cotangents
from .errors import DTypeError, UnsupportedError, UsageError, require
from .judging import Subject, check, import_subject, is_instance, subject_of
from .model import Model
from .network import Network, Path, Tape
from .report import Report, Verdict
from .value import Value


def _mapped(function: Callable[[str, Any], Any], nested: Any, name: str = "") -> Any:
    """With each leaf replaced. Its name is made of its keys, fields and positions."""

    def part(key: object, each: Any) -> Any:
        return _mapped(function, each, f"{name}_{key}" if name else str(key))

    if isinstance(nested, Mapping):
        return {key: part(key, each) for key, each in nested.items()}
    if isinstance(nested, tuple) and hasattr(nested, "_fields"):
        return type(nested)(*map(part, nested._fields, nested))
    if isinstance(nested, tuple | list):
        return (list if isinstance(nested, list) else tuple)(part(*each) for each in enumerate(nested))
    return function(name, nested)


def _leaves(nested: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    _mapped(leaves.setdefault, nested)
    return {name: leaf for name, leaf in leaves.items() if leaf is not None}


class _Arguments:
    """The arguments of a call, of which some are arrays or hold them."""

    def __init__(self, inputs: Any) -> None:
        self._by_keyword = isinstance(inputs, Mapping)
        listed = inputs if isinstance(inputs, tuple | list) else [inputs]
        self._given: dict[str, Any] = (
            dict(inputs) if self._by_keyword else {f"input_{at}": each for at, each in enumerate(listed)}
        )
        self.arrays = {
            name: each for name, each in _leaves(self._given).items() if hasattr(each, "__dlpack__")
        }
        if not self.arrays:
            raise UsageError("the inputs hold no array; give NumPy, torch or JAX arrays")

    def packed(self, arrays: Mapping[str, Any]) -> Any:
        merged = {
            key: _mapped(arrays.get, each, key) if _leaves({key: each}).keys() & arrays else each
            for key, each in self._given.items()
        }
        return merged if self._by_keyword else tuple(merged.values())

    def call(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
        packed = self.packed(arrays)
        return _leaves(function(**packed) if self._by_keyword else function(*packed))

    def are_of(self, package: str, kind: str) -> bool:
        return any(is_instance(each, package, kind) for each in self.arrays.values())


class _Reference(NamedTuple):
    subject: Subject
    #: What the reference itself calls each output, if it returns a dict or a named tuple.
    keys: Sequence[str]


def _recorded(reference: Callable[..., Any], arguments: _Arguments) -> _Reference:
    tape = Tape()
    inputs = {name: tape.input(name, each.shape, each.dtype) for name, each in arguments.arrays.items()}
    outputs = arguments.call(reference, inputs)
    for at, output in enumerate(outputs.values()):
        if not isinstance(output, Value):
            raise DTypeError(f"the reference gave {type(output).__name__}, not a Value of halfulp")
        tape.output(output, f"output_{at}" if len(outputs) > 1 else "output")
    return _Reference(Subject(Model(tape.seal()), None), list(outputs))


def _of_subject(subject: Subject) -> _Reference:
    return _Reference(subject, list(subject.imported.recording.outputs) if subject.imported else [])


def _reference(reference: Any, arguments: _Arguments, is_judged: bool) -> _Reference:
    if not callable(reference) or is_instance(reference, "torch", "nn.Module"):
        is_program = is_instance(reference, "torch", "export.ExportedProgram")
        return _of_subject(subject_of(reference, None if is_program else arguments.packed({}), is_judged))
    attempts: list[Callable[[], _Reference]] = [lambda: _recorded(reference, arguments)]
    if "torch" in sys.modules:
        # A function such as x.max(0) has a meaning in both, and then the inputs say which is meant.
        at = 0 if arguments.are_of("torch", "Tensor") else 1
        attempts.insert(at, lambda: _of_subject(import_subject(reference, arguments.packed({}), is_judged)))
    failures = []
    for attempt in attempts:
        try:
            return attempt()
        except (TypeError, AttributeError, UnsupportedError) as error:
            # PyTorch code that is refused must not be read again with halfulp's meanings.
            if isinstance(error, UnsupportedError) and error.__cause__ is None:
                raise
            failures.append(str(error))
    raise UnsupportedError("the reference must be written with halfulp or torch:\n- " + "\n- ".join(failures))


class _Called(NamedTuple):
    """A candidate that has run."""

    outputs: dict[str, Any]
    #: From cotangents by output: the gradients, and any outputs that differentiating computed anew.
    pullback: Callable[[Mapping[str, Array]], tuple[dict[str, ArrayLike], dict[str, ArrayLike]]] | None
    #: The `autograd.Function`s that its gradients go through.
    functions: set[object]


@contextlib.contextmanager
def _run_torch(candidate: Any, arguments: _Arguments, wrt: Sequence[str]) -> Iterator[_Called]:
    torch = require("torch")
    from .pytorch.comparing.eager import functions_behind, gradients_by
    from .pytorch.recording.functions import Joined
    from .pytorch.recording.isolation import Snapshot, copied, plain_modes
    from .pytorch.recording.steps import HOOKS

    hooks: set[object] = set()
    register_hook = torch.Tensor.register_hook

    def noting_hook(tensor: Any, hook: Any) -> Any:
        hooks.add(HOOKS)
        return register_hook(tensor, hook)

    def pullback(cotangents: Mapping[str, Array]) -> tuple[dict[str, ArrayLike], dict[str, ArrayLike]]:
        tracked = [key for key in cotangents if getattr(outputs[key], "requires_grad", False)]
        if not tracked:
            raise AssertionError(
                "no output of the candidate has a gradient; for values alone, pass gradients=False"
            )
        seeds = [to_torch(cotangents[key]).to(outputs[key]) for key in tracked]
        found = gradients_by(list(sources.values()), [outputs[key] for key in tracked], seeds)
        return dict(zip(sources, found, strict=True)), {}

    with plain_modes(), Snapshot() as snapshot:
        # Copies, since the kernel may write to them. They keep their strides, which a kernel may ignore.
        leaves = {
            name: (copied if isinstance(each, torch.Tensor) else to_torch)(each).requires_grad_(name in wrt)
            for name, each in arguments.arrays.items()
        }
        sources = {name: leaves[name] for name in wrt}
        if isinstance(candidate, torch.nn.Module):
            sources |= {name: each for name, each in candidate.named_parameters() if each.requires_grad}
            for each in (*candidate.parameters(), *candidate.buffers()):
                snapshot.lend(each, copied(each))
        # The graph does not show the hooks of the tensors inside it.
        with mock.patch.object(torch.Tensor, "register_hook", noting_hook):
            outputs = arguments.call(candidate, leaves | {name: Joined.apply(leaves[name]) for name in wrt})
        nodes = (getattr(each, "grad_fn", None) for each in outputs.values())
        yield _Called(outputs, pullback, functions_behind(nodes) | hooks)


@contextlib.contextmanager
def _run_jax(candidate: Any, arguments: _Arguments, wrt: Sequence[str]) -> Iterator[_Called]:
    jax = require("jax")

    def pullback(cotangents: Mapping[str, Array]) -> tuple[dict[str, ArrayLike], dict[str, ArrayLike]]:
        def floats(leaves: dict[str, Any]) -> dict[str, Any]:
            results = arguments.call(candidate, leaves)
            return {key: results[key] for key in cotangents}

        results, vjp = jax.vjp(floats, {name: arguments.arrays[name] for name in wrt})
        seeds = {key: jax.numpy.asarray(seed, results[key].dtype) for key, seed in cotangents.items()}
        return dict(vjp(seeds)[0]), results

    yield _Called(arguments.call(candidate, {}), pullback, set())


@contextlib.contextmanager
def _run_numpy(candidate: Any, arguments: _Arguments, wrt: Sequence[str]) -> Iterator[_Called]:
    with contextlib.ExitStack() as stack:
        # The arrays themselves, for their strides. What the kernel writes to them is undone.
        for each in arguments.arrays.values():
            if isinstance(each, np.ndarray) and each.flags.writeable:
                stack.callback(np.copyto, each, each.copy())
        yield _Called(arguments.call(candidate, {}), None, set())


def _default_wrt(arguments: _Arguments) -> list[str]:
    floats = [name for name, each in arguments.arrays.items() if is_floating(array(each).dtype)]
    return [name for name in floats if getattr(arguments.arrays[name], "requires_grad", False)] or floats


def _input_names(model: Model, arguments: _Arguments) -> dict[str, str]:
    if len(model.input_names) < len(arguments.arrays):
        raise UsageError(
            f"{len(arguments.arrays)} arrays were given, but the reference takes {model.input_names}"
        )
    by_name = arguments.arrays.keys() <= set(model.input_names)
    return dict(zip(arguments.arrays, arguments.arrays if by_name else model.input_names, strict=False))


def _parameter_names(network: Network, candidates: Iterable[str]) -> dict[str, str]:
    """`torch.compile` of a module, on either side, puts one more step in the paths."""
    plain = {name.replace("_orig_mod.", ""): name for name in network.parameter_names}
    return {name: plain.get(name.replace("_orig_mod.", ""), name) for name in candidates}


def _output_keys(reference: _Reference, outputs: Mapping[str, Any]) -> dict[str, str]:
    """The candidate's key for each of the model's outputs: by name where both sides name them."""
    names = reference.subject.model.output_names
    if len(outputs) != len(names) or not names:
        raise AssertionError(f"the candidate gave {len(outputs)} results, but the reference gives {names}")
    keys = reference.keys or names
    if set(keys) == outputs.keys():
        return dict(zip(names, keys, strict=True))
    return dict(zip(names, outputs, strict=True))


def _supplied(network: Network, outputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    supplied = {name: array(output) for name, output in outputs.items()}
    for name, output in supplied.items():
        node = network.node(name)
        if (output.dtype, output.shape) != (node.dtype, node.shape):
            found, expected = type_text(output.dtype, output.shape), type_text(node.dtype, node.shape)
            raise AssertionError(f"wrong: {name} is {found}, but the reference gives {expected}")
    return supplied


def _shares_a_backward(reference: _Reference, called: _Called) -> bool:
    if reference.subject.imported is None:
        return False
    recording = reference.subject.imported.recording
    return recording.has_custom_gradients and bool(recording.functions & called.functions)


def _as_function(given: Any) -> Any:
    return given.apply if isinstance(given, type) and hasattr(given, "apply") else given


def _require_pass(report: Report, allow_inconclusive: bool) -> Report:
    __tracebackhide__ = True
    if report.unknown:
        raise AssertionError(f"the reference has no parameters for {report.unknown}\n{report.text()}")
    if not report.passed and not (allow_inconclusive and report.verdict == Verdict.inconclusive):
        raise AssertionError(report.text())
    return report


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
    `requires_grad`, or else by every floating-point one, and by a module's parameters. A custom backward in
    the reference is believed, unless the candidate runs the same one, or both have hooks.
    """
    __tracebackhide__ = True
    arguments, candidate, reference = _Arguments(inputs), _as_function(candidate), _as_function(reference)
    # Before the candidate runs, since it may change what the reference reads.
    expected = _reference(reference, arguments, is_judged=candidate == reference)
    names = _input_names(expected.subject.model, arguments)
    feeds = {names[name]: array(each) for name, each in arguments.arrays.items()}

    is_torch = arguments.are_of("torch", "Tensor") or is_instance(candidate, "torch", "nn.Module")
    run = _run_torch if is_torch else _run_jax if arguments.are_of("jax", "Array") else _run_numpy
    if run is _run_numpy and gradients:
        raise UsageError("NumPy has no gradients; give torch or JAX inputs")
    wrt = [] if gradients is False else _default_wrt(arguments)
    network, feeds = expected.subject.model.bind(feeds)
    cotangents = random_cotangents(network, seed)
    has_gradients = bool(cotangents and (wrt or network.parameter_names))
    found: dict[str, Array] = {}
    again: dict[str, Array] = {}
    with run(candidate, arguments, wrt) as called:
        keys = _output_keys(expected, called.outputs)
        values = _supplied(network, {name: called.outputs[key] for name, key in keys.items()})
        if called.pullback is not None and has_gradients and gradients is not False:
            by_source, recomputed = called.pullback({keys[name]: each for name, each in cotangents.items()})
            names |= _parameter_names(network, by_source.keys() - names)
            found = {GRADIENT + names.get(name, name): array(each) for name, each in by_source.items()}
            again = _supplied(
                network, {name: recomputed[key] for name, key in keys.items() if key in recomputed}
            )
    if gradients and not found:
        raise UsageError("gradients=True needs a floating-point output, and such an input or parameter")

    if found and _shares_a_backward(expected, called):
        network = _reference(reference, arguments, is_judged=True).subject.model.network
    judge = functools.partial(check, profile=profile, seed=seed)
    if not all(to_tensor(each).identical(to_tensor(values[name])) for name, each in again.items()):
        # A `custom_vjp` has a second forward function, which training runs in place of the first.
        _require_pass(judge(network, feeds, values | again), allow_inconclusive)
    if not found:
        return _require_pass(judge(network, feeds, values), allow_inconclusive)
    target = one_target(network, cotangents)
    report = judge(target.network, feeds, values | found, grad=target.name, cotangent=target.cotangent)
    return _require_pass(report, allow_inconclusive)
