"""Attention against PyTorch's, and on awkward data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import halfulp
from halfulp import ops

from .operations import NORMAL_DATA, Array, normal
from .rows import EXACT, TORCH_F32, Call, Contenders, Goal, Row, Table, variants

HEADS, DEPTH, LENGTH = 8, 64, 512
UNPADDED = np.arange(LENGTH) < LENGTH * 3 // 4
_PASSES = {"forward": False, "with backward": True}


@dataclasses.dataclass
class Data:
    q: Array
    k: Array
    v: Array
    cotangent: Array
    causal: bool = False
    mask: Array | None = None


def _normal_data(queries: int = LENGTH, keys: int = LENGTH, causal: bool = False) -> Data:
    q, cotangent = normal(2, 1, HEADS, queries, DEPTH)
    k, v = normal(2, 1, HEADS, keys, DEPTH)
    return Data(q, k, v, cotangent, causal)


def _halfulp_calls(data: Data, backward: bool, threads: int) -> dict[str, Call]:
    tape = halfulp.Tape()
    q, k, v = (tape.parameter(name, x) for name, x in zip("qkv", (data.q, data.k, data.v), strict=True))
    mask = None if data.mask is None else tape.input("mask", default=data.mask)
    tape.output(ops.attention(q, k, v, causal=data.causal, mask=mask), "y")
    network = tape.seal()
    cotangent = halfulp.array(data.cotangent, "f32")  # which no call then copies

    def run(numerics: Any, **execution: Any) -> object:
        done = network.forward(numerics=numerics, **execution)
        return done.vjp("y", cotangent, [q, k, v], **execution) if backward else done

    return variants(run, threads)


def _against_torch(queries: int, keys: int, causal: bool, backward: bool, threads: int) -> Contenders:
    data = _normal_data(queries, keys, causal)
    q, k, v = (torch.tensor(x, requires_grad=backward) for x in (data.q, data.k, data.v))
    cotangent = torch.tensor(data.cotangent)

    def in_torch() -> object:
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return torch.autograd.grad(y, (q, k, v), cotangent) if backward else y

    return {**_halfulp_calls(data, backward, threads), TORCH_F32: in_torch}


def _constant_rows(names: str, data: Data) -> None:
    for name in names:
        rows = getattr(data, name)
        rows[:] = rows[..., :1, :]


def _pad_by_bools(data: Data) -> None:
    data.mask = UNPADDED


def _pad_with(value: float, sees: Array, data: Data) -> None:
    data.mask = np.where(sees, 0, value).astype(np.float32)


def _confident_logits(data: Data) -> None:
    """Each query is a multiple of one key, which then leads by 40 to 200, give or take."""
    random = np.random.default_rng(0)
    data.q[:] = data.k[..., random.integers(LENGTH, size=LENGTH), :] * random.uniform(8, 38, (LENGTH, 1))


def _cotangent_of_ones(data: Data) -> None:
    data.cotangent[:] = 1


_SQUARE = UNPADDED & UNPADDED[:, None]
AWKWARD: dict[str, Callable[[Data], None]] = {
    **{
        f"equal rows of {', '.join(names)}": functools.partial(_constant_rows, names)
        for names in [*"qkv", "qkv"]
    },
    "padded by bools": _pad_by_bools,
    "padded with -∞": functools.partial(_pad_with, -np.inf, UNPADDED),
    "padded with -1e9": functools.partial(_pad_with, -1e9, UNPADDED),
    "whole rows padded with -∞": functools.partial(_pad_with, -np.inf, _SQUARE),
    "whole rows padded with -3.4e38": functools.partial(_pad_with, float(np.finfo(np.float32).min), _SQUARE),
    "top score 40 to 200 ahead": _confident_logits,
    "cotangent of ones": _cotangent_of_ones,
}


def _against_normal(change: Callable[[Data], None], backward: bool, threads: int) -> Contenders:
    data = _normal_data()
    usual = _halfulp_calls(data, backward, threads)[EXACT]
    change(data)
    return {EXACT: _halfulp_calls(data, backward, threads)[EXACT], NORMAL_DATA: usual}


def tables() -> list[Table]:
    def ordinary(backward: bool) -> list[Row]:
        return [
            Row(
                f"{length:,} tokens{', causal' * causal}",
                functools.partial(_against_torch, length, length, causal, backward),
            )
            for length in (LENGTH, 4096)
            for causal in (False, True)
        ]

    decoding = Row("1 query, 4,096 keys", functools.partial(_against_torch, 1, 4096, False, False))
    awkward = [
        Row(f"{kind}, {title}", functools.partial(_against_normal, change, backward))
        for kind, change in AWKWARD.items()
        for title, backward in _PASSES.items()
        if backward or change is not _cotangent_of_ones
    ]
    against_torch = Goal("÷ torch f32", (TORCH_F32,), 2.5)
    return [
        Table("Attention of 8 heads × 64", (against_torch,), [*ordinary(False), decoding]),
        Table("Attention with backward", (dataclasses.replace(against_torch, limit=None),), ordinary(True)),
        Table("Attention on awkward data", (Goal("÷ normal data", (NORMAL_DATA,), 5),), awkward),
    ]
