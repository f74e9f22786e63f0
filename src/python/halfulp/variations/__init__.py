"""Whether the same rows keep their bits when they are run another way. docs/invariance.md is the manual.

`runners` run the code, and `batches` make its inputs. `rows` and `tokens` pair the elements of two runs.
`experiment` chooses the runs, and `decoding` makes those of a causal model.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack, get_args

from .. import backends, progress
from ..errors import DTypeError, RangeError, UsageError, position_of, require
from ..frameworks import is_instance, is_torch_module
from ..judging import subject_of
from ..model import Inputs
from ..network import GivenParameters
from ..numerics import Execution, Numerics, to_numerics
from ..sampling import sample_inputs
from ..testing.arguments import Arguments
from .experiment import Experiment
from .report import Change, Invariance, Kind, Variation
from .runners import Evaluation, FunctionRunner, ModelRunner, Runner

__all__ = ["Change", "Invariance", "Variation", "invariance"]


def _is_torch(code: Any, inputs: Any) -> bool:
    if is_torch_module(code):
        return True
    if inputs is None:
        raise UsageError("a function needs inputs: an array, a tuple or a dict of keyword arguments")
    return Arguments(inputs).are_of("torch", "Tensor")


def _runner(
    model: Any, inputs: Any, against: Any, evaluation: Evaluation, has_numerics: bool, seed: int
) -> Runner:
    if not callable(model) or is_instance(model, "torch", "export.ExportedProgram"):
        model, inputs, _ = subject_of(model, inputs)
        return ModelRunner(model, sample_inputs(model, seed) if inputs is None else inputs, evaluation)
    if evaluation.parameters is not None:
        raise UsageError("parameters are for a model or a file; code runs with the weights that it has")
    if _is_torch(model, inputs):
        require("torch")
        from .torch_runner import TorchRunner

        runs_itself = not has_numerics and against in (None, "torch", "torch-compiled")
        return TorchRunner(model, inputs, None if runs_itself else evaluation, against == "torch-compiled")
    if against is not None or has_numerics:
        require("jax")
        from .jax_runner import JaxRunner

        return JaxRunner(model, inputs, evaluation)
    return FunctionRunner(model, inputs)


def _backend(against: Any) -> backends.Backend | None:
    if isinstance(against, str):
        if against in ("exact", "ideal", "fast", "emulated"):
            raise UsageError(f"against names a backend; for halfulp's own, give numerics={against!r}")
        position_of(against, tuple(backends.BACKENDS), "backend")
        return backends.BACKENDS[against]
    if against is not None and (not callable(against) or is_torch_module(against)):
        raise DTypeError(
            f"against is a backend's name or a function of a Job, but got {type(against).__name__}; "
            "the module to study is the first argument"
        )
    backend: backends.Backend | None = against
    return backend


def _at_least(least: int, number: Any, what: str) -> int:
    if not hasattr(number, "__index__"):
        raise DTypeError(f"{what} is an integer, but got {type(number).__name__}")
    if number < least:
        raise RangeError(f"{what} is {number}; give at least {least}")
    return int(number)


@progress.shown("varying")
def invariance(
    model: Any,
    inputs: Inputs = None,
    against: Any = None,
    *,
    numerics: Numerics | None = None,
    variations: Kind | Iterable[Kind] | None = None,
    batch_sizes: Iterable[int] | None = None,
    batch_axes: int | Mapping[str, int | None] | None = None,
    steps: int = 3,
    parameters: GivenParameters = None,
    seed: int = 0,
    **execution: Unpack[Execution],
) -> Invariance:
    """Runs the same rows in other ways, and names the first tensor whose bits change under each.

    `model` is a torch module or a function of arrays, which runs itself; or a halfulp model or a file, which
    runs under `exact`. `against` names a backend to run it instead, as for `check`, and `numerics` one of
    halfulp's.

    The `variations` are "repeat", "batch" (other `batch_sizes`), "position", "neighbours" (other rows beside
    them) and, for a module that takes a cache, "decoding" of the last `steps` tokens against their prefill.
    `batch_axes` is the axis of the rows, or that of some inputs by name, with None for one that all rows
    share. `seed` makes the other rows.
    """
    if against is not None and numerics is not None:
        raise UsageError("give against for another backend or numerics for halfulp's own, but not both")
    chosen = None if variations is None else [variations] if isinstance(variations, str) else list(variations)
    for kind in chosen or ():
        position_of(kind, get_args(Kind), "variation")
    sizes = None
    if batch_sizes is not None:
        if not isinstance(batch_sizes, Iterable):
            raise DTypeError(f"give a list of batch sizes, not {type(batch_sizes).__name__}")
        sizes = sorted({_at_least(1, each, "a batch size") for each in batch_sizes})
    if chosen == [] or sizes == []:
        raise UsageError("there is nothing to vary; leave out an empty list of variations or batch sizes")
    steps, seed = _at_least(1, steps, "steps"), _at_least(0, seed, "the seed")
    if unknown := execution.keys() - Execution.__annotations__.keys():
        raise DTypeError(f"invariance has no keyword {min(unknown)!r}")
    to_numerics(numerics or "exact")

    quiet: Execution = {**execution, "progress": False}
    evaluation = Evaluation(_backend(against), numerics or "exact", parameters, quiet)
    runner = _runner(model, inputs, against, evaluation, numerics is not None, seed)
    if isinstance(against or numerics, str):
        name = str(against or numerics)
    elif against is not None or numerics is not None:
        name = type(numerics).__name__.lower() if against is None else "the given backend"
    else:
        name = {ModelRunner: "exact", FunctionRunner: "the function"}.get(type(runner), "torch")
    advance = execution.get("progress")
    experiment = Experiment(runner, batch_axes, seed, advance if callable(advance) else progress.advance)
    return experiment.run(name, chosen, sizes, steps)
