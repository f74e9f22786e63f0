"""Builds small ONNX models, and runs them in halfulp and in ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import safetensors
from onnx import helper, numpy_helper

DTYPES = {
    "F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2, "BOOL": np.bool_,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz, "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "I8": np.int8, "I16": np.int16, "I32": np.int32, "I64": np.int64,
    "U8": np.uint8, "U16": np.uint16, "U32": np.uint32, "U64": np.uint64,
    "F4": ml_dtypes.float4_e2m1fn, "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}  # fmt: skip
#: Those that are written in a wider dtype, with their own in the metadata.
WIDENED = {
    "i4": ml_dtypes.int4, "u4": ml_dtypes.uint4, "i2": ml_dtypes.int2, "u2": ml_dtypes.uint2,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
}  # fmt: skip


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


class Builder:
    """`b.Add(x, y)` adds a node and gives its output's name. An array among its inputs is a constant."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.feeds, self.initializers = opset, [], {}, []
        self.random = np.random.default_rng(1)

    def input(self, values, name=None):
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(values)
        return name

    def normal(self, *shape, dtype=np.float32):
        return self.input(self.random.normal(size=shape).astype(dtype))

    def initializer(self, name, values):
        self.initializers.append(numpy_helper.from_array(values, name))
        return name

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.Constant(value=numpy_helper.from_array(np.asarray(x)))
                     for x in inputs]  # fmt: skip
            results = [f"{op_type}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def graph(self, outputs=None):
        """Without `outputs`, every tensor that no node reads is one."""
        read = {name for node in self.nodes for name in node.input}
        outputs = outputs or [name for node in self.nodes for name in node.output if name not in read]
        inputs = [helper.make_tensor_value_info(k, code_of(v.dtype), v.shape) for k, v in self.feeds.items()]
        untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", inputs, untyped, self.initializers)

    def model(self, outputs=None, functions=()):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        return helper.make_model(
            self.graph(outputs), opset_imports=opsets, functions=functions, ir_version=10
        )


def read_results(path):
    with safetensors.safe_open(path, "numpy") as file:
        notes = file.metadata() or {}

    def array(name, entry):
        data = np.frombuffer(entry["data"], np.uint8)
        if entry["dtype"] == "F4":
            data = np.stack([data & 15, data >> 4], -1)
        stored = data.view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
        own = notes.get(f"halfulp.dtype.{name}")
        return np.float32(stored).astype(WIDENED[own]).reshape(stored.shape) if own else stored

    return {name: array(name, entry) for name, entry in safetensors.deserialize(path.read_bytes())}


def write_case(folder, model, feeds):
    """Writes model.onnx and the test-data folder `inputs`, and gives the arguments that name them."""
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "inputs").mkdir(exist_ok=True)
    for i, (name, values) in enumerate(feeds.items()):
        onnx.save_tensor(numpy_helper.from_array(values, name), folder / "inputs" / f"input_{i}.pb")
    return [folder / "model.onnx", *(["--inputs", folder / "inputs"] if feeds else [])]


def run_case(halfulp, folder, model, feeds, *options):
    halfulp("run", *write_case(folder, model, feeds), "--out", folder / "out.safetensors", *options)
    return read_results(folder / "out.safetensors")


def run_onnxruntime(model, feeds):
    """Without the optimiser, which changes some results."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = session.run(None, {given.name: feeds[given.name] for given in session.get_inputs()})
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def disagreements(got, expected, tolerance, floor=1.0):
    """The tensors that are off by more than `tolerance` of an element, plus `floor` of the largest."""
    found = {}
    for name, right in expected.items():
        values = got[name]
        if values.shape != right.shape:
            found[name] = (values.shape, right.shape)
            continue
        close = values == right
        if right.dtype.kind not in "iub":
            values, right = values.astype(float), right.astype(float)
            largest = np.abs(right[np.isfinite(right)]).max(initial=0)
            close = np.isclose(values, right, tolerance, tolerance * floor * largest, equal_nan=True)
        if not close.all():
            found[name] = (values[~close][:3], right[~close][:3])
    return found
