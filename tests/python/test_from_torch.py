"""`from_torch`, against PyTorch's own results in float64."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from families import FAMILIES, build
from like_torch import assert_like_torch, numbers
from torch import nn

import halfulp as hu


def assert_near(ours, theirs, bound, scale=None):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound * (scale or np.abs(theirs).max(initial=0)))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_pytorchs_values_and_gradients_under_its_own_names(family):
    module, inputs, model = build(family)
    wide = copy.deepcopy(module).double()
    loss, logits = wide(**{name: x.double() if x.is_floating_point() else x for name, x in inputs.items()})
    loss.backward()
    run = model.run(inputs)
    gradients = run.backward("loss")
    assert model.input_names == list(inputs)
    assert_near(run["logits"], logits, 1e-6)
    assert_near(run["loss"], loss, 1e-6)
    largest = max(parameter.grad.abs().max().item() for parameter in wide.parameters())
    for name, parameter in wide.named_parameters(remove_duplicate=False):
        assert_near(gradients[name], parameter.grad, 2e-6, largest)


def test_layers_stay_composites_and_carry_their_modules_paths():
    nodes = build("bert")[2].network.nodes
    labels = {(node.operation, node.label, node.label_kind) for node in nodes if node.recipe}
    assert ("layer_norm", "net.bert.embeddings.LayerNorm", "LayerNorm") in labels
    assert {"gelu", "attention", "cross_entropy"} <= {operation for operation, *_ in labels}


def test_each_modules_output_is_named_by_its_path():
    module, inputs, model = build("resnet")
    seen = {}

    def note(path):
        def hook(_, __, output):
            seen[path if path not in seen else f"{path}@1"] = output.clone()

        return hook

    leaves = [
        (path, each) for path, each in module.named_modules() if path and not isinstance(each, nn.Identity)
    ]
    hooks = [each.register_forward_hook(note(path)) for path, each in leaves]
    module(**inputs)
    for hook in hooks:
        hook.remove()
    run = model.run(inputs)
    assert "net.5.relu@1" in seen
    for path, output in seen.items():
        assert_near(run[path], output, 1e-5)


def writes_through_views(x):
    y = x * 2
    row, corner = y[1], y[:, :, 1:3]
    corner.mul_(3)
    y[0, 1] = 5
    y.transpose(0, 1)[2] += x[:, 0]
    y[y > 4] = 1
    y[torch.tensor([1, 0]), torch.tensor([0, -1])] = x[0, :2].exp()
    return y + row


def stops_gradients(x):
    with torch.no_grad():
        frozen = x * x
    return x * frozen + x.detach().sin()


INDEX = torch.tensor([[2, 0, 1], [1, 1, 0]])
FILTER = torch.linspace(-1, 2, 18, dtype=torch.float64).reshape(3, 3, 2)

# Each takes f64[2, 3, 4].
FUNCTIONS = {
    "views": writes_through_views,
    "no_grad": stops_gradients,
    "arithmetic": lambda x: (
        torch.add(1 - x, x.square(), alpha=3) / 2**x % 1.5 + x.detach() // 0.7 + x.clamp(min=0.1)
    ),
    "promotion": lambda x: (
        x * (torch.arange(4) / 4) + (x > 0) * 3 + torch.arange(1, 3, 0.5) * (INDEX[0, 0] > 1.5)
    ),
    "logic": lambda x: torch.where((x > 0) & ~(x > 1) | (x < -1).any(1, keepdim=True), x, 0.5).masked_fill(
        x < -2, 1
    ),
    "reductions": lambda x: (
        x.var(1) + x.std() + x.amax((0, 1)) + x.max(1).values + x.logsumexp(1) + x.prod(1)
    ),
    "norms": lambda x: (
        F.normalize(x, dim=1).cumsum(-1) + x.norm(p=1) + F.rms_norm(x, [4]) + F.instance_norm(x)
    ),
    "sorting": lambda x: x.sort(1, descending=True).values.topk(2).values + x.argmax() + x.argmin(2, True),
    "layout": lambda x: (
        torch.stack(x.permute(2, 0, 1).flip(0).repeat(1, 2, 1).tril(1).chunk(2)).unbind(1)[1].mT
    ),
    "padding": lambda x: F.pad(F.pad(x, (1, 2), "reflect"), (-1, 0, 2, 1), value=3).roll(2, -1),
    "indexing": lambda x: (
        x[INDEX[:1] % 2, :, INDEX].sum(0) + x[:, INDEX, -INDEX].sum(1).gather(1, INDEX).sum()
    ),
    "scatter": lambda x: x[..., 0].scatter_add(1, INDEX, x[..., 1]).scatter(1, INDEX[:, :1], 2.0),
    "products": lambda x: (
        torch.baddbmm(x[0, :, :1], x, x.mT, beta=2) + torch.einsum("bij,bkj->bik", x, x.sin())
    ),
    "conv": lambda x: F.conv_transpose1d(
        F.conv1d(x, FILTER, x[0, :, 0], padding="same", dilation=2), FILTER, None, 2, 1, 1
    ),
    "pooling": lambda x: (
        F.avg_pool2d(x, 2, 1, 1)
        + F.max_pool1d(x, 3, 2, ceil_mode=True).sum()
        + F.adaptive_avg_pool1d(x, 3).sum()
    ),
    "attention": lambda x: F.scaled_dot_product_attention(x, x[:1].cos(), x[:1], is_causal=True, scale=0.3),
    "activations": lambda x: (
        F.softplus(x, 2, 1) + F.gelu(x, approximate="tanh") + F.relu6(4 * x) + F.logsigmoid(x)
    ),
    "windows": lambda x: x.unfold(1, 2, 1).diagonal(-1, 2, 3).exp2() + F.adaptive_max_pool1d(x, 2).sum(),
    "statistics": lambda x: torch.mul(*torch.var_mean(x, 1)).abs().log2() + x.square().log10().sum(1),
    "decomposed": lambda x: (
        F.elu(x) + F.hardswish(x) + F.mish(x) + torch.lerp(x, x * x, 0.3) + F.glu(x).sum()
    ),
    "resizing": lambda x: (
        F.interpolate(x[None], (5, 7), mode="bilinear") + F.interpolate(x, scale_factor=1.8).sum()
    ),
    "losses": lambda x: (
        F.cross_entropy(x[..., :3], INDEX, label_smoothing=0.25)
        + F.smooth_l1_loss(x, x.cos())
        + F.binary_cross_entropy_with_logits(x, x.sigmoid())
        + F.l1_loss(x, 2 * x)
        + F.batch_norm(x, None, None, training=True)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators_give_pytorchs_values_and_gradients(name):
    x = torch.randn(2, 3, 4, dtype=torch.float64, generator=torch.manual_seed(2)).requires_grad_()
    expected = FUNCTIONS[name](x)
    seed = torch.randn_like(expected)
    run = hu.from_torch(FUNCTIONS[name], x).run(x)
    assert_near(run["output"], expected, 1e-13)
    assert_near(run.vjp("output", seed)["x"], torch.autograd.grad(expected, x, seed)[0], 1e-13)


def test_a_built_in_function_and_a_recurrent_layer_convert():
    x = torch.randn(3, 2, dtype=torch.float64, generator=torch.manual_seed(0))
    assert_near(hu.from_torch(torch.matmul, (x, x.T)).run((x, x.T))["output"], x @ x.T, 1e-15)
    lstm = nn.LSTM(2, 3).double()
    assert_near(hu.from_torch(lstm, x).run(x)["output_0"], lstm(x)[0], 1e-14)


def test_a_number_beside_bf16_is_not_rounded_to_bf16():
    x = torch.linspace(1, 2, 128).bfloat16()
    assert torch.equal(hu.to_torch(hu.from_torch(lambda x: x * 0.1, x).run(x)["output"]), x * 0.1)


def test_arguments_and_results_may_be_nested_and_need_not_be_tensors():
    def function(pair, scale, absent=None):
        return {"total": (pair[0] - 2 * pair[1]) * scale, "parts": (pair[0], None, pair[1])}

    same = torch.ones(2)
    model = hu.from_torch(function, ((same, same), 3))
    assert (model.input_names, model.output_names) == (["pair_0", "pair_1"], ["total", "parts_0", "parts_2"])
    assert model.run(([5, 6], [1, 0.5]))["total"].tolist() == [9, 15]


def test_a_model_keeps_the_weights_that_the_module_had():
    module = nn.Linear(1, 1)
    expected = module.bias.item()
    with torch.no_grad():
        model = hu.from_torch(module, torch.zeros(1))
        module.bias += 1
    run = model.run(torch.zeros(1))
    assert (run["output"], run.vjp("output", [1])["bias"]) == (expected, 1)


def test_unsupported_operators_are_listed_all_at_once():
    def function(x):
        return (F.dropout(torch.special.airy_ai(x).relu() @ torch.linalg.qr(x).R, 0.5) + torch.rand(2)).relu()

    with pytest.raises(hu.UnsupportedError, match=r"airy_ai.*linalg_qr.*dropout.*module\.eval\(\).*rand"):
        hu.from_torch(function, torch.eye(2))


def test_a_module_that_torch_cannot_export_is_refused_with_its_reason():
    with pytest.raises(ValueError, match="numpy"):
        hu.from_torch(lambda x: x if x.detach().numpy().sum() > 0 else -x, torch.ones(2))


@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm_gives_pytorchs_values_and_gradients(dim):
    torch.manual_seed(0)
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(3, 2, 2), dim=dim)
    assert_like_torch(layer.double(), numbers(2, 3, 4))


CLAMPS = {
    "numbers": lambda x: x.clamp(0, 1) + 2 * x.clamp_min(0) + 4 * x.clamp_max(1) + 8 * x.clamp(1, 1),
    "tensors": lambda x: x.clamp(x.round() - 1, x.floor().clamp_min(x.flip(0))) + x.clamp(x * x, x * x + 1),
    "one tensor": lambda x: x.clamp(min=x * x) + 2 * x.clamp(max=x * x * x),
    "equal tensors": lambda x: x.clamp(x * x, x * x),
    "fmax": lambda x: torch.fmax(x, x * x) + 2 * torch.fmin(x, x * x * x),
}


@pytest.mark.parametrize("name", CLAMPS)
def test_ties_have_the_gradients_of_the_installed_pytorch(name):
    assert_like_torch(CLAMPS[name], torch.tensor([-1, 0, 0.5, 1, 2], dtype=torch.float64))


def test_a_result_that_a_module_gives_twice_has_the_modules_path():
    class Encoder(nn.Module):
        def forward(self, x):
            last = x.sin()
            return last, (x, last)

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Encoder()

        def forward(self, x):
            return self.encoder(x)[0] * 2

    x = numbers(3)
    np.testing.assert_allclose(hu.from_torch(Outer(), x).run(x)["encoder"], x.sin())
