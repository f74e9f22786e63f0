"""`jax.nn.dot_product_attention` as one operation. JAX maps it over groups of heads, so its steps have no
fixed form: they are followed one by one, with the place of each axis.
"""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ... import ops
from ...arrays import array
from ...value import Value
from .functions import Guess, as_written
from .programs import Step, Term

#: The score that JAX gives to a key that is masked.
_HIDDEN = np.float32(-0.7 * float(np.finfo(np.float32).max))
#: Among the axes of the weights, which are numbered, those of a head's elements.
_FEATURES = -1
#: Each step, with the path to it from the last.
_SOFTMAX = (
    ("div",), ("exp", 0), ("sub", 0, 0), ("stop_gradient", 0, 0, 1),
    ("broadcast_in_dim", 1), ("reduce_sum", 1, 0),
)  # fmt: skip


class _Placed(NamedTuple):
    term: Term
    #: For each of its axes, that of the weights.
    axes: list[int]


def _sides(product: Step) -> list[tuple[Term, list[int], list[int], list[int]]]:
    """Each operand of a `dot_general`, with its batch, free and contracted axes."""
    contracted, batch = product.params["dimension_numbers"]
    return [
        (term, list(kept), [at for at in range(len(term.shape)) if at not in (*kept, *summed)], list(summed))
        for term, kept, summed in zip(product.operands, batch, contracted, strict=True)
    ]


def _placed(term: Term, own: Sequence[int], axes: Sequence[int]) -> _Placed:
    return _Placed(term, [axis for _, axis in sorted(zip(own, axes, strict=True))])


@dataclasses.dataclass
class _Scores:
    """What lies between the first product and the softmax."""

    product: _Placed
    scale: float | None = None
    mask: _Placed | None = None
    bias: _Placed | None = None

    def peel(self) -> bool:
        """Takes off the last step, and tells whether there was one of those that attention has."""
        (term, axes), step = self.product, self.product.term.step
        if step is None or term.dtype != np.float32:
            return False
        inner, last = step.operands[0], step.operands[-1]
        if step.name == "transpose":
            axes = _placed(inner, step.params["permutation"], axes).axes
        elif self.scale is not None:
            return False
        elif step.name == "mul" and last.number is not None:
            self.scale = float(last.number)
        elif step.name == "add" and not self.bias and last.shape:
            self.bias = _Placed(last, axes)
        elif step.name == "select_n" and step.operands[1].number == _HIDDEN and not (self.mask or self.bias):
            self.mask, inner = _Placed(inner, axes), last
        else:
            return False
        self.product = _Placed(inner, axes)
        return step.name == "transpose" or inner.shape == term.shape


def _in_order(value: Value, axes: Sequence[int], groups: Sequence[Sequence[int]]) -> Value:
    """With one axis for each group."""
    places = [[axes.index(each) for each in group] for group in groups]
    extents = [math.prod(value.shape[at] for at in group) for group in places]
    return ops.permute(value, [at for group in places for at in group]).reshape(extents)


def _attention(q: Value, k: Value, v: Value, seen: Value | None, bias: Value | None, scale: float) -> Value:
    is_default = array(1 / math.sqrt(q.shape[-1]), "f32") == scale
    factor, dtype, mask = None if is_default else as_written(array(scale, "f32")), q.dtype, bias
    if seen is not None:
        # JAX weighs all keys alike for a query that sees none.
        sees_any = ops.max(seen.astype("u8"), -1, True) > 0
        q = ops.where(sees_any, q, 0)
        mask = seen | ~sees_any if bias is None else ops.where(seen, bias, sees_any.astype("f32") * _HIDDEN)
    if bias is not None:
        q, k, v = (each.astype(bias.dtype) for each in (q, k, v))
    return ops.attention(q, k, v, mask=mask, scale=factor).astype(dtype)


def _is_in_attention(step: Step) -> bool:
    """The same steps in a user's code are several operators, as they would be in PyTorch."""
    frames = step.equation.source_info.traceback
    return (
        frames is not None and inspect.unwrap(jax.nn.dot_product_attention).__code__ in frames.raw_frames()[0]
    )


def _softmax_operand(weights: Term, axes: list[int]) -> Term | None:
    """The x of exp(x - c) over its sum along those axes, for a c that is constant along them."""
    quotient = weights.operand(0) if weights.is_from("convert_element_type") else weights
    if quotient is None or not all(quotient.is_from(*each) for each in _SOFTMAX):
        return None
    total, shift = quotient.operand(1, 0), quotient.operand(0, 0, 1)
    assert total is not None and total.step is not None and shift is not None
    is_its_sum = total.operand(0) is quotient.operand(0) and list(total.step.params["axes"]) == axes
    return quotient.operand(0, 0, 0) if is_its_sum and all(shift.shape[at] == 1 for at in axes) else None


def recognised_attention(term: Term) -> Guess | None:
    if term.step is None or term.step.name != "dot_general" or not _is_in_attention(term.step):
        return None
    (v, v_batch, v_free, v_summed), (weights, batch, queries, keys) = _sides(term.step)
    if (logits := _softmax_operand(weights, keys)) is None or len(keys) != 1 or len(v_free) != 1:
        return None
    scores = _Scores(_Placed(logits, list(range(len(weights.shape)))))
    while not scores.product.term.is_from("dot_general"):
        if not scores.peel():
            return None
    (product, axes), scale = scores.product, scores.scale
    assert product.step is not None
    (q, q_batch, q_free, q_summed), (k, k_batch, k_free, k_summed) = _sides(product.step)
    shared, own = axes[: len(q_batch)], axes[len(q_batch) :]
    is_plain = len(q_summed) == 1 and set(shared) == set(batch) and own[len(q_free) :] == keys
    if (
        scale is None
        or not is_plain
        or {q.dtype, k.dtype, v.dtype} != {term.dtype}
        or term.dtype == np.float64
    ):
        return None
    placed = [
        _placed(q, [*q_batch, *q_free, *q_summed], [*shared, *own[:-1], _FEATURES]),
        _placed(k, [*k_batch, *k_free, *k_summed], [*shared, *keys, _FEATURES]),
        _placed(v, [*v_batch, *v_summed, *v_free], [*batch, *keys, _FEATURES]),
        *(each for each in (scores.mask, scores.bias) if each),
    ]

    def record(*values: Value) -> Value:
        rows = [queries, keys, keys]
        q, k, v = (_in_order(values[at], placed[at].axes, [batch, rows[at], [_FEATURES]]) for at in range(3))
        masks = (
            _in_order(
                ops.broadcast(value, [weights.shape[at] for at in each.axes]),
                each.axes,
                [batch, queries, keys],
            )
            for value, each in zip(values[3:], placed[3:], strict=True)
        )
        seen, bias = (each and next(masks) for each in (scores.mask, scores.bias))
        return ops.transpose(_attention(q, k, v, seen, bias, scale)).reshape(term.shape)

    return Guess(jax.nn.dot_product_attention, [each.term for each in placed], record)
