"""onnxruntime, with the intermediates that its optimised graph still computes.

Marking every value as an output would turn its fusions off, and change the results under test. So the first
pass runs the model as a user would, and saves the optimised graph. The second marks that graph's values, and
runs it with optimisation off. Its intermediates count only if the outputs are bit for bit those of the first.
"""

import ctypes
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from ..arrays import Array, array, is_sub_byte, to_tensor
from ..errors import BackendError, UnsupportedError
from ..model import ModelFile
from .job import Job

_FATAL_ONLY = 4
_WEIGHTS = "weights.bin"


def _is_onnx(content: bytes) -> bool:
    # ONNX starts with the tag of its version. So may safetensors: a length in eight bytes, and then JSON.
    return content.startswith(b"\x08") and not (content[8:9] == b"{" and content[6:8] == b"\0\0")


def _model_path(job: Job, folder: str) -> str:
    """The model's own file where there is one, since an export of ours would have other operators."""
    origin = job.model._origin
    if isinstance(origin, ModelFile) and job.has_initial_parameters and _is_onnx(origin.read()):
        return job.model._file_in(folder)
    path = os.path.join(folder, "model.onnx")
    job.network.save(path, job.parameters)
    return path


def _to_ort(value: Array) -> Any:
    value = np.array(value, order="C")
    if value.dtype.isbuiltin == 1:
        return ort.OrtValue.ortvalue_from_numpy(value)
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    if not is_sub_byte(value.dtype):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value.view(f"u{value.itemsize}"), code)
    held, packed = (
        ort.OrtValue.ortvalue_from_shape_and_type(value.shape, code),
        onnx.numpy_helper.from_array(value).raw_data,
    )
    ctypes.memmove(held.data_ptr(), packed, min(len(packed), held.tensor_size_in_bytes()))
    return held


def _from_ort(value: Any) -> Array:
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
    if dtype.isbuiltin == 1:
        return array(value.numpy())
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    # ONNX's raw data is laid out as onnxruntime's memory, with elements of less than a byte packed.
    proto = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=content)
    return array(onnx.numpy_helper.to_array(proto))


def _session(path: str, providers: list[Any], options: Any) -> Any:
    """Left alone, onnxruntime turns to the CPU if a provider is absent, fails or takes no node."""
    names = [each if isinstance(each, str) else each[0] for each in providers]
    available = ort.get_available_providers()
    if not names or not set(names) <= set(available):
        raise BackendError(f"the providers are {names}, but this onnxruntime has only {available}")
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(path, options, providers=providers, enable_fallback=False)
    if failed := [name for name in names if name not in session.get_providers()]:
        raise BackendError(f"onnxruntime could not start {failed}; check their libraries and devices")
    used = sorted({each.ep_name for each in session.get_provider_graph_assignment_info()})
    if used and names[0] not in used:
        raise BackendError(f"{names[0]} takes no node of this model, so {used} would be judged in its place")
    return session


def _run(path: str, job: Job, providers: list[str], options: Any) -> dict[str, Array]:
    session = _session(path, providers, options)
    accepted = {each.name for each in session.get_inputs() + session.get_overridable_initializers()}
    feeds = {name: _to_ort(value) for name, value in job.inputs.items() if name in accepted}
    for name in {each.name for each in session.get_inputs()} - feeds.keys():
        feeds[name] = _to_ort(job.leaf(job.network.node(name)))
    names = [each.name for each in session.get_outputs()]
    results = session.run_with_ort_values(names, feeds)
    return {name: _from_ort(value) for name, value in zip(names, results, strict=True) if value.is_tensor()}


def _mark(path: str, wanted: Iterable[str]) -> set[str]:
    """Gives the caches, whose spare rows may differ from run to run."""
    model = onnx.load(path, load_external_data=False)
    computed = {name for node in model.graph.node for name in node.output}
    for name in sorted(computed.intersection(wanted) - {each.name for each in model.graph.output}):
        model.graph.output.add().name = name
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    attentions = (node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    return {name for node in attentions for name in node.output[1:3]}


def _options(config: Mapping[str, str]) -> Any:
    options = ort.SessionOptions()
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    return options


def _capture(
    path: str, job: Job, providers: list[str], options: Any, outputs: dict[str, Array]
) -> dict[str, Array]:
    caches = _mark(path, job.value_names())
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    captured = _run(path, job, providers, options)
    if not all(
        to_tensor(captured[name]).identical(to_tensor(outputs[name])) for name in outputs.keys() - caches
    ):
        warnings.warn(
            "capturing onnxruntime's intermediates changed its outputs, so they are left out", stacklevel=2
        )
        return outputs
    # A name that survives may hold its value in another layout or dtype.
    nodes = {name: job.network.node(name) for name in captured.keys() - outputs}
    kept = (
        name
        for name, node in nodes.items()
        if (node.dtype, node.shape) == (captured[name].dtype, captured[name].shape)
    )
    return outputs | {name: captured[name] for name in sorted(kept)}


def run_job(job: Job, providers: list[str], config: Mapping[str, str]) -> dict[str, Array]:
    if job.grad is not None:
        raise UnsupportedError(
            "onnxruntime computes no gradients; leave out grad, or use the torch or jax backend"
        )
    with tempfile.TemporaryDirectory(prefix="halfulp-") as folder:
        options = _options(config)
        if job.intermediates:
            options.optimized_model_filepath = os.path.join(folder, "optimised.onnx")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", _WEIGHTS
            )
        try:
            outputs = _run(_model_path(job, folder), job, providers, options)
        except (NoKernel, InvalidGraph) as error:
            raise UnsupportedError(f"onnxruntime cannot run this model: {error}") from error
        if job.intermediates:
            return _capture(options.optimized_model_filepath, job, providers, _options(config), outputs)
        return outputs
