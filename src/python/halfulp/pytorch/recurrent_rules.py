"""ATen's recurrent layers.

They are the exception to "one operator is one operation": a recipe of every step would be run again for each
result and for each operand's gradient. Each step is nodes of its own, in f32 or wider.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import ops
from ..errors import UnsupportedError
from ..value import Value
from .call import RULES, Call

#: The next state, from the input's and the hidden state's shares of the gates, and the last state.
_Step = Callable[[Value, Value, list[Value]], list[Value]]


def _gates(x: Value, count: int) -> list[Value]:
    return ops.split(x, [x.shape[-1] // count] * count, -1)


def _lstm_step(inward: Value, recurrent: Value, state: list[Value]) -> list[Value]:
    enter, forget, candidate, leave = _gates(inward + recurrent, 4)
    cell = ops.sigmoid(forget) * state[1] + ops.sigmoid(enter) * ops.tanh(candidate)
    return [ops.sigmoid(leave) * ops.tanh(cell), cell]


def _gru_step(inward: Value, recurrent: Value, state: list[Value]) -> list[Value]:
    a, b = _gates(inward, 3), _gates(recurrent, 3)
    candidate = ops.tanh(a[2] + ops.sigmoid(a[0] + b[0]) * b[2])
    return [candidate + ops.sigmoid(a[1] + b[1]) * (state[0] - candidate)]


_STEPS: dict[str, _Step] = {
    "lstm": _lstm_step,
    "gru": _gru_step,
    "rnn_tanh": lambda inward, recurrent, state: [ops.tanh(inward + recurrent)],
    "rnn_relu": lambda inward, recurrent, state: [ops.relu(inward + recurrent)],
}


def _widened(call: Call, values: Value | Sequence[Value]) -> list[Value]:
    listed = [values] if isinstance(values, Value) else values
    return [call.promoted(each, call.working_dtype) for each in listed]


def _cell(
    step: _Step,
    call: Call,
    x: Value,
    hx: Value | Sequence[Value],
    w_ih: Value,
    w_hh: Value,
    b_ih: Value | None = None,
    b_hh: Value | None = None,
) -> list[Value]:
    state = _widened(call, hx)
    inward, recurrent = (
        ops.linear(*_widened(call, [each for each in operands if each is not None]))
        for operands in ((x, w_ih, b_ih), (state[0], w_hh, b_hh))
    )
    return [call.promoted(each) for each in step(inward, recurrent, state)]


def _sweep(
    step: _Step, x: Value, state: list[Value], weights: list[Value], has_biases: bool, backwards: bool
) -> tuple[Value, list[Value]]:
    """One layer in one direction: each hidden state, and the last state."""
    b_ih, b_hh = weights[2:4] if has_biases else (None, None)
    order, hidden = -1 if backwards else 1, []
    for inward in list(ops.linear(x, weights[0], b_ih))[::order]:
        state = step(inward, ops.linear(state[0], weights[1], b_hh), state)
        # An odd weight is an LSTM's projection.
        if len(weights) % 2:
            state[0] = ops.linear(state[0], weights[-1])
        hidden.append(state[0])
    return ops.stack(hidden[::order]), state


def _layers(
    step: _Step,
    call: Call,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    if train and dropout > 0 and num_layers > 1:
        raise UnsupportedError("its dropout is random; call module.eval() first")
    (x,), initial, weights = (_widened(call, each) for each in (x, hx, params))
    x = ops.transpose(x, 0, 1) if batch_first else x
    directions = 1 + bidirectional
    count = len(weights) // (num_layers * directions)
    finals = []
    for layer in range(num_layers):
        halves = []
        for at in range(layer * directions, (layer + 1) * directions):
            own, backwards = weights[at * count : (at + 1) * count], at % directions == 1
            hidden, state = _sweep(step, x, [each[at] for each in initial], own, has_biases, backwards)
            halves.append(hidden)
            finals.append(state)
        x = ops.concat(halves, -1) if bidirectional else halves[0]
    results = [ops.transpose(x, 0, 1) if batch_first else x, *map(ops.stack, zip(*finals, strict=True))]
    return [call.promoted(each) for each in results]


SEQUENCES: dict[str, Any] = {
    f"{kind}{suffix}": functools.partial(function, step)
    for kind, step in _STEPS.items()
    for suffix, function in (("_cell", _cell), (".input", _layers))
}
RULES.update(SEQUENCES)
