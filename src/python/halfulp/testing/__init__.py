"""For pytest: is this kernel right, in its own dtype, with no tolerance to choose?"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from ..errors import UsageError
from ..frameworks import is_jax_function
from ..model import Model
from ..network import Network, Path
from ..report import Report, Verdict
from .arguments import Arguments
from .calling import for_jax
from .probes import PROBES, chosen_probes, run_probes
from .probes.bench import Outcome, ProbeFailure
from .trial import Judged, Options, Trial

__all__ = ["PROBES", "KernelReport", "Outcome", "ProbeFailure", "assert_correct"]


class KernelReport(Report):
    """The report for the given inputs, and what came of each probe."""

    def __init__(self, judged: Judged, probes: Sequence[Outcome] = ()) -> None:
        super().__init__(judged.report._handle)
        #: Whether the kernel breaks ties of the reference's routing another way, and was judged by that way.
        self.is_rerouted = judged.trial.reference.is_rerouted
        self.probes = tuple(probes)

    def text(self, every_tensor: bool = False) -> str:
        lines = [super().text(every_tensor).rstrip("\n")]
        if self.is_rerouted:
            lines.append("Where scores tie, the reference was given the routing that fits the kernel best.")
        return "\n".join([*lines, *map(str, self.probes), ""])


def _as_function(given: Any) -> Any:
    return given.apply if isinstance(given, type) and hasattr(given, "apply") else given


def assert_correct(
    candidate: Callable[..., Any] | type,
    reference: Callable[..., Any] | Model | Network | Path,
    inputs: Any,
    *,
    gradients: bool | None = None,
    precision: Literal["eager", "fused"] = "eager",
    probes: bool | str | Collection[str] = False,
    profile: Path | Mapping[str, Any] | None = None,
    seed: int = 0,
    allow_inconclusive: bool = False,
) -> KernelReport:
    """Checks a function's values and gradients in its own dtype. A failure's message is the report.

    `candidate` is a function of NumPy, torch or JAX arrays, a torch module or an `autograd.Function`.
    `reference` says what it should compute: a function of halfulp's values, a torch or JAX function or
    module, or a model. Only its mathematics counts, since halfulp evaluates it. `inputs` is one array, a
    tuple of arguments or a dict of keyword arguments.

    Gradients are checked for torch and JAX, under seeded random cotangents: by the inputs that have
    `requires_grad`, or else by every floating-point one, and by a module's parameters. A custom backward in
    the reference is believed, unless the candidate runs the same one, or both have hooks.

    With `precision="fused"` the kernel must be as precise as one that rounds once. With `probes`, which is
    True or some names of `PROBES`, it is also called on inputs that are chosen to show faults.
    """
    __tracebackhide__ = True
    if precision not in ("eager", "fused"):
        raise UsageError(f'precision is {precision!r}, but must be "eager" or "fused"')
    names, options = chosen_probes(probes), Options(gradients, profile, precision, seed)
    trial = Trial(_as_function(candidate), _as_function(reference), Arguments(inputs), options)
    if (trial.reference.is_jax or is_jax_function(candidate)) and (
        arrays := for_jax(candidate, trial.arguments)
    ):
        trial = Trial(candidate, _as_function(reference), arrays, options)
    results = trial.run()
    judged = trial.judge(results)
    if results.remark:
        judged.report._warn(results.remark)
    report = KernelReport(judged)
    if report.unknown:
        raise AssertionError(f"the reference has no parameters for {report.unknown}\n{report.text()}")
    if report.verdict.is_fault:
        raise AssertionError(report.text())
    # A probe may find a fault that the given inputs leave open.
    report = KernelReport(judged, run_probes(names, judged, results))
    if report.verdict == Verdict.inconclusive and not allow_inconclusive:
        raise AssertionError(report.text())
    return report
