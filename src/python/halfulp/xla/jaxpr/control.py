"""Loops, branches and the other primitives that run a program."""

import functools
import itertools
from typing import Any

from ... import ops
from ...arrays import is_floating
from ...value import Value
from .. import lowerings
from .call import Call, Rule
from .keys import is_key
from .primitives import unstacked


def _scan(
    call: Call, *operands: Value, length: int, num_consts: int, num_carry: int, reverse: bool, **_: Any
) -> list[Value]:
    (body,) = call.step.bodies["jaxpr"]
    fixed, carried = operands[:num_consts], list(operands[num_consts : num_consts + num_carry])
    rows = [unstacked(each) for each in operands[num_consts + num_carry :]]
    made: dict[int, list[Value]] = {}
    for turn in reversed(range(length)) if reverse else range(length):
        results = call.recorder.run(body, [*fixed, *carried, *(each[turn] for each in rows)])
        carried, made[turn] = results[:num_carry], results[num_carry:]
    stacks = [
        ops.stack([made[turn][at] for turn in range(length)])
        if length
        else lowerings.full(call.constant(0), 0, "u64" if is_key(term.dtype) else term.dtype, term.shape)
        for at, term in enumerate(call.step.results[num_carry:])
    ]
    return [*carried, *stacks]


def _while(call: Call, *operands: Value, cond_nconsts: int, body_nconsts: int, **_: Any) -> list[Value]:
    (condition,), (body,) = call.step.bodies["cond_jaxpr"], call.step.bodies["body_jaxpr"]
    first = cond_nconsts + body_nconsts

    def holds(*carried: Value) -> Value:
        return call.recorder.run(condition, [*operands[:cond_nconsts], *carried])[0]

    def turn(*carried: Value) -> list[Value]:
        given = [*operands[cond_nconsts:first], *carried]
        if not condition.outputs[0].shape:
            return call.recorder.run(body, given)
        # Under `vmap` each row has its own condition, and keeps its values once that fails.
        going = holds(*carried)
        return [
            ops.where(lowerings.broadcast_in_dim(going, old.shape, range(going.ndim)), new, old)
            for new, old in zip(call.recorder.run(body, given), carried, strict=True)
        ]

    def goes_on(*carried: Value) -> list[Value]:
        going = holds(*carried)
        return [ops.max(going.astype("u8")) > 0 if going.shape else going]

    results = lowerings.while_loop(
        call.known, goes_on, turn, operands[first:], f"the loop at {call.step.place}"
    )
    return list(map(call.known.guarded, results))


def _cond(call: Call, index: Value, *operands: Value, **_: Any) -> list[Value]:
    """Where it can, the network holds every branch, and so serves all inputs."""
    branches, run = call.step.bodies["branches"], call.recorder.run
    # A loop in a branch that is not taken need not end.
    loops = any(step.name == "while" for branch in branches for step in branch.all_steps())
    if loops or call.known.is_constant(index):
        thunks = [functools.partial(run, branch, operands) for branch in branches]
        chosen = lowerings.branch(call.known, index, thunks, f"the branch at {call.step.place}")
        return list(map(call.known.guarded, chosen))

    def given_to(at: int) -> list[Value]:
        """A branch that is not taken passes no gradient, not even a NaN."""
        taken = index == at
        return [ops.where(taken, x, ops.stop_gradient(x)) if is_floating(x.dtype) else x for x in operands]

    results = [run(branch, given_to(at)) for at, branch in enumerate(branches)]
    return [lowerings.select_n(index, cases) for cases in zip(*results, strict=True)]


def _platform_index(call: Call, platforms: Any) -> Value:
    """The branch for any platform is the portable one, and otherwise the CPU's is."""
    return call.constant(
        platforms.index(None) if None in platforms else ["cpu" in each for each in platforms].index(True),
        "i32",
    )


def _linear_solve(call: Call, *operands: Value, const_lengths: Any, **_: Any) -> list[Value]:
    """Its programs are the product, its transpose, the solution and its transpose."""
    ends = list(itertools.accumulate(const_lengths))
    return call.recorder.run(
        call.step.bodies["jaxprs"][2], [*operands[ends[1] : ends[2]], *operands[ends[3] :]]
    )


def _body(call: Call, *operands: Value, **_: Any) -> list[Value]:
    return call.recorder.run(call.step.bodies["call_jaxpr"][0], operands)


CONTROL: dict[str, Rule] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "platform_index": _platform_index,
    "custom_linear_solve": _linear_solve,
    "custom_jvp_call": _body,
    "custom_vjp_call": _body,
}
