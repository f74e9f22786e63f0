"""Where mathematics gives no value, so that a framework which differs from the contract is not at fault."""

import numpy as np

from ..arrays import Array, array, is_floating
from ..network import Node
from .cases import Case, copied

_ORDERINGS = ("argmax", "argmin", "argsort", "max_pool_indices")
_GATES = ("gelu", "gelu_tanh", "hard_swish", "mish", "silu", "swiglu", "swish")
# Not at -inf, which is how everyone masks them.
_SOFTMAXES = ("softmax", "safe_softmax", "log_softmax")
_NORMS = ("batch_norm", "batch_norm_inference", "group_norm", "group_norm_silu", "layer_norm", "rms_norm")
_LOSSES = ("binary_cross_entropy_with_logits", "cross_entropy", "nll_loss")
_CONVOLUTIONS = ("conv", "conv_filter", "conv_silu", "conv_transpose")

#: In the domain of each of those operations, and exact in each dtype.
_PLAIN = 0.5


def _open_for_value(node: Node, position: int, x: Array) -> Array:
    name = node.operation
    if name in _ORDERINGS:
        return np.isnan(x)
    if name in _GATES:
        return np.isneginf(x)
    if name in _SOFTMAXES:
        return np.isposinf(x)
    if name == "attention":
        # In q or k, -inf may make a score of +inf. In the mask it hides a key.
        return np.isposinf(x) | np.isnan(x) if position == 3 else ~np.isfinite(x)
    if name == "digamma":
        return np.isin(x, 0)
    if name in (*_NORMS, *_LOSSES, "softsign"):
        return np.isinf(x)
    if name in _CONVOLUTIONS and any(node.attributes["pad_before"] + node.attributes["pad_after"]):
        return ~np.isfinite(x)
    if name == "cast" and node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)
        return ~((np.trunc(x) >= limits.min) & (x < limits.max + 1.0))
    return np.zeros(x.shape, bool)


def _open_for_gradient(node: Node, position: int, x: Array) -> Array:
    if position > 0:
        return np.zeros(x.shape, bool)
    if node.operation in ("atan2", "hypot"):
        return np.isin(x, 0)
    if node.operation == "norm":
        return np.broadcast_to(~x.any(tuple(node.attributes["axes"]), keepdims=True), x.shape)
    # The loss jumps to infinity beside a certain and right prediction.
    return np.isin(x, (0, 1) if node.operation == "binary_cross_entropy" else ())


def without_open_values(alone: Case, kind: str) -> Case | None:
    """A case of one node, with a plain number wherever its "value" or "gradient" is a convention."""
    if kind not in ("value", "gradient"):
        return None
    (node,) = alone.nodes()
    is_open = _open_for_value if kind == "value" else _open_for_gradient
    run = alone.network.run(alone.inputs, threads=1)
    plain = {}
    for position, operand in enumerate(alone.network.nodes[number] for number in node.operands):
        x = array(run[operand.symbol], "f64")
        if is_floating(operand.dtype) and (places := is_open(node, position, x)).any():
            plain[operand.number] = array(np.where(places, _PLAIN, x), operand.dtype)
    return copied(run, [node], alone.cotangent, plain) if plain else None


def overflows_a_narrow_format(case: Case) -> bool:
    """Whether an intermediate does. A backend may hand it on in f32, where it is finite."""
    run = case.network.run(case.inputs, threads=1)

    def has_infinity(number: int) -> bool:
        return bool(np.isinf(array(run[case.network.nodes[number].symbol], "f64")).any())

    return any(
        node.dtype.itemsize < 4 and has_infinity(node.number) and not any(map(has_infinity, node.operands))
        for node in case.nodes()[:-1]
    )
