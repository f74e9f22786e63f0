"""The commonest composites, forward and with backward, on ordinary and on awkward data."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import halfulp
from halfulp import ops

from .operations import NORMAL_DATA, Array, normal
from .rows import EXACT, TORCH_F32, Call, Contenders, Goal, Row, Table, variants

SIZE = 1024
IGNORED = -100


@dataclasses.dataclass(frozen=True)
class Composite:
    in_halfulp: Callable[..., halfulp.Value]
    in_torch: Callable[..., torch.Tensor]
    #: How many of a weight and a bias follow x.
    vectors: int = 0
    has_labels: bool = False


COMPOSITES = {
    "softmax": Composite(ops.softmax, lambda x: torch.softmax(x, -1)),
    "log_softmax": Composite(ops.log_softmax, lambda x: torch.log_softmax(x, -1)),
    "layer norm": Composite(ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 2),
    "RMS norm": Composite(ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), 1),
    "GELU": Composite(ops.gelu, functional.gelu),
    "SiLU": Composite(ops.silu, functional.silu),
    "cross entropy": Composite(
        functools.partial(ops.cross_entropy, ignore_index=IGNORED),
        functools.partial(functional.cross_entropy, ignore_index=IGNORED),
        has_labels=True,
    ),
}


@dataclasses.dataclass
class Data:
    x: Array
    vectors: list[Array]
    #: All in the first half of their rows, which padding leaves alone.
    labels: Array
    cotangent: Array


def _normal_data(composite: Composite) -> Data:
    return Data(
        normal(SIZE, SIZE),
        list(normal(composite.vectors, SIZE)),
        np.random.default_rng(0).integers(SIZE // 2, size=SIZE),
        normal() if composite.has_labels else normal(SIZE, SIZE),
    )


def _halfulp_calls(composite: Composite, data: Data, backward: bool, threads: int) -> dict[str, Call]:
    tape = halfulp.Tape()
    floats = [tape.parameter(f"x{i}", x) for i, x in enumerate([data.x, *data.vectors])]
    labels = [tape.input("labels", default=data.labels)] if composite.has_labels else []
    tape.output(composite.in_halfulp(*floats, *labels), "y")
    network = tape.seal()
    wrt = floats if backward else []
    plan = functools.cache(lambda numerics: network.plan("y", numerics, backward=backward, wrt=wrt))
    cotangent = halfulp.array(data.cotangent, "f32")  # which no call then copies

    def run(numerics: str, **execution: Any) -> object:
        done = plan(numerics).run(**execution)
        return done.vjp("y", cotangent, wrt, **execution) if backward else done

    return variants(run, threads)


def _against_torch(composite: Composite, backward: bool, threads: int) -> Contenders:
    data = _normal_data(composite)
    floats = [torch.tensor(x, requires_grad=backward) for x in (data.x, *data.vectors)]
    labels = [torch.tensor(data.labels)] if composite.has_labels else []
    cotangent = torch.tensor(data.cotangent)

    def in_torch() -> object:
        y = composite.in_torch(*floats, *labels)
        return torch.autograd.grad(y, floats, cotangent) if backward else y

    return {**_halfulp_calls(composite, data, backward, threads), TORCH_F32: in_torch}


def _constant_rows(data: Data) -> None:
    data.x[:] = data.x[:, :1]


def _pad_with(value: float, data: Data) -> None:
    data.x[:, SIZE // 2 :] = value


def _zero_rows(data: Data) -> None:
    data.x[SIZE // 2 :] = 0


def _ignored_labels(data: Data) -> None:
    data.labels[SIZE // 2 :] = IGNORED


def _confident_logits(data: Data) -> None:
    data.x[np.arange(SIZE), data.labels] = data.x.max(axis=1) + 40


def _cotangent_of_ones(data: Data) -> None:
    data.cotangent[:] = 1


_SOFTMAXES, _NORMS = ("softmax", "log_softmax"), ("layer norm", "RMS norm")
_OF_LOGITS = (*_SOFTMAXES, "cross entropy")
#: What makes normal data awkward, and the composites that meet such data.
AWKWARD: dict[str, tuple[Callable[[Data], None], tuple[str, ...]]] = {
    "constant rows": (_constant_rows, (*_OF_LOGITS, *_NORMS)),
    "padded with -∞": (functools.partial(_pad_with, -np.inf), _OF_LOGITS),
    "padded with -1e9": (functools.partial(_pad_with, -1e9), _OF_LOGITS),
    "padded with rows of zeros": (_zero_rows, (*_NORMS, "GELU", "SiLU")),
    "half the labels ignored": (_ignored_labels, ("cross entropy",)),
    "top logit 40 ahead": (_confident_logits, _OF_LOGITS),
    "cotangent of ones": (_cotangent_of_ones, (*_SOFTMAXES, *_NORMS)),
}
_PASSES = {"forward": False, "with backward": True}


def _against_normal(
    composite: Composite, change: Callable[[Data], None], backward: bool, threads: int
) -> Contenders:
    data = _normal_data(composite)
    usual = _halfulp_calls(composite, data, backward, threads)[EXACT]
    change(data)
    return {EXACT: _halfulp_calls(composite, data, backward, threads)[EXACT], NORMAL_DATA: usual}


def tables() -> list[Table]:
    ordinary = [
        Row(f"{name}, {title}", functools.partial(_against_torch, composite, backward))
        for name, composite in COMPOSITES.items()
        for title, backward in _PASSES.items()
    ]
    awkward = [
        Row(f"{name}, {kind}, {title}", functools.partial(_against_normal, composite, change, backward))
        for name, composite in COMPOSITES.items()
        for kind, (change, names) in AWKWARD.items()
        for title, backward in _PASSES.items()
        if name in names and (backward or change is not _cotangent_of_ones)
    ]
    return [
        Table("Composites of 1024×1024 elements", (Goal("÷ torch f32", (TORCH_F32,), 2.5),), ordinary),
        Table("Composites on awkward data", (Goal("÷ normal data", (NORMAL_DATA,), 5),), awkward),
    ]
