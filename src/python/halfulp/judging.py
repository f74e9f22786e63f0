"""Judging another backend's tensors, with no tolerance to choose. docs/check.md gives the method."""

import contextlib
import dataclasses
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

from . import _core, backends, progress
from .arrays import Array, ArrayLike, borrowed, is_literal, to_arrays, to_tensor
from .errors import DTypeError, UsageError, accepts, require, running
from .executors import submitting
from .files import Renames, load_tensors, to_renames
from .frameworks import first_imported, frameworks_of, is_instance, is_jax_function, is_torch_module
from .model import Inputs, Model, load
from .network import GivenParameters, Network, Path
from .numerics import Execution
from .pytorch import captures
from .pytorch.imported_model import ImportedModel
from .pytorch.matching import with_unit_axes
from .report import Report, worst
from .sampling import sample_inputs
from .value import Key
from .xla.jaxpr import import_function
from .xla.jaxpr.model import FormedModel, JaxModel

if TYPE_CHECKING:
    from .pytorch.routing.binding import Routed


class Subject(NamedTuple):
    """A model to judge by, and its inputs as it takes them."""

    model: Model
    inputs: Inputs
    imported: "Routed | None" = None


def _is_code(model: Any) -> bool:
    return callable(model) or is_instance(model, "torch", "export.ExportedProgram")


def _is_backend(function: Any) -> bool:
    """Beside JAX code, another function takes that code's arguments, unless it shows that it takes a job."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()), None)
    except (TypeError, ValueError):
        return False
    return first is not None and (
        first.name == "job" or first.annotation in (backends.Job, "Job", "backends.Job")
    )


def _takes_no_job(function: Any) -> bool:
    """Beside a model from a file, that is all that shows a plain function to be JAX code."""
    with contextlib.suppress(ValueError):
        return "jax" in sys.modules and not accepts(function, None)
    return False


def import_subject(source: Any, inputs: Any, is_judged: bool = False) -> Subject:
    """Of PyTorch code. If that code `is_judged`, it is compared anyway, and its backward is not believed."""
    require("torch")
    from .pytorch.recording.program import Program
    from .pytorch.routing import import_reference

    imported = import_reference(source, inputs, is_judged)
    is_program = isinstance(imported.source, Program)
    given = inputs if is_program and inputs is not None else imported.source.examples
    return Subject(Model(imported.network), given, imported)


def _jax_subject(function: Any, inputs: Any, is_judged: bool) -> Subject:
    model = import_function(function, inputs, is_judged=is_judged, is_verified=not is_judged)
    return Subject(model, model.imported.examples)


def subject_of(model: Any, inputs: Inputs, is_judged: bool = False) -> Subject:
    """From a model, a network, a torch module, function or program, a JAX function, or what `load` takes."""
    if isinstance(model, Model | Network):
        return Subject(model if isinstance(model, Model) else Model(model), inputs)
    if _is_code(model):
        attempts = {
            "torch": functools.partial(import_subject, model, inputs, is_judged),
            "jax": functools.partial(_jax_subject, model, inputs, is_judged),
        }
        return first_imported([attempts[name] for name in frameworks_of(model, inputs)])
    return Subject(load(model), inputs)


def _is_torch(backend: Any) -> bool:
    return _is_torch(backend.func) if isinstance(backend, functools.partial) else backend is backends.torch


def to_profile(profile: Path | Mapping[str, Any] | None) -> _core.Profile:
    if profile is None:
        return _core.Profile()
    if isinstance(profile, Mapping):
        return _core.Profile.from_json(json.dumps(dict(profile)))
    return _core.Profile.load(os.fsencode(profile))


def _name(network: Network, key: Key) -> str:
    name = key if isinstance(key, str) else network.node(key).name
    if not name and not isinstance(key, str):
        raise DTypeError(f"check goes by names, and {key!r} has none; name it with Tape.name or Tape.output")
    return name


def _supplied(network: Network, against: Mapping[Any, ArrayLike], borrows: bool) -> dict[str, _core.Tensor]:
    tensors = {}
    for key, array in against.items():
        name = _name(network, key)
        known = name if name in network else name.removeprefix(backends.GRADIENT)
        if array is None:
            raise DTypeError(f"{name!r} is None; give an array, or leave the name out")
        dtype = network.node(known).dtype if is_literal(array) and known in network else None
        tensors[name] = to_tensor(borrowed(array) if borrows and not is_literal(array) else array, dtype)
    return tensors


def _not_tensors(against: Any) -> DTypeError:
    return DTypeError(
        "against takes a dict from names to arrays, a file, a torch module or a backend "
        f"({', '.join(backends.BACKENDS)}), but got {type(against).__name__}; to compare two models, use "
        "check_export"
    )


def _names_in(against: Any) -> list[str]:
    if isinstance(against, str | os.PathLike):
        return _core.names_in_dump(os.fsencode(against), [])
    return [name for name in against if isinstance(name, str)] if isinstance(against, Mapping) else []


def _torch_subject(
    model: Any, inputs: Inputs, against: Any, grad: str | None, needs_gradients: bool
) -> tuple[Subject, bool]:
    require("torch")
    from .pytorch.importing import source_of

    source, names = source_of(model, inputs), _names_in(against)
    is_run = is_torch_module(against) or _is_torch(against)
    is_captured = is_run or captures.is_capture(names, source.inputs, grad)
    source.names_inputs = is_run or captures.names_inputs(names)
    # A backend of the user's could keep the model.
    source.lends_weights = is_run or not callable(against)
    source.needs_gradients = needs_gradients
    return import_subject(source, inputs, is_judged=is_captured), is_captured


def _subject_for(
    model: Any, inputs: Inputs, against: Any, grad: str | None, needs_gradients: bool = True
) -> tuple[Subject, bool]:
    """And whether it is to be judged by a capture, which is made now or was made earlier."""
    if not _is_code(model):
        is_captured = isinstance(model, ImportedModel) and captures.is_capture(_names_in(against), [], None)
        return subject_of(model, inputs), is_captured or is_torch_module(against)
    is_run = against is backends.jax or (callable(against) and not _is_backend(against))
    attempts: dict[str, Callable[[], tuple[Subject, bool]]] = {
        "torch": functools.partial(_torch_subject, model, inputs, against, grad, needs_gradients),
        "jax": lambda: (_jax_subject(model, inputs, is_run), False),
    }
    order = frameworks_of(model, inputs, against is backends.jax or is_jax_function(against))
    return first_imported([attempts[name] for name in order])


def _jax_function(source: Any, subject: Subject, backend: Any) -> Any:
    """The user's JAX code that is to run in the place of a backend, if there is any."""
    is_jax = isinstance(subject.model, FormedModel)
    if is_jax and backend is backends.jax and callable(source):
        return source
    if backend is None or _is_backend(backend):
        return None
    return backend if is_jax or is_jax_function(backend) or _takes_no_job(backend) else None


def _judged_in_jax(function: Any, inputs: Any, job: backends.Job, judge: "_Judge") -> Report:
    with progress.phase("running the backend"), running("jax"):
        from .xla.jaxpr.jobs import run_job

        ran = run_job(job, function, inputs, job.model.imported if isinstance(job.model, JaxModel) else None)
    report = captures.judged(job, ran.tensors, judge, is_renamed=True)
    if ran.again:
        report = worst(report, judge(dataclasses.replace(job, grad=None, cotangent=None), ran.again))
    captures.note_differences(report, job, ran.weights)
    return report


@dataclasses.dataclass(frozen=True)
class _Judge:
    options: tuple[_core.Profile, bool, bool, int]
    renames: list[tuple[str, str]] | bytes
    exact_shapes: bool
    executor: Executor | None
    execution: Execution
    #: The source, if it can be imported again with the routing that the backend took.
    routed: "Routed | None"

    def __call__(
        self,
        job: backends.Job,
        against: Mapping[Any, ArrayLike] | Path,
        left_out: Callable[[Network], list[str]] = lambda _: [],
    ) -> Report:
        network, borrows = job.network, job.imported is not None and job.imported.source.lends_weights
        supplied = (
            _supplied(network, against, borrows) if isinstance(against, Mapping) else os.fsencode(against)
        )
        seeded = None if job.cotangent is None else to_tensor(job.cotangent)

        def judge(bound: Network, misrouted: list[str]) -> Report:
            """`bound` is the network, or its source imported again with the same parameters."""
            is_first = bound is network or (job.imported is not None and bound is job.imported.network)
            weights = job.parameters if is_first else bound.parameters()
            run = bound._handle, weights._handle, bound._pairs(job.feeds), supplied, job.grad, seeded
            names = self.renames, self.exact_shapes, misrouted + left_out(bound)
            with submitting(self.executor) as submit:
                handle = _core.check(*run, *self.options, *names, submit, self.execution)
            if borrows:
                handle.copy_region()
            return Report(handle)

        if self.routed is None:
            return judge(network, [])
        from .pytorch.routing.following import judged

        def values() -> dict[str, Array]:
            return to_arrays(_core.supplied_values(network._handle, supplied, self.renames))

        parameters = None if job.has_initial_parameters else job.parameters
        return judged(self.routed, parameters, values, left_out, judge)


@progress.shown("checking")
def check(
    model: Model | Network | Path | Any,
    inputs: Inputs = None,
    against: Any = None,
    *,
    grad: Key | None = None,
    cotangent: ArrayLike = None,
    parameters: GivenParameters = None,
    profile: Path | Mapping[str, Any] | None = None,
    precision: Literal["eager", "fused"] = "eager",
    diagnose: bool = True,
    seed: int = 0,
    rename: Renames = None,
    exact_shapes: bool = False,
    executor: Executor | None = None,
    **execution: Unpack[Execution],
) -> Report:
    """Judges each tensor from the backend's own values before it, so an error is blamed where it arose.

    `against` is arrays by name, a file of them, or a backend to run: "onnxruntime", "torch",
    "torch-compiled", "jax", "iree", or a function from a `backends.Job` to arrays. A backend that is given no
    inputs gets seeded ones. Arrays named grad/<name> are gradients of the value `grad`, which needs a
    `cotangent` unless it is a scalar. `profile` is a built-in name, a JSON file, or the same as a dict. In
    bf16, f16 and fp8, `precision="fused"` demands f32 inside and one rounding.

    `rename` maps the names in `against` to the model's, as {"blk.*.out": "layers.*.mlp"} does. Arrays and
    files may lack unit axes or have more, unless `exact_shapes`. An `executor` of `concurrent.futures` judges
    the regions in other threads, processes or machines, and the report is the same.

    If `model` is a torch module, "torch" and "torch-compiled" run the module itself, and judge it layer by
    layer. `against` may also be another module, such as a patched, compiled or moved copy, or what `capture`
    gave. The gradients must then be the derivatives of the forward pass of `model`.

    Likewise, if `model` is a JAX function, "jax" runs that function under `jit`, and `against` may be another
    function of the same arguments, such as a Pallas kernel. A backend of your own then names its argument
    `job`.
    """
    if precision not in ("eager", "fused"):
        raise UsageError(f'precision is "eager" or "fused", but got {precision!r}')
    other = against if is_torch_module(against) else None
    backend = against if callable(against) and other is None else None
    if isinstance(against, str):
        backend = backends.BACKENDS.get(against)
    if other is None and backend is None and not isinstance(against, Mapping | str | os.PathLike):
        raise _not_tensors(against)
    is_run, grad_name = other is not None or backend is not None, grad if isinstance(grad, str) else None
    with progress.phase("importing"):
        subject, is_captured = _subject_for(model, inputs, backend or against, grad_name)
    function = _jax_function(model, subject, backend)
    model, given, imported = subject
    if is_captured and not is_run:
        if isinstance(against, str | os.PathLike):
            against = load_tensors(against, outputs=True, known=model.network.names, mapped=True)
        assert isinstance(against, Mapping)
        against = against if exact_shapes else with_unit_axes(against, model.network)
        if grad_name is not None and cotangent is None:
            cotangent = against.get(backends.GRADIENT + grad_name)
    if backend is not None and given is None:
        given = sample_inputs(model, seed)
    traced = model.traced(given, parameters) if isinstance(model, ImportedModel) else None
    if traced is not None:
        model, given = Model(traced.network), model._named(given)
    job = dataclasses.replace(backends.Job.of(model, given, parameters=parameters), imported=imported)
    job = job.differentiating(None if grad is None else _name(job.network, grad), cotangent)
    judge = _Judge(
        (to_profile(profile), precision == "fused", diagnose, seed),
        to_renames(rename),
        exact_shapes or is_run,
        executor,
        execution,
        # A backend that is given no source runs the network, with the routing that it has.
        imported or (None if backend else traced),
    )
    if function is not None:
        return _judged_in_jax(function, given if inputs is None else inputs, job, judge)
    weights = None
    with progress.phase("running the backend"):
        if other is not None:
            against, weights = backends.run_module(other, inputs, job)
        elif backend is not None and not isinstance(against := backend(job), Mapping):
            raise _not_tensors(against)
    # A function of the user's may have called `backends.torch`.
    if is_captured or (backend and imported and captures.is_capture(_names_in(against), [], None)):
        report = captures.judged(job, against, judge, is_renamed=bool(rename))
    else:
        report = judge(job, against)
    if weights is not None:
        captures.note_differences(report, job, {} if rename else weights)
    if imported is not None:
        report._alias(imported.aliases)
    return report
