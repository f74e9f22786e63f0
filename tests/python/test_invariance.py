"""halfulp.invariance finds planted changes where they are, and none where there is none."""

import contextlib
import copy
import json
import math
import pickle

import jax
import language_models
import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import halfulp

FEW = {"batch_sizes": [1, 5]}


class InF64(TorchDispatchMode):
    """Each f32 operator in f64, rounded once, so that PyTorch's own order of summation does not show."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        if not any(word in name for word in ("mm", "mean", "softmax", "attention", "silu", "cos", "sin")):
            return function(*args, **kwargs or {})

        def cast(tree, source, target):
            return pytree.tree_map_only(
                torch.Tensor, lambda x: x.to(target) if x.dtype == source else x, tree
            )

        args, kwargs = cast((args, kwargs or {}), torch.float32, torch.float64)
        return cast(function(*args, **kwargs), torch.float64, torch.float32)


def steady(module):
    modes = contextlib.ExitStack()
    module.register_forward_pre_hook(lambda *_: modes.enter_context(InF64()) and None)
    module.register_forward_hook(lambda *_: modes.close(), always_call=True)
    return module


class SplitK(nn.Module):
    """Sums in two halves when `splits` says so of its argument."""

    def __init__(self, linear, splits):
        super().__init__()
        self.weight, self.splits = linear.weight, splits

    def forward(self, x):
        if not self.splits(x):
            return x @ self.weight.T
        half = x.shape[-1] // 2
        return x[..., :half] @ self.weight[:, :half].T + x[..., half:] @ self.weight[:, half:].T


def planted(splits, attention=None):
    model = language_models.build("llama", attention=attention)
    mlp = model.model.layers[1].mlp
    mlp.up_proj = SplitK(mlp.up_proj, splits)
    return model


def verdicts(report):
    return {each.name: each.first.name if each.first else each.verdict for each in report}


def test_a_sum_that_only_sometimes_changes_its_order_is_found():
    torch.manual_seed(0)
    layer = SplitK(nn.Linear(64, 32), lambda x: (layer.calls.add_(1) == 4).item())
    layer.register_buffer("calls", torch.tensor(0))
    report = halfulp.invariance(steady(nn.Sequential(layer, nn.ReLU())), torch.randn(2, 64), **FEW)
    assert verdicts(report)["repeat"] == "0"


def test_a_split_that_starts_at_a_large_batch_is_found_where_rows_are_small():
    torch.manual_seed(0)
    model = nn.Sequential(SplitK(nn.Linear(64, 32), lambda x: len(x) >= 256), nn.ReLU())
    report = halfulp.invariance(steady(model), torch.randn(2, 64))
    assert [(each.name, each.first.name) for each in report if each.first] == [("batch of 513", "0")]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def chain(*functions):
    return nn.Sequential(*map(Apply, functions))


def normal(*shape):
    return torch.randn(shape, generator=torch.manual_seed(0))


def nudged(x):
    return torch.nextafter(x, torch.tensor(math.inf))


PLANTED = "model.layers.1.mlp.up_proj"


def test_a_split_that_depends_on_the_batch_size_is_placed():
    report = halfulp.invariance(steady(planted(lambda x: len(x) > 4)), language_models.prefill("llama"))
    changing = {f"batch of {size}": PLANTED for size in (8, 16, 32, 65, 513)}
    assert {name: each for name, each in verdicts(report).items() if each != "invariant"} == changing
    assert not report and report.first.name == PLANTED and report["batch"].name == "batch of 8"
    assert "logits" in report["batch of 8"].changed_outputs
    assert 0 < report.first.relative < 1e-6 and report.first.elements == 2 * 6 * 24


@pytest.mark.parametrize(("attention", "padding"), [("sdpa", "right"), ("eager", "left")])
def test_a_split_in_decoding_alone_is_placed(attention, padding):
    model = steady(planted(lambda x: x.shape[1] == 1, attention))
    report = halfulp.invariance(model, language_models.prefill("llama", padding=padding), **FEW)
    assert {name: each for name, each in verdicts(report).items() if each != "invariant"} == {
        "decoding": PLANTED
    }
    assert report.first.elements == 10 * 24, "the tokens that are no padding"


def test_exact_is_invariant_in_prefill_and_decoding():
    model = language_models.build("llama", torch.bfloat16, "eager")
    inputs = language_models.prefill("llama", padding="left", labels=True)
    report = halfulp.invariance(model, inputs, numerics="exact", batch_sizes=[3], steps=2)
    assert report, report
    assert {each.kind for each in report} == {"repeat", "batch", "position", "neighbours", "decoding"}
    for each in report:
        assert {PLANTED, "logits", "cache_layers_1_keys"} <= set(each.compared)
    assert list(report["batch"].left_out) == ["loss"] and '"loss"' in report.text()


def test_a_split_in_the_mathematics_is_placed_under_exact():
    model, tokens = planted(lambda x: x.shape[:2].numel() < 4), torch.tensor([[1, 9, 17, 33, 21]])
    report = halfulp.invariance(model, tokens, numerics="exact", variations="decoding", steps=1)
    assert verdicts(report) == {"decoding": PLANTED}


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "t5"])
def test_other_families_decode(family):
    model = steady(language_models.build(family))
    report = halfulp.invariance(model, language_models.prefill(family), variations="decoding")
    assert "logits" in report["decoding"].compared
    assert report.verdict != "inconclusive"
    assert all(each.relative < 1e-4 for each in report["decoding"].changes.values()), report["decoding"]


def test_given_positions_and_a_given_cache_are_followed():
    model = steady(language_models.build("llama"))
    step = language_models.decoding_step(model, language_models.prefill("llama", padding="left"))
    step["input_ids"] = torch.tensor([[4, 8, 15], [16, 23, 42]])
    step["attention_mask"] = nn.functional.pad(step["attention_mask"], (0, 2), value=1)
    step["position_ids"] = step["attention_mask"].cumsum(1)[:, -3:] - 1
    report = halfulp.invariance(model, step, **FEW)
    assert report and "decoding" in report, report
    assert step["cache"].get_seq_length() == 6
    empty = transformers.DynamicCache(config=model.config)
    report = halfulp.invariance(model, {"input_ids": step["input_ids"], "cache": empty}, **FEW)
    assert report and "decoding" in report and empty.get_seq_length() == 0, report


def test_a_cache_of_ones_own_is_passed_on():
    def running_sum(x, past=None):
        """It forgets the cache's first token."""
        seen = x if past is None else torch.cat([past, x], 1)
        return (seen if past is None else seen[:, 1:]).cumsum(1)[:, -x.shape[1] :], seen

    report = halfulp.invariance(running_sum, torch.ones(2, 5), variations="decoding")
    assert report["decoding"].changed_outputs == ("output_0",) and report.first.different == 2 * 3


def test_code_that_returns_no_cache_is_not_decoded():
    report = halfulp.invariance(lambda ids, cache=None: ids * 2, torch.tensor([[3, 5, 4]]), **FEW)
    assert report and "decoding" not in report and "the code returns no cache" in report.text()


def test_the_size_of_a_change_is_counted_in_elements_and_ulps():
    def kernel(x):
        y = x.copy()
        if len(x) == 1:
            y[0, :2] += [3 * 2.0**-23, 2.0**-23]
        return y

    change = halfulp.invariance(kernel, np.ones((2, 4), np.float32))["batch of 1"].first
    assert (change.name, change.elements, change.different, change.max_ulps) == ("output", 4, 2, 3)
    assert change.relative == pytest.approx(math.hypot(3, 1) * 2.0**-23 / 2)


def test_signs_of_zeros_and_lone_nans_are_changes_and_shared_nans_are_not():
    x = np.zeros((2, 3))
    signed = halfulp.invariance(lambda x: x if len(x) == 2 else -x, x)
    assert (signed.first.different, signed.first.max_ulps) == (3, 0) and "+0/-0" in signed.text()
    lone = halfulp.invariance(lambda x: x if len(x) == 2 else x + np.nan, x)
    assert lone.first.lone_nans == 3 and '"relative": "inf"' in lone.json()
    shared = halfulp.invariance(lambda x: x + (np.nan if len(x) == 2 else -np.nan), x + np.arange(3))
    assert shared and "holds NaN" in shared.text()


@pytest.mark.parametrize(
    ("there", "back"),
    [
        (lambda x: x.transpose(0, 1), lambda x: x.transpose(0, 1)),
        (lambda x: x.flatten(0, 1), lambda x: x.unflatten(0, (-1, 4))),
        (lambda x: x.transpose(0, 1).flatten(0, 1), lambda x: x.unflatten(0, (4, -1)).transpose(0, 1)),
        (lambda x: x.squeeze(), lambda x: x.reshape(-1, 4, 6)),
    ],
)
def test_rows_are_found_on_any_axis_and_among_flattened_tokens(there, back):
    x = normal(4, 4, 6)
    report = halfulp.invariance(chain(there, torch.neg, back), x)
    assert report and not any(each.left_out for each in report), report
    faulty = chain(there, lambda x: nudged(x) if x.numel() > 100 else x + 0, back)
    change = halfulp.invariance(faulty, x, **FEW).first
    assert (change.name, change.different, change.max_ulps) == ("1", 96, 1)


def test_position_and_neighbours_are_told_apart():
    x = normal(3, 8)
    last_row = halfulp.invariance(chain(torch.neg, lambda x: torch.cat([x[:-1], nudged(x[-1:])])), x, **FEW)
    assert last_row["position"].first.name == "1" and last_row["neighbours"]
    for rows in (x, x[:1]):
        scaled = chain(torch.neg, lambda x: (x / x.abs().max() * 127).round() * x.abs().max())
        report = halfulp.invariance(scaled, rows, **FEW)
        assert report["neighbours"].first.name == "1" and report["position"]


def test_state_and_randomness_show_in_a_repeat_and_leave_no_trace():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return nudged(x) if self.calls == 2 else x + 0

    x, counting = normal(3, 8), nn.Sequential(nn.Identity(), Counting())
    assert halfulp.invariance(counting, x, **FEW)["repeat"].first.name == "1" and counting[1].calls == 0
    state = torch.get_rng_state()
    report = halfulp.invariance(nn.Sequential(nn.ReLU(), nn.Dropout()), x, **FEW)
    assert report["repeat"].first.name == "1" and '"1" is a Dropout in training mode' in report.text()
    assert torch.equal(torch.get_rng_state(), state)


def test_batch_norm_in_training_is_named_though_its_rows_are_flattened():
    model = nn.Sequential(nn.Flatten(0, 1), nn.BatchNorm1d(16), nn.Unflatten(0, (-1, 2)))
    report = halfulp.invariance(model, normal(2, 2, 16), **FEW)
    assert report["batch"].first.name == report["neighbours"].first.name == "1"
    assert "training mode" in report.text() and model[1].num_batches_tracked == 0


def test_inputs_and_results_that_are_written_later_change_nothing():
    x = normal(3, 8)
    given = x.clone()
    assert halfulp.invariance(chain(lambda x: x.mul_(2), lambda x: x.add_(1)), given) and torch.equal(
        given, x
    )
    memory, calls = np.zeros((65, 8), np.float32), []

    def reusing(x):
        calls.append(np.multiply(x, 2, out=x))
        return np.add(x, len(calls) % 2, out=memory[: len(x)])

    assert halfulp.invariance(reusing, given.numpy())["repeat"].verdict == "varies" and torch.equal(given, x)


def test_tokens_that_are_sorted_by_value_are_left_out_and_no_change():
    class Routed(nn.Module):
        def __init__(self):
            super().__init__()
            self.sorted, self.some = Apply(torch.neg), Apply(torch.neg)

        def forward(self, x):
            tokens = x.flatten(0, 1)
            order = tokens[:, 0].argsort()
            self.some(tokens[tokens[:, 1] > 0])
            return self.sorted(tokens[order])[order.argsort()].view_as(x)

    report = halfulp.invariance(Routed(), normal(2, 6, 16))
    assert report and set(report["position"].left_out) == {"sorted", "some"}, report


def test_what_was_not_compared_is_never_invariant():
    x = np.arange(12.0).reshape(3, 4)
    assert halfulp.invariance(lambda x: x.sum(0), x).verdict == "inconclusive"
    assert halfulp.invariance(lambda x: (x, x @ x.T), x)["batch"].doubt.startswith('the output "output_1"')
    failing = halfulp.invariance(lambda x: x.reshape(3, 4), x)
    assert (
        failing.verdict == "inconclusive" and failing["position in 3"] and "cannot reshape" in failing.text()
    )
    assert not halfulp.invariance(lambda x: x, np.ones((1, 1), np.int64))["neighbours"]


def test_batch_axes_are_found_or_given():
    x, w = np.arange(9.0).reshape(3, 3), np.arange(9.0).reshape(3, 3) % 4
    report = halfulp.invariance(lambda x, w: x.round() @ w, (x, w))
    assert report and report.batch_axes == {"input_0": 0}
    assert halfulp.invariance(lambda x, w: x.round() @ w.T, (x, w)).batch_axes == {"input_0": 0}
    weights = {"table": np.arange(20.0).reshape(5, 4), "scale": np.ones(2)}
    report = halfulp.invariance(lambda p, ids: p["table"][ids] * p["scale"][0], (weights, np.array([4, 1])))
    assert report and "input_1" in report.batch_axes and report.batch_size == 2
    assert "batch_axes" in halfulp.invariance(lambda x: x.cumsum(0), x).text()
    assert halfulp.invariance(lambda x: x.cumsum(0), x, batch_axes=1)
    assert halfulp.invariance(nn.GRU(4, 4), normal(5, 2, 4), **FEW).batch_axes == {"input": 1}


@pytest.fixture
def layers():
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        layers (float[4, batch, 64] x) => (float[4, batch, 8] y) {
            extents = Shape(x)
            negated = Neg(x)
            product = MatMul(negated, w)
            y = Relu(product)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=(64, 8)).astype("f"), "w"))
    return halfulp.load(model), rng.normal(size=(4, 2, 64)).astype("f")


def test_a_model_runs_under_halfulps_numerics_or_in_a_backend(layers):
    report = halfulp.invariance(*layers)
    assert report and report.batch_axes == {"x": 1} and report.backend == "exact"
    # Its random bits are a hash of each element's position.
    stochastic = halfulp.invariance(*layers, numerics=halfulp.Emulated(rounding="stochastic"), **FEW)
    assert stochastic["position"].first.name == "product" and stochastic["repeat"]
    runtime = halfulp.invariance(*layers, against="onnxruntime", **FEW)
    assert {"negated", "y"} <= set(runtime["batch"].compared) and "negated" not in runtime["batch"].changes


def test_fixed_shapes_leave_the_batch_size_open():
    x = normal(3, 8)
    report = halfulp.invariance(torch.export.export(nn.Linear(8, 8), (x,)), x)
    assert report.verdict == "inconclusive" and "batch size is fixed" in report["batch"].doubt
    assert report["position"] and report["neighbours"] and report["repeat"]


def test_one_batch_size_alone_tells_rows_from_sums_over_them():
    def kernel(x):
        y = x.reshape(2, 4).copy()
        y[1] = np.nextafter(y[1], 9 * by_position + y[1])
        return y, y.sum(0)

    by_position = False
    report = halfulp.invariance(kernel, np.arange(8.0).reshape(2, 4), batch_sizes=[1])
    assert report["position"] and report["neighbours"] and list(report["neighbours"].left_out) == ["output_1"]
    by_position = True
    assert halfulp.invariance(kernel, np.full((2, 4), 3.0))["position"].first.name == "output_0"


def test_compiled_code_gives_its_outputs_as_its_user_has_it():
    def backend(graph, examples):
        """It "fuses" when only the last result is wanted, and then depends on the batch size."""
        is_fused = len(graph.graph.output_node().args[0]) == 1
        return lambda x: [nudged(y) if is_fused and len(x) > 2 else y for y in graph(x)]

    compiled = torch.compile(nn.Sequential(nn.ReLU(), nn.ReLU()), backend=backend, dynamic=False)
    report = halfulp.invariance(compiled, normal(2, 8), variations="batch", batch_sizes=[3])
    assert list(report["batch"].changes) == ["output"] and "0" in report["batch"].compared


def test_a_jax_function_shows_its_named_values():
    def layers(weights, x):
        with jax.named_scope("first"):
            x = -x
        with jax.named_scope("second"):
            x = x * weights["scale"] * (1 + 2.0**-23 * (len(x) > 2))
        return jax.numpy.abs(x)

    inputs = {"scale": jax.numpy.ones(4)}, jax.numpy.array([[1.0, 2, 4, 8], [4, 2, 2, 1]])
    for how, first in [({}, "output"), ({"against": "jax"}, "second"), ({"numerics": "exact"}, "second")]:
        report = halfulp.invariance(layers, inputs, variations="batch", batch_sizes=[3], **how)
        assert (report.first.name, report.first.different, report.first.max_ulps) == (first, 8, 1)


def test_the_report_pickles_and_keeps_names_as_text():
    name = "<b>\x1b"
    steps = []
    report = halfulp.invariance(
        lambda x: {name: x + len(x)}, np.eye(2), progress=lambda *count: steps.append(count), **FEW
    )
    assert steps == [(done, len(steps)) for done in range(1, len(steps) + 1)] and len(steps) > 5
    assert pickle.loads(pickle.dumps(report)) == copy.deepcopy(report) == report
    for shown in (report._repr_html_(), report["batch"]._repr_html_()):
        assert "&lt;b&gt;" in shown and name[:3] + "\\" not in shown and "\x1b" not in shown
    parsed = json.loads(report.json())
    assert parsed["verdict"] == "varies" and parsed["variations"][1]["first"]["name"] == name


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"variations": "size"}, "use one of repeat, batch"),
        ({"variations": "decoding"}, "takes no cache"),
        ({"variations": []}, "nothing to vary"),
        ({"batch_sizes": [0]}, "at least 1"),
        ({"batch_sizes": [2]}, "a batch of 2 already"),
        ({"batch_sizes": 4}, "a list of batch sizes"),
        ({"batch_axes": {"y": 0}}, "the inputs are input"),
        ({"batch_axes": {"input": 2}}, "is not the batch's"),
        ({"against": "exact"}, "numerics='exact'"),
        ({"against": "tensorrt"}, "use one of"),
        ({"against": "torch", "numerics": "exact"}, "not both"),
        ({"grad": "loss"}, "no keyword 'grad'"),
    ],
)
def test_bad_arguments_are_named(keywords, cause):
    with pytest.raises(halfulp.Error, match=cause):
        halfulp.invariance(nn.ReLU(), normal(2, 4), **keywords)
