"""An `ExportedProgram` as a source."""

import collections
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ...errors import UnsupportedError
from ..imported_model import CallForm
from .calls import ModuleCalls
from .isolation import isolated
from .source import Source

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')


class ExportedFunction(torch.autograd.Function):
    """Marks a result of an `autograd.Function`, of which `torch.export` keeps the forward alone."""

    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(_: Any, cotangent: Tensor) -> Tensor:
        raise UnsupportedError(
            "torch.export dropped the backward of an autograd.Function; give from_torch the module itself"
        )


def _subclasses(kind: Any) -> Iterator[Any]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _forward_lines() -> set[tuple[str, int]]:
    """The files and lines of the `forward` of each `autograd.Function` that is defined."""
    forwards = (inspect.unwrap(each.forward) for each in _subclasses(torch.autograd.Function))
    codes = (each.__code__ for each in forwards if hasattr(each, "__code__"))
    return {
        (code.co_filename, line)
        for code in codes
        for _, _, line in code.co_lines()
        if line and not code.co_filename.endswith("checkpoint.py")
    }


def _calls_of(node: torch.fx.Node) -> dict[str, tuple[str, str]]:
    """From the outermost: each call that the node is inside, with its module's path and class."""
    stack = node.meta.get("nn_module_stack", {}) if node.op == "call_function" else {}
    return {call: (path, str(kind).rpartition(".")[2]) for call, (path, kind) in stack.items() if path}


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, calls: ModuleCalls | None) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self._calls = calls or ModuleCalls(lambda _: None)
        self._open: list[str] = []
        self._escapes: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        self._forward_lines = _forward_lines()

    def run_node(self, node: torch.fx.Node) -> Any:
        if node.op not in ("call_function", "output"):
            return super().run_node(node)
        inside = _calls_of(node)
        while self._open and self._open[-1] not in inside:
            # A program has lost the positions in a module's result, so several go by their nodes' names.
            parts = self._escapes.pop(self._open.pop(), {})
            self._calls.leave_with({"": parts.popitem()[1]} if len(parts) == 1 else parts, {})
        for call in list(inside)[len(self._open) :]:
            self._open.append(call)
            self._calls.enter([inside[call][0]], inside[call][1])
        result = super().run_node(node)
        if not isinstance(result, Tensor):
            return result
        if result.is_floating_point() and self._is_in_function(node):
            if node.target._schema.is_mutable:
                result.copy_(ExportedFunction.apply(result).clone())
            elif not all(map(self._is_in_function, node.users)):
                result = ExportedFunction.apply(result)
        # A module's results are those of its nodes that something outside it reads.
        readers = [_calls_of(user) for user in node.users if "_assert" not in str(user.target)]
        for call in inside:
            if any(call not in calls for calls in readers):
                self._escapes[call][f":{node.name}"] = result
        return result

    def _is_in_function(self, node: torch.fx.Node) -> bool:
        """The stack trace is all that a program keeps of it."""
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        return isinstance(node.target, torch._ops.OpOverload) and any(
            (file, int(line)) in self._forward_lines or ".apply(" in code for file, line, code in frames
        )


class Program(Source):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program = program
        placeholders = program.graph.find_nodes(op="placeholder")
        specs = program.graph_signature.input_specs
        self._given = [
            (node, spec)
            for node, spec in zip(placeholders, specs, strict=True)
            if spec.kind == InputKind.USER_INPUT
        ]
        # A program has fixed its dtypes, so the caller's autocast does not apply.
        with isolated():
            super().__init__(program.module(check_guards=False), tuple(self._example_leaves()))

    def _example_leaves(self) -> Iterator[Any]:
        if self._program.example_inputs is not None:
            yield from pytree.tree_leaves(self._program.example_inputs)
            return
        for node, spec in self._given:
            example = node.meta.get("val")
            if isinstance(example, Tensor):
                yield torch.ones([int(n) for n in example.shape], dtype=example.dtype, device=example.device)
            else:
                yield getattr(spec.arg, "value", example)

    @property
    def form(self) -> CallForm:
        """Its examples need not have the form of a call."""
        return CallForm({}, {})

    def _argument_names(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[str]:
        return [node.name for node, _ in self._given]

    def _call(self, leaves: list[Any], calls: ModuleCalls | None) -> Any:
        results = _Interpreter(self.module, calls).run(*leaves, enable_io_processing=False)
        return pytree.tree_unflatten(results, self._program.call_spec.out_spec)
