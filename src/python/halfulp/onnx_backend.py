"""halfulp as an `onnx.backend`: pass this module, or its `Backend`, wherever one is expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Array, as_numpy
from .errors import UnsupportedError, require
from .model import Model, load
from .numerics import Numerics

require("onnx")
from onnx import ModelProto, NodeProto, helper  # noqa: E402
from onnx.backend import base  # noqa: E402


class BackendRep(base.BackendRep):
    def __init__(self, model: Model, numerics: Numerics) -> None:
        self.model = model
        self.numerics = numerics

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """The outputs in order. The tuple is also read by name."""
        names = self.model.output_names
        run = self.model.run(inputs, self.numerics, outputs=names, **kwargs)
        outputs: tuple[Array, ...] = base.namedtupledict("Outputs", names)(
            *(np.array(run[name]) for name in names)
        )
        return outputs


class Backend(base.Backend):
    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(
        cls, model: ModelProto, device: str = "CPU", numerics: Numerics = "exact", **kwargs: Any
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"halfulp runs on the CPU, not on {device}")
        return BackendRep(load(model), numerics)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Array, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: as_numpy(value) for name, value in given.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs))
        if "opset_version" in kwargs:
            model.opset_import[0].version = kwargs.pop("opset_version")
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
