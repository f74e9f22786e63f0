"""StableHLO in each of its forms, from programs that JAX exports here."""

import collections
import functools
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jax_models
import numpy as np
import pytest
from jax import export, lax
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import halfulp as hu
from halfulp.command import main

NATIVE = os.environ.get("HALFULP", Path(__file__).parents[2] / "build" / "halfulp")
NETWORKS = [jax_models.mlp, jax_models.resnet, jax_models.decoder]
X = np.array([[-2, 0, 0.5], [1, -0.25, 3]], np.float32)


def exported(function, *arguments, vjp_order=0, **options):
    return bytes(export.export(jax.jit(function), **options)(*arguments).serialize(vjp_order))


def text_of(function, *arguments, **options):
    return jax.jit(function).lower(*arguments).as_text(**options)


def module(body, arguments="%x: tensor<2x3xf32>", result="tensor<2x3xf32>", rest=""):
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n{rest}"


def operations(network):
    return collections.Counter(node.operation for node in network.nodes)


def slopes(model, x):
    run = model.run(x)
    return run.vjp("output", np.ones_like(run["output"]))[model.input_names[0]]


@functools.cache
def by_jax(network, dtype):
    """The function, its arguments, and its results and gradients by name."""
    with jax.enable_x64(dtype == "float64"):
        function, arguments = network(dtype)
        differentiated = jax.grad(lambda *given: ((out := function(*given))["loss"], out), has_aux=True)
        options = {"xla_backend_optimization_level": 0} if dtype == "float64" else None
        gradients, results = jax.jit(differentiated, compiler_options=options)(*arguments)
    for path, gradient in jax.tree.leaves_with_path(gradients):
        results[f"grad/params.{jax.tree_util.keystr(path, simple=True, separator='.')}"] = gradient
    return function, arguments, {name: np.asarray(each) for name, each in results.items()}


@pytest.mark.parametrize("vjp_order", [0, 1])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_has_the_f64_values_and_gradients_of_jax(network, vjp_order):
    function, arguments, expected = by_jax(network, "float64")
    with jax.enable_x64():
        model = hu.load(exported(function, *arguments, vjp_order=vjp_order))
    run = model.run(arguments)
    found = run.outputs | {f"grad/{name}": each for name, each in run.backward("loss").items()}
    for name, wanted in expected.items():
        np.testing.assert_allclose(found[name], wanted, rtol=1e-10, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_network_passes_check_against_jax(network, dtype):
    function, arguments, theirs = by_jax(network, dtype)
    report = hu.check(hu.load(jax.jit(function).lower(*arguments)), arguments, against=theirs, grad="loss")
    assert report.passed, report


@pytest.mark.parametrize("vjp_order", [0, 1])
def test_check_finds_a_gradient_that_is_one_percent_off(vjp_order):
    function, arguments, theirs = by_jax(jax_models.mlp, "float32")
    model = hu.load(exported(function, *arguments, vjp_order=vjp_order))
    assert hu.check(model, arguments, against=theirs, grad="loss").passed
    faulty = theirs | {"grad/params.1.w": theirs["grad/params.1.w"] * np.float32(1.01)}
    assert (
        hu.check(model, arguments, against=faulty, grad="loss")["grad/params.1.w"].verdict == hu.Verdict.wrong
    )


def test_products_of_bf16_in_f32_pass_check_with_their_gradients():
    def function(q, k, v):
        return (jax.nn.dot_product_attention(q, k, v).astype(jnp.float32) ** 2).sum()

    arguments = tuple(np.random.default_rng(0).standard_normal((3, 1, 8, 2, 16)).astype(hu.bf16))
    value, gradients = jax.jit(jax.value_and_grad(function, (0, 1, 2)))(*arguments)
    theirs = {"output": value} | {f"grad/{name}": each for name, each in zip("qkv", gradients, strict=True)}
    model = hu.load(jax.jit(function).lower(*arguments))
    assert operations(model.network)["scaled_matmul"] > 0
    assert hu.check(model, arguments, against=theirs, grad="output")
    assert not hu.check(model, arguments, against=theirs | {"grad/v": gradients[2] * 1.1}, grad="output")


def test_products_and_functions_outside_loops_have_names_unless_a_vjp_hides_their_gradients():
    def function(x):
        hidden = jax.nn.relu(x @ x.T) @ x
        return lax.fori_loop(0, 2, lambda _, y: y @ y.T @ y, hidden).sum()

    model = hu.load(text_of(function, X))
    assert set(model.network.names) == {"arg0", "dot_general", "relu", "dot_general@1", "output"}
    assert hu.check(model, X, against={"dot_general": X @ X.T, "relu": X @ X.T}).first_bad == "relu"
    assert "grad/relu" in hu.check(model, X, against="jax", grad="output")
    assert set(hu.load(exported(function, X, vjp_order=1)).network.names) == {"x", "output"}


def layer(params, x):
    return {"y": jnp.tanh(x @ params["w"][0] + np.arange(2, dtype=np.float32)), "x": x}


ARGUMENTS = ({"w": [X.T]}, X)


def bytecode():
    with make_ir_context():
        file = io.BytesIO()
        ir.Module.parse(text_of(layer, *ARGUMENTS, debug_info=True)).operation.write_bytecode(file)
    return file.getvalue()


def generic_text():
    with make_ir_context():
        return ir.Module.parse(text_of(layer, *ARGUMENTS)).operation.get_asm(print_generic_op_form=True)


def versioned_text():
    with make_ir_context():
        return str(ir.Module.parse(portable("1.0.0")))


def portable(version):
    return stablehlo.serialize_portable_artifact_str(text_of(layer, *ARGUMENTS, debug_info=True), version)


#: Each with whether it has the names of the arguments.
FORMS = {
    "text": (lambda: text_of(layer, *ARGUMENTS).encode(), False),
    "locations": (lambda: text_of(layer, *ARGUMENTS, debug_info=True).encode(), True),
    "BOM and CRLF": (
        lambda: ("// é\n" + text_of(layer, *ARGUMENTS)).replace("\n", "\r\n").encode("utf-8-sig"),
        False,
    ),
    "UTF-16": (lambda: text_of(layer, *ARGUMENTS, debug_info=True).encode("utf-16"), True),
    "generic": (lambda: generic_text().encode(), False),
    "VHLO text": (lambda: versioned_text().encode(), False),
    "bytecode": (bytecode, True),
    "portable": (lambda: portable("1.0.0"), True),
    "export": (lambda: exported(layer, *ARGUMENTS), True),
    "platforms": (lambda: exported(layer, *ARGUMENTS, platforms=["tpu", "cpu"]), True),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_told_by_its_content_and_gives_the_same_bits(form, tmp_path):
    content, has_names = FORMS[form]
    (path := tmp_path / "program.onnx").write_bytes(content())
    model = pickle.loads(pickle.dumps(hu.load(path)))
    assert model.input_names == (["params.w.0", "x"] if has_names else ["arg0", "arg1"])
    assert model.output_names == (["output.x", "y"] if has_names else ["x", "y"])
    tape = hu.Tape()
    tape.output(hu.tanh(tape.constant(X) @ X.T + np.arange(2, dtype=np.float32)), "y")
    assert model.run(ARGUMENTS)["y"].tobytes() == tape.seal().run()["y"].tobytes()


def test_an_export_keeps_unused_arguments_and_needs_no_registered_classes():
    state = collections.namedtuple("State", "scale shift")
    export.register_namedtuple_serialization(state, serialized_name="tests.OnlyHere")
    arguments = (state(X, X + 1), {"unused": X}, X)
    content = exported(lambda s, extra, x: state(s.scale * x, s.shift), *arguments)
    model = hu.load(content.replace(b"tests.OnlyHere", b"tests.Stranger"))
    assert (model.input_names, model.output_names) == (
        ["s.scale", "s.shift", "arg1.unused", "x"],
        ["scale", "shift"],
    )
    np.testing.assert_array_equal(model.run(arguments)["scale"], X * X)
    np.testing.assert_array_equal(model.run({"s": arguments[0], "arg1.unused": X, "x": X})["shift"], X + 1)


def test_nested_arguments_with_other_keys_are_refused():
    with pytest.raises(hu.UsageError, match=r"which are \['params.w.0', 'x'\]"):
        hu.load(exported(layer, *ARGUMENTS)).run(({"v": [X.T]}, X))


def test_dynamic_shapes_are_bound_for_each_input_and_their_constraints_hold():
    def function(x, y):
        return (
            jnp.cumsum(jnp.concatenate([x, y]).reshape(-1)[1:]) * jnp.arange(x.size + y.size - 1) + x.mean()
        )

    shapes = export.symbolic_args_specs((X, X), ("batch, 3", "batch, 3"))
    model = hu.load(exported(function, *shapes, vjp_order=1))
    assert model.inputs[0].shape == ("batch", 3)
    for x in (X, np.tile(X, (2, 1))):
        np.testing.assert_allclose(model.run((x, x))["output"], function(x, x), rtol=1e-6)
    np.testing.assert_allclose(slopes(model, (X, X)), jax.grad(lambda x: function(x, X).sum())(X), rtol=1e-6)
    with pytest.raises(hu.ShapeError, match="polymorphic shapes"):
        model.run((X, X[:1]))
    with pytest.raises(hu.UsageError, match="or an extent for 'batch'"):
        model.bind()
    assert hu.load(exported(function, *shapes), dimensions={"batch": 5}).network.node("output").shape == (29,)


def halved_until_small(x):
    x = lax.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x)
    return lax.cond(x.sum() > 0, jnp.sqrt, jnp.negative, abs(x) * jnp.sign(x.sum()))


def test_loops_and_branches_follow_each_input_and_a_bound_network_refuses_others(tmp_path):
    model = hu.load(text_of(halved_until_small, X))
    for x in (X, -X * 100, X / 10):
        np.testing.assert_allclose(model.run(x)["output"], halved_until_small(x), rtol=1e-6)
    model.save(tmp_path / "bound.halfulp", X)
    saved = hu.load(tmp_path / "bound.halfulp")
    np.testing.assert_allclose(saved.run(X * 1.1)["output"], halved_until_small(X * 1.1), rtol=1e-6)
    with pytest.raises(hu.RangeError, match="stablehlo.while.*imported for other values"):
        saved.run(X * 100, outputs="output")
    with pytest.raises(hu.UsageError, match="decide a shape or a branch"):
        model.bind()


def test_a_scan_holds_no_copy_of_its_stacks_for_each_turn():
    def function(xs):
        return lax.scan(lambda total, x: (total + x, total * x), xs[0], xs)[1]

    xs = np.random.default_rng(0).standard_normal((100, 7)).astype(np.float32)
    model = hu.load(text_of(function, xs))
    assert sum(node.shape == xs.shape for node in model.network.nodes) < 5
    np.testing.assert_allclose(slopes(model, xs), jax.grad(lambda xs: function(xs).sum())(xs), atol=1e-4)


def test_a_gather_of_rows_has_one_index_for_each_row_and_inputs_can_be_sampled():
    model = hu.load(
        text_of(lambda table, ids: table[ids], np.ones((50, 64), np.float32), np.ones(7, np.int32))
    )
    computed = [
        node for node in model.network.nodes if node.dtype.kind == "i" and node.operation != "broadcast"
    ]
    assert max(np.prod(node.shape) for node in computed) == 7
    assert 1 < hu.sample_inputs(model)["arg1"].max() < 50


@jax.custom_vjp
def doubled_slope(x):
    return jnp.sin(x)


doubled_slope.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (2 * g * jnp.cos(x),))


def test_a_carried_vjp_is_honoured_to_its_order_and_refused_beyond():
    def function(x):
        return (doubled_slope(x) * lax.stop_gradient(x)).sum()

    def curvature(order):
        tape = hu.load(exported(function, X, vjp_order=order)).network.reopen()
        tape.output(tape.hvp("output", "x", tape.constant(np.ones_like(X)))["x"], "curvature")
        return tape.seal().run({"x": X})["curvature"]

    np.testing.assert_allclose(
        slopes(hu.load(export.export(jax.jit(function))(X)), X), 2 * X * np.cos(X), rtol=1e-6
    )
    np.testing.assert_allclose(curvature(2), -2 * X * np.sin(X), rtol=1e-6)
    with pytest.raises(hu.UnsupportedError, match="higher vjp_order"):
        curvature(1)


def test_a_vjp_that_cannot_be_imported_refuses_only_the_gradient():
    function = jax.custom_vjp(jnp.sin)
    function.defvjp(lambda x: (jnp.sin(x), None), lambda _, g: (jnp.fft.fft(g).real,))
    model = hu.load(exported(function, X, vjp_order=1))
    np.testing.assert_allclose(model.run(X)["output"], np.sin(X), rtol=1e-6)
    with pytest.raises(hu.UnsupportedError, match="stablehlo.fft"):
        slopes(model, X)


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        *(
            (getattr(jax.nn, name), name)
            for name in "relu silu softplus elu mish log_sigmoid hard_sigmoid".split()
        ),
        (jax.nn.soft_sign, "softsign"),
        (functools.partial(jax.nn.log_softmax, axis=0), "log_softmax"),
        (jax.scipy.special.erf, "erf"),
        (jnp.arcsinh, "asinh"),
    ],
)
def test_a_function_that_jax_leaves_whole_is_one_operation(function, operation):
    x = X / 4
    for content in (text_of(lambda x: function(x), x), exported(lambda x: function(x), x)):
        model = hu.load(content)
        assert operations(model.network) == {"input": 1, operation: 1}
    dynamic = hu.load(exported(lambda x: function(x), *export.symbolic_args_specs([x], ["batch, 3"])))
    assert dynamic.bind(x).network.node("output").operation == operation
    np.testing.assert_allclose(
        slopes(model, x), jax.grad(lambda x: function(x).sum())(x), rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("name", ["relu", "silu", "log_softmax", "chlo.erf"])
def test_a_name_alone_is_not_believed(name):
    tanh = module("%y = stablehlo.tanh %x : tensor<2x3xf32>").replace("@main", f"private @{name}")
    types = ": (tensor<2x3xf32>) -> tensor<2x3xf32>"
    for call in (
        f"func.call @{name}(%x)",
        f'stablehlo.composite "a.{name}" %x {{decomposition = @{name}}}'.replace("a.chlo", "chlo"),
    ):
        assert operations(hu.load(module(f"%y = {call} {types}", rest=tanh)).network) == {
            "input": 1,
            "tanh": 1,
        }


def test_shardings_change_no_value():
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "data"), jax.P("data"))
    function = jax.jit(lambda x: lax.with_sharding_constraint(x + 1, sharding), in_shardings=sharding)
    assert "sdy.sharding_constraint" in function.lower(X).as_text()
    for source in (function.lower(X), export.export(function)(X)):
        np.testing.assert_array_equal(hu.load(source).run(X)["output"], X + 1)


@pytest.mark.parametrize("dtype", [hu.bf16, hu.f8e4m3fn, hu.f16, hu.i4, hu.boolean, hu.u32, hu.f4e2m1])
def test_constants_keep_their_bits(dtype):
    width = {hu.boolean: 1, hu.i4: 4, hu.f4e2m1: 4}.get(dtype, 8 * dtype.itemsize)
    codes = np.random.default_rng(0).integers(0, 2**width, 300)
    values = codes.astype(f"u{dtype.itemsize}").view(dtype)
    constants = [values, values[:60].reshape(3, 20), np.repeat(values[:1], 4), values[:0]]
    found = hu.load(text_of(lambda: constants)).run().outputs
    assert [each.tobytes() for each in found.values()] == [each.tobytes() for each in constants]


def test_a_resource_is_read_and_an_elided_one_is_refused():
    body = "%y = stablehlo.constant dense_resource<torch_tensor.w> : tensor<2x3xf32>"
    data = (
        f'{{-# dialect_resources: {{ builtin: {{ torch_tensor.w: "0x04000000{X.tobytes().hex()}" }} }} #-}}'
    )
    np.testing.assert_array_equal(hu.load(module(body, "", rest=data)).run()["output"], X)
    with pytest.raises(hu.UnsupportedError, match="data is not in the file, dense_resource<__elided__>"):
        hu.load(module(body.replace("torch_tensor.w", "__elided__"), ""))


def test_all_that_is_unsupported_is_listed_at_once():
    def function(x):
        return (
            jnp.fft.fft(x).real,
            jnp.linalg.eigvalsh(x @ x.T),
            lax.rng_uniform(0.0, 1.0, (2,)),
            x.astype(jnp.float8_e3m4),
        )

    with pytest.raises(hu.UnsupportedError) as raised:
        hu.load(text_of(function, X))
    for part in ("stablehlo.fft", "complex<f32>", "@lapack_ssyevd_ffi", "stablehlo.rng", "f8E3M4"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"hello\n", "is not StableHLO.*line 1"),
        (
            lambda: module("%y = stablehlo.newfangled %x : tensor<2x3xf32>").encode(),
            "newer.*line 2.*newfangled",
        ),
        (lambda: portable("1.0.0").replace(b"_v1.0.0", b"_v9.0.0"), "9.0.0, which is newer"),
        (lambda: portable("1.0.0")[:200], "damaged"),
        (lambda: bytecode()[:200], "damaged"),
        (lambda: exported(layer, *ARGUMENTS)[:-300], "damaged"),
        (lambda: b"HloModule jit_f\n", "HLO, not StableHLO"),
        (lambda: b"module {}", "no func.func"),
        (lambda: b"func.func @f() { return }\nfunc.func @g() { return }", "one of @f, @g"),
        (lambda: module('%y = "tosa.abs"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>').encode(), "tosa.abs"),
        (
            lambda: module("%y = call @main(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>").encode(),
            "from itself",
        ),
    ],
)
def test_a_bad_file_says_what_is_wrong(content, message, tmp_path, capfd):
    (path := tmp_path / "bad.mlir").write_bytes(content())
    with pytest.raises(hu.Error, match=f"(?s)bad.mlir.*{message}"):
        hu.load(path)
    assert capfd.readouterr().err == ""


def test_an_export_that_is_cut_before_its_module_is_still_told():
    content = exported(layer, *ARGUMENTS)
    with pytest.raises(hu.FileError, match="not a file of jax.export, or is damaged"):
        hu.load(content[: content.index(b"ML\xefR")])


def test_a_file_that_crashes_mlir_is_refused_and_the_next_one_loads():
    # Its parser recurses, with no limit.
    with pytest.raises(hu.FileError, match="did not get through"):
        hu.load(f"func.func @main() attributes {{a = {'[' * 10**6}")
    assert hu.load(bytecode()).input_names


def test_the_reader_starts_again_after_it_was_killed():
    from halfulp.xla.stablehlo import isolation

    hu.load(bytecode())
    server = isolation._server()[1]
    server.kill()
    server.wait()
    assert hu.load(bytecode()).input_names


def test_a_name_may_hold_any_bytes():
    def name_of(spelling):
        return hu.load(
            module("%y = stablehlo.abs %x : tensor<2x3xf32>", f'%x: tensor<2x3xf32> loc("{spelling}")')
        )

    assert name_of(r"é\\22\"").input_names == ['é\\22"']
    assert name_of(r"a\FF").input_names == ["a\ufffd"]


def test_the_commands_take_it_and_the_native_one_says_where_to_go(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("f.bin").write_bytes(exported(layer, *ARGUMENTS))
    hu.save_tensors("in.npz", {"params.w.0": X.T, "x": X})
    hu.save_tensors("jax.npz", {"y": layer(*ARGUMENTS)["y"]})
    for line in (
        "run f.bin --inputs in.npz --grad y --cotangent ones --out a.npz --manifest run.json",
        "verify run.json",
        "check f.bin --inputs in.npz --against jax.npz",
        "check f.bin --backend onnxruntime",
        "study f.bin --inputs in.npz",
        "describe f.bin",
        "convert f.bin f.halfulp",
    ):
        assert main(line.split()) == 0, (line, capfd.readouterr())
    subprocess.run(
        [NATIVE, *"run f.halfulp --inputs in.npz --grad y --cotangent ones --out b.npz".split()], check=True
    )
    assert main("diff a.npz b.npz".split()) == 0
    refusal = subprocess.run([NATIVE, "describe", "f.bin"], capture_output=True, text=True)
    assert refusal.returncode == 2 and "StableHLO, which only the command that pip installs" in refusal.stderr
    Path("fft.mlir").write_text(text_of(jnp.fft.fft, X))
    capfd.readouterr()
    assert main(["describe", "fft.mlir"]) == 2
    assert "cannot import:\n  stablehlo.fft" in capfd.readouterr().err


def test_the_example_of_the_manual_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "stablehlo.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(page.partition("```python\n")[2].partition("```")[0], {})
    assert hu.load("program.mlir").input_names == ["params.b", "params.w", "x"]


def test_without_jaxlib_the_message_names_the_extra(tmp_path):
    (path := tmp_path / "f.mlir").write_text(text_of(jnp.sin, X))
    code = "import sys; sys.modules['jaxlib'] = None; from halfulp.command import main; sys.exit(main())"
    environment = os.environ | {"PYTHONPATH": str(Path(hu.__file__).parents[1])}
    result = subprocess.run(
        [sys.executable, "-c", code, "describe", path], capture_output=True, text=True, env=environment
    )
    assert result.returncode == 2 and "pip install 'halfulp[jax]'" in result.stderr
