"""Records an FX graph of ATen operators on a tape.

It follows writes in place and `no_grad` itself, because PyTorch's `run_decompositions` drops `no_grad` and
would so give wrong gradients.
"""

import collections
import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import ops
from ..errors import DTypeError, Error, UnsupportedError
from ..tape import Tape
from ..value import Value
from .operators import apply_operator, writes_first_argument


class Slot:
    """A torch tensor, which may be written in place. A view is derived again once its base has changed."""

    def __init__(
        self, value: Value, base: "Slot | None" = None, view: Callable[[Value], Value] = lambda x: x
    ) -> None:
        self._value = value
        self._base = base
        self._view = view
        self._seen = base.read() if base else None

    def read(self) -> Value:
        if self._base is not None and (current := self._base.read()) is not self._seen:
            self._seen, self._value = current, self._view(current)
        return self._value

    def write(self, value: Value) -> None:
        if self._base is not None:
            whole = self._base.read()
            positions = self._view(ops.reshape(ops.iota(whole, math.prod(whole.shape)), whole.shape))
            flat = ops.scatter(whole.reshape(-1), positions.reshape(-1), value.reshape(-1), 0)
            self._base.write(flat.reshape(whole.shape))
            self._seen = self._base.read()
        self._value = value


def _views(base: Slot, result: Value | Sequence[Value], derive: Callable[[Value], Any]) -> Slot | list[Slot]:
    """For an operator whose results share the storage of its first argument."""

    def part(at: int) -> Callable[[Value], Value]:
        return lambda whole: derive(whole)[at]

    if isinstance(result, Value):
        return base if result is base.read() else Slot(result, base, derive)
    return [Slot(each, base, part(at)) for at, each in enumerate(result)]


def _read(structure: Any) -> Any:
    return torch.fx.node.map_aggregate(
        structure, lambda leaf: leaf.read() if isinstance(leaf, Slot) else leaf
    )


def _shares_storage(a: Any, b: Any) -> bool:
    both = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return both and a.untyped_storage()._cdata == b.untyped_storage()._cdata


def _module_calls(node: torch.fx.Node) -> dict[str, tuple[str, Any]]:
    """From the outermost: each call that the node is inside, with its module's path and class."""
    return dict(node.meta.get("nn_module_stack", {}))


class Tracer:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._escapes: dict[tuple[str, str], list[Value]] = {}
        #: Each operator that has no meaning here, and why. Zeros stand in for it, so that all are found.
        self.unsupported: dict[str, str] = {}

    def run(self, module: torch.fx.GraphModule, leaves: Sequence[Any]) -> list[Any]:
        return list(_read(self._walk(module, leaves, outermost=True)))

    def module_outputs(self) -> Iterator[tuple[str, Value]]:
        """As `path`, `path@1` for a second call, and `path:0`, `path:1` for several results."""
        calls: collections.Counter[str] = collections.Counter()
        for (_, path), values in self._escapes.items():
            name = f"{path}@{calls[path]}" if calls[path] else path
            calls[path] += 1
            for position, value in enumerate(values):
                yield (f"{name}:{position}" if len(values) > 1 else name), value

    def _walk(self, module: torch.fx.GraphModule, leaves: Sequence[Any], outermost: bool = False) -> Any:
        results: dict[torch.fx.Node, Any] = {}
        given = iter(leaves)
        for node in module.graph.nodes:
            arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "output":
                return arguments[0]
            if node.op == "placeholder":
                results[node] = next(given)
            elif node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                results[node] = Slot(self._tape.constant(held)) if isinstance(held, torch.Tensor) else held
            else:
                with self._label(node):
                    results[node] = self._call(node, arguments, keywords)
                if outermost and isinstance(results[node], Slot):
                    self._note_escapes(node, results[node].read())
        return None

    def _label(self, node: torch.fx.Node) -> contextlib.AbstractContextManager[None]:
        path, kind = next(reversed(_module_calls(node).values()), ("", ""))
        if not path:
            return self._tape.label(node.name, str(node.target).removesuffix(".default"))
        return self._tape.label(path, str(getattr(kind, "__name__", kind)).rpartition(".")[2])

    def _note_escapes(self, node: torch.fx.Node, value: Value) -> None:
        """A module's outputs are the results of its nodes that something outside it reads."""
        readers = [_module_calls(user) for user in node.users if "_assert" not in str(user.target)]
        for call, (path, _) in reversed(_module_calls(node).items()):
            if path and any(call not in calls for calls in readers):
                self._escapes.setdefault((call, path), []).append(value)

    def _call(self, node: torch.fx.Node, arguments: Any, keywords: Any) -> Any:
        try:
            if node.target is operator.getitem:
                return arguments[0][arguments[1]] if arguments[0] is not None else None
            if isinstance(node.target, torch._ops.OpOverload):
                return self._operator(node, arguments, keywords)
            return self._region(str(node.target), arguments)
        except (UnsupportedError, DTypeError) as error:
            if self.unsupported and isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool):
                return 1
            why = f" ({error})" if str(error) else ""
            self.unsupported.setdefault(getattr(node.target, "__name__", str(node.target)), why)
            return pytree.tree_map(self._stand_in, node.meta.get("val"))

    def _stand_in(self, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return 1
        shape = [extent if isinstance(extent, int) else 1 for extent in example.shape]
        zero = self._tape.constant(0, torch.float32 if example.is_complex() else example.dtype)
        return Slot(ops.broadcast(zero, shape))

    def _region(self, name: str, arguments: Any) -> Any:
        if name == "wrap_with_set_grad_enabled":
            enabled, body, *operands = arguments
            with contextlib.nullcontext() if enabled else self._tape.no_grad():
                return self._walk(body, operands)
        if name == "wrap_with_autocast":
            _, _, enabled, _, body, *operands = arguments
            if enabled:
                raise UnsupportedError("autocast is on; give the module's casts explicitly")
            return self._walk(body, operands)
        raise UnsupportedError("")

    def _operator(self, node: torch.fx.Node, arguments: Any, keywords: Any) -> Any:
        example = node.meta.get("val")
        if example is None and not node.target._schema.is_mutable:
            return None
        tensors = [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]
        if not tensors or not all(isinstance(extent, int) for tensor in tensors for extent in tensor.shape):
            raise UnsupportedError("a shape or a number would depend on the values of tensors")
        if "out" in keywords:
            raise UnsupportedError("out= is not followed")

        def compute(first: Any) -> Any:
            return self._compute(node, (*first, *_read(arguments[1:])), _read(keywords))

        result = compute(_read(arguments[:1]))
        if writes_first_argument(node.target):
            arguments[0].write(result)
            return arguments[0]
        source = (
            node.args[0].meta.get("val") if node.args and isinstance(node.args[0], torch.fx.Node) else None
        )
        if not _shares_storage(tensors[0], source):
            return pytree.tree_map_only(Value, Slot, result)
        return _views(arguments[0], result, lambda base: compute([base]))

    def _compute(self, node: torch.fx.Node, arguments: Any, keywords: Any) -> Any:
        try:
            return apply_operator(self._tape, node.target, arguments, keywords, node.meta["val"])
        except Error as error:
            # The zeros that stand in for an unsupported operator need not fit what follows.
            if not self.unsupported or isinstance(error, UnsupportedError):
                raise
            return _read(pytree.tree_map(self._stand_in, node.meta["val"]))
