"""PyTorch code at any shapes: run as `capture` runs it, or imported anew for each."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..arrays import Array, as_numpy, to_torch
from ..errors import running
from ..model import Model
from ..pytorch import capturing
from ..pytorch.comparing.eager import Request, run_source
from ..pytorch.recording.calls import ModuleCalls, submodules, unwrapped
from ..pytorch.recording.isolation import copied
from ..pytorch.recording.nesting import Nesting
from ..pytorch.recording.source import Source, named_outputs
from ..pytorch.routing import convert, verified
from ..pytorch.routing.shadow import Answers
from .decoding import Decoder, cache_keyword
from .runners import Evaluation, Runner
from .tokens import Decoded
from .trace import Trace

_PLAIN, _WATCHED = Request(infers=True), Request(intermediates=True, infers=True)
_RANDOM_OR_BATCHED = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)


class Call(Source):
    """It keeps what the code returned, and can call it several times."""

    earlier_calls = 0

    def __init__(self, function: Any, inputs: Any) -> None:
        super().__init__(function, inputs)
        #: The last result, and its tensors by name. The copies of a source share the list.
        self.returned: list[Any] = []
        self._has_fast_path = torch.backends.mha.get_fastpath_enabled()
        keyword = cache_keyword(self)
        #: The position of a cache that holds no tensor yet, and so is not made anew for each call.
        self._empty = [
            at
            for at, each in enumerate(self._nesting.leaves)
            if each.path[1:] == (keyword,) and at not in self.inputs.values()
        ]

    def _call(self, leaves: list[Any], calls: ModuleCalls | None) -> Any:
        return super()._call(
            [copy.deepcopy(x) if at in self._empty else x for at, x in enumerate(leaves)], calls
        )

    def call(self, inputs: Mapping[str, Tensor], calls: ModuleCalls | None = None) -> Any:
        # A capture puts the module's state and the random generators back, so all calls are inside one.
        for _ in range(self.earlier_calls):
            super().call({name: copied(each) for name, each in inputs.items()})
        if calls is None:
            torch.backends.mha.set_fastpath_enabled(self._has_fast_path)
        result = super().call(inputs, calls)
        self.returned[:] = result, named_outputs(result)
        return result


def like(example: Tensor, values: Array) -> Tensor:
    """On the example's device, and with its order of axes in memory, which may choose the kernel."""
    order = sorted(range(example.ndim), key=lambda axis: -example.stride(axis))
    order = list(range(example.ndim)) if example.is_contiguous() or 0 in example.stride() else order
    tensor = torch.empty_permuted(values.shape, order, dtype=example.dtype, device=example.device)
    return tensor.copy_(to_torch(values))


class TorchRunner(Runner):
    def __init__(self, code: Any, inputs: Any, evaluation: Evaluation | None, is_compiled: bool) -> None:
        """With no `evaluation`, the code itself runs."""
        self.source = capturing.moved_to(Call(code, inputs), code)
        self.inputs = {name: as_numpy(each) for name, each in self.source.examples.items()}
        self._evaluation, self._is_compiled = evaluation, is_compiled
        self._is_verified = False

    def run(self, inputs: Mapping[str, Array], after: int = 0) -> Trace:
        source = self.given(inputs)
        source.earlier_calls = after if self._evaluation is None else 0
        return self.trace(source)

    def given(self, inputs: Mapping[str, Array]) -> Call:
        source = copy.copy(self.source)
        source.arguments, source.returned = list(source.arguments), []
        for name, position in source.inputs.items():
            source.arguments[position] = like(source.arguments[position], inputs[name])
        return source

    def trace(self, source: Call) -> Trace:
        with running("torch"):
            return self._imported(source, self._evaluation) if self._evaluation else self._captured(source)

    def _captured(self, source: Call) -> Trace:
        """The outputs are those of the code as its user has it, where watching would change the kernels."""
        source = capturing.compiled(source) if self._is_compiled else source
        has_fast_path = any(isinstance(each, torch.nn.MultiheadAttention) for each in source.module.modules())
        watched, whole = capturing.runs_of(source, _WATCHED, again=has_fast_path)
        left = {*source.inputs, *watched.output_names}
        tensors = {name: as_numpy(each) for name, each in watched.values.items() if name not in left}
        results = whole or watched
        return _with_outputs(
            tensors, source, [as_numpy(results.values[name]) for name in results.output_names]
        )

    def _imported(self, source: Call, evaluation: Evaluation) -> Trace:
        source.names_inputs = source.lends_weights = True
        source.needs_gradients = False
        imported = convert(source, None)
        if not self._is_verified:
            self._is_verified = bool(verified(imported))
        if imported.binding.reads and evaluation.backend is None:
            imported = imported.answering(Answers(numerics=evaluation.numerics))
        inputs = {name: as_numpy(each) for name, each in source.examples.items()}
        trace, names = evaluation(Model(imported.network), inputs), imported.network.output_names
        tensors = {name: each for name, each in trace.tensors.items() if name not in names}
        return _with_outputs(tensors, source, [trace.tensors[name] for name in names])

    def continued(self, keywords: Mapping[str, Any]) -> tuple[Trace, Any]:
        """Also what the call returned, with new tensors that hold the trace's values."""
        source = Call(self.source.function, keywords)
        source.autocast = self.source.autocast
        trace = self.trace(source)
        if self._evaluation is not None:
            # An import leaves fake tensors there.
            with running("torch"):
                run_source(source, _PLAIN)
        result, outputs = source.returned
        new = {id(tensor): like(tensor, trace.tensors[name]) for name, tensor in outputs.items()}
        nesting = Nesting(result)
        return trace, nesting.rebuilt([new.get(id(each.value), each.value) for each in nesting.leaves])

    def batch_axes(self) -> dict[str, int]:
        """PyTorch's own recurrent and attention layers take the sequence first."""
        module = unwrapped(self.source.module)
        inner = module.modules() if type(module).__module__.startswith("torch.nn") else [module]
        is_second = not isinstance(module, torch.nn.Sequential) and any(
            getattr(each, "batch_first", None) is False for each in inner
        )
        return {name: int(is_second and each.ndim == 3) for name, each in self.inputs.items()}

    def decoded(self, steps: int) -> Decoded:
        return Decoder(self.given(self.inputs), self.continued).run(steps)

    def warnings(self) -> list[str]:
        for path, module in submodules(self.source.module):
            if module.training and isinstance(module, _RANDOM_OR_BATCHED) and getattr(module, "p", 1):
                named = f'"{path}"' if path else "The module"
                return [f"{named} is a {type(module).__name__} in training mode; for inference call eval()."]
        return []


def _with_outputs(tensors: dict[str, Array], source: Call, outputs: list[Array]) -> Trace:
    """An output has its own name even if an input has it too, as in a step of decoding."""
    named = dict(zip(source.returned[1], outputs, strict=True))
    return Trace(
        {name: each for name, each in tensors.items() if name not in named} | named, frozenset(named)
    )
