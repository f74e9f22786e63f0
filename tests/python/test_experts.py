"""Mixtures of experts, and other modules whose shapes or branches depend on values."""

import copy
import pickle

import language_models
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import halfulp as hu
from halfulp.arrays import to_torch
from halfulp.pytorch.routing import reading

F32, BF16 = torch.float32, torch.bfloat16
EXPERTS = 4


def mixtral(dtype, implementation="grouped_mm", **changes):
    module = language_models.build("mixtral", dtype, num_local_experts=EXPERTS, **changes)
    module.set_experts_implementation(implementation)
    return module


def tokens(seed=0, count=12):
    return {"input_ids": torch.randint(3, 48, (2, count), generator=torch.manual_seed(seed))}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def at_fault(report):
    return [each.name for each in report.findings if not each.verdict.passed]


@pytest.mark.parametrize(
    ("dtype", "implementation"),
    [(F32, "grouped_mm"), (BF16, "grouped_mm"), (BF16, "eager"), (F32, "batched_mm")],
)
def test_an_honest_training_step_passes_with_its_auxiliary_loss(dtype, implementation):
    inputs = dict(language_models.prefill("mixtral", labels=True), output_router_logits=True)
    report = hu.check(mixtral(dtype, implementation), inputs, against="torch", grad="loss")
    assert report, report
    for name in "aux_loss", "model.layers.1.mlp.gate:2", "grad/model.layers.0.mlp.experts.down_proj":
        assert report[name].verdict.passed


def test_a_decoding_step_passes_against_another_implementation():
    module = mixtral(BF16, "eager")
    step = language_models.decoding_step(module, language_models.prefill("mixtral", padding="left"))
    report = hu.check(module, step, against=mixtral(BF16))
    assert report, report
    assert "model.layers.0.mlp.experts.act_fn" in report.unchecked


def test_rows_that_another_implementation_arranges_otherwise_are_matched():
    inputs, other = {"input_ids": torch.arange(3, 13)[None]}, mixtral(F32, "batched_mm")
    other.model.layers[1].mlp.experts.act_fn.register_forward_hook(lambda _, __, y: y * 1.02)
    report = hu.check(mixtral(F32), inputs | {"labels": inputs["input_ids"]}, against=other, grad="loss")
    assert report.first_bad == "model.layers.1.mlp.experts.act_fn"
    assert all("layers.1.mlp" in name or "layers.1.post" in name for name in at_fault(report)), report
    assert report["grad/model.layers.0.mlp.experts.act_fn"].verdict.passed


def after_router(change):
    return lambda mlp: mlp.gate.register_forward_hook(lambda _, __, result: change(*result))


def before_experts(change):
    return lambda mlp: mlp.experts.register_forward_pre_hook(lambda _, arguments: change(*arguments))


def routed_to(logits, chosen):
    shares = logits.float().softmax(-1).gather(1, chosen)
    return logits, shares / shares.sum(-1, keepdim=True), chosen


def worst_for_second(logits, _, chosen):
    return routed_to(logits, chosen.index_put((torch.tensor(5), torch.tensor(1)), logits[5].argmin()))


FAULTS = {
    "top-k off by one": lambda mlp: setattr(mlp.gate, "top_k", 3),
    "not renormalised": after_router(
        lambda x, _, chosen: (x, x.float().softmax(-1).gather(1, chosen), chosen)
    ),
    "one token misrouted": after_router(worst_for_second),
    "no such expert": after_router(lambda x, w, chosen: (x, w, chosen.masked_fill(chosen == 1, EXPERTS))),
    "two experts swapped": before_experts(lambda x, chosen, w: (x, torch.tensor([1, 0, 2, 3])[chosen], w)),
    "a dropped token": before_experts(lambda x, chosen, w: (x, chosen, w.index_fill(0, torch.tensor(7), 0))),
    "one expert 2% off": before_experts(lambda x, chosen, w: (x, chosen, w * (1 + 0.02 * (chosen == 2)))),
}


@pytest.mark.parametrize(("at", "fault"), list(enumerate(FAULTS)))
def test_a_fault_is_placed_in_its_layer_and_the_later_one_is_not_blamed(at, fault):
    dtype = (BF16, F32)[at % 3 == 0]
    other = mixtral(dtype, "eager")
    FAULTS[fault](other.model.layers[0].mlp)
    report = hu.check(mixtral(dtype), tokens(), against=other, diagnose=False)
    assert report.verdict == "wrong"
    assert all(name.startswith("model.layers.0.mlp") for name in at_fault(report)), report


def tie_the_routers(module):
    """Experts 1 and 2 have the same score for every token."""
    for layer in module.model.layers:
        layer.mlp.gate.weight.data[2] = layer.mlp.gate.weight.data[1]
    return module


def capture_with_other_ties(module, inputs, **options):
    other = copy.deepcopy(module)
    for layer in other.model.layers:
        after_router(lambda x, _, chosen: routed_to(x, torch.tensor([0, 2, 1, 3])[chosen]))(layer.mlp)
    return hu.capture(other, inputs, **options)


def test_a_saved_capture_whose_ties_fell_otherwise_passes_under_other_names(tmp_path):
    module, inputs = tie_the_routers(mixtral(BF16, "eager")), tokens()
    inputs["labels"] = inputs["input_ids"]
    tensors = capture_with_other_ties(module, inputs, grad="loss")
    hu.save_tensors(
        tmp_path / "dump.npz", {name.replace("gate:", "router:"): tensors[name] for name in tensors}
    )
    rename = {"*.router:*": "*.gate:*"}
    report = hu.check(module, inputs, against=tmp_path / "dump.npz", grad="loss", rename=rename)
    assert report, report
    assert report["model.layers.1.mlp.gate:2"].verdict == "ok"


class Looped(nn.Module):
    """A submodule for each expert. Only the router's logits are a result."""

    def __init__(self, later_wins=False):
        super().__init__()
        torch.manual_seed(0)
        self.later_wins, self.gate = later_wins, nn.Linear(8, EXPERTS, bias=False)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.SiLU()) for _ in range(EXPERTS))

    def forward(self, x):
        scores, out = self.gate(x).softmax(-1), torch.zeros_like(x)
        order = scores.argsort(dim=-1, stable=True, descending=not self.later_wins)
        chosen = order[:, -2:] if self.later_wins else order[:, :2]
        for number, expert in enumerate(self.experts):
            if (mask := (chosen == number).any(-1)).any():
                out[mask] += expert(x[mask]) * scores[mask, number, None]
        return out


def tied_layers(later_wins):
    layers = nn.Sequential(Looped(later_wins), nn.LayerNorm(8), Looped(later_wins))
    for layer in layers[::2]:
        layer.gate.weight.data[2] = layer.gate.weight.data[1]
    return layers


def test_ties_that_no_result_shows_are_found_and_hide_no_fault():
    x, other = normal(16, 8), tied_layers(True)
    report = hu.check(tied_layers(False), x, against=other, grad="output", cotangent=normal(16, 8, seed=1))
    assert report, report
    assert report["2.experts.2.0"].verdict.passed
    other[0].experts[2][1].register_forward_hook(lambda _, __, y: y * 1.02)
    assert set(at_fault(hu.check(tied_layers(False), x, against=other))) == {"0.experts.2.1", "0.experts.2"}


def test_a_routing_that_no_tie_allows_is_wrong_though_it_is_not_supplied():
    x, other = normal(16, 8), Looped()
    other.gate.register_forward_hook(lambda _, __, logits: logits.index_fill(1, torch.tensor(0), -9))
    assert hu.check(Looped(), x, against={"output": other(x)}).verdict == "wrong"


class Unsorted(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, x):
        return tuple(map(self.change, x.topk(3, sorted=False)))


def test_a_top_k_that_need_not_be_sorted_may_come_in_any_order():
    def judged(change):
        other = nn.Sequential(Unsorted(change))
        return hu.check(nn.Sequential(Unsorted(lambda x: x)), normal(6, 9), against=other)

    assert judged(lambda x: x.roll(1, 1))
    assert judged(lambda x: x[:, [0, 1, 1]]).verdict == "wrong"


def close(ours, theirs):
    torch.testing.assert_close(to_torch(ours), theirs.detach(), rtol=1e-4, atol=1e-5)


def test_a_model_binds_again_to_the_module_as_it_was():
    module, x, y = Looped(), normal(16, 8), normal(16, 8, seed=1).requires_grad_()
    model, expected = hu.from_torch(module, x), module(y)
    gradient = torch.autograd.grad(expected.sum(), y)[0]
    module.gate.weight.data.neg_()
    module.experts[0][1] = nn.Tanh()
    run = model.run(y)
    close(run["output"], expected)
    close(run.vjp("output", np.ones((16, 8), "f4"))["x"], gradient)
    assert isinstance(module.experts[0][1], nn.Tanh)

    module.experts[0][1] = nn.SiLU()
    close(model.run(x, parameters={"gate.weight": module.gate.weight})["output"], module(x))
    close(model.run(x)["output"], Looped()(x))
    assert hu.check(model, y, against={"output": expected})


@pytest.mark.parametrize("suffix", ["halfulp", "onnx"])
def test_a_saved_binding_takes_inputs_with_its_routing_and_refuses_others(tmp_path, suffix):
    module, x, y, path = Looped(), normal(16, 8), normal(16, 8, seed=1), tmp_path / f"model.{suffix}"
    hu.from_torch(module, x).save(path, y)
    close(hu.load(path).run(2 * y)["output"], module(2 * y))
    with pytest.raises(hu.RangeError, match="another routing"):
        hu.load(path).run(x)
    if suffix == "onnx":
        session = onnxruntime.InferenceSession(path)
        close(session.run(None, {"x": y.numpy()})[0], module(y))
        with pytest.raises(Exception, match="another routing"):
            session.run(None, {"x": x.numpy()})


def test_no_part_of_a_bound_network_runs_on_the_other_branch():
    class Branching(nn.Sequential):
        def forward(self, x):
            return self[0](x if x.sum() > 0 else -x) + 1

    model = hu.from_torch(Branching(nn.ReLU()), torch.ones(3))
    assert model.run(-torch.ones(3), outputs="0")["0"].tolist() == [1, 1, 1]
    with pytest.raises(hu.RangeError, match="another routing, branch or shape"):
        model.network.interpret("0", {"x": -torch.ones(3)})
    with pytest.raises(hu.RangeError, match="another routing, branch or shape"):
        pickle.loads(pickle.dumps(model)).run(-torch.ones(3))


def test_a_read_that_follows_a_write_through_a_view_is_bound_too():
    def function(x):
        flags = torch.zeros(2, 3)
        flags[1].copy_(x)
        return x * flags.nonzero().shape[0]

    model = hu.from_torch(function, torch.tensor([1.0, 0, 0]))
    assert model.run(torch.tensor([1.0, 2, 0]))["output"].tolist() == [2, 4, 0]


def test_a_model_is_bound_to_its_own_rounding():
    """PyTorch loses the ones, and the exact sum keeps them."""
    x = torch.tensor([2.0**24, 1, 1, -(2.0**24)])
    model = hu.from_torch(lambda x: x * sum(x.tolist()) + (x @ torch.ones(4)).item(), x)
    assert model.run(x)["output"][1] == 4


def test_dynamic_rope_follows_the_positions():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}
    module = language_models.build("llama", rope_parameters=rope, num_hidden_layers=1)
    near, far = (dict(tokens(count=4), position_ids=torch.arange(4)[None] * step) for step in (1, 30))
    close(hu.from_torch(module, near).run(far)["logits"], module(**far).logits)


def test_mixtral_as_it_comes_is_saved_for_every_routing(tmp_path):
    module, inputs = mixtral(F32), tokens(seed=1)
    hu.from_torch(module, tokens()).save(tmp_path / "mixtral.halfulp")
    model = hu.load(tmp_path / "mixtral.halfulp")
    close(model.run(inputs)["logits"], module(**inputs).logits)
    assert hu.check(model, inputs, against={"logits": module(**inputs).logits})


GROUPS = [[0, 0, 0, 12], [3, 6, 9, 12], [1, 2, 3, 12], [4, 8, 8, 12], [12, 12, 12, 12]]


def by_groups(a, b, ends):
    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if b.ndim == 3:
        return torch.cat([a[part] @ each for part, each in zip(parts, b, strict=True)])
    if a.ndim == 3:
        return torch.cat([each @ b[:, part] for part, each in zip(parts, a, strict=True)], 1)
    return torch.stack([a[:, part] @ b[part] for part in parts])


@pytest.mark.parametrize("shapes", [((12, 8), (4, 8, 4)), ((4, 4, 8), (8, 12)), ((4, 12), (12, 8))])
def test_a_grouped_product_and_its_gradients_are_rounded_once_for_any_groups(shapes):
    a, b = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    example = torch.tensor([4, 8, 8, 12], dtype=torch.int32)
    network = hu.from_torch(lambda a, b, ends: F.grouped_mm(a, b, offs=ends), (a, b, example)).network
    for ends in GROUPS:
        wide = [each.double().requires_grad_() for each in (a, b)]
        product = by_groups(*wide, ends)
        seed = normal(*product.shape, seed=2)
        expected = [product.detach(), *torch.autograd.grad(product, wide, seed.double())]
        run = network.run({"a": a, "b": b, "ends": ends})
        gradients = run.vjp("output", seed)
        found = [run["output"], gradients["a"], gradients["b"]]
        assert [each.tolist() for each in found] == [each.float().tolist() for each in expected]


def test_a_large_grouped_product_is_bound_to_its_groups(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_GATHERED", 100)
    a, b = normal(12, 8), normal(4, 8, 4)
    first, second = (torch.tensor(each, dtype=torch.int32) for each in GROUPS[:2])
    model = hu.from_torch(lambda a, b, ends: F.grouped_mm(a, b, offs=ends), (a, b, first))
    assert [each.operation for each in model.network.nodes].count("matmul") == 1
    close(model.run((a, b, second))["output"], by_groups(a, b, GROUPS[1]))
