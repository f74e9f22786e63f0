"""The composites that ONNX's operators import as, called from Python and compared with PyTorch in f64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp as hu


def torch_gru(x, w, r):
    # PyTorch has the reset gate before the update gate.
    order = [2, 3, 0, 1, 4, 5]
    weights = [w[0, order], r[0, order]]
    return torch.gru(x, x.new_zeros(1, 2, 2), weights, False, 1, 0.0, False, False, False)[0][:, None]


def torch_lstm(x, w, r):
    # PyTorch's gates are input, forget, candidate, output.
    order, zeros = [0, 1, 4, 5, 6, 7, 2, 3], x.new_zeros(1, 2, 2)
    return torch.lstm(x, (zeros, zeros), [w[0, order], r[0, order]], False, 1, 0.0, False, False, False)[2]


def torch_rotation(x, cosines, sines):
    turned = torch.complex(x[:, :2], x[:, 2:4]) * torch.complex(cosines, sines)
    return torch.cat([turned.real, turned.imag, x[:, 4:]], 1)


def torch_linear_attention(q, k, v, state):
    states = state + (k[..., None] * v[..., None, :]).cumsum(0)
    return torch.einsum("tbhd,tbhde->bthe", q, states).flatten(2) / 2


IMAGE = (2, 3, 4, 5)
# The operands' shapes, our call and PyTorch's.
CASES = {
    "lp_norm": ([IMAGE], lambda x: hu.lp_norm(x, 1, p=3), lambda x: torch.linalg.vector_norm(x, 3, 1)),
    "lp_normalize": ([IMAGE], lambda x: hu.lp_normalize(x, 1, p=1), lambda x: F.normalize(x, 1, 1)),
    "lp_pool": ([IMAGE], lambda x: hu.lp_pool(x, 2), lambda x: F.lp_pool2d(x, 2, 2)),
    "log_sum": ([IMAGE], lambda x: hu.log_sum(x * x, 1), lambda x: (x * x).sum(1).log()),
    "local_response_norm": (
        [IMAGE],
        lambda x: hu.local_response_norm(x, 3, alpha=0.5),
        lambda x: F.local_response_norm(x, 3, alpha=0.5),
    ),
    "mean_variance_norm": (
        [IMAGE],
        lambda x: hu.mean_variance_norm(x, -1, eps=0),
        lambda x: F.layer_norm(x, [5], eps=0),
    ),
    "conv_silu": (
        [IMAGE, (2, 3, 2, 2)],
        lambda x, w: hu.conv_silu(x, w, stride=2, padding=1),
        lambda x, w: F.silu(F.conv2d(x, w, None, 2, 1)),
    ),
    "deform_conv": (
        [IMAGE, (2, 3, 2, 2)],
        lambda x, w: hu.deform_conv(x, w, np.zeros((2, 8, 3, 4))),
        F.conv2d,
    ),
    "roi_align": (
        [IMAGE],
        lambda x: hu.roi_align(x, np.array([[0.0, 0, 4, 4]]), np.array([1]), 2),
        lambda x: F.avg_pool2d(x[1:], 2),
    ),
    "resize_linear": (
        [IMAGE],
        lambda x: hu.resize_linear(x, (7, 3), "align_corners"),
        lambda x: F.interpolate(x, (7, 3), mode="bilinear", align_corners=True),
    ),
    "resize_cubic": (
        [IMAGE],
        lambda x: hu.resize_cubic(x, (7, 3)),
        lambda x: F.interpolate(x, (7, 3), mode="bicubic"),
    ),
    "grid_sample": (
        [IMAGE, (2, 2, 3, 2)],
        lambda x, grid: hu.grid_sample(x, grid, padding="reflection"),
        lambda x, grid: F.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
    ),
    "affine_grid": (
        [(2, 2, 3)],
        lambda theta: hu.affine_grid(theta, (4, 5)),
        lambda theta: F.affine_grid(theta, IMAGE, align_corners=False),
    ),
    "dft": (
        [(2, 5, 1)],
        lambda x: hu.dft(x, one_sided=True),
        lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0])),
    ),
    "stft": (
        [(2, 9, 1), (4,)],
        lambda x, window: hu.stft(x, 4, 2, window),
        lambda x, window: torch.view_as_real(torch.fft.rfft(x[..., 0].unfold(1, 4, 2) * window)),
    ),
    "gru": (
        [(3, 2, 4), (1, 6, 4), (1, 6, 2)],
        lambda *operands: hu.gru(*operands, linear_before_reset=True)[0],
        torch_gru,
    ),
    "lstm": ([(3, 2, 4), (1, 8, 4), (1, 8, 2)], lambda *operands: hu.lstm(*operands)[2], torch_lstm),
    "add_layer_norm": (
        [IMAGE, (4, 5), (5,), (5,), (5,)],
        hu.add_layer_norm,
        lambda x, skip, weight, bias, addend: F.layer_norm(x + skip + addend, [5], weight, bias),
    ),
    "add_rms_norm": (
        [IMAGE, IMAGE, (5,)],
        hu.add_rms_norm,
        lambda x, skip, weight: F.rms_norm(x + skip, [5], weight, 1e-6),
    ),
    "bias_gelu": ([(5,), (5,)], hu.bias_gelu, lambda x, bias: F.gelu(x + bias)),
    "bias_gelu_tanh": ([(5,), (5,)], hu.bias_gelu_tanh, lambda x, bias: F.gelu(x + bias, approximate="tanh")),
    "activated_matmul": (
        [(3, 4), (4, 5), (5,)],
        lambda *operands: hu.activated_matmul(*operands, alpha=0.5, activation="elu", activation_alpha=0.3),
        lambda a, b, addend: F.elu(torch.addmm(addend, a, b, alpha=0.5), 0.3),
    ),
    "activated_conv": (
        [IMAGE, (2, 3, 2, 2), (2,), (2, 2, 2, 2)],
        lambda *operands: hu.activated_conv(*operands, stride=2, activation="tanh"),
        lambda x, weight, bias, addend: (F.conv2d(x, weight, bias, 2) + addend).tanh(),
    ),
    "rotary_embedding": ([(3, 5), (3, 2), (3, 2)], hu.rotary_embedding, torch_rotation),
    "linear_attention": (
        [(3, 1, 2, 4), (3, 1, 2, 4), (3, 1, 2, 3), (1, 2, 4, 3)],
        hu.linear_attention,
        torch_linear_attention,
    ),
    "attention_scores": (
        [(3, 4), (5, 4)],
        lambda q, k: hu.attention_scores(q, k, softmax=True),
        lambda q, k: (q @ k.T / 2).softmax(-1),
    ),
}


def inputs(tape, shapes):
    return [tape.input(f"x{i}", shape, np.float64) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    shapes, ours, theirs = CASES[name]
    random, tape = np.random.default_rng(1), hu.Tape()
    tape.output(ours(*inputs(tape, shapes)), "y")
    network = tape.seal()
    assert [network.is_builtin(node) for node in network.nodes if node.operation == name] == [True]
    feeds = {f"x{i}": random.normal(size=shape) for i, shape in enumerate(shapes)}
    run = network.run(feeds)
    tensors = [torch.tensor(x, requires_grad=True) for x in feeds.values()]
    expected = theirs(*tensors)
    cotangent = random.normal(size=expected.shape)
    np.testing.assert_allclose(run["y"], expected.detach(), rtol=1e-11, atol=1e-13, strict=True)
    gradients = run.vjp("y", cotangent)
    for key, slope in zip(
        feeds, torch.autograd.grad(expected, tensors, torch.tensor(cotangent)), strict=True
    ):
        np.testing.assert_allclose(gradients[key], slope, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("name", CASES)
def test_operands_of_other_shapes_are_recorded_or_refused(name):
    shapes, ours, _ = CASES[name]
    random, refused = np.random.default_rng(2), 0
    for _ in range(60):
        changed = [list(shape) for shape in shapes]
        shape = changed[random.integers(len(shapes))]
        if random.random() < 0.3:
            del shape[random.integers(len(shape)) if random.random() < 0.5 else 0 :]
        else:
            shape[random.integers(len(shape))] = int(random.integers(4))
        try:
            ours(*inputs(hu.Tape(), changed))
        except hu.Error:
            refused += 1
    assert 0 < refused < 60


def test_a_logit_loss_does_not_cancel_for_a_label_far_outside_its_range():
    tape = hu.Tape()
    tape.output(hu.binary_cross_entropy_with_logits(*inputs(tape, [(), ()])), "y")
    # softplus(x) - label * x
    loss = tape.seal().run({"x0": 2.0**-60, "x1": -(2.0**70)})["y"]
    assert loss == pytest.approx(1024 + np.log(2), rel=1e-15)
