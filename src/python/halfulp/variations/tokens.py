"""Compares one call on a whole sequence with calls on its parts, token by token."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .rows import Layout, Rows, layouts_of
from .tally import ABSENT, Tally, change_of, nearest
from .trace import Trace

_NO_TOKENS = "no axis of theirs follows the tokens"
_PADDED = "their padding cannot be told from their tokens"


class Part(NamedTuple):
    """A call on the tokens from `start` to before `stop`."""

    trace: Trace
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class Decoded:
    whole: Trace
    parts: Sequence[Part]
    #: By row and by token. What is computed for padding has no meaning.
    is_token: Array
    #: The outputs that only carry state to the next call.
    state: Collection[str]

    def compare(self, rows: Rows) -> Tally:
        tally = Tally("decoding", "decoding", self.whole.outputs)
        for name, tensor in self.whole.tensors.items():
            if any(name not in part.trace.tensors for part in self.parts):
                tally.leave_out(name, ABSENT, is_excused=name in self.state)
            elif name in rows.lost:
                tally.leave_out(name, rows.lost[name], is_excused=name in self.state)
            else:
                self._compare(name, tensor, rows, tally)
        for name in (name for part in self.parts for name in part.trace.tensors):
            if name not in self.whole.tensors:
                tally.leave_out(name, ABSENT)
        return tally

    def _axes(self, name: str, whole: Array) -> tuple[list[int], list[int]] | None:
        """Those that hold a call's own tokens, and those that hold all tokens so far, as a cache does."""
        length, own, growing = self.is_token.shape[1], [], []
        shapes = [(part.trace.tensors[name].shape, part.start, part.stop) for part in self.parts]
        if any(len(shape) != whole.ndim for shape, _, _ in shapes) or not whole.size:
            return None
        for axis, extent in enumerate(whole.shape):
            if all(shape[axis] * length == extent * (stop - start) for shape, start, stop in shapes):
                own.append(axis)
            elif all(extent - shape[axis] == length - stop for shape, _, stop in shapes):
                growing.append(axis)
            elif any(shape[axis] != extent for shape, _, _ in shapes):
                return None
        return (own, growing) if len(own) == 1 or (not own and len(growing) == 1) else None

    def _compare(self, name: str, whole: Array, rows: Rows, tally: Tally) -> None:
        count, length = self.is_token.shape
        is_padded, is_state = not self.is_token.all(), name in self.state
        if (axes := self._axes(name, whole)) is None:
            # Such as a recurrent state, which is the same thing only after the last token.
            last = self.parts[-1].trace.tensors[name]
            change = change_of(name, whole, last)
            is_same_thing = name in self.whole.outputs and whole.ndim and whole.shape == last.shape
            if change and (is_padded or not is_same_thing):
                return tally.leave_out(name, _NO_TOKENS, is_excused=is_state or not whole.ndim)
            return tally.note(name, change, has_rows=bool(is_same_thing) and not is_state)
        if is_padded and count > 1 and name not in rows.layouts:
            return tally.leave_out(name, _PADDED, is_excused=is_state)
        own, growing = axes
        batch = rows.layouts.get(name)

        def is_token(tokens: Array) -> Array:
            """Tokens below 0 were in a cache that the user gave."""
            within = np.maximum(tokens, 0)
            if batch is None:
                return np.asarray(self.is_token[:, within].any(0) & (tokens >= 0))
            return np.asarray(self.is_token[batch.labels(whole.shape, count), within] & (tokens >= 0))

        def paired(layout: Layout) -> tuple[Array, Array]:
            extent = whole.shape[layout.axis]
            tokens = (
                layout.labels(whole.shape, length)
                if own
                else layout.labels(whole.shape, extent) - extent + length
            )
            counts, ours, theirs = np.broadcast_to(is_token(tokens), whole.shape), [], []
            for trace, start, stop in self.parts if own else self.parts[-1:]:
                part = trace.tensors[name]
                box = tuple(
                    slice(part.shape[axis] if axis in growing else None) for axis in range(whole.ndim)
                )
                values, kept = whole[box], counts[box]
                if own:
                    values, kept = (layout.take(x, length, range(start, stop)) for x in (values, kept))
                ours.append(values[kept])
                theirs.append(part[kept])
            return np.concatenate(ours), np.concatenate(theirs)

        layouts = list(layouts_of(whole.shape, own[0], length)) if own else [Layout(growing[0], 1)]
        tally.note(name, nearest(name, map(paired, reversed(layouts)))[1], has_rows=not is_state)
