"""Every operation, through each framework's own operators and autodiff, in f64.

One table checks two things: that the Python functions pass their arguments on rightly, and that the adapters
give each node its meaning.
"""

from fractions import Fraction

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp as hu
from halfulp.backends import jax_operators, torch_operators

UNARY = "neg abs recip sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh"
UNARY += " asinh atanh sigmoid erf erfc cbrt sign floor ceil trunc round step stop_gradient"
ACTIVATIONS = "relu leaky_relu softplus silu gelu gelu_tanh swiglu softmax safe_softmax log_softmax"
ACTIVATIONS += " log_sigmoid elu selu celu hard_swish mish scaled_softplus lgamma"
INDEX = np.array([[2, 0, -1, 2], [1, 1, 0, -3]])
WINDOW = {"stride": (2, 1), "padding": (1, 0), "pad_after": (0, 2), "dilation": (1, 2)}


def elementwise(new):
    x, y = new(2, 3), new(3)
    whole, count = (x * 20).astype(hu.i32), (abs(y) * 3).astype(hu.i32) + 1
    yield from (getattr(hu, name)(hu.sigmoid(x) if name[0] in "alsr" else x) for name in UNARY.split())
    yield from (getattr(hu, name)(x, y) for name in "add sub mul div maximum minimum mod fmod".split())
    yield from (getattr(hu, name)(x, y) for name in "atan2 hypot logaddexp".split())
    yield from (
        getattr(hu, name)(x, y) for name in "equal not_equal less less_equal greater greater_equal".split()
    )
    yield from (hu.pow(abs(x), y), hu.acosh(1 + x * x), hu.where(x > y, x, 2), hu.clip(x, y, 0.5))
    yield from (
        hu.isnan(hu.log(x)),
        hu.isinf(1 / hu.round(x)),
        hu.isfinite(x),
        hu.add_all([x, x * x, hu.zeros_like(x)]),
    )
    yield from (
        whole / count,
        whole % count,
        hu.fmod(whole, count),
        ~whole & count | whole ^ 5,
        whole << count >> 2,
    )
    yield hu.cast(hu.stop_gradient(x) * 1e5, hu.f16, saturate=True)


def reductions(new):
    x = new(2, 3, 4)
    for name in "sum mean prod max min norm variance standard_deviation logsumexp".split():
        yield from (getattr(hu, name)(x, (0, 2)), getattr(hu, name)(x, 1, keep=True))
    yield from (hu.sum(x, ()), hu.variance(x, correction=1), hu.argmax(x, 1), hu.argmin(x, -1, True))
    yield from (
        hu.cumsum(x, 1, reverse, exclusive) for reverse in (False, True) for exclusive in (False, True)
    )
    yield hu.cumprod(x, 2)
    yield from (hu.dot(x, new(4), -1), hu.argsort(x, 1, descending=True), *hu.top_k(x, 2, largest=False))


def layout(new):
    x, rows = new(2, 3, 4), new(2, 4)
    yield from (
        hu.permute(x, (2, 0, 1)),
        hu.transpose(x, 0),
        hu.squeeze(hu.unsqueeze(x, (0, 2)), 2),
        hu.flip(x, (0, 2)),
    )
    yield from (
        x[:, ::-2, 1:],
        hu.slice(x, 2, 3, 0, -2),
        hu.broadcast_like(rows[0], x),
        hu.tile(rows, (2, 3)),
    )
    yield from (
        hu.pad(rows, (1, -1), (0, 2), new()),
        hu.pad(rows, (0, 2), (1, 1), "reflect"),
        hu.tril(x),
        hu.triu(x, 1),
    )
    yield from (hu.concat([x, x * x], 1), hu.stack([rows, -rows], 1), *hu.split(x, (1, 3), -1), hu.iota(x, 3))
    yield from (hu.gather(x, INDEX, 1), hu.gather_elements(x[0], INDEX, 0), hu.embedding(x[0], INDEX))
    yield from (hu.scatter_add(x[0], INDEX, rows, 0), hu.scatter(x[0], INDEX, rows, 0))
    yield from (hu.scatter_reduce(kind, x[0], INDEX, rows, 0) for kind in ("max", "min"))
    yield hu.update_slice(x[0], new(2, 2), (2, 1), (-1, 2))
    taps = hu.unfold(x, (2, 2), (1, 2), (2, 1), (1, 0), (0, 1))
    yield from (taps, hu.fold(taps * taps, (3, 4), (2, 2), (1, 2), (2, 1), (1, 0), (0, 1)))


def products(new):
    x, w, image = new(2, 3, 4), new(5, 4), new(2, 4, 5, 6)
    yield from (
        hu.linear(x, w, new(5)),
        hu.matmul(x, x, transpose_a=True),
        hu.matmul_add(x, x, new(3), False, True),
    )
    yield hu.scaled_matmul_add(x[0], w.T, new(5), 0.5, -2)
    yield from (hu.bias_add(x, new(3), 1), hu.einsum("bij,kj->kib", x, w), hu.rms_norm_matmul(x, new(4), w.T))
    yield from (
        hu.conv(image, new(6, 2, 3, 2), new(6), groups=2, **WINDOW),
        hu.conv(x, new(2, 3, 3), padding=1),
    )
    yield hu.conv_transpose(image, new(4, 3, 3, 2), new(6), groups=2, **WINDOW)
    yield hu.conv_transpose(x, new(3, 2, 3), stride=3, padding=1, pad_after=-1)
    for pool in (hu.max_pool, hu.max_pool_indices, hu.avg_pool):
        yield from (pool(image, (3, 2), **WINDOW), pool(image, 3, 2, 1), pool(image, 2, ceil=True))
    yield from (
        hu.avg_pool(x, 3, 1, 1, count_padding=True),
        hu.global_avg_pool(image),
        hu.global_max_pool(image),
    )
    yield hu.upsample_nearest(image, (7, 12))


def layers(new):
    x, scale, shift = new(2, 4, 6), new(4), new(4)
    yield from (getattr(hu, name)(x) for name in ACTIVATIONS.split())
    yield from (
        hu.swiglu(x, x * x),
        hu.rms_norm(x, new(6)),
        hu.layer_norm(x, new(6), new(6), 0.1),
        hu.layer_norm(x, axes=1),
    )
    yield from (
        hu.group_norm(x, 2, scale, shift),
        hu.group_norm_silu(x, 2, scale),
        hu.batch_norm(x, scale, shift),
    )
    yield hu.batch_norm_inference(x, new(4), hu.exp(new(4)), scale, shift)
    yield hu.batch_norm_inference(x, x.constant(np.arange(4.0)), x.constant([1, 2, 3, 4]), scale)
    q, k, v = new(4, 3, 2), new(2, 3, 2), new(2, 3, 5)
    yield from (
        hu.attention(q, k, v),
        hu.attention(q, k, v, window=2, scale=0.3, mask=new(3, 3), rope_theta=100),
        hu.attention(q, k, v, causal=True, softcap=1.5),
        hu.elu(x, 0.5, 2, 3),
        # For small arguments, the slope that PyTorch gives has only nine right digits.
        hu.digamma(x + 30),
        hu.scaled_softplus(x, 2, 1),
    )
    yield from (
        hu.rope(q, 3, interleaved=True),
        hu.cached_attention(q[:, :1], hu.cache_write(k, new(2, 1, 2), 1), v, 1),
    )
    labels, soft = np.array([[0, 3, 1, 1, 2, 0]] * 2), hu.sigmoid(new(2, 4, 6))
    yield from (hu.cross_entropy(x, labels, ignore_index=1), hu.cross_entropy(x, soft, "none"))
    yield from (hu.cross_entropy(x, labels, "sum", weight=hu.exp(scale)), hu.nll_loss(x, labels))
    yield from (
        hu.binary_cross_entropy(hu.sigmoid(x), soft),
        hu.binary_cross_entropy_with_logits(x, soft, "sum"),
    )
    yield from (hu.mse_loss(x, soft), hu.l1_loss(x, soft, "none"))


def recorded_gradients(new):
    """For the primitives that only derivative rules make."""
    image, weight = new(1, 2, 5), new(2, 2, 2)
    target = hu.prod(hu.conv(image, weight, stride=2))
    yield from new.tape.differentiate(target, [image, weight])


class Leaves:
    def __init__(self):
        self.tape, self.random, self.count = hu.Tape(), np.random.default_rng(3), 0

    def __call__(self, *shape):
        self.count += 1
        return self.tape.parameter(f"leaf{self.count}", self.random.standard_normal(shape))


def network_of(group):
    new = Leaves()
    tape, terms = new.tape, []
    for number, value in enumerate(list(group(new))):
        tape.output(value, f"result{number}")
        if value.dtype == hu.f64:
            terms.append(hu.dot(value, tape.constant(new.random.standard_normal(value.shape))))
    tape.output(hu.add_all(terms), "loss")
    return tape.seal()


GROUPS = [elementwise, reductions, layout, products, layers, recorded_gradients]


@pytest.mark.parametrize("backend", ["torch", pytest.param("jax", marks=pytest.mark.campaign)])
@pytest.mark.parametrize("group", GROUPS)
def test_a_framework_agrees_on_every_operation(group, backend):
    network = network_of(group)
    run = network.run()
    gradients = run.backward("loss")
    results = hu.backends.run(backend, network, grad="loss")
    assert results.keys() >= {*network.output_names, *(f"grad/{name}" for name in network.parameter_names)}
    for name, theirs in results.items():
        ours = gradients[name[5:]] if name.startswith("grad/") else run[name]
        assert (theirs.dtype, theirs.shape) == (ours.dtype, ours.shape), name
        np.testing.assert_allclose(
            theirs, ours, 1e-10, 1e-11, err_msg=f"{name} {network.node(name.removeprefix('grad/'))}"
        )


@pytest.mark.parametrize("operators", [torch_operators, jax_operators])
def test_the_table_reaches_every_operator_of_an_adapter(operators):
    networks = [*map(network_of, GROUPS), network_of(recorded_gradients).decompose()]
    reached = {node.operation for network in networks for node in network.nodes}
    assert operators.PRIMITIVES.keys() | operators.COMPOSITES.keys() <= reached


def test_keywords_mean_what_pytorchs_do():
    torch.manual_seed(0)
    image, weight, q = (
        torch.randn(shape, dtype=torch.float64) for shape in [(1, 4, 7, 6), (2, 2, 3, 2), (2, 3, 4)]
    )
    tape = hu.Tape()
    x, w, a = map(tape.constant, (image, weight, q))
    pairs = [
        (hu.conv(x, w, None, (2, 1), 1, (1, 2), 2), F.conv2d(image, weight, None, (2, 1), 1, (1, 2), 2)),
        (hu.max_pool(x, 3, 2, 1, ceil=True), F.max_pool2d(image, 3, 2, 1, ceil_mode=True)),
        (hu.avg_pool(x, 3, padding=1, count_padding=True), F.avg_pool2d(image, 3, padding=1)),
        (
            hu.attention(a, a, a, causal=True, scale=2),
            F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=2),
        ),
        (hu.hard_sigmoid(3 * a), F.hardsigmoid(3 * q)),
        (hu.softsign(a), F.softsign(q)),
        (hu.shrink(a, 0.25, 0.25), F.softshrink(q, 0.25)),
        (hu.thresholded_relu(a, 0.5), F.threshold(q, 0.5, 0)),
        (hu.swish(a, -2), q * torch.sigmoid(-2 * q)),
        (hu.prelu(a, 0.25), F.leaky_relu(q, 0.25)),
        (hu.cumprod(a, 1, reverse=True, exclusive=True), q.flip(1).cumprod(1).flip(1) / q),
        (
            hu.binary_cross_entropy_with_logits(a, hu.sigmoid(-a), weight=a[0], pos_weight=abs(a[0, 0])),
            F.binary_cross_entropy_with_logits(q, (-q).sigmoid(), q[0], pos_weight=abs(q[0, 0])),
        ),
        (hu.pad(a, (0, 0, 1), (0, 0, 2), "wrap"), F.pad(q, (1, 2), "circular")),
        (hu.l1_loss(a, -a, "sum"), F.l1_loss(q, -q, reduction="sum")),
        (
            hu.scatter_reduce("prod", a[0], INDEX % 3, a[1, :2], 0),
            q[0].scatter_reduce(0, torch.tensor(INDEX % 3), q[1, :2], "prod"),
        ),
    ]
    run = tape.seal().run()
    for ours, theirs in pairs:
        np.testing.assert_allclose(run[ours], theirs, 1e-12, 1e-13)


def test_a_recipe_of_ones_own_runs_through_its_primitives():
    # It has a built-in's name, but another attribute.
    steep = hu.Recipe("softplus", lambda x, beta: hu.log1p(hu.exp(beta * x)))
    tape = hu.Tape()
    tape.output(steep(tape.input("x", default=[0.5], dtype=hu.f32), beta=4.0), "y")
    assert hu.backends.run("torch", tape.seal())["y"] == np.float32(np.log1p(np.exp(2)))


def test_the_slopes_of_binary_cross_entropy_cancel_neither_at_its_minimum_nor_at_a_hard_label():
    random = np.random.default_rng(0)
    small = np.float32(10 ** random.uniform(-12, -0.01, 200))
    p = np.tile(small, 5)
    y = np.concatenate([small, np.nextafter(small, 1), small * 0, small * 0 + 1, small * 0 + 0.25])
    g = np.float32(random.uniform(0.5, 2, p.size))
    tape = hu.Tape()
    x = tape.input("p", default=p)
    losses = hu.binary_cross_entropy(x, tape.constant(y), "none")
    slope = tape.differentiate((losses * tape.constant(g)).sum(), [x])[x]
    curvature = tape.differentiate(slope.sum(), [x])[x]
    run = tape.seal().run()
    for i in range(p.size):
        p_i, y_i, g_i = (Fraction(float(each[i])) for each in (p, y, g))
        assert run[slope][i] == np.float32(g_i * ((1 - y_i) / (1 - p_i) - y_i / p_i))
        assert run[curvature][i] == np.float32(g_i * ((1 - y_i) / (1 - p_i) ** 2 + y_i / p_i**2))
