"""halfulp.study, against figures that NumPy and single runs give."""

import json
import math
import pickle

import language_models
import numpy as np
import pytest
import torch
from torch import nn

import halfulp
from halfulp import Emulated, ops


def product(dtype, depth=256, name="y"):
    rng = np.random.default_rng(0)
    x, w = (halfulp.array(rng.normal(size=shape), dtype) for shape in [(64, depth), (depth, 64)])
    tape = halfulp.Tape()
    tape.output(ops.matmul(tape.input("x", x.shape, dtype), tape.parameter("w", w)), name)
    return tape.seal(), x, x.astype(np.float64) @ w.astype(np.float64)


def error_of(got, right):
    return np.linalg.norm(got.astype(np.float64) - right) / np.linalg.norm(right)


def test_an_f32_model_gets_the_units_in_tf32():
    network, x, right = product("f32")
    study = halfulp.study(network, x)
    assert "v100" not in study.arithmetics and study.arithmetics["b200"] is study.arithmetics["h100"]
    for unit in ("a100", "ada", "h100", "b200", "mi300"):
        got = network.run({"x": x}, Emulated(unit=unit, operands="tf32"))["y"]
        assert study["y"].error[unit] == pytest.approx(error_of(got, right), rel=1e-9)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_narrow_model_is_summed_in_f32_and_no_row_repeats_another(dtype):
    network, x, _ = product(dtype, depth=4096)
    study = halfulp.study(network, x)
    bits, errors = study["y"].bits, study["y"].error
    for name in ("loop", "pairs", "lanes", "split", "h100", "mi250"):
        assert bits[name] == pytest.approx(bits["exact"], abs=0.01)
    assert ("v100" in bits, "vdpbf16ps" in bits) == (dtype == "f16", dtype == "bf16")
    assert not {"nofma", "tf32", "f16", "bf16"} & bits.keys()
    assert len({errors[name] for name in ("loop", "a100", "h100", "trunc", "stoch", "fp8")}) == 6


def test_a_study_runs_the_modules_backward_only_if_it_has_gradients(monkeypatch):
    passes, backward = [], torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *a, **k: passes.append(1) or backward(*a, **k))
    layer, x = nn.Linear(8, 1), torch.linspace(0, 1, 8)
    halfulp.study(layer, x, grid="loop")
    assert not passes
    halfulp.study(layer, x, grid="loop", grad="output", cotangent=[1.0])
    assert passes


def test_a_grid_of_ones_own_in_every_spelling():
    network, x, right = product("f32")
    settings = "operands=f16,accumulator=f64"
    half = Emulated(operands="f16", accumulator="f64")
    w = network.parameters()["w"]
    narrow = x.astype(np.float16).astype(np.float64) @ w.astype(np.float16).astype(np.float64)
    expected = pytest.approx(-math.log2(error_of(narrow.astype(np.float32), right)))
    for grid, name in [(half, "a1"), (settings, "a1"), (["b200", half], "a2"), ({"mine": settings}, "mine")]:
        assert halfulp.study(network, x, grid=grid)["y"].bits[name] == expected
    study = halfulp.study(network, x, grid=["exact", "b200"])
    assert list(study.arithmetics) == ["exact", "b200"] and "unit=b200" in study.arithmetics["b200"].settings


def test_a_torch_module_is_studied_by_its_own_names_with_its_gradients():
    model = language_models.build("llama", torch.bfloat16, num_hidden_layers=1)
    inputs = language_models.prefill("llama", labels=True)
    study = halfulp.study(model, inputs, grad="loss", wrt="lm_head.weight", grid=["loop", "h100"])
    assert [each.name for each in study if each.result and each.backward] == ["grad/lm_head.weight"]
    assert study["model.layers.0.mlp"] is study["model.layers.0.mlp.down_proj"]
    assert 4 < study["logits"].bits["h100"] < 8 and "LlamaForCausalLM" in study.html()


def test_the_routing_stays_that_of_the_module():
    def experts(x, w):
        chosen = (x @ w)[:, 0] > 0
        return x[chosen] @ w

    x, w = torch.randn(2, 200, 200, generator=torch.manual_seed(0))
    for model in (experts, halfulp.from_torch(experts, (x, w))):
        assert 3 < halfulp.study(model, (x, w), grid="fp8")["output"].bits["fp8"] < 6


def test_a_file_gets_seeded_inputs_and_the_command_lines_report(tmp_path):
    network, _, _ = product("bf16", depth=8)
    network.save(tmp_path / "model.halfulp")
    study = halfulp.study(tmp_path / "model.halfulp", grad="y", cotangent=1.0)
    again = halfulp.study(network, halfulp.sample_inputs(network), grad="y", cotangent=1.0, threads=1)
    assert study.json() == again.json() and "grad/w" in study
    assert json.loads(study.json())["tensors"][0]["bits"][1] == study["y"].bits["loop"]


def test_it_pickles_and_keeps_names_as_text():
    name = "<script>\x1b"
    network, x, _ = product("f16", depth=8, name=name)
    study = halfulp.study(network, x, grid={name: "unit=h100", "s": "rounding=stochastic,seed=7"})
    copy = pickle.loads(pickle.dumps(study))
    assert (copy.json(), copy.html(), repr(copy)) == (study.json(), study.html(), repr(study))
    assert copy[name].bits[name] == study[name].bits[name]
    assert (
        "\x1b" not in repr(study)
        and "&lt;script" not in study._repr_html_()
        and "<script" not in study.html()
    )


def test_progress_is_reported_and_can_stop_it():
    network, x, _ = product("f32", depth=8)
    counts = []
    halfulp.study(network, x, grid="loop", progress=lambda *count: counts.append(count))
    assert counts == [(1, 3), (2, 3), (3, 3)]

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        halfulp.study(network, x, progress=interrupt)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"grid": "v100"}, "a100, ada, h100"),
        ({"grid": "unit=h200"}, "use one of"),
        ({"grid": Emulated(unit="v100")}, "does not multiply bf16"),
        ({"grid": []}, "the grid is empty"),
        ({"grid": [3]}, "an arithmetic is an Emulated"),
        ({"grid": {"exact": "loop"}}, "a name of its own"),
        ({"grad": "y"}, "needs a scalar"),
        ({"wrt": "w"}, "wrt needs grad"),
        ({"against": "torch"}, "unknown keyword"),
    ],
)
def test_bad_arguments_are_named(keywords, cause):
    network, x, _ = product("bf16", depth=8)
    with pytest.raises(halfulp.Error, match=cause):
        halfulp.study(network, x, **keywords)


def test_an_unknown_name_is_refused():
    study = halfulp.study(nn.Linear(4, 4), torch.ones(1, 4), grid="h100")
    with pytest.raises(KeyError, match=r"arithmetics\['h100'\]"):
        study["h100"]
