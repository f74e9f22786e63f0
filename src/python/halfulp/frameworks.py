"""Whose a user's function or array is. Nothing here imports a framework that the caller does not use."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .errors import SourceError

_Result = TypeVar("_Result")


def is_instance(value: Any, package: str, path: str) -> bool:
    kind: Any = sys.modules.get(package)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def is_torch_module(value: Any) -> bool:
    """Or compiled code."""
    return is_instance(value, "torch", "nn.Module") or hasattr(value, "_torchdynamo_orig_callable")


def is_jax_function(value: Any) -> bool:
    """Whether JAX has wrapped it. A plain function does not show what it is written in."""
    if is_instance(getattr(value, "__self__", None), "jax", "export.Exported"):
        return True
    return any(is_instance(value, "jax", kind) for kind in ("stages.Wrapped", "custom_vjp", "custom_jvp"))


def words_of(value: Any) -> Any:
    """One of JAX's random keys as its words, and anything else as it is."""
    is_key = is_instance(value, "jax", "Array") and str(value.dtype).startswith("key<")
    return sys.modules["jax"].random.key_data(value) if is_key else value


def frameworks_of(function: Any, inputs: Any, prefers_jax: bool = False) -> list[str]:
    """Those that a function may be written in, the likeliest first."""
    jax = sys.modules.get("jax")
    if jax is None or not callable(function) or is_torch_module(function):
        return ["torch"]
    if "torch" not in sys.modules or is_jax_function(function):
        return ["jax"]
    try:
        leaves = jax.tree_util.tree_leaves(inputs)
    # Keys that have no order.
    except (TypeError, ValueError):
        leaves = []
    if any(is_instance(each, "torch", "Tensor") for each in leaves):
        return ["torch"]
    is_jax = prefers_jax or any(isinstance(each, jax.Array) for each in leaves)
    return ["jax", "torch"] if is_jax else ["torch", "jax"]


def first_imported(attempts: Sequence[Callable[[], _Result]]) -> _Result:
    """Code that fails on one framework's arrays may be the next one's. The first error stands."""
    try:
        return attempts[0]()
    except SourceError:
        for attempt in attempts[1:]:
            try:
                return attempt()
            except SourceError:
                pass
        raise
