"""The function that one ATen operator computes: by a rule of ours, or else by PyTorch's decomposition.

It takes values and gives values. Storage, views and writes in place are the caller's business.

An operator is one operation. It is first recorded on a tape of its own, and if that shows more than one
rounding it becomes a recipe. A decomposition gives only the value: the recipe's rules are PyTorch's formulas
for the operator's derivative.
"""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from .. import ops
from ..arrays import is_floating
from ..errors import DTypeError, RangeError, ShapeError, UnsupportedError, accepts
from ..network import Tape
from ..recipe import Recipe
from ..value import Value
from . import (  # noqa: F401 (they fill RULES)
    grouped_rules,
    indexing_rules,
    layer_rules,
    layout_rules,
    linalg_rules,
    loss_rules,
    math_rules,
    recurrent_rules,
    reduction_rules,
    resampling_rules,
    scaled_rules,
    spatial_rules,
)
from .call import RULES, Call, Recorder, holding
from .decompositions import decomposition, derivative, is_implicit
from .signature import Signature, Unknown, filled, leaves
from .steps import Steps

#: Keywords that say where or how a tensor is stored.
_STORAGE = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "implicit")

#: From the operands to the results, each a flat list.
_Function = Callable[[Recorder, Sequence[Value]], list[Value]]

# PyTorch's tracing is for one thread at a time.
_lock = threading.RLock()
_being_defined: set[Signature] = set()


def apply_operator(tape: Tape, target: Any, arguments: Any, keywords: Any, example: Any) -> Any:
    """`example` is PyTorch's result, of which only shapes and dtypes are read."""
    signature = Signature(target, arguments, keywords, example)
    if not signature.results:
        raise UnsupportedError("a shape or a number would depend on the values of tensors")
    try:
        with _lock:
            results = _function(signature)(Recorder(tape.constant), leaves((arguments, keywords), Value))
    except (ShapeError, DTypeError, RangeError) as error:
        # PyTorch has accepted the call, so it is a form that halfulp lacks.
        raise UnsupportedError(str(error)) from error
    return filled(signature.result, results)


@functools.lru_cache(maxsize=4096)
def _function(signature: Signature) -> _Function:
    if signature in _being_defined:
        raise UnsupportedError("")
    _being_defined.add(signature)
    try:
        if all(0 in result.shape for result in signature.results):
            return functools.partial(_empty, signature)
        return _Operation(signature)
    finally:
        _being_defined.remove(signature)


def _empty(signature: Signature, recorder: Recorder, _: Sequence[Value]) -> list[Value]:
    return [
        ops.broadcast(recorder.constant(0, recorder.held(each.dtype)), each.shape)
        for each in signature.results
    ]


def _rule(target: Any) -> Callable[..., Any] | None:
    namespace, _, name = target._schema.name.partition("::")
    if namespace != "aten":
        return RULES.get(target._schema.name)
    # `t_copy` and `t_` have the value of `t`.
    if torch.Tag.view_copy in target.tags or torch.Tag.inplace_view in target.tags:
        name = name.removesuffix("_copy").removesuffix("_")
    return RULES.get(f"{name}.{target._overloadname}", RULES.get(name))


def _by_rule(
    rule: Callable[..., Any], signature: Signature, recorder: Recorder, operands: Sequence[Value]
) -> list[Value]:
    """Nothing if the rule does not know this form."""
    call = Call(recorder, signature.results, dict(zip(operands, signature.operands, strict=True)))
    arguments, keywords = filled(signature.arguments, operands)
    keywords = {name: value for name, value in keywords.items() if name not in _STORAGE}
    if not accepts(rule, call, *arguments, **keywords):
        return []
    return leaves(rule(call, *arguments, **keywords), Value)


class _Graph:
    """A graph of ATen operators that writes nothing in place. Making it refuses any that has no meaning."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        self._module = module
        needed = {module.graph.output_node()}
        for node in reversed(module.graph.nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        self._nodes = [node for node in module.graph.nodes if node in needed or node.op == "placeholder"]
        self._operators: dict[torch.fx.Node, tuple[Signature, _Function]] = {}
        for node in self._nodes:
            if node.op == "call_function" and node.target is not operator.getitem:
                self._operators[node] = self._operator(node)

    @staticmethod
    def _operator(node: torch.fx.Node) -> tuple[Signature, _Function]:
        if not isinstance(node.target, torch._ops.OpOverload) or not leaves(
            node.meta.get("val"), torch.Tensor
        ):
            raise UnsupportedError("a shape or a number would depend on the values of tensors")
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
        if "as_strided" in node.target.name() and (
            arguments[0].storage_offset() or not arguments[0].is_contiguous()
        ):
            raise UnsupportedError("its decomposition reads storage")
        signature = Signature(node.target, arguments, keywords, node.meta["val"])
        return signature, _function(signature)

    def __call__(self, recorder: Recorder, operands: Sequence[Value]) -> list[Value]:
        results: dict[torch.fx.Node, Any] = {}
        given = iter(operands)
        for node in self._nodes:
            arguments: Any = torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "placeholder":
                results[node] = next(given)
            elif node.op == "get_attr":
                held = operator.attrgetter(str(node.target))(self._module)
                results[node] = recorder.constant(held, recorder.held(held.dtype))
            elif node.target is operator.getitem:
                results[node] = operator.getitem(*arguments[0])
            elif leaves(arguments, Unknown):
                raise UnsupportedError("it reads a result that is private to another operator")
            elif node.op != "output":
                signature, function = self._operators[node]
                results[node] = filled(signature.result, function(recorder, leaves(arguments, Value)))
        return leaves(arguments, Value)


class _Operation:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        rule = _rule(signature.target)
        steps = None
        if rule is not None:
            self._definition: _Function = functools.partial(_by_rule, rule, signature)
            steps = self._tried()
        self._needs_formulas = False
        if steps is None:
            self._definition = _Graph(decomposition(signature))
            if (steps := self._tried()) is None:
                raise UnsupportedError("")
            self._needs_formulas = not (steps.is_multilinear or is_implicit(signature.target))
        self._rounds_once = steps.roundings <= 1 or rule in recurrent_rules.SEQUENCES.values()
        self._results = signature.results[: steps.results]

    def __call__(self, recorder: Recorder, operands: Sequence[Value]) -> list[Value]:
        needs_rules = self._needs_formulas and recorder.is_differentiated
        if not needs_rules and (self._rounds_once or recorder.is_wide):
            return self._steps(recorder, operands)
        dtypes = [recorder.held(each.dtype) for each in self._results]
        # A recipe's floats have one dtype, which is that of its result.
        common = holding({*dtypes, *(each.dtype for each in operands)})
        given = [ops.cast(each, common) if is_floating(each.dtype) else each for each in operands]
        if not any(is_floating(each.dtype) for each in given):
            given.append(recorder.constant(0, common))
        recipes = self._differentiated if recorder.is_differentiated else self._undifferentiated
        return [ops.cast(recipe(*given), dtype) for recipe, dtype in zip(recipes, dtypes, strict=True)]

    def _steps(self, recorder: Recorder, operands: Sequence[Value]) -> list[Value]:
        results = self._definition(recorder, operands)
        fitted = []
        for result, wanted in zip(results, self._signature.results, strict=False):
            if result.dtype != recorder.held(wanted.dtype) or _longer(result.shape) != _longer(wanted.shape):
                raise UnsupportedError(f"this form gives {wanted.dtype}{list(wanted.shape)}, not {result!r}")
            fitted.append(result.reshape(wanted.shape))
        return fitted

    def _tried(self) -> Steps | None:
        tape = Tape()
        types = self._signature.operands
        operands = [tape.input(f"x{at}", each.shape, each.dtype) for at, each in enumerate(types)]
        results = self._steps(Recorder(tape.constant, is_differentiated=False), operands)
        return Steps.of(tape.seal(), len(results)) if results else None

    def _recipe(self, result: int, is_differentiated: bool, rules: Sequence[Any] = ()) -> Recipe:
        count = len(self._signature.operands)

        def forward(*operands: Value) -> Value:
            recorder = Recorder(operands[0].constant, True, is_differentiated)
            return self._steps(recorder, operands[:count])[result]

        return Recipe(str(self._signature.target.overloadpacket), forward, rules)

    @functools.cached_property
    def _undifferentiated(self) -> list[Recipe]:
        return [self._recipe(result, False) for result in range(len(self._results))]

    @functools.cached_property
    def _differentiated(self) -> list[Recipe]:
        results, operands = range(len(self._results)), range(len(self._signature.operands))
        if not self._needs_formulas:
            return [self._recipe(result, True) for result in results]
        return [self._recipe(at, False, [self._formula(at, each) for each in operands]) for at in results]

    def _formula(self, result: int, operand: int) -> Callable[..., Value] | Literal[False] | None:
        ends = self._signature.results[result], self._signature.operands[operand]
        found = all(is_floating(end.dtype) for end in ends) and derivative(self._signature, result, operand)
        if isinstance(found, bool):
            return None if found else False
        try:
            graph = _Graph(found)
        except UnsupportedError as error:
            raise UnsupportedError("its derivative cannot be followed") from error
        return lambda *given: graph(Recorder(given[0].constant, True, False), given)[0]


def _longer(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]
