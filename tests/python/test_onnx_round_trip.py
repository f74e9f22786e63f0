"""An exported network is read back with its gradients, and ONNX Runtime still runs it."""

import ml_dtypes
import numpy as np
import onnx
import onnx.inliner
import pytest
from onnx_cases import disagreements, run_onnxruntime

import halfulp as hu
from halfulp import _core
from halfulp.fuzzing.cases import Case


def exported(tmp_path, function, x, **conventions):
    """`function(tape, x)` gives the output y."""
    tape = hu.Tape(**conventions)
    tape.output(function(tape, tape.input("x", x.shape, x.dtype)), "y")
    tape.seal().save(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model


def slopes(model, x):
    run = hu.load(model).run({"x": x})
    return run.vjp("y", np.ones_like(run["y"]))["x"].ravel().tolist()


def frozen(tape, x):
    with tape.no_grad():
        target = hu.abs(-x)
    return x * target


def with_rules(name, forward, *rules):
    return lambda tape, x: hu.Recipe(name, forward, rules)(*[x] * len(rules))


# The function, and its values and slopes at 0 and 1.25.
CASES = {
    "stop_gradient": (lambda tape, x: x * hu.stop_gradient(x), [0, 1.5625], [0, 1.25]),
    "no_grad": (frozen, [0, 1.5625], [0, 1.25]),
    "no cotangent": (with_rules("times", lambda a, b: a * b, None, False), [0, 1.5625], [0, 1.25]),
    "straight through": (with_rules("through", hu.round, lambda g, x: 3 * g), [0, 1], [3, 3]),
    "relu's name and recipe": (with_rules("relu", hu.relu, lambda g, x: -g), [0, 1.25], [-1, -1]),
    "stop inside a recipe": (
        with_rules("inner", lambda a: a * hu.stop_gradient(a), None),
        [0, 1.5625],
        [0, 1.25],
    ),
    "a norm at the origin": (lambda tape, x: hu.norm(x[:, None], 1), [0, 1.25], [0, 1]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_what_onnx_cannot_say_about_a_gradient_is_kept(tmp_path, name, dtype):
    function, values, expected = CASES[name]
    x = np.array([0, 1.25], dtype)
    model = exported(tmp_path, function, x)
    assert run_onnxruntime(model, {"x": x})["y"].tolist() == values
    assert slopes(model, x) == expected
    hu.load(model).save(tmp_path / "again.onnx")
    assert slopes(tmp_path / "again.onnx", x) == expected


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_stopped_gradient_is_stopped_for_any_reader_and_keeps_every_value(tmp_path, dtype):
    info = ml_dtypes.finfo(dtype)
    x = np.array([-0.0, info.smallest_subnormal, info.tiny * 3, 1 + info.eps, -0.3, info.max, -np.inf], dtype)
    model = exported(tmp_path, lambda tape, x: hu.stop_gradient(x), x)
    plain = onnx.inliner.inline_local_functions(model)
    assert {node.domain for node in plain.graph.node} == {""}
    assert hu.load(plain).run({"x": x})["y"].tobytes() == x.tobytes()
    assert slopes(plain, x) == [0] * len(x)


def test_a_formula_for_a_primitive_has_the_primitives_slope(tmp_path):
    x = np.zeros(1)
    for function, slope in [
        (hu.erf, 2 / np.sqrt(np.pi)),
        (hu.log1p, 1),
        (hu.expm1, 1),
        (hu.asinh, 1),
        (hu.cos, 0),
    ]:
        model = exported(tmp_path, lambda tape, x, function=function: function(x), x)
        assert slopes(model, x) == pytest.approx([slope], 1e-15)


def test_a_tie_in_a_padded_pool_goes_to_the_first(tmp_path):
    x = np.ones((1, 1, 1, 1, 1, 2), np.float32)
    assert slopes(exported(tmp_path, lambda tape, x: hu.max_pool(x, (1, 1, 1, 2)), x), x) == [1, 0]


def test_the_conventions_are_kept(tmp_path):
    x = np.float32([0, -4])
    assert slopes(exported(tmp_path, lambda tape, x: hu.abs(x), x, kinks="jax"), x) == [1, -1]
    branches = exported(
        tmp_path, lambda tape, x: hu.where(x > 0, hu.sqrt(x), 3 * x), x, zero_annihilates=True
    )
    assert slopes(branches, x) == [3, 3]


def test_a_rule_inside_a_rule_is_kept(tmp_path):
    through = hu.Recipe("through", hu.round, [lambda g, x: 3 * g])
    x = np.float32(1.25)
    model = exported(tmp_path, with_rules("outer", hu.floor, lambda g, x: g * through(x)), x)
    tape = hu.load(model).network.reopen()
    tape.output(tape.hessian("y", "x"), "curvature")
    assert tape.seal().run({"x": x})["curvature"] == 3


def test_a_parameter_stays_one_wherever_it_is_used(tmp_path):
    def normalised(tape, x):
        return hu.batch_norm_inference(x, *(tape.parameter(name, np.ones(1, np.float32)) for name in "abcd"))

    model = exported(tmp_path, normalised, np.ones((1, 1, 1), np.float32))
    assert hu.load(model).network.parameter_names == list("abcd")


def test_odd_names_and_deep_graphs_are_read_back(tmp_path):
    names = ["x0", "t/0", "y/0", 'é\n "', "a/0", "/1", "halfulp.erf_1"]

    def chain(tape, x):
        for name in names:
            x = tape.name(hu.stop_gradient(x) + x, name)
        for _ in range(5000):
            x = -x
        return x

    x = np.float32(1)
    model = exported(tmp_path, chain, x)
    run = hu.load(model).run({"x": x})
    assert [run[name] for name in names] == [2, 4, 8, 16, 32, 64, 128]
    assert (run.backward("y")["x"], run_onnxruntime(model, {"x": np.array(x)})["y"]) == (1, 128)


def test_every_generated_network_is_read_back_with_its_gradients(tmp_path):
    for number in range(300):
        case = Case.of(_core.fuzz_case(2, number))
        case.network.save(tmp_path / "model.onnx")
        ours, read = case.network.run(case.inputs), hu.load(tmp_path / "model.onnx").run(case.inputs)
        expected, got = (dict(run.vjp("y", case.cotangent)) | {"y": run["y"]} for run in (ours, read))
        coarsest = max(float(ml_dtypes.finfo(each.dtype).eps) for each in expected.values())
        assert disagreements(got, expected, max(64 * coarsest, 1e-9)) == {}, case.listing()


@pytest.mark.parametrize(
    ("function", "x", "value", "slope"),
    [
        # The f32 nearest to 0.1 is above it.
        (lambda x: hu.thresholded_relu(x, alpha=0.1), 0.1, 0.1, 1),
        # In f32 the slope would be 0.
        (lambda x: hu.leaky_relu(x, 2.0**-160), -(2.0**100), -(2.0**-60), 0),
        # Zero times an infinite slope, through a tensor without elements.
        (lambda x: hu.concat([hu.sqrt(x)[:0], x], 0), 0, 0, np.nan),
        (lambda x: hu.cumprod(hu.sqrt(x), exclusive=True), 0, 1, np.nan),
    ],
)
def test_an_export_keeps_thresholds_tiny_attributes_and_empty_paths(tmp_path, function, x, value, slope):
    x, value = np.array([x], np.float32), np.array([value], np.float32)
    model = exported(tmp_path, lambda tape, x: function(x), x)
    assert hu.load(model).run({"x": x})["y"].tolist() == value.tolist()
    assert run_onnxruntime(model, {"x": x})["y"].tolist() == value.tolist()
    np.testing.assert_array_equal(slopes(model, x), [slope])


def test_an_exported_remainder_is_read_back_as_the_primitive(tmp_path):
    x = np.array([3.5, -2], np.float32)
    model = exported(tmp_path, lambda tape, x: hu.mod(x * x, x - 1), x)
    assert [node.operation for node in hu.load(model).network.nodes if "mod" in node.operation] == ["mod"]
    assert run_onnxruntime(model, {"x": x})["y"].tolist() == [2.25, -2]


def test_an_f64_convolution_is_read_back_with_no_term_for_its_padding(tmp_path):
    weights = np.array([[[np.nan, 2]]])
    model = exported(
        tmp_path, lambda tape, x: hu.conv(x, weights, padding=1, pad_after=0), x := np.array([[[3.0]]])
    )
    assert hu.load(model).run({"x": x})["y"].ravel().tolist() == [6]
    assert slopes(model, x) == [2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: hu.conv(x, [[[300]]], [-60000]),
        lambda x: hu.conv_transpose(x, [[[300]]], [-60000]),
        lambda x: hu.matmul_add(x, x, -60000),
    ],
)
def test_an_f16_product_does_not_overflow_before_its_addend(tmp_path, function):
    x = np.full((2, 1, 1), 300, np.float16)
    model = exported(tmp_path, lambda tape, x: function(x), x)
    assert hu.load(model).run({"x": x})["y"].ravel().tolist() == [30000, 30000]
    assert run_onnxruntime(model, {"x": x})["y"].ravel().tolist() == [30000, 30000]
