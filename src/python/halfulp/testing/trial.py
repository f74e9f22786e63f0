"""One kernel, its reference and one set of inputs: running the first, and judging it by the second."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from ..arrays import Array, ArrayLike, array, is_floating, to_tensor, type_text
from ..backends import GRADIENT
from ..cotangents import one_target, random_cotangents
from ..errors import UsageError
from ..judging import check
from ..model import Model
from ..network import Network, Path
from ..numerics import Numerics
from ..report import Report, worst
from ..xla.jaxpr.model import FormedModel
from .arguments import Arguments
from .calling import NoDerivative, Runner, run_numpy, runner_of
from .references import Reference, reference_of, rerouted


@dataclasses.dataclass(frozen=True)
class Options:
    gradients: bool | None
    profile: Path | Mapping[str, Any] | None
    precision: Literal["eager", "fused"]
    seed: int


class Mismatch(AssertionError):
    """The results are not of the number or the types that the reference gives."""


class Results(NamedTuple):
    """What a kernel gave, under the network's names."""

    values: dict[str, Array]
    #: Named grad/<name>, and empty if none were taken.
    gradients: dict[str, Array]
    #: What they are of, in the dtypes of the network's outputs.
    cotangents: dict[str, Array]
    #: Outputs that differentiating computed anew.
    again: dict[str, Array]
    #: The arguments that it wrote to.
    written: list[str]
    shares_a_backward: bool
    #: Why it has no gradients, if it was asked for some.
    remark: str = ""

    @property
    def tensors(self) -> dict[str, Array]:
        return self.values | self.gradients


def same_bits(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    """Of the tensors in `first`."""
    return all(to_tensor(each).identical(to_tensor(second[name])) for name, each in first.items())


def digits(dtype: np.dtype[Any]) -> int:
    """The bits of a float's significand."""
    return int(ml_dtypes.finfo(dtype).nmant) + 1


def _is_same(candidate: Any, source: Any) -> bool:
    """A bound method is a new object each time. Other objects may compare their arrays."""
    return candidate is source or (inspect.ismethod(candidate) and candidate == source)


def _default_wrt(arguments: Arguments) -> list[str]:
    floats = [name for name, each in arguments.arrays.items() if is_floating(array(each).dtype)]
    return [name for name in floats if getattr(arguments.arrays[name], "requires_grad", False)] or floats


def _input_names(model: Model, arguments: Arguments) -> dict[str, str]:
    if len(model.input_names) < len(arguments.arrays):
        raise UsageError(
            f"{len(arguments.arrays)} arrays were given, but the reference takes {model.input_names}"
        )
    # JAX sorts the keys of a dict, so its model takes the arrays in another order.
    marks = {name: name for name in arguments.arrays}
    if isinstance(model, FormedModel) and (found := model.arrays_in(arguments.packed(marks))):
        return {name: own for own, name in found.items()}
    by_name = arguments.arrays.keys() <= set(model.input_names)
    return dict(zip(arguments.arrays, arguments.arrays if by_name else model.input_names, strict=False))


def _parameter_names(network: Network, candidates: Iterable[str]) -> dict[str, str]:
    """`torch.compile` of a module, on either side, puts one more step in the paths."""
    plain = {name.replace("_orig_mod.", ""): name for name in network.parameter_names}
    return {name: plain.get(name.replace("_orig_mod.", ""), name) for name in candidates}


def _output_keys(reference: Reference, outputs: Mapping[str, Any]) -> dict[str, str]:
    """The candidate's key for each of the model's outputs: by name where both sides name them."""
    names = reference.subject.model.output_names
    if len(outputs) != len(names) or not names:
        raise Mismatch(f"the candidate gave {len(outputs)} results, but the reference gives {names}")
    keys = reference.keys or names
    if set(keys) == outputs.keys():
        return dict(zip(names, keys, strict=True))
    return dict(zip(names, outputs, strict=True))


class Trial:
    def __init__(
        self,
        candidate: Any,
        source: Any,
        arguments: Arguments,
        options: Options,
        reference: Reference | None = None,
    ) -> None:
        """`source` is the reference as it was given. It is read now, since the candidate may change it."""
        self.candidate, self._source, self.arguments, self.options = candidate, source, arguments, options
        self.reference = reference or reference_of(source, arguments, _is_same(candidate, source))
        model = self.reference.subject.model
        #: The network's name for each argument.
        self.names = _input_names(model, arguments)
        #: The arguments' values.
        self.inputs = {name: array(each) for name, each in arguments.arrays.items()}
        self.network, self.feeds = model.bind({self.names[name]: each for name, each in self.inputs.items()})

    def on(self, arrays: Mapping[str, Any], *, same_values: bool = False) -> "Trial":
        """With some arguments replaced. The reference is read again only if it could be another model."""
        same_shapes = all(tuple(each.shape) == self.inputs[name].shape for name, each in arrays.items())
        is_kept = same_values or (same_shapes and not self.reference.is_routed)
        kept = self.reference if is_kept else None
        return Trial(self.candidate, self._source, self.arguments.replacing(arrays), self.options, kept)

    @functools.cached_property
    def _leaf_dtypes(self) -> set[np.dtype[Any]]:
        names = self.network.differentiable_names
        return {self.network.node(name).dtype for name in names}

    def storage(self, results: Results) -> np.dtype[Any]:
        """The narrowest float that the kernel may hold its steps in. Nobody computes in fp8."""
        dtypes = self._leaf_dtypes | {each.dtype for each in results.values.values()}
        wide = (each for each in dtypes if is_floating(each) and each.itemsize > 1)
        return min(wide, key=digits, default=np.dtype(ml_dtypes.bfloat16))

    def _may_be_given_as(self, found: np.dtype[Any], expected: np.dtype[Any]) -> bool:
        """A reference may be left in a wide dtype, where the kernel rounds to that of its inputs."""
        if not (is_floating(found) and is_floating(expected) and found.itemsize < expected.itemsize):
            return found == expected
        return any(digits(each) <= digits(found) for each in self._leaf_dtypes)

    def _supplied(self, outputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        supplied = {name: array(output) for name, output in outputs.items()}
        for name, output in supplied.items():
            node = self.network.node(name)
            if output.shape != node.shape or not self._may_be_given_as(output.dtype, node.dtype):
                found, expected = type_text(output.dtype, output.shape), type_text(node.dtype, node.shape)
                raise Mismatch(f"wrong: {name} is {found}, but the reference gives {expected}")
        return supplied

    def run(
        self,
        *,
        gradients: bool = True,
        cotangent: Callable[[str, Array], Array] = lambda name, random: random,
        finds_writes: bool = False,
        scope: Callable[[], AbstractContextManager[None]] = nullcontext,
        runner: Runner | None = None,
    ) -> Results:
        """`cotangent` may replace the random one of each output, in the kernel's dtype."""
        run, network = runner or runner_of(self.candidate, self.arguments), self.network
        if run is run_numpy and self.options.gradients:
            raise UsageError("NumPy has no gradients; give torch or JAX inputs")
        gradients &= self.options.gradients is not False
        wrt = _default_wrt(self.arguments) if gradients else []
        found: dict[str, Array] = {}
        again: dict[str, Array] = {}
        remark = ""
        with scope(), run(self.candidate, self.arguments, wrt) as called:
            keys = _output_keys(self.reference, called.outputs)
            values = self._supplied({name: called.outputs[key] for name, key in keys.items()})
            dtypes = {name: each.dtype for name, each in values.items()}
            random = random_cotangents(network, self.options.seed, dtypes)
            seeds = {name: cotangent(name, array(each, dtypes[name])) for name, each in random.items()}
            if called.pullback is not None and gradients and seeds and (wrt or network.parameter_names):
                try:
                    by_source, recomputed = called.pullback(
                        {keys[name]: each for name, each in seeds.items()}
                    )
                except NoDerivative as lack:
                    if self.options.gradients:
                        raise
                    by_source, recomputed, remark = {}, {}, f"Only values were judged: {lack}."
                names = self.names | _parameter_names(network, by_source.keys() - self.names)
                found = {GRADIENT + names.get(name, name): array(each) for name, each in by_source.items()}
                again = self._supplied(
                    {name: recomputed[key] for name, key in keys.items() if key in recomputed}
                )
            written = called.written() if finds_writes else []
        if gradients and self.options.gradients and not found:
            raise UsageError("gradients=True needs a floating-point output, and such an input or parameter")
        shares = bool(found and self.reference.backwards and called.runs_any(self.reference.backwards))
        cotangents = {name: array(each, random[name].dtype) for name, each in seeds.items() if found}
        return Results(values, found, cotangents, again, written, shares, remark)

    def _by(self, reference: Reference) -> "Trial":
        return Trial(self.candidate, self._source, self.arguments, self.options, reference)

    def judge(self, results: Results) -> "Judged":
        trial = (
            self._by(reference_of(self._source, self.arguments, True)) if results.shares_a_backward else self
        )
        report = trial._report(results)
        if not report.passed and trial.reference.has_choices and (routing := trial._routing(results)):
            trial = self._by(rerouted(trial.reference, routing))
            report = trial._report(results)
        return Judged(trial, report)

    def _report(self, results: Results) -> Report:
        options = self.options
        judge = functools.partial(
            check, profile=options.profile, precision=options.precision, seed=options.seed
        )
        if not results.gradients:
            return judge(self.network, self.feeds, results.values)
        network, name, cotangent = one_target(self.network, results.cotangents)
        reports = [judge(network, self.feeds, results.tensors, grad=name, cotangent=cotangent)]
        if not same_bits(results.again, results.values):
            # A `custom_vjp` has a second forward function, which training runs in place of the first.
            reports.append(judge(self.network, self.feeds, results.values | results.again))
        return worst(*reports)

    def _routing(self, results: Results) -> Mapping[Any, Any]:
        from ..pytorch.comparing.eager import Request
        from ..pytorch.routing.ties import kernels_routing

        imported = self.reference.subject.imported
        assert imported is not None
        gradients = {name.removeprefix(GRADIENT): each for name, each in results.gradients.items()}
        request, unit = Request(results.cotangents, list(gradients)), 2.0 ** -digits(self.storage(results))
        return kernels_routing(imported, results.values | gradients, request, unit)

    def expected(self, like: Results, numerics: Numerics = "exact") -> dict[str, Array]:
        """The reference's own values of the same tensors."""
        target = one_target(self.network, like.cotangents) if like.gradients else None
        run = (target.network if target else self.network).forward(self.feeds, numerics)
        values = {name: run[name] for name in like.values}
        if target is None:
            return values
        wrt = [name.removeprefix(GRADIENT) for name in like.gradients]
        gradients = run.vjp(target.name, target.cotangent, wrt)
        return values | {GRADIENT + name: gradients[name] for name in wrt}


class Judged(NamedTuple):
    #: With the reference that the report is by.
    trial: Trial
    report: Report
