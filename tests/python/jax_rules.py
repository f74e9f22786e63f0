"""The rules of torch_rules.py for JAX, each right and wrong."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from torch_rules import Pair


def rule(forward, backward, numbers=()):
    """`backward` takes the cotangent, the output and the arguments, of which `numbers` are the last."""
    function = jax.custom_vjp(forward, nondiff_argnums=numbers)

    def save(*arguments):
        y = function(*arguments)
        return y, (y, *arguments[: len(arguments) - len(numbers)])

    def pull(*given):
        *constants, saved, g = given
        found = backward(g, *saved, *constants)
        found = found if isinstance(found, tuple) else (found,)
        return *found, *[None] * (len(saved) - 1 - len(found))

    function.defvjp(save, pull)
    return function


def pair(reference, right, wrong, inputs=None, numbers=()):
    return Pair(reference, rule(reference, right, numbers), rule(reference, wrong, numbers), inputs)


def normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def unbroadcast(g, x):
    g = g.sum(tuple(range(g.ndim - x.ndim)))
    return g.sum(tuple(at for at, extent in enumerate(x.shape) if extent == 1), keepdims=True)


def rope(x, offset):
    half = x.shape[-1] // 2
    angles = (jnp.arange(x.shape[-2]) + offset)[:, None] * 100.0 ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def rope_back(g, offset):
    signs = np.repeat([1, -1], g.shape[-1] // 2).astype(g.dtype)
    return rope(g * signs, offset) * signs


def others_product(x):
    return jnp.where(np.eye(x.shape[-1], dtype=bool), 1, x[..., None, :]).prod(-1)


def max_pool(x):
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2), (1, 2), "VALID")


def spread(g, shares, x):
    rows = (g[..., None] * shares).reshape(len(x), 2 * g.shape[1])
    return jnp.pad(rows, ((0, 0), (0, x.shape[1] % 2)))


def pool_back(g, x):
    pairs = x[:, : 2 * g.shape[1]].reshape(*g.shape, 2)
    return spread(g, jax.nn.one_hot(pairs.argmax(-1), 2, dtype=g.dtype), x)


def index_loss(x, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()


def index_loss_slope(x, labels):
    return (jax.nn.softmax(x) - jax.nn.one_hot(labels, x.shape[-1], dtype=x.dtype)) / len(x)


def bce(p, t):
    return -(t * jnp.log(p) + (1 - t) * jnp.log1p(-p)).mean()


def bce_slope(p, t):
    return (p - t) / (p * (1 - p)) / p.size


def soft_loss(x, labels):
    return -(labels * jax.nn.log_softmax(x)).sum(-1).mean()


def sigmoid_gelu_slope(x):
    s = jax.nn.sigmoid(1.702 * x)
    return s + 1.702 * x * s * (1 - s)


def gelu_slope(x):
    return 0.5 * (1 + jax.lax.erf(x / math.sqrt(2))) + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def power_slope(x, n):
    return jnp.where(n == 0, 0, n * x ** jnp.where(n == 0, 1, n - 1))


def softmax_back(g, y, axis):
    return y * (g - (g * y).sum(axis, keepdims=True))


def first_column_back(g, x):
    return jnp.zeros_like(x).at[..., :1].set(g)


MUTANTS = {
    "sum-ignores-upstream": pair(
        lambda x: x.sum(), lambda g, y, x: jnp.full_like(x, g), lambda g, y, x: jnp.ones_like(x)
    ),
    "mean-ignores-upstream": pair(
        lambda x: x.mean(),
        lambda g, y, x: jnp.full_like(x, g) / x.size,
        lambda g, y, x: jnp.ones_like(x) / x.size,
    ),
    "cross-entropy-ignores-upstream": pair(
        index_loss,
        lambda g, y, x, t: g * index_loss_slope(x, t),
        lambda g, y, x, t: index_loss_slope(x, t),
        (normal(4, 7), jnp.array([1, 6, 0, 1])),
    ),
    "bce-ignores-upstream": pair(
        bce, lambda g, y, p, t: g * bce_slope(p, t), lambda g, y, p, t: bce_slope(p, t)
    )._replace(wrt=[0]),
    "softmax-over-batch": pair(
        lambda x: jax.nn.softmax(x),
        lambda g, y, x: softmax_back(g, y, -1),
        lambda g, y, x: softmax_back(g, y, 0),
    ),
    "log-softmax-passes-nothing": pair(
        lambda x: jax.nn.log_softmax(x),
        lambda g, y, x: g - jnp.exp(y) * g.sum(-1, keepdims=True),
        lambda g, y, x: jnp.zeros_like(g),
    ),
    "gelu-sigmoid-approximation": pair(
        lambda x: jax.nn.gelu(x, approximate=False),
        lambda g, y, x: g * gelu_slope(x),
        lambda g, y, x: g * sigmoid_gelu_slope(x),
    ),
    "max-pool-spreads-evenly": pair(
        max_pool, lambda g, y, x: pool_back(g, x), lambda g, y, x: spread(g, jnp.full(2, 0.5, g.dtype), x)
    ),
    "cross-entropy-assumes-unit-labels": pair(
        soft_loss,
        lambda g, y, x, t: g * (jax.nn.softmax(x) * t.sum(-1, keepdims=True) - t) / math.prod(x.shape[:-1]),
        lambda g, y, x, t: g * (jax.nn.softmax(x) - t) / math.prod(x.shape[:-1]),
    )._replace(wrt=[0]),
    "where-multiplies-by-mask": pair(
        lambda mask, a, b: jnp.where(mask, a, b),
        lambda g, y, mask, a, b: (None, jnp.where(mask, g, 0), jnp.where(mask, 0, g)),
        lambda g, y, mask, a, b: (None, g * mask.astype(g.dtype), g * (1 - mask.astype(g.dtype))),
        (normal(2, 3) > 0, normal(2, 3), -normal(2, 3)),
    ),
    "reduction-ignores-axis": pair(
        lambda x: x.sum(0),
        lambda g, y, x: jnp.broadcast_to(g, x.shape),
        lambda g, y, x: jnp.repeat(g.ravel(), len(x)).reshape(x.shape),
    ),
    "rope-drops-offset": pair(
        rope,
        lambda g, y, x, offset: rope_back(g, offset),
        lambda g, y, x, offset: rope_back(g, 0),
        (normal(3, 4), 5),
        numbers=(1,),
    ),
    "split-stops-gradients": pair(
        lambda x: x[..., :1],
        lambda g, y, x: first_column_back(g, x),
        lambda g, y, x: jax.lax.stop_gradient(first_column_back(g, x)),
    ),
    "div-squares-divisor": pair(
        lambda a, b: a / b,
        lambda g, y, a, b: (unbroadcast(g / b, a), unbroadcast(-g * (a / b / b), b)),
        lambda g, y, a, b: (unbroadcast(g / b, a), unbroadcast(-(g * a) / (b * b), b)),
    ),
    "pow-zero-is-nan": pair(
        lambda x, n: x**n,
        lambda g, y, x, n: unbroadcast(g * power_slope(x, n), x),
        lambda g, y, x, n: unbroadcast(g * n * x ** (n - 1), x),
    )._replace(wrt=[0]),
    "log-softmax-untransposed": pair(
        lambda x: jax.nn.log_softmax(x),
        lambda g, y, x: g - jnp.exp(y) * g.sum(-1, keepdims=True),
        lambda g, y, x: g - (jnp.exp(y) * g).sum(-1, keepdims=True),
    ),
    "prod-divides-by-factor": pair(
        lambda x: x.prod(-1),
        lambda g, y, x: g[..., None] * others_product(x),
        lambda g, y, x: (g * y)[..., None] / x,
    ),
    "tanh-from-rounded-output": pair(
        lambda x: jnp.tanh(x),
        lambda g, y, x: g * 4 * jax.nn.sigmoid(2 * x) * jax.nn.sigmoid(-2 * x),
        lambda g, y, x: g * (1 - y * y),
    ),
}


def rms_norm(x, weight):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def rms_norm_back(g, x, weight, eps):
    rstd = jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps)
    normed, h = x * rstd, g * weight
    return rstd * (h - normed * (h * normed).mean(-1, keepdims=True)), (g * normed).sum(0)


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T / math.sqrt(q.shape[-1])) @ v


def attention_back(g, out, q, k, v, scale):
    scores = q @ k.T / math.sqrt(q.shape[-1])
    p = jnp.exp(scores - jax.nn.logsumexp(scores, -1, keepdims=True))
    ds = p * (g @ v.T - (g * out).sum(-1, keepdims=True)) * scale
    return ds @ k, ds.T @ q, p.T @ g


def log1p_exp(slope):
    function = jax.custom_jvp(lambda x: jnp.logaddexp(x, 0))
    function.defjvps(lambda t, y, x: t * slope(x))
    return function


LIBRARY = {
    "RMSNorm that drops eps": pair(
        rms_norm,
        lambda g, y, x, w: rms_norm_back(g, x, w, 1e-6),
        lambda g, y, x, w: rms_norm_back(g, x, w, 0),
        (normal(4, 8), jnp.ones(8)),
    ),
    "attention with the wrong extent in its scale": pair(
        attention,
        lambda g, y, q, k, v: attention_back(g, y, q, k, v, 1 / math.sqrt(q.shape[1])),
        lambda g, y, q, k, v: attention_back(g, y, q, k, v, 1 / math.sqrt(v.shape[1])),
        tuple(normal(3, 6, 8)),
    ),
    "product that forgets to unbroadcast": pair(
        lambda a, b: a * b,
        lambda g, y, a, b: (unbroadcast(g * b, a), unbroadcast(g * a, b)),
        lambda g, y, a, b: (g * b, g * a),
    ),
    "custom_jvp that overflows": Pair(
        lambda x: jnp.logaddexp(x, 0),
        log1p_exp(lambda x: 1 - 1 / (1 + jnp.exp(x))),
        log1p_exp(lambda x: jnp.exp(x) / (1 + jnp.exp(x))),
    ),
    "straight-through estimator that clips one side": Pair(
        lambda x: (c := jnp.clip(x, -1, 1)) + jax.lax.stop_gradient(jnp.sign(x) - c),
        rule(lambda x: jnp.sign(x), lambda g, y, x: g * (jnp.abs(x) <= 1)),
        rule(lambda x: jnp.sign(x), lambda g, y, x: g * (x <= 1)),
    ),
}
