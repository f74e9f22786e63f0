"""An MLP, a ResNet and a decoder in plain JAX, each as (loss function, parameters, batch)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn


@pytest.fixture(autouse=True)
def compiles_quickly(monkeypatch):
    """XLA's optimisers would take six times as long as all else in these tests."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    jit = jax.jit

    def quick(function, **settings):
        # Only the outermost `jit` takes options.
        inner, outer = jit(function, **settings), jit(function, **settings, compiler_options=options)
        return outer if function.__name__ in ("compute", "with_gradients") else inner

    monkeypatch.setattr(jax, "jit", quick)


def _drawn(dtype, shapes, seed):
    """Vectors lie near 1, and the others keep the size of what they multiply."""
    random = np.random.default_rng(seed)

    def draw(shape):
        normal = random.standard_normal(shape)
        return jnp.asarray(1 + normal / 8 if len(shape) == 1 else normal / np.prod(shape[:-1]) ** 0.5, dtype)

    return jax.tree.map(draw, shapes, is_leaf=lambda each: isinstance(each, tuple))


def _results(logits, labels):
    chosen = jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1)
    return {"logits": logits, "loss": -chosen.mean()}


def mlp(dtype, activation=nn.gelu):
    def function(params, x, labels):
        for layer in params[:-1]:
            x = activation(x @ layer["w"] + layer["b"] - 1)
        return _results(x @ params[-1]["w"] + params[-1]["b"], labels)

    params = _drawn(dtype, [{"w": (a, b), "b": (b,)} for a, b in [(12, 32), (32, 24), (24, 10)]], 0)
    random = np.random.default_rng(1)
    return function, (params, jnp.asarray(random.standard_normal((16, 12)), dtype), jnp.arange(16) % 10)


def resnet(dtype, activation=nn.relu):
    def conv(x, filter, stride=1):
        axes = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, filter, (stride, stride), "SAME", dimension_numbers=axes)

    def norm(x, scale):
        return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * scale

    def function(params, x, labels):
        x = activation(norm(conv(x, params["stem"]), params["scale"]))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        block = params["block"]
        y = activation(norm(conv(x, block["first"], 2), block["scale"]))
        x = activation(conv(y, block["second"]) + conv(x, block["skip"], 2))
        return _results(x.mean((1, 2)) @ params["head"], labels)

    block = {"first": (3, 3, 6, 8), "scale": (8,), "second": (3, 3, 8, 8), "skip": (1, 1, 6, 8)}
    params = _drawn(dtype, {"stem": (3, 3, 3, 6), "scale": (6,), "block": block, "head": (8, 5)}, 2)
    random = np.random.default_rng(3)
    return function, (params, jnp.asarray(random.standard_normal((4, 8, 8, 3)), dtype), jnp.arange(4))


def decoder(dtype, activation=nn.silu):
    def norm(x, scale):
        return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * scale

    def rotated(x):
        angles = np.arange(x.shape[1])[:, None, None] * 100.0 ** (-np.arange(4) / 4)
        cos, sin, (a, b) = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype), jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def layer(x, weights):
        q, k, v = jnp.split((norm(x, weights["before"]) @ weights["qkv"]).reshape(*x.shape[:2], 6, 8), 3, 2)
        scores = jnp.einsum("bqhd,bkhd->bhqk", rotated(q), rotated(k)) * 8**-0.5
        seen = jnp.tril(jnp.ones(scores.shape[-2:], bool))
        mixed = jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(jnp.where(seen, scores, -jnp.inf)), v)
        x = x + mixed.reshape(x.shape) @ weights["out"]
        gate, up = jnp.split(norm(x, weights["between"]) @ weights["up"], 2, -1)
        return x + (activation(gate) * up) @ weights["down"], None

    def function(params, tokens, labels):
        x, _ = lax.scan(layer, 4 * params["table"][tokens], params["layers"])
        return _results(norm(x, params["after"]) @ params["table"].T, labels)

    shapes = {
        "before": (16,),
        "qkv": (16, 48),
        "out": (16, 16),
        "between": (16,),
        "up": (16, 48),
        "down": (24, 16),
    }
    params = _drawn(dtype, {"table": (20, 16), "after": (16,), "layers": [shapes, shapes]}, 4)
    params["layers"] = jax.tree.map(lambda *each: np.stack(each), *params["layers"])
    tokens = np.random.default_rng(5).integers(20, size=(2, 9), dtype=np.int32)
    return function, (params, jnp.asarray(tokens[:, :-1]), jnp.asarray(tokens[:, 1:]))


MODELS = {"mlp": mlp, "resnet": resnet, "decoder": decoder}
