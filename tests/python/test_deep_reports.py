"""What the report says of a model of many layers."""

import numpy as np
import pytest
import torch
from torch import nn

import halfulp as hu

LAYERS, WIDTH = 16, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.attend, self.factor = nn.functional.scaled_dot_product_attention, 1.0

    def forward(self, x):
        normed = self.norm(x)
        attended = self.attend(self.query(normed), self.key(normed), self.value(normed))
        return (x + self.out(attended)) * self.factor


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return {"y": x, "loss": x.square().mean()}


def build():
    torch.manual_seed(0)
    return Stack().bfloat16(), torch.randn(2, 8, WIDTH).bfloat16()


def dumped(faulty=None):
    """By hooks: every submodule's result, and the gradients by those, the weights and the input."""
    module, x = build()
    for layer in module.layers:
        layer.attend = lambda query, key, value: (query @ key.mT / WIDTH**0.5).softmax(-1) @ value
    if faulty is not None:
        module.layers[faulty].factor = 1.1
    values = {"x": x.requires_grad_()}
    for name, each in list(module.named_modules())[1:]:
        each.register_forward_hook(lambda _, __, result, name=name: values.update({name: result}))
    outputs = module(x)
    sources = values | dict(module.named_parameters())
    gradients = torch.autograd.grad(outputs["loss"], list(sources.values()))
    return values | outputs | {f"grad/{name}": each for name, each in zip(sources, gradients, strict=True)}


@pytest.fixture(scope="module")
def judge():
    module, x = build()
    model = hu.from_torch(module, x)

    def judge(dump, names=None):
        given = {name: dump[name] for name in names or dump}
        grad = "loss" if any(name.startswith("grad/") for name in given) else None
        return hu.check(model, x, given, grad=grad)

    return judge


QUARTERS = ["layers.3", "layers.7", "layers.11"]


def test_a_weak_pass_names_the_residual_stream_which_sharpens_it(judge):
    dump = dumped()
    alone = judge(dump, ["y"])
    assert alone.passed and alone["y"].sharpened_by == QUARTERS
    assert 'To sharpen the verdict on "y", supply tensors such as "layers.3", "layers.7"' in alone.text()
    split = judge(dump, ["y", *QUARTERS])
    assert split.passed and "layers.7" in split and "layers.8" not in split
    assert max(each.smallest_visible for each in split.findings) < 0.75 * alone["y"].smallest_visible


def test_supplying_what_is_named_places_a_fault(judge):
    dump, names = dumped(faulty=9), ["y"]
    for _ in range(2):
        report = judge(dump, names)
        names += report[report.first_bad].sharpened_by
    assert names[4:] == ["layers.8", "layers.9", "layers.10"]
    assert judge(dump, names).first_bad == "layers.9"


def test_a_backward_region_is_split_by_gradients_and_their_values(judge):
    dump = dumped()
    alone = judge(dump, ["grad/x"])["grad/x"]
    assert alone.sharpened_by == [each for name in QUARTERS[::-1] for each in (f"grad/{name}", name)]
    split = judge(dump, ["grad/x", *alone.sharpened_by])
    assert split.passed and split["grad/x"].smallest_visible < alone.smallest_visible


def test_an_operators_name_serves_where_there_are_no_modules():
    tape = hu.Tape()
    x = tape.input("x", (4, 4))
    for layer in range(8):
        x = tape.name(x + tape.name(hu.tanh(x @ x), f"branch{layer}"), f"stream{layer}")
    tape.output(x, "y")
    report = hu.check(tape.seal(), np.full((4, 4), 0.1, "f4"), {"y": np.zeros((4, 4), "f4")})
    assert report["y"].sharpened_by == ["stream1", "stream3", "stream5"]


def test_the_report_of_hundreds_of_tensors_is_short_and_leads_with_the_layer(judge):
    dump = dumped(faulty=9)
    report = judge(dump)
    lines = report.text().splitlines()
    assert len(report.findings) > 300 and '"layers.9"' in lines[0] and len(lines) < 35
    in_view = report.html().partition("<details><summary>The other tensors")[0]
    assert in_view.count("<tr id=") == sum(not each.verdict.passed for each in report.findings)
    misnamed = judge({name.replace("layers", "blk"): each for name, each in dump.items()})
    assert not misnamed.passed and len(misnamed.text()) < 2500
