"""Judging another backend's tensors, with no tolerance to choose. docs/check.md gives the method."""

import dataclasses
import functools
import json
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

from . import _core, backends
from .arrays import Array, ArrayLike, is_literal, to_arrays, to_tensor
from .errors import DTypeError, UsageError, require
from .files import Renames, to_renames
from .model import Inputs, Model, load
from .network import GivenParameters, Network, Path
from .numerics import Execution
from .pytorch.imported_model import ImportedModel
from .report import Report
from .sampling import sample_inputs
from .value import Key

if TYPE_CHECKING:
    from .pytorch.routing.binding import Routed


class Subject(NamedTuple):
    """A model to judge by, and its inputs as it takes them."""

    model: Model
    inputs: Inputs
    imported: "Routed | None" = None


def is_instance(value: Any, package: str, path: str) -> bool:
    """Without importing a framework that the caller does not use."""
    kind: Any = sys.modules.get(package)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def import_subject(source: Any, inputs: Any, is_judged: bool = False) -> Subject:
    """Of PyTorch code. If that code `is_judged`, it is compared anyway, and its backward is not believed."""
    require("torch")
    from .pytorch.routing import import_reference

    imported = import_reference(source, inputs, is_judged)
    is_program = is_instance(source, "torch", "export.ExportedProgram")
    given = inputs if is_program and inputs is not None else imported.source.examples
    return Subject(Model(imported.network), given, imported)


def subject_of(model: Any, inputs: Inputs, is_judged: bool = False) -> Subject:
    """From a model, a network, a torch module, function or program, or what `load` takes."""
    if isinstance(model, Model | Network):
        return Subject(model if isinstance(model, Model) else Model(model), inputs)
    if callable(model) or is_instance(model, "torch", "export.ExportedProgram"):
        return import_subject(model, inputs, is_judged)
    return Subject(load(model), inputs)


def _is_torch(backend: backends.Backend | None) -> bool:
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


def _supplied(network: Network, against: Mapping[Any, ArrayLike]) -> dict[str, _core.Tensor]:
    tensors = {}
    for key, array in against.items():
        name = _name(network, key)
        known = name if name in network else name.removeprefix(backends.GRADIENT)
        if array is None:
            raise DTypeError(f"{name!r} is None; give an array, or leave the name out")
        tensors[name] = to_tensor(
            array, network.node(known).dtype if is_literal(array) and known in network else None
        )
    return tensors


def check(
    model: Model | Network | Path | Any,
    inputs: Inputs = None,
    against: Mapping[Any, ArrayLike] | Path | backends.Backend | None = None,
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
    **execution: Unpack[Execution],
) -> Report:
    """Judges each tensor from the backend's own values before it, so an error is blamed where it arose.

    `against` is arrays by name, a file of them, or a backend to run: "onnxruntime", "torch",
    "torch-compiled", "jax", or a function from a `backends.Job` to arrays. A backend that is given no inputs
    gets seeded ones. Arrays named grad/<name> are gradients of the value `grad`, which needs a `cotangent`
    unless it is a scalar. `profile` is a built-in name, a JSON file, or the same as a dict. In bf16, f16
    and fp8, `precision="fused"` demands f32 inside and one rounding.

    `rename` maps the names in `against` to the model's, as {"blk.*.out": "layers.*.mlp"} does. Arrays and
    files may lack unit axes or have more, unless `exact_shapes`.

    If `model` is a torch module, "torch" and "torch-compiled" run the module itself, and its gradients must
    be the derivatives of its forward pass.
    """
    if precision not in ("eager", "fused"):
        raise UsageError(f'precision is "eager" or "fused", but got {precision!r}')
    backend = against if callable(against) else None
    if isinstance(against, str):
        backend = backends.BACKENDS.get(against)
    model, inputs, imported = subject_of(model, inputs, is_judged=_is_torch(backend))
    if backend is not None and inputs is None:
        inputs = sample_inputs(model, seed)
    traced = model.traced(inputs, parameters) if isinstance(model, ImportedModel) else None
    if traced is not None:
        model, inputs = Model(traced.network), model._named(inputs)
    job = backends.Job.of(model, inputs, parameters=parameters)
    job = dataclasses.replace(job, imported=imported)
    network = job.network
    job = job.differentiating(None if grad is None else _name(network, grad), cotangent)
    if backend is not None:
        against = backend(job)
    if not isinstance(against, Mapping if backend else Mapping | str | os.PathLike):
        raise DTypeError(
            f"against takes a dict from names to arrays, a file or a backend ({', '.join(backends.BACKENDS)})"
            f", but got {type(against).__name__}; to compare two models, use check_export"
        )
    supplied = _supplied(network, against) if isinstance(against, Mapping) else os.fsencode(against)
    seeded = None if job.cotangent is None else to_tensor(job.cotangent)
    options = seeded, to_profile(profile), precision == "fused", diagnose, seed, to_renames(rename)

    def judge(bound: Network, left_out: list[str]) -> Report:
        """`bound` is the network, or its source imported again with the same parameters."""
        is_first = bound is network or (imported is not None and bound is imported.network)
        weights = job.parameters if is_first else bound.parameters()
        run = bound._handle, weights._handle, bound._pairs(job.feeds), supplied, job.grad
        return Report(_core.check(*run, *options, exact_shapes or backend is not None, left_out, execution))

    # A backend that is given no source runs the network, with the routing that it has.
    routed = imported or (None if backend else traced)
    if routed is None:
        return judge(network, [])
    from .pytorch.routing.following import judged

    def values() -> dict[str, Array]:
        return to_arrays(_core.supplied_values(network._handle, supplied, to_renames(rename)))

    return judged(routed, None if job.has_initial_parameters else job.parameters, values, judge)
