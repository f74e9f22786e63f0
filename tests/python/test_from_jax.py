"""`from_jax`: the model is JAX's function, gradients included, or there is an error."""

import collections
import dataclasses
import functools
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax import lax, nn
from jax.ad_checkpoint import checkpoint_name
from jax_cases import CASES, INDICES, X, Y
from jax_models import compiles_quickly  # noqa: F401

import halfulp as hu
from halfulp.xla.jaxpr import import_function, planning


def normal(*shape, dtype="f32", seed=0):
    return hu.array(np.random.default_rng(seed).standard_normal(shape), dtype)


def unchecked(function, inputs):
    """So that it is the test which compares, and XLA compiles nothing."""
    return import_function(function, inputs, is_verified=False)


def operations(model):
    return [node.operation for node in model.network.nodes if node.operands]


def slope(model, inputs, wrt="x"):
    run = model.run(inputs)
    return run.vjp("output", np.ones_like(run["output"]), [wrt])[wrt]


@pytest.mark.parametrize("family", CASES)
def test_values_and_gradients_are_those_of_jax_at_kinks_and_ties_too(family):
    def function(x, y, i):
        leaves = jax.tree.leaves(CASES[family](x, y, i))
        return [jax.random.key_data(each) if "key" in str(each.dtype) else each for each in leaves]

    def with_gradients(x, y, i):
        def floats(x, y):
            results = function(x, y, i)
            return [results[at] for at in seeds], results

        _, pullback, results = jax.vjp(floats, x, y, has_aux=True)
        return results, pullback(list(seeds.values()))

    with jax.enable_x64(True):
        network = unchecked(function, (X, Y, INDICES)).network
        tape, names = network.reopen(), network.output_names
        floats = [at for at, name in enumerate(names) if tape[name].dtype == np.float64]
        seeds = {at: normal(*tape[names[at]].shape, dtype="f64", seed=at) for at in floats}
        values, gradients = jax.jit(with_gradients)(X, Y, INDICES)
    total = hu.add_all([hu.dot(tape[names[at]], seed) for at, seed in seeds.items()])
    run = tape.seal().forward({"x": X, "y": Y, "i": INDICES})
    for name, expected in zip(names, values, strict=True):
        np.testing.assert_allclose(run[name], np.asarray(expected), 1e-12, 1e-13, err_msg=name, strict=True)
    for name, expected in zip("xy", gradients, strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(run.backward(total)[name], expected, 1e-11, 1e-11, err_msg=name)


SAME_OPERATORS = {
    "relu": (nn.relu, F.relu),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.2), lambda x: F.leaky_relu(x, 0.2)),
    "softplus": (nn.softplus, F.softplus),
    "log_sigmoid": (nn.log_sigmoid, F.logsigmoid),
    "silu": (nn.silu, F.silu),
    "mish": (nn.mish, F.mish),
    "elu": (lambda x: nn.elu(x, 0.3), lambda x: F.elu(x, 0.3)),
    "celu": (nn.celu, F.celu),
    "selu": (nn.selu, F.selu),
    "hard_sigmoid": (nn.hard_sigmoid, F.hardsigmoid),
    "hard_swish": (nn.hard_swish, F.hardswish),
    "gelu": (lambda x: nn.gelu(x, approximate=False), F.gelu),
    "gelu_tanh": (nn.gelu, lambda x: F.gelu(x, approximate="tanh")),
    "softmax": (nn.softmax, lambda x: x.softmax(-1)),
    "log_softmax": (lambda x: nn.log_softmax(x, -2), lambda x: x.log_softmax(-2)),
    "logsumexp": (lambda x: nn.logsumexp(x, -1, keepdims=True), lambda x: x.logsumexp(-1, True)),
    "layer_norm": (nn.standardize, lambda x: F.layer_norm(x, [16])),
    "variance": (lambda x: x.var(-1, ddof=1), lambda x: x.var(-1)),
    "standard_deviation": (lambda x: x.std(-1), lambda x: x.std(-1, correction=0)),
    "norm": (lambda x: jnp.linalg.norm(x, axis=-1), lambda x: torch.linalg.vector_norm(x, dim=-1)),
    "mean": (lambda x: x.mean(-1, keepdims=True), lambda x: x.mean(-1, keepdim=True)),
    "sum": (lambda x: x.sum((-2, -1)), lambda x: x.sum((-2, -1))),
    "logaddexp": (lambda x: jnp.logaddexp(x, x), lambda x: torch.logaddexp(x, x)),
    "log2": (jnp.log2, torch.log2),
    "log10": (jnp.log10, torch.log10),
    "sinc": (jnp.sinc, torch.sinc),
    "i0": (jnp.i0, torch.i0),
}


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["plain", "vmap"])
def test_a_function_of_jax_is_one_operation(dtype, transform):
    for name, (function, _) in SAME_OPERATORS.items():
        model = unchecked(transform(function), normal(2, 3, 16, dtype=dtype))
        assert [each for each in operations(model) if each != "reshape"] == [name]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_function_has_the_bits_of_the_same_one_from_pytorch(dtype):
    x = normal(2, 3, 16, dtype=dtype)
    ours = unchecked(lambda x: {name: pair[0](x) for name, pair in SAME_OPERATORS.items()}, x).run(x)
    theirs = hu.from_torch(lambda x: {name: pair[1](x) for name, pair in SAME_OPERATORS.items()}, x).run(x)
    for name in SAME_OPERATORS:
        seed = normal(*ours[name].shape, dtype=dtype)
        assert ours[name].tobytes() == theirs[name].tobytes(), name
        assert ours.vjp(name, seed)["x"].tobytes() == theirs.vjp(name, seed)["x"].tobytes(), name


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("heads", [4, 2])
def test_attention_has_the_bits_of_pytorchs(dtype, heads):
    def theirs(q, k, v):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)

    inputs = tuple(normal(2, 5, count, 6, dtype=dtype, seed=at) for at, count in enumerate([4, heads, heads]))
    ours = unchecked(lambda q, k, v: nn.dot_product_attention(q, k, v, is_causal=True), inputs)
    runs = ours.run(inputs), hu.from_torch(theirs, inputs).run(inputs)
    assert operations(ours).count("attention") == 1
    assert runs[0]["output"].tobytes() == runs[1]["output"].tobytes()
    for name in "qkv":
        assert len({run.vjp("output", inputs[0])[name].tobytes() for run in runs}) == 1


ATTENTIONS = {
    "scaled": lambda q, k, bias, mask: nn.dot_product_attention(q, k, k * k, scale=0.3),
    "masked": lambda q, k, bias, mask: nn.dot_product_attention(q, k, k * k, mask=mask),
    "biased": lambda q, k, bias, mask: nn.dot_product_attention(q, k, k * k, bias, mask, is_causal=True),
    "ragged": lambda q, k, bias, mask: nn.dot_product_attention(
        q, k, k * k, bias[:1, :1], query_seq_lengths=jnp.array([2, 5]), local_window_size=(1, 0)
    ),
    "mapped": lambda q, k, bias, mask: jax.vmap(nn.dot_product_attention)(q, k, k * k, bias),
}


@pytest.mark.parametrize("form", ATTENTIONS)
def test_attention_is_jaxs_with_each_option_and_for_a_query_that_sees_no_key(form):
    mask = np.array(normal(2, 1, 5, 3) > 0)
    mask[:, :, 1] = False
    inputs = normal(2, 5, 4, 6), normal(2, 3, 2, 6, seed=1), normal(2, 4, 5, 3, seed=2), mask
    model, seed = unchecked(ATTENTIONS[form], inputs), normal(2, 5, 4, 6, seed=3)
    function = jax.jit(lambda *floats: ATTENTIONS[form](*floats, mask))
    expected, pullback = jax.vjp(function, *inputs[:3])
    run = model.run(inputs)
    assert operations(model).count("attention") == 1
    np.testing.assert_allclose(run["output"], expected, atol=2e-5)
    for name, gradient in zip(model.input_names, pullback(seed), strict=False):
        np.testing.assert_allclose(run.vjp("output", seed)[name], gradient, atol=2e-5)


def test_a_users_function_is_not_taken_for_jaxs_of_the_same_name():
    @jax.jit
    def silu(x):
        return x * nn.sigmoid(1.702 * x)

    @jax.custom_jvp
    @jax.jit
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda tangent, result, x: tangent)
    x = normal(8)
    np.testing.assert_allclose(hu.from_jax(silu, x).run(x)["output"], x / (1 + np.exp(-1.702 * x)), 1e-6)
    assert slope(hu.from_jax(relu, x), x).tolist() == [1] * 8


@functools.partial(jax.tree_util.register_dataclass, data_fields=["weight", "bias"], meta_fields=["power"])
@dataclasses.dataclass
class Dense:
    weight: jax.Array
    bias: jax.Array | None = None
    power: int = 1

    def __call__(self, x):
        return (x @ self.weight) ** self.power


Pair = collections.namedtuple("Pair", "first second")


def test_pytrees_give_the_names_and_a_run_takes_the_same_form():
    def function(params, batch, *rest, scale=1):
        y = params["layers"][0](batch.first) * rest[0] * scale
        return {"y": y, "aux": [y.sum(), {"same": batch.second}], "none": None}

    x, w = np.ones((1, 2), np.float32), np.ones((2, 1), np.float32)
    model = hu.from_jax(function, ({"layers": [Dense(w)]}, Pair(x, x), np.float32(2)))
    assert model.input_names == ["params.layers.0.weight", "batch.first", "batch.second", "rest_0"]
    assert model.output_names == ["aux.0", "aux.1.same", "y"]
    assert model.run(({"layers": [Dense(3 * w)]}, Pair(x, x), np.float32(5)))["aux.0"] == 30
    assert model.run((w, x, x, np.float32(1)))["aux.0"] == 2
    by_keyword = {"batch": Pair(x, x), "params": {"layers": [Dense(w)]}, "rest_0": np.float32(3)}
    assert pickle.loads(pickle.dumps(model)).run(by_keyword)["aux.0"] == 6
    assert hu.from_jax(lambda x: (x, [-x]), x).output_names == ["output_0", "output_1.0"]
    assert hu.from_jax(lambda x: (x, -x), x, output_names=["a", "b"]).output_names == ["a", "b"]
    with pytest.raises(hu.UsageError, match="static fields"):
        model.run(({"layers": [Dense(w, power=2)]}, Pair(x, x), np.float32(5)))


def test_a_dict_is_the_one_argument_if_it_does_not_fit_as_keywords():
    params = {"a": np.float32(2), "b": np.float32(3)}
    whole = unchecked(lambda params: params["a"] * params["b"], params)
    assert whole.input_names == ["params.a", "params.b"]
    assert whole.run(params)["output"] == whole.run((params,))["output"] == 6
    assert unchecked(lambda b, a: a - b, params).run(params)["output"] == -1


def test_what_is_no_array_is_fixed_and_another_is_refused():
    function = jax.jit(lambda x, axis, scale: x.sum(axis) * scale, static_argnums=1)
    model = hu.from_jax(function, (np.float32(X), 1, 0.5))
    assert model.run((np.float32(Y), 1, 0.5))["output"].tolist() == (Y.sum(1) / 2).tolist()
    assert unchecked(lambda x: x * x, 3.0).run(5)["output"] == 25
    with pytest.raises(hu.UsageError, match="scale is 0.25, but the model was imported for 0.5"):
        model.run((np.float32(Y), 1, 0.25))


def test_a_modules_arrays_are_parameters_and_closed_over_ones_are_copied():
    table = np.arange(2, dtype=np.float32)
    model = hu.from_jax(Dense(jnp.ones((2, 1))), table)
    assert model.network.parameter_names == ["weight"]
    assert slope(model, table, "weight").tolist() == [[0], [1]]
    closure = hu.from_jax(lambda x: x + table, table)
    table += 5
    assert pickle.loads(pickle.dumps(closure)).run(table)["output"].tolist() == [5, 7]


def test_dtypes_are_those_that_jax_computes_in():
    third = np.array([1 / 3])
    assert hu.from_jax(jnp.negative, third).run(third)["output"].tolist() == [-np.float32(1 / 3)]
    with jax.enable_x64(True):
        wide = hu.from_jax(jnp.negative, third)
    assert wide.run(third)["output"].tolist() == [-1 / 3]
    weak = jnp.ones(2, jnp.bfloat16), jnp.asarray(0.1)
    assert hu.from_jax(jnp.multiply, weak).run(weak)["output"].dtype == hu.bf16
    a = normal(4, 4, dtype="f8e4m3fn")
    product = hu.from_jax(lambda a: jnp.dot(a, a, preferred_element_type=np.float32), a).run(a)["output"]
    assert product.tolist() == (a.astype(float) @ a.astype(float)).tolist()
    assert hu.from_jax(jnp.exp, jax.ShapeDtypeStruct((2,), np.float16)).inputs[0].dtype == hu.f16


def test_a_scaled_product_is_rounded_once():
    a, scales = normal(1, 2, 64, dtype="f8e4m3fn"), hu.array([[[1, 4], [0.5, 2]]], "e8m0")
    inputs, scaled = (a, a, scales, scales), a.astype(float) * scales.astype(float).repeat(32, -1)
    product = hu.from_jax(nn.scaled_matmul, inputs).run(inputs)["output"]
    assert product.tolist() == np.float32(scaled @ scaled.mT).tolist()


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_a_random_key_is_an_input(make):
    def dropout(key, x):
        return x * jax.random.bernoulli(jax.random.split(key)[1], 0.5, x.shape)

    inputs = make(7), normal(40)
    run = hu.from_jax(dropout, (make(0), inputs[1])).run(inputs)
    assert run["output"].tolist() == jax.jit(dropout)(*inputs).tolist()


def test_named_scopes_and_checkpoint_names_name_values():
    def function(x):
        for _ in range(2):
            with jax.named_scope("block"):
                x = checkpoint_name(x + 1, "sum") * 2
            x = -x
        return x

    run = unchecked(function, np.float32(1)).run(np.float32(1))
    assert [run[name] for name in ("sum", "block", "sum@1", "block@1")] == [2, 4, -3, -6]


def halvings(x):
    return lax.while_loop(lambda each: each[0] > 1, lambda each: (each[0] / 2, each[1] + 1), (x, 0))[1]


def test_a_loop_that_depends_on_values_is_followed_for_each_run(tmp_path):
    model = hu.from_jax(halvings, np.float32(8))
    assert [model.run(np.float32(x))["output"] for x in (8, 100, 0, 7)] == [3, 7, 0, 3]
    rows = np.float32([1, 9, 4])
    assert unchecked(jax.vmap(halvings), rows).run(4 * rows)["output"].tolist() == [2, 6, 4]
    model.save(tmp_path / "loop.halfulp")
    for kept in (hu.load(tmp_path / "loop.halfulp"), pickle.loads(pickle.dumps(model))):
        assert kept.run(np.float32(7))["output"] == 3
        with pytest.raises(hu.RangeError, match="the loop at test_from_jax.py.*imported for other values"):
            kept.run(np.float32(100))


def test_a_saved_model_holds_every_branch():
    model = hu.from_jax(lambda x: lax.cond(x > 0, jnp.sqrt, lambda x: 3 * x, x), np.float32(4))
    kept = pickle.loads(pickle.dumps(model))
    assert [(kept.run(x)["output"], slope(kept, x)) for x in np.float32([4, -4])] == [(2, 0.25), (-12, 3)]


def test_a_loop_in_a_branch_that_is_not_taken_need_not_end():
    model = unchecked(lambda x: lax.cond(x < np.inf, halvings, lambda x: -1, x), np.float32(np.inf))
    assert [model.run(np.float32(x))["output"] for x in (np.inf, 4)] == [-1, 2]


def with_backward(backward, forward=lambda x: x * x):
    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (forward(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return square


def test_a_custom_rule_is_honoured_to_the_second_order():
    @jax.custom_jvp
    def odd(x):
        return x * x

    odd.defjvp(lambda primals, tangents: (odd(*primals), odd(*primals) * primals[0] * tangents[0]))
    clipped, x = with_backward(lambda x, cotangent: jnp.clip(2 * x * cotangent, -1, 1)), np.float32([0.25, 3])
    assert slope(hu.from_jax(clipped, x), x).tolist() == [0.5, 1]
    assert slope(hu.from_jax(lambda x: lax.map(jax.jit(clipped), x), x), x).tolist() == [0.5, 1]
    tape = hu.from_jax(odd, x[1]).network.reopen()
    second = tape.hessian("output", "x")
    assert tape.seal().forward({"x": x[1]})[second] == jax.grad(jax.grad(odd))(x[1]) == 90


def test_a_rule_that_cannot_be_followed_refuses_only_its_gradient():
    opaque = with_backward(lambda x, cotangent: jax.pure_callback(np.negative, x, cotangent))
    inputs = np.float32([3]), np.float32([2])
    model = hu.from_jax(lambda x, y: opaque(x) * y, inputs)
    assert (model.run(inputs)["output"], slope(model, inputs, "y")) == (18, 9)
    with pytest.raises(hu.UnsupportedError, match="custom_vjp of <lambda>.*pure_callback"):
        slope(model, inputs)


def test_a_rule_gives_no_gradient_by_what_its_function_closes_over():
    def function(x, y):
        scaled = jax.custom_vjp(lambda x: x * y)
        scaled.defvjp(lambda x: (x * y, None), lambda _, cotangent: (cotangent,))
        return scaled(x)

    inputs = np.float32(3), np.float32(2)
    with pytest.raises(hu.UnsupportedError, match="closes over"):
        slope(hu.from_jax(function, inputs), inputs, "y")


def test_a_rule_whose_forward_is_another_function_is_refused():
    with pytest.raises(hu.UnsupportedError, match="custom_vjp of <lambda>.*computes other values"):
        hu.from_jax(with_backward(lambda x, cotangent: cotangent, lambda x: x * x + 1), normal(4))


def test_unsupported_primitives_are_listed_all_at_once():
    def function(x):
        jax.debug.print("{}", jnp.linalg.qr(x))
        inside = lax.cond(x[0, 0] > 0, lambda: lax.igamma(x, x), lambda: x)
        return jnp.linalg.eigvalsh(x), inside, jnp.fft.rfft(x).real

    with pytest.raises(hu.UnsupportedError) as refusal:
        hu.from_jax(function, normal(2, 2))
    assert all(f"{name} at test_from_jax.py:" in str(refusal.value) for name in ("eigh", "igamma", "fft"))
    assert "qr" not in str(refusal.value)


@pytest.mark.parametrize(
    ("function", "inputs", "error", "message"),
    [
        (3, X, hu.DTypeError, "takes a function"),
        (jnp.exp, None, hu.UsageError, "needs example inputs"),
        (jnp.negative, X + 1j, hu.UnsupportedError, "complex64"),
        (jnp.exp, np.array(["text"]), hu.DTypeError, "cannot take the example inputs"),
        (jnp.exp, {1: X, "a": X}, hu.DTypeError, "cannot take the example inputs"),
        (lambda x: None, X, hu.UnsupportedError, "returns no array"),
        (lambda x: x @ x, X, hu.UnsupportedError, r"test_from_jax.py:\d+: TypeError: dot_general"),
        (lambda x: x if x.sum() > 0 else -x, X, hu.UnsupportedError, "lax.cond"),
        (lambda x: x * np.random.random(), X, hu.UnsupportedError, "another when it is traced again"),
        (lambda x: x * jax.random.uniform(jax.random.key(0, impl="rbg")), X, hu.UnsupportedError, "key<rbg>"),
    ],
)
def test_bad_input_is_refused_with_its_cause(function, inputs, error, message):
    with pytest.raises(error, match=message):
        hu.from_jax(function, inputs)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("rule", "message"),
    [(hu.sin, "gives"), (lambda x: hu.stop_gradient(hu.tanh(x) - x) + x, "has the gradient")],
)
def test_the_check_on_the_examples_names_a_primitive_that_is_imported_wrongly(
    monkeypatch, dtype, rule, message
):
    monkeypatch.setitem(planning.RULES, "tanh", lambda call, x, **_: rule(x))
    with pytest.raises(hu.UnsupportedError, match=f"tanh at test_from_jax.py:\\d+ {message}"):
        hu.from_jax(lambda x: jnp.tanh(x * 2) + 1, normal(16, dtype=dtype))


def test_magnified_rounding_and_flushed_subnormals_refuse_nothing():
    def chaos(x):
        return lax.fori_loop(0, 40, lambda _, x: 3.9 * jnp.sin(x * 3), x), x * 1e-39 > 0, x.cumsum()

    for dtype in ("f32", "bf16"):
        assert hu.from_jax(chaos, abs(normal(600, dtype=dtype))).output_names


def test_jax_is_not_imported_for_those_who_do_not_use_it():
    script = """if True:
        import sys, numpy, halfulp
        halfulp.testing.assert_correct(numpy.negative, halfulp.neg, numpy.ones(3), probes=True)
        assert "jax" not in sys.modules
        sys.modules["jax"] = None
        halfulp.from_jax(abs, numpy.ones(3))"""
    folder = Path(hu.__file__).parents[1]
    result = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert "pip install 'halfulp[jax]'" in result.stderr
