"""`capture`, and `check` of one module by another: a fault is placed in its layer."""

import copy
import functools

import language_models
import numpy as np
import pytest
import safetensors.torch
import torch
from like_torch import numbers
from torch import nn
from torch.utils.checkpoint import checkpoint

import halfulp as hu

X = numbers(5, 6, dtype=torch.float32)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act, self.down = nn.LayerNorm(6), nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 6)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(Block(), Block(), Block())

    def forward(self, x):
        y = self.layers(x)
        return {"loss": y.square().mean(), "y": y * 2}


class Steeper(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, g):
        return g * 1.05


class SteeperInPlace(Steeper):
    @staticmethod
    def backward(_, g):
        return g.mul_(1.05)


class Wrapper(nn.Module):
    def __init__(self, inner, after=lambda y: y):
        super().__init__()
        self.inner, self.after = inner, after

    def forward(self, x):
        return self.after(self.inner(x))


def names(report):
    return [each.name for each in report.findings]


def patched(module, change):
    forward = module.forward
    module.forward = lambda *given, **named: change(forward(*given, **named))


def steeper(tensor):
    tensor.register_hook(lambda g: g * 1.05)


FORWARD_FAULTS = {
    "1": lambda layers: layers[1].register_forward_hook(lambda _, __, y: y * 1.01),
    "1.norm:input": lambda layers: layers[1].register_forward_pre_hook(lambda _, given: given[0] * 1.01),
    "1.act": lambda layers: patched(layers[1].act, lambda y: y * 1.01),
    "1.up": lambda layers: setattr(layers[1], "up", Wrapper(layers[1].up, lambda y: y * 1.01)),
    "2": lambda layers: layers[2].register_forward_hook(lambda _, __, y: y.data.mul_(1.01) is None or None),
    "0": lambda layers: layers.__setitem__(0, Wrapper(layers[0], lambda y: y * 1.01)),
}
BACKWARD_FAULTS = {
    "function on the result": lambda layer: patched(layer, Steeper.apply),
    "function that writes": lambda layer: patched(layer, SteeperInPlace.apply),
    "function on the argument": lambda layer: layer.register_forward_pre_hook(lambda _, x: Steeper.apply(*x)),
    "function on the activation": lambda layer: patched(layer.act, Steeper.apply),
    "hook on the result": lambda layer: layer.register_forward_hook(lambda _, __, y: steeper(y)),
    "hook on the argument": lambda layer: layer.register_forward_pre_hook(lambda _, x: steeper(*x)),
    "backward hook": lambda layer: layer.register_full_backward_hook(lambda _, g, __: (g[0] * 1.05,)),
    "backward pre-hook": lambda layer: layer.register_full_backward_pre_hook(lambda _, g: (g[0] * 1.05,)),
    "hook on a weight": lambda layer: steeper(layer.up.weight),
}


@pytest.mark.parametrize("place", FORWARD_FAULTS)
def test_a_fault_is_named_however_it_was_planted(place):
    other = Net()
    FORWARD_FAULTS[place](other.layers)
    report = hu.check(Net(), X, against=other)
    assert report.verdict == "wrong" and report.first_bad == f"layers.{place}", report
    assert all(each.name[:8] in f"layers.{place[0]}" for each in report.findings if each.verdict.is_fault)


@pytest.mark.parametrize("how", BACKWARD_FAULTS)
def test_a_wrong_backward_is_blamed_on_its_own_layer(how):
    other = Net()
    BACKWARD_FAULTS[how](other.layers[1])
    assert hu.check(Net(), X, against=other).passed
    for reference, against in ((Net(), other), (other, "torch"), (other, hu.capture(other, X, grad="loss"))):
        report = hu.check(reference, X, against, grad="loss")
        assert report.verdict == "wrong" and report.first_bad.startswith("grad/layers.1"), report
        assert report[report.first_bad].node.startswith("layers.1")


def test_a_capture_holds_what_hooks_and_autograd_give():
    module, seen = Net(), {}
    tensors = hu.capture(module, X, grad="loss")
    module.layers[1].up.register_forward_hook(lambda _, given, y: seen.update(x=given[0], y=y))
    loss = module(X)["loss"]
    by_x, by_y, by_weight = torch.autograd.grad(loss, [seen["x"], seen["y"], module.layers[0].up.weight])
    expected = {"x": X, "loss": loss, "layers.1.up:input": seen["x"], "layers.1.up": seen["y"]}
    expected |= {
        "grad/layers.1.up:input": by_x,
        "grad/layers.1.up": by_y,
        "grad/layers.0.up.weight": by_weight,
    }
    for name, value in expected.items():
        assert torch.equal(tensors[name], value), name


@pytest.mark.parametrize(
    "save", [hu.save_tensors, lambda path, each: safetensors.torch.save_file(each, path)]
)
def test_a_saved_capture_gives_the_same_report(save, tmp_path):
    module = language_models.build("llama", torch.bfloat16, tie_word_embeddings=True, num_hidden_layers=1)
    inputs, other = language_models.prefill("llama", labels=True), copy.deepcopy(module)
    other.model.layers[0].self_attn.scaling *= 1.1
    save(tmp_path / "dump.safetensors", hu.capture(other, inputs, grad="loss"))
    direct, saved = (
        hu.check(module, inputs, each, grad="loss") for each in (other, tmp_path / "dump.safetensors")
    )
    assert direct.first_bad == "model.layers.0.self_attn.o_proj:input"
    assert saved.json() == direct.json()


def test_a_capture_brings_its_cotangent_and_shows_other_inputs():
    tensors = hu.capture(Net(), X, grad="y", cotangent=X.flip(0))
    assert hu.check(Net(), X, tensors, grad="y").passed
    assert hu.check(Net(), X, tensors, grad="y", cotangent=1).first_bad == "grad/y"
    assert hu.check(Net(), X + 1, tensors, grad="y").first_bad == "x"
    assert hu.check(Net(), X, tensors).verdict == "inconclusive"
    assert hu.check(hu.from_torch(Net(), X), X, tensors, grad="y").passed


def test_a_module_that_cannot_be_imported_is_captured():
    other = Net()
    other.layers[1].act.forward = lambda x: torch.from_numpy(np.tanh(x.numpy()))
    with pytest.raises(hu.UnsupportedError):
        hu.from_torch(other, X)
    assert hu.check(Net(), X, other).passed and hu.check(Net(), X, hu.capture(other, X)).passed


def test_a_capture_leaves_no_trace():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout())
    module[1].bias.requires_grad_(False)
    module[1].weight.grad = torch.ones(4, 6)
    x, state, generator = X.clone(), copy.deepcopy(module.state_dict()), torch.get_rng_state()
    attributes = [set(vars(each)) for each in module.modules()]
    assert "grad/1.bias" in hu.capture(module, x, grad="output", cotangent=1)
    assert torch.equal(x, X) and torch.equal(torch.get_rng_state(), generator) and not x.requires_grad
    assert all(torch.equal(each, state[name]) for name, each in module.state_dict().items())
    assert (module[1].weight.grad == 1).all() and not module[1].bias.requires_grad
    assert [set(vars(each)) for each in module.modules()] == attributes
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in module.modules())


def test_a_decoding_step_is_judged_and_leaves_its_cache():
    module = language_models.build("llama")
    inputs = language_models.decoding_step(module, language_models.prefill("llama"))
    report = hu.check(module, inputs, language_models.build("llama", attention="eager"))
    assert report.passed and not report.unknown and inputs["cache"].get_seq_length() == 6, report
    assert report["model.layers.1.self_attn"] is report["model.layers.1.self_attn:0"]


class Parts(nn.Module):
    def forward(self, x):
        return None, x.argmax(1), "text", (x.sin(), x.cos()), x.exp(), {"key": x * 2}


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = Parts()

    def forward(self, x):
        return self.parts(x)[4] + 1


def test_parts_are_named_by_their_places_whichever_are_used():
    expected = {":1": X.argmax(1), ":3.0": X.sin(), ":3.1": X.cos(), ":4": X.exp(), ":5.key": X * 2}
    tensors, run = hu.capture(Reader(), X), hu.from_torch(Reader(), X).run(X)
    assert set(tensors) == {"x", "output", *(f"parts{part}" for part in expected)}
    for part, value in expected.items():
        assert torch.equal(tensors[f"parts{part}"], value)
        np.testing.assert_allclose(run[f"parts{part}"], value, rtol=1e-6)
    assert (run["parts"] == run["parts:4"]).all()


def test_a_program_claims_no_place_that_it_does_not_know():
    class Both(Reader):
        def forward(self, x):
            parts = self.parts(x)
            return parts[4] + parts[3][1]

    names = hu.from_torch(torch.export.export(Both(), (X,))).network.names
    assert {name for name in names if name.startswith("parts")} == {"parts:cos", "parts:exp"}


class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.layers = inner

    def forward(self, x):
        return self.layers(x)


def test_wrappers_change_no_name():
    plain, other = names(hu.check(Net(), X, "torch", grad="loss")), Net()
    other.layers[0] = nn.DataParallel(other.layers[0])
    other.layers[1] = Wrapper(Wrapper(other.layers[1]))
    other.layers[2].up = Wrapper(other.layers[2].up)
    for wrapped in (other, Wrapper(other), Holder(other), nn.DataParallel(other)):
        report = hu.check(Net(), X, wrapped, grad="loss")
        assert report.passed and not report.unknown and names(report) == plain, report


class Fused(nn.Module):
    def __init__(self, block, factor):
        super().__init__()
        self.norm, self.first, self.second, self.factor = block.norm, block.up, block.down, factor

    def forward(self, x):
        return x + self.second(self.factor * self.first(self.norm(x)).tanh())


def test_a_fused_layer_is_judged_as_a_whole_or_renamed():
    honest, faulty = Net(), Net()
    honest.layers[1], faulty.layers[1] = Fused(honest.layers[1], 1), Fused(faulty.layers[1], 1.01)
    assert hu.check(Net(), X, honest).passed and hu.check(Net(), X, faulty).first_bad == "layers.1"
    assert hu.check(Net(), X, honest, grad="loss").verdict == "inconclusive"
    rename = {"*.first*": "*.up*", "*.second*": "*.down*"}
    assert hu.check(Net(), X, honest, grad="loss", rename=rename).passed
    assert hu.check(Net(), X, faulty, rename=rename).first_bad == "layers.1.down:input"


def test_other_weights_or_fewer_outputs_never_pass():
    other = Net()
    weight = other.layers[1].up.weight.detach()
    weight[0, 0] = weight[0, 0].nextafter(torch.tensor(9.0))
    report = hu.check(Net(), X, other)
    assert report.verdict == "inconclusive" and "weight 'layers.1.up.weight'" in report.text()
    weight *= 1.01
    assert hu.check(Net(), X, other).first_bad == "layers.1.up"
    other = Net()
    patched(other, lambda result: {"loss": result["loss"]})
    assert hu.check(Net(), X, other).verdict == "inconclusive"


def test_a_narrower_copy_passes_only_under_its_profile():
    report = hu.check(Net(), X, Net().bfloat16())
    assert report.verdict.is_fault and "narrower dtype" in report.text()
    assert hu.check(Net(), X, Net().bfloat16(), profile="bf16").passed


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_copy_passes(reentrant):
    other = Net()
    other.layers[1].forward = functools.partial(checkpoint, other.layers[1].forward, use_reentrant=reentrant)
    report = hu.check(Net(), X, other, grad="loss")
    assert report.passed and {"grad/layers.0", "grad/layers.1.up.weight"} <= set(names(report)), report


def test_a_reference_from_from_torch_keeps_its_own_backward():
    module = Net()
    patched(module.layers[1].act, Steeper.apply)
    assert hu.check(hu.from_torch(module, X), X, module, grad="loss").passed
    assert hu.check(hu.from_torch(module, X), X, Net(), grad="loss").verdict == "wrong"


def miscompiling(is_spoilt):
    """A compiler that makes the second tanh 1% too large, in the graphs that `is_spoilt`."""

    def compiler(graph, _):
        if is_spoilt(graph.graph.output_node().args[0]):
            node = [each for each in graph.graph.nodes if each.target is torch.tanh][1]
            node.target = lambda x: torch.tanh(x) * 1.01
            graph.recompile()
        return graph

    return compiler


def test_a_compilers_fault_is_placed_even_in_code_that_has_run_before():
    other = torch.compile(Net(), backend=miscompiling(lambda _: True), fullgraph=True)
    before = other(X)["y"]
    assert hu.check(Net(), X, other).first_bad == "layers.1.act"
    assert torch.equal(other(X)["y"], before)


def test_a_fault_that_watching_hides_is_no_pass():
    other = torch.compile(Net(), backend=miscompiling(lambda outputs: len(outputs) == 2))
    for against in (other, hu.capture(other, X)):
        report = hu.check(Net(), X, against)
        assert report.verdict == "wrong" and "free to fuse" in report.text()


def test_watching_breaks_no_graph_of_a_language_model():
    module, graphs = language_models.build("llama", num_hidden_layers=1), []
    compiled = torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    inputs = {"input_ids": language_models.prefill("llama")["input_ids"]}
    assert hu.capture(compiled, inputs).keys() == hu.capture(module, inputs).keys() and len(graphs) == 2


def test_compiled_layers_have_their_gradients_placed():
    honest, faulty = Net(), Net()
    honest.layers[1].compile(backend="aot_eager")
    assert hu.check(Net(), X, honest, grad="loss").passed
    faulty.layers[1] = Wrapper(faulty.layers[1], Steeper.apply)
    report = hu.check(Net(), X, torch.compile(faulty, backend="aot_eager"), grad="loss")
    assert report.first_bad.startswith("grad/layers.1"), report


def test_check_reads_the_weights_in_place_and_from_torch_copies_them(monkeypatch):
    module, jobs, run_other = Net(), [], hu.backends.run_module
    monkeypatch.setattr(hu.backends, "run_module", lambda *given: jobs.append(given[2]) or run_other(*given))
    hu.check(module, X, Net())
    weight = module.layers[0].up.weight.detach().numpy()
    assert np.shares_memory(jobs[0].parameters["layers.0.up.weight"], weight)
    assert not np.shares_memory(hu.from_torch(module, X).network.parameters()["layers.0.up.weight"], weight)


class Rotating(nn.Module):
    """Attention whose keys lean on slow rotations, where a cosine rounds to one."""

    def __init__(self, scale):
        super().__init__()
        self.scale, self.cosines = scale, Cosines()

    def forward(self, q, k, v):
        cos = self.cosines()
        return nn.functional.scaled_dot_product_attention(q * cos, k * cos, v, scale=self.scale)


class Cosines(nn.Module):
    def forward(self):
        return (torch.arange(64.0)[:, None] * torch.logspace(-3, -5, 32)).cos().bfloat16()


def test_cosines_that_round_to_one_hide_no_wrong_scale():
    inputs = tuple(torch.randn(3, 1, 2, 64, 32, generator=torch.Generator().manual_seed(0)).bfloat16())
    assert hu.check(Rotating(0.5), inputs, Rotating(0.5)).passed
    assert hu.check(Rotating(0.5), inputs, Rotating(0.505)).verdict == "wrong"


def test_a_reproducer_sees_no_later_write(tmp_path):
    module, other = Net(), Net()
    patched(other.layers[1].up, lambda y: y * 1.01)
    tensors = hu.capture(other, X)
    report, before = hu.check(module, X, tensors), copy.deepcopy(tensors)
    for each in (*module.parameters(), *tensors.values()):
        each.detach().zero_()
    report.write_reproducer(tmp_path)
    got, expected = (hu.load_tensors(tmp_path / f"{each}.safetensors") for each in ("got", "expected"))
    assert (got["layers.1.up"] == before["layers.1.up"].numpy()).all()
    np.testing.assert_allclose(expected["layers.1.up"] * 1.01, got["layers.1.up"], atol=1e-6)


def test_mistakes_are_named():
    with pytest.raises(hu.SymbolError, match="no result named 'los'"):
        hu.capture(Net(), X, grad="los")
    with pytest.raises(hu.ShapeError, match="give a cotangent"):
        hu.capture(Net(), X, grad="y")
    with pytest.raises(hu.UsageError, match="needs grad"):
        hu.capture(Net(), X, cotangent=1)
    with pytest.raises(hu.DTypeError, match="takes a torch module"):
        hu.capture("model.onnx", X)
    with pytest.raises(hu.BackendError, match="shapes cannot be multiplied"):
        hu.check(Net(), X, nn.Linear(3, 3))
