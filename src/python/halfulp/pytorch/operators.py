"""The function that one ATen operator computes: by a rule of ours, or else by PyTorch's decomposition.

It takes values and gives values. Storage, views and writes in place are the caller's business.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from ..arrays import DTYPES, dtype_name
from ..errors import UnsupportedError, accepts
from ..tape import Tape
from ..value import Value
from . import layer_rules, layout_rules, math_rules  # noqa: F401 (they fill RULES)
from .call import RULES, Call

#: Keywords that say where or how a tensor is stored.
_STORAGE = ("device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "implicit")
_DEEPEST_DECOMPOSITION = 8


def writes_first_argument(target: Any) -> bool:
    arguments = target._schema.arguments
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)


def apply_operator(
    tape: Tape, target: Any, arguments: Any, keywords: Any, example: Any, depth: int = 0
) -> Any:
    """The result of `target`, or for an operator in place the new value of its first argument.

    `example` is PyTorch's result, of which only shapes and dtypes are read.
    """
    tensors = [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]
    if not tensors or not all(isinstance(extent, int) for tensor in tensors for extent in tensor.shape):
        raise UnsupportedError("a shape or a number would depend on the values of tensors")
    call = Call(tape, DTYPES[dtype_name(tensors[0].dtype)], tuple(tensors[0].shape))
    wanted = {name: value for name, value in keywords.items() if name not in _STORAGE}
    rule = _rule(target)
    result = NotImplemented
    if rule is not None and accepts(rule, call, *arguments, **wanted):
        result = rule(call, *arguments, **wanted)
    if result is NotImplemented:
        return _decomposed(tape, target, arguments, keywords, depth)
    head = result if isinstance(result, Value) else result[0]
    if head.shape != call.shape:
        raise UnsupportedError(f"this form gives shape {list(call.shape)}, not {list(head.shape)}")
    return result


def _rule(target: Any) -> Callable[..., Any] | None:
    namespace, _, name = target._schema.name.partition("::")
    if namespace != "aten":
        return None
    if writes_first_argument(target):
        name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    return RULES.get(f"{name}.{target._overloadname}", RULES.get(name))


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = torch._decomp.decomposition_table
    plain = (target for target in table if isinstance(target, torch._ops.OpOverload))
    return {target: table[target] for target in plain if _rule(target) is None}


def _decomposed(tape: Tape, target: Any, arguments: Any, keywords: Any, depth: int) -> Any:
    """By PyTorch's own definition of the operator in simpler ones."""
    if depth >= _DEEPEST_DECOMPOSITION:
        raise UnsupportedError("")
    leaves, structure = pytree.tree_flatten((arguments, keywords))
    values = [leaf for leaf in leaves if isinstance(leaf, Value)]

    def function(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        filled = [next(given).clone() if isinstance(leaf, Value) else leaf for leaf in leaves]
        positional, named = pytree.tree_unflatten(filled, structure)
        return target(*positional, **named)

    examples = [torch.empty(value.shape, dtype=getattr(torch, value.dtype.name)) for value in values]
    try:
        # With oneDNN on, an LSTM would become that library's operator.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            graph = make_fx(function, _decompositions(), tracing_mode="fake")(*examples)
            if any(_is_mutable(node.target) for node in graph.graph.nodes):
                graph = make_fx(torch.func.functionalize(graph), tracing_mode="fake")(*examples)
    except Exception as error:
        raise UnsupportedError("") from error
    if any(inner.target == target for inner in graph.graph.nodes):
        raise UnsupportedError("")
    return _evaluated(tape, graph, values, depth + 1)


def _is_mutable(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def _evaluated(tape: Tape, module: torch.fx.GraphModule, values: Sequence[Value], depth: int) -> Any:
    results: dict[torch.fx.Node, Any] = {}
    given = iter(values)
    for node in module.graph.nodes:
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
        if node.op == "output":
            return arguments[0]
        if node.op == "placeholder":
            results[node] = next(given)
        elif node.op == "get_attr":
            results[node] = tape.constant(operator.attrgetter(node.target)(module))
        elif node.target is operator.getitem:
            results[node] = arguments[0][arguments[1]]
        elif (example := node.meta.get("val")) is not None:
            results[node] = apply_operator(tape, node.target, arguments, keywords, example, depth)
    return None
