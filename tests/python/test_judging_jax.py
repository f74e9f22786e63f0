"""`check` and `assert_correct` with JAX functions: whole models, custom rules and Pallas kernels."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax, nn
from jax.experimental import pallas as pl
from jax_models import MODELS, compiles_quickly  # noqa: F401

import halfulp as hu
from halfulp.testing import ProbeFailure, assert_correct
from halfulp.xla.jaxpr import import_function

DTYPES = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def normal(*shape, dtype="float32", seed=0):
    return jax.device_put(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def by_both_routes(function, inputs):
    return hu.from_jax(function, inputs), hu.load(
        bytes(jax.export.export(jax.jit(function))(*inputs).serialize())
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_the_float64_values_and_gradients_of_jax_by_both_routes(name):
    def with_gradients(params, *batch):
        return function(params, *batch), jax.grad(lambda params: function(params, *batch)["loss"])(params)

    with jax.enable_x64(True):
        function, inputs = MODELS[name](np.float64)
        values, gradients = jax.device_get(jax.jit(with_gradients)(*inputs))
        models = by_both_routes(function, inputs)
    for model in models:
        run = model.run(tuple(jax.tree.leaves(inputs)))
        found = run.backward("loss")
        for key, expected in values.items():
            np.testing.assert_allclose(run[key], expected, 1e-12, 1e-13)
        for key, expected in zip(model.input_names, jax.tree.leaves(gradients), strict=False):
            np.testing.assert_allclose(found[key], expected, 1e-10, 1e-13)


@DTYPES
@pytest.mark.parametrize("name", MODELS)
def test_a_model_passes_against_jax_by_both_routes_and_a_planted_fault_does_not(name, dtype):
    function, inputs = MODELS[name](dtype)
    report = hu.check(function, inputs, against="jax", grad="loss")
    assert report.verdict == "ok", report
    assert sum(each.name.startswith("grad/params.") for each in report.findings) == len(
        jax.tree.leaves(inputs[0])
    )
    exported = hu.load(bytes(jax.export.export(jax.jit(function))(*inputs).serialize()))
    report = hu.check(
        exported,
        tuple(jax.tree.leaves(inputs)),
        against=jax.jit(lambda *leaves: function(*jax.tree.unflatten(jax.tree.structure(inputs), leaves))),
        grad="loss",
    )
    assert report.verdict == "ok", report
    faulty, _ = MODELS[name](dtype, activation=lambda x: nn.leaky_relu(x, 0.25))
    assert hu.check(function, inputs, against=faulty, diagnose=False).verdict == "wrong"


def test_the_gradient_of_a_bias_may_be_summed_in_bf16_as_xla_does_but_no_worse():
    inputs, seed = (
        (normal(4096, 32, dtype="bfloat16"), normal(32, dtype="bfloat16")),
        normal(4096, 32, seed=1),
    )
    check = functools.partial(hu.check, lambda x, bias: x + bias, inputs, grad="output", cotangent=seed)
    assert check(against="jax")
    assert check(against="jax", precision="fused").first_bad == "grad/bias"
    in_turn = functools.reduce(np.add, hu.array(seed, "bf16"))
    assert check(against={"grad/bias": in_turn}).first_bad == "grad/bias"


def test_a_sum_that_a_program_asks_for_in_bf16_may_be_taken_in_bf16_but_that_of_jnp_may_not():
    def column_sums(terms):
        return lax.reduce_sum(terms, [0])

    terms, bias = normal(4096, 32, dtype="bfloat16"), normal(32, dtype="bfloat16", seed=1)
    rows = np.asarray(terms)
    in_turn, in_blocks = functools.reduce(np.add, rows), rows
    while len(in_blocks) > 1:
        blocks = in_blocks.reshape(-1, min(32, len(in_blocks)), 32)
        in_blocks = functools.reduce(np.add, blocks.swapaxes(0, 1))
    for model in by_both_routes(column_sums, (terms,)):
        check = functools.partial(hu.check, model, terms, diagnose=False)
        assert model.run(terms)["output"].tolist() == hu.array(rows.astype(float).sum(0), "bf16").tolist()
        assert check(against={"output": in_blocks[0]})
        assert check(against={"output": in_blocks[0]}, precision="fused").verdict.is_fault
        assert check(against={"output": in_turn}).verdict.is_fault
    assert hu.check(lambda terms: terms.sum(0), terms, against={"output": in_blocks[0]}).verdict.is_fault
    carried = hu.load(jax.export.export(jax.jit(lambda x, bias: x + bias))(terms, bias))
    assert hu.check(carried, (terms, bias), {"grad/bias": in_blocks[0]}, grad="output", cotangent=terms)


def test_the_formulas_of_jax_nn_pass_in_bf16_and_a_gradient_that_is_3_percent_off_does_not():
    names = "elu selu celu softplus log_sigmoid sigmoid hard_silu softmax log_softmax".split()
    functions = {name: getattr(nn, name) for name in names}
    functions |= {"expm1": jnp.expm1, "logaddexp": lambda x: jnp.logaddexp(x, 2), "power": lambda x: x**5}
    x, seed = 3 * normal(4, 512, dtype="bfloat16"), normal(4, 512, dtype="bfloat16", seed=1)

    def with_gradients(x, seed):
        pairs = {name: jax.vjp(each, x) for name, each in functions.items()}
        return {name: {"output": y, "grad/x": pullback(seed)[0]} for name, (y, pullback) in pairs.items()}

    for name, theirs in jax.device_get(jax.jit(with_gradients)(x, seed)).items():
        function = functools.partial(lambda inner, x: inner(x), functions[name])
        model = import_function(function, x, is_verified=False)
        check = functools.partial(hu.check, model, x, grad="output", cotangent=seed, diagnose=False)
        assert (report := check(against=theirs)), (name, report)
        faulty = hu.array(theirs["grad/x"].astype(float) * 1.03, "bf16")
        assert check(against={"grad/x": faulty}).verdict.is_fault, name


def rms_norm(x, weight):
    wide = x.astype(np.float32)
    return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6) * weight).astype(x.dtype)


def custom_norm(projection=1.0, primal=rms_norm, forward=rms_norm):
    def backward(saved, cotangent):
        x, weight, cotangent = (each.astype(np.float32) for each in (*saved, cotangent))
        scale = lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
        unit, flow = x * scale, cotangent * weight
        by_x = scale * (flow - projection * unit * jnp.mean(flow * unit, -1, keepdims=True))
        return by_x.astype(saved[0].dtype), (cotangent * unit).sum(0).astype(saved[0].dtype)

    norm = jax.custom_vjp(jax.jit(primal))
    norm.defvjp(jax.jit(lambda x, weight: (forward(x, weight), (x, weight))), jax.jit(backward))
    return norm


@DTYPES
def test_a_custom_vjp_is_judged_by_plain_jax_and_by_its_own_forward(dtype):
    inputs, seed = (normal(16, 32, dtype=dtype), normal(32, dtype=dtype, seed=1)), normal(16, 32, seed=2)
    check = functools.partial(hu.check, inputs=inputs, grad="output", cotangent=seed)
    honest, faulty = custom_norm(), custom_norm(projection=0.5)
    assert len(assert_correct(honest, rms_norm, inputs, precision="fused").findings) == 3
    assert check(rms_norm, against=honest) and check(honest, against="jax")
    assert check(rms_norm, against=faulty).first_bad == check(faulty, against="jax").first_bad == "grad/x"
    for reference in (rms_norm, faulty, lambda x, weight: faulty(x, weight)):
        with pytest.raises(AssertionError, match='first bad tensor is "grad/input_0"'):
            assert_correct(faulty, reference, inputs)


@pytest.mark.parametrize("which", ["primal", "forward"])
def test_both_forward_functions_of_a_custom_vjp_are_judged(which):
    faulty = custom_norm(**{which: lambda x, weight: rms_norm(x, weight) * 1.001})
    inputs = normal(4, 8), normal(8)
    assert hu.check(rms_norm, inputs, against=faulty, grad="output", cotangent=1).first_bad == "output"


def test_a_rule_that_only_the_reference_has_is_believed():
    rounded = jax.custom_jvp(jnp.floor)
    rounded.defjvps(lambda tangent, result, x: tangent)
    x = normal(8)
    assert_correct(lambda x: x + lax.stop_gradient(jnp.floor(x) - x), rounded, x)
    assert hu.check(rounded, x, against="jax", grad="output", cotangent=1).first_bad == "grad/x"


def test_the_rules_of_jax_itself_are_believed():
    def function(x):
        return jax.scipy.special.xlogy(x, x + 1) + nn.relu6(x) + jnp.logaddexp2(x, x)

    assert hu.check(function, jnp.array([0.0, 6, 1]), against="jax", grad="output", cotangent=1)


def pallas_matmul(accumulator=np.float32, masks=True):
    """In tiles of 8 along the sum. Past the end of an array, a tile holds NaN."""

    @jax.jit
    def product(a, b):
        def kernel(a_tile, b_tile, total):
            step = pl.program_id(0)
            inside = step * 8 + jnp.arange(8) < (a.shape[1] if masks else 2**20)
            left, right = jnp.where(inside, a_tile[...], 0), jnp.where(inside[:, None], b_tile[...], 0)
            part = jnp.dot(left, right, preferred_element_type=np.float32)
            total[...] = (jnp.where(step == 0, 0, total[...]) + part).astype(accumulator)

        (rows, inner), columns = a.shape, b.shape[1]
        tiles = [pl.BlockSpec((rows, 8), lambda k: (0, k)), pl.BlockSpec((8, columns), lambda k: (k, 0))]
        result = jax.ShapeDtypeStruct((rows, columns), accumulator)
        call = pl.pallas_call(kernel, result, grid=(pl.cdiv(inner, 8),), in_specs=tiles, interpret=True)
        return call(a, b).astype(a.dtype)

    return product


@DTYPES
def test_a_pallas_kernel_is_judged_by_plain_jax(dtype):
    inputs, honest = (normal(16, 512, dtype=dtype), normal(512, 16, dtype=dtype, seed=1)), pallas_matmul()
    report = assert_correct(honest, jnp.matmul, inputs)
    assert "Only values were judged: JAX cannot differentiate the pallas_call" in report.text()
    assert hu.check(jnp.matmul, inputs, against=honest)
    assert hu.check(jnp.matmul, inputs, against=pallas_matmul(jnp.bfloat16)).verdict.is_fault
    with pytest.raises(AssertionError, match="has no custom_vjp"):
        assert_correct(honest, jnp.matmul, inputs, gradients=True)
    with pytest.raises(hu.UnsupportedError, match="pallas_call at .* with a reference in plain JAX"):
        hu.check(honest, inputs, against="jax")


@pytest.mark.parametrize(
    ("dtype", "probes"), [("float32", ["repeat", "unread"]), ("bfloat16", ["whole-numbers", "ragged"])]
)
def test_a_pallas_kernel_with_a_rule_is_probed(dtype, probes):
    def with_rule(product, swaps=False):
        matmul = jax.custom_vjp(product)
        matmul.defvjp(
            lambda a, b: (product(a, b), (a, b)),
            lambda saved, g: (product(g.T if swaps else g, saved[1].T), product(saved[0].T, g)),
        )
        return matmul

    inputs = normal(8, 8, dtype=dtype), normal(8, 8, dtype=dtype, seed=1)
    report = assert_correct(with_rule(pallas_matmul()), jnp.matmul, inputs, probes=probes)
    assert set(probes) == {each.probe for each in report.probes if each.status == "passed"}
    with pytest.raises(AssertionError, match="grad/input_0"):
        assert_correct(with_rule(pallas_matmul(), swaps=True), jnp.matmul, inputs)
    with pytest.raises(ProbeFailure, match="5 for 8"):
        assert_correct(pallas_matmul(masks=False), jnp.matmul, inputs, gradients=False, probes="ragged")


def blocks(x, w, fault=0):
    for at in range(3):
        with jax.named_scope(f"block_{at}"):
            x = x + jnp.tanh(x @ w / 4) * (1 + fault * (at == 1))
    return (x * x).mean()


@DTYPES
def test_a_fault_is_placed_in_its_named_scope(dtype):
    inputs = normal(32, 16, dtype=dtype), normal(16, 16, dtype=dtype, seed=1)
    report = hu.check(blocks, inputs, against="jax", grad="output")
    assert report and "grad/block_1" in report
    assert hu.check(blocks, inputs, against=functools.partial(blocks, fault=0.1)).first_bad == "block_1"


@functools.partial(jax.tree_util.register_dataclass, data_fields=["weight"], meta_fields=["doubles"])
@dataclasses.dataclass
class Scale:
    weight: jax.Array
    doubles: bool = False

    def __call__(self, x):
        return x * (2 * self.weight - lax.stop_gradient(self.weight) if self.doubles else self.weight)


def test_the_arrays_of_a_pytree_have_gradients_as_a_function_and_as_an_argument():
    x, honest, faulty = normal(4), Scale(normal(4, seed=1)), Scale(normal(4, seed=1), True)
    assert "grad/weight" in assert_correct(honest, honest, x)
    with pytest.raises(AssertionError, match="grad/weight"):
        assert_correct(faulty, honest, x)
    with pytest.raises(AssertionError, match="grad/input_0_weight"):
        assert_correct(lambda module, x: module(x), lambda module, x: module.weight * x, (faulty, x))
    assert hu.check(honest, x, against=faulty, grad="output", cotangent=1).first_bad == "grad/weight"
    assert "differ in the weight 'weight'" in hu.check(honest, x, against=Scale(x)).text()


def test_a_function_is_read_in_its_own_framework_whatever_the_arrays():
    x = np.asarray(normal(6))
    assert hu.check(nn.gelu, x, against="jax") and hu.check(nn.gelu, x, against={"output": nn.gelu(x)})
    assert hu.check(torch.sin, x, against="jax") and hu.check(
        torch.sin, jnp.array(x), against={"output": np.sin(x)}
    )
    assert_correct(np.sin, jnp.sin, x.astype(np.float64))
    assert_correct(torch.sin, jnp.sin, torch.tensor(x))
    assert_correct(jnp.sin, torch.sin, jnp.array(x))
    with pytest.raises(AssertionError, match="grad/input_0"):
        assert_correct(lambda x: jnp.sin(lax.stop_gradient(x)), jnp.sin, x)


def test_another_function_takes_the_arguments_and_a_backend_takes_a_job():
    x = normal(6)
    model = hu.from_jax(jnp.sin, x)
    assert hu.check(model, -x, against=lambda angle: -jnp.sin(-angle))
    assert hu.check(model, x, against=lambda job: {"output": np.sin(job.feeds["x"])})
    assert hu.check(jnp.sin, x, against=lambda x: jnp.sin(x)[:3]).verdict == "wrong"
    assert not hu.check(lambda x: (x + 1, x + 2), x, against=lambda x: x + 1)
    with pytest.raises(hu.BackendError, match="jax failed: TypeError"):
        hu.check(jnp.sin, x, against=lambda x, y: x)


def test_a_key_that_both_functions_give_is_paired_by_name_though_another_differs():
    check = functools.partial(hu.check, lambda x: {"a": x + 1, "b": 2 * x}, normal(6))
    assert check(against=lambda x: {"b": 2 * x, "c": x + 1})
    assert check(against=lambda x: {"b": x + 1, "c": 2 * x}).verdict == "wrong"


def test_a_loaded_program_judges_a_plain_function_and_its_own_export():
    def function(x, y):
        return x * y

    inputs = normal(6), normal(6, seed=1)
    exported = jax.export.export(jax.jit(function))(*inputs)
    model = hu.load(jax.jit(function).lower(*inputs).compiler_ir())
    assert hu.check(model, inputs, against=function) and hu.check(exported, inputs, against=exported.call)
    assert not hu.check(model, inputs, against=lambda x, y: x + y)
    with pytest.raises(hu.DTypeError, match="give code to from_torch or from_jax"):
        hu.load(jax.jit(function))


def test_a_model_is_the_reference_for_nested_arguments_and_results_in_any_order():
    def function(params):
        return {"z": [params["b"] - params["a"]], "y": [2 * params["a"]]}

    params = {"b": normal(4), "a": normal(4, seed=1)}
    assert_correct(function, hu.from_jax(function, (params,)), (params,))


def test_a_kernel_may_donate_its_argument_and_the_callers_array_stays():
    x = normal(4)
    assert_correct(jax.jit(lambda x: -x, donate_argnums=0), jnp.negative, x)
    assert x.tolist() == normal(4).tolist()
