"""The structure of ONNX files: functions, branches, external data, and what is refused."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx_cases import Builder, f32, i64, read_results, run_case, write_case


def function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def call(name, source="a", result="b"):
    return helper.make_node(name, [source], [result], domain="local")


def refusal(halfulp, folder, model, feeds):
    return halfulp("run", *write_case(folder, model, feeds), status=2).stderr


def test_functions_take_attributes_defaults_and_overloads(halfulp, tmp_path):
    leak = helper.make_node("LeakyRelu", ["a"], ["inner"])
    leak.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    body = [leak, helper.make_node("Neg", ["inner"], ["b"])]
    functions = [
        function("F", body, attribute_protos=[helper.make_attribute("slope", 0.5)]),
        function("F", [helper.make_node("Floor", ["a"], ["b"])], overload="down"),
    ]
    b = Builder()
    x = b.input(f32(-8.5))
    given, default = b.F(x, domain="local", slope=0.25, name="first"), b.F(x, domain="local")
    overloaded = b.F(x, domain="local", overload="down")
    got = run_case(halfulp, tmp_path, b.model(functions=functions), b.feeds, "--keep", "first/inner")
    expected = {given: 2.125, default: 4.25, overloaded: -9, "first/inner": -2.125}
    assert {name: values.item() for name, values in got.items()} == expected


def test_functions_that_recurse_or_explode_are_refused_at_once(halfulp, tmp_path):
    b = Builder()
    b.F0(b.input(f32(1)), domain="local")
    assert "call themselves" in refusal(
        halfulp, tmp_path, b.model(functions=[function("F0", [call("F0")])]), b.feeds
    )
    doubling = [function(f"F{i}", [call(f"F{i + 1}", "a", "t"), call(f"F{i + 1}", "t")]) for i in range(50)]
    doubling.append(function("F50", [helper.make_node("Neg", ["a"], ["b"])]))
    assert "past the limit" in refusal(halfulp, tmp_path, b.model(functions=doubling), b.feeds)


def test_unsorted_nodes_run_and_a_branch_may_read_what_comes_later(halfulp, tmp_path):
    b = Builder()
    x = b.input(f32(1, 2), "x")
    square = b.Mul(x, x)

    def branch(op_type):
        node = helper.make_node(op_type, [square], ["chosen"])
        return helper.make_graph([node], op_type, [], [onnx.ValueInfoProto(name="chosen")])

    y = b.If(b.Equal(b.Size(x), np.int64(2)), then_branch=branch("Neg"), else_branch=branch("Sqrt"))
    b.nodes.reverse()
    got = run_case(halfulp, tmp_path, b.model([y]), b.feeds, "--grad", y, "--cotangent", "ones")
    assert (got[y].tolist(), got["grad/x"].tolist()) == ([-1, -4], [-2, -4])


def test_an_initializer_that_is_an_input_is_a_default(halfulp, tmp_path):
    b = Builder()
    y = b.Neg(b.input(f32(5), b.initializer("w", f32(3))))
    assert run_case(halfulp, tmp_path, b.model(), {})[y] == -3
    assert run_case(halfulp, tmp_path, b.model(), b.feeds)[y] == -5


def test_values_that_decide_a_shape_keep_their_gradients(halfulp, tmp_path):
    b = Builder()
    x, scales = b.input(f32(3, -1, 4), "x"), b.initializer("scales", f32(2))
    positive = b.Compress(x, b.Greater(x, np.float32(0)))
    loss = b.ReduceSum(b.Mul(b.Resize(positive, "", scales), scales), keepdims=0)
    got = run_case(halfulp, tmp_path, b.model(), b.feeds, "--grad", loss)
    assert (got["grad/x"].tolist(), got["grad/scales"].tolist()) == ([4, 0, 4], [14])


def test_all_that_is_unsupported_is_listed_at_once(halfulp, tmp_path):
    b = Builder()
    x = b.input(f32(1))
    b.Bernoulli(b.Bernoulli(x, name="first"))
    b.Fused(x, domain="com.example")
    b.Relu(x, leak=0.5)
    b.Cast("words", to=TensorProto.COMPLEX64)
    b.initializers.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"a"]))
    message = refusal(halfulp, tmp_path, b.model(), b.feeds)
    for part in [
        'Bernoulli (node "first" and 1 more)',
        "com.example.Fused",
        "leak of Relu",
        "Cast to complex64",
        "words",
    ]:
        assert part in message


def add_node(*arguments, **attributes):
    return lambda model: model.graph.node.append(helper.make_node(*arguments, name="bad", **attributes))


def add_initializer(**fields):
    return lambda model: model.graph.initializer.append(TensorProto(name="bad", data_type=1, **fields))


def make_cycle(model):
    model.graph.node[0].input[0] = "z"
    add_node("Neg", ["y"], ["z"])(model)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (make_cycle, ["cycle"]),
        (add_node("Neg", ["nowhere"], ["z"]), ["nowhere", '"bad"']),
        (add_node("Neg", ["x"], ["y"]), ['"y" is defined twice']),
        (add_node("Add", ["x"], ["z"]), ["input number 2 is missing", '"bad"']),
        (add_node("Neg", ["x", "x"], ["z"]), ["too many inputs", '"bad"']),
        (add_node("Neg", ["x"], ["z", "extra"]), ["output number 2", '"bad"']),
        (add_node("Softmax", ["x"], ["z"], axis=1.5), ["axis must be an integer", '"bad"']),
        (add_node("Softmax", ["x"], ["z"], axis=-(2**63)), ["has no axis", '"bad"']),
        (add_node("MatMul", ["x", "x"], ["z"]), ["[2, 3] x [2, 3]", '"bad"']),
        (add_node("STFT", ["x", "one", "one"], ["z"]), ["needs a rank of 1", '"bad"']),
        (add_initializer(dims=[3], raw_data=b"12345"), ["needs 12 bytes", '"bad"']),
        (add_initializer(dims=[3], float_data=[1]), ["needs 3 values", '"bad"']),
        (add_initializer(dims=[2**40, 2**40]), ["past the limit", '"bad"']),
        (add_initializer(dims=[-1]), ["negative", '"bad"']),
        (lambda model: setattr(model.opset_import[0], "version", 30), ["opset 30"]),
    ],
)
def test_a_malformed_model_is_refused_with_its_cause_and_place(halfulp, tmp_path, damage, words):
    b = Builder()
    b.nodes.append(helper.make_node("Neg", [b.input(np.ones((2, 3), np.float32), "x")], ["y"]))
    b.initializer("one", np.array(1))
    model = b.model()
    damage(model)
    message = refusal(halfulp, tmp_path, model, b.feeds)
    assert all(word in message for word in words), message


def test_wrong_inputs_are_explained_by_the_models_own_dimensions(halfulp, tmp_path):
    b = Builder()
    b.Add(b.input(np.ones((2, 3), np.float32), "a"), b.input(np.ones((4, 3), np.float32), "b"))
    model = b.model()
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert '"batch" is 4 in input "b"' in refusal(halfulp, tmp_path, model, b.feeds)
    assert "takes [batch, 3]" in refusal(halfulp, tmp_path, model, {**b.feeds, "a": f32(1)})


def test_an_index_out_of_range_on_one_axis_is_not_read_as_another(halfulp, tmp_path):
    b = Builder()
    b.GatherND(b.normal(3, 2), b.input(i64([0, 3])), name="lookup")
    message = refusal(halfulp, tmp_path, b.model(), b.feeds)
    assert "index 3 is out of range" in message
    assert "lookup" in message


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 90000000\n"


def test_pointers_and_truncated_files_are_named_as_such(halfulp, tmp_path):
    b = Builder()
    b.Neg(b.initializer("w", np.ones(100, np.float32)))
    whole = b.model().SerializeToString()
    for content, word in [
        (LFS_POINTER, "Git LFS"),
        (whole[:300], "truncated"),
        (b"<html>", "not an ONNX model"),
    ]:
        (tmp_path / "model.onnx").write_bytes(content)
        assert word in halfulp("run", "model.onnx", status=2).stderr


class External:
    """model/model.onnx, which negates two floats that lie at offset 3 of another file."""

    DATA = b"abc" + f32(1.5, -2).tobytes()

    def __init__(self, halfulp, tmp_path):
        self.halfulp, self.root, self.folder = halfulp, tmp_path, tmp_path / "model"
        self.folder.mkdir()

    def write(self, location, **more):
        b = Builder()
        self.output = b.Neg(b.initializer("w", f32(0, 0)))
        model = b.model()
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=3, **more)
        model.graph.initializer[0].ClearField("raw_data")
        (self.folder / "model.onnx").write_bytes(model.SerializeToString())

    def result(self):
        self.halfulp("run", "model/model.onnx", "--out", "out.safetensors")
        return read_results(self.root / "out.safetensors")[self.output].tolist()

    def refusal(self):
        return self.halfulp("run", "model/model.onnx", status=2).stderr


@pytest.fixture
def external(halfulp, tmp_path):
    return External(halfulp, tmp_path)


def test_external_data_is_read_from_the_models_folder(external):
    (external.folder / "weights").mkdir()
    (external.folder / "weights" / "w.bin").write_bytes(External.DATA)
    external.write("weights/w.bin", length=8)
    assert external.result() == [-1.5, 2]


def test_a_cache_of_linked_blobs_loads(external):
    external.write("w.bin")
    blobs = external.root / "blobs"
    blobs.mkdir()
    (external.folder / "model.onnx").rename(blobs / "aa")
    (blobs / "bb").write_bytes(External.DATA)
    (external.folder / "model.onnx").symlink_to("../blobs/aa")
    (external.folder / "w.bin").symlink_to("../blobs/bb")
    assert external.result() == [-1.5, 2]


def test_external_data_may_not_leave_the_folder(external):
    outside = external.root / "outside.bin"
    outside.write_bytes(External.DATA)
    (external.folder / "link.bin").symlink_to(outside)
    (external.folder / "up").symlink_to(external.root)
    for location in ["../outside.bin", "a/../../outside.bin", str(outside), "link.bin", "up/outside.bin"]:
        external.write(location)
        assert "outside the model's folder" in external.refusal()


def test_missing_or_short_external_data_is_named(external):
    external.write("w.bin")
    assert "copy it beside the model" in external.refusal()
    for content, word in [(External.DATA[:-1], "truncated"), (LFS_POINTER, "Git LFS")]:
        (external.folder / "w.bin").write_bytes(content)
        assert word in external.refusal()


def test_tensors_stored_in_typed_fields_read_as_raw_ones_do(halfulp, tmp_path):
    b = Builder()
    codes = "FLOAT DOUBLE FLOAT16 BFLOAT16 FLOAT8E5M2 INT8 UINT16 UINT32 INT64 BOOL".split()
    for code in codes:
        values = [0, 1] if code == "BOOL" else [3, 96] if code.startswith("U") else [-3, 96]
        b.initializers.append(helper.make_tensor(code, getattr(TensorProto, code), [2], values))
    got = run_case(halfulp, tmp_path, b.model(codes), {})
    for stored in b.initializers:
        assert got[stored.name].tobytes() == numpy_helper.to_array(stored).tobytes()


def test_a_models_weights_include_its_running_statistics_which_get_no_gradient(halfulp, tmp_path):
    b = Builder()
    names = ["scale", "bias", "mean", "variance"]
    y = b.BatchNormalization(b.input(f32([5]), "x"), *(b.initializer(name, f32(1)) for name in names))
    got = run_case(halfulp, tmp_path, b.model(), b.feeds, "--grad", y)
    assert got.keys() == {y, "grad/x", "grad/scale", "grad/bias"}
    halfulp("convert", "model.onnx", "weights.safetensors")
    assert read_results(tmp_path / "weights.safetensors").keys() == set(names)
