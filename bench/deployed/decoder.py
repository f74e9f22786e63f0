"""A small seeded Llama, with the nodes that onnxruntime-genai's model builder writes for the CPU."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..dumps import Arrays

LAYERS, WORDS, HEADS, SHARED_HEADS, HEAD, INNER, POSITIONS = 2, 96, 4, 2, 16, 128, 64
WIDTH = HEADS * HEAD
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def weight(self, name: str, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def normal(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> str:
        return self.weight(name, self.random.normal(mean, spread, shape).astype(np.float32))

    def node(self, op_type: str, path: str, inputs: list[str], *more: str, **attributes: Any) -> str:
        """Gives its first output. `more` are the others."""
        output = f"/{path}/{op_type}/output_0"
        self.nodes.append(
            helper.make_node(op_type, inputs, [output, *more], f"/{path}/{op_type}", **attributes)
        )
        return output

    def linear(self, path: str, x: str, rows: int, columns: int) -> str:
        name = path.replace("/", ".") + ".MatMul.weight"
        return self.node("MatMul", path, [x, self.normal(name, rows, columns, spread=rows**-0.5)])

    def norm(self, path: str, stream: str, update: str | None) -> tuple[str, str]:
        """The normalised stream, and the stream."""
        weight = self.normal(path.replace("/", ".") + ".weight", WIDTH, mean=1, spread=0.1)
        if update is None:
            options: dict[str, Any] = {"epsilon": 1e-5, "axis": -1, "stash_type": 1}
            return self.node("SimplifiedLayerNormalization", path, [stream, weight], **options), stream
        total, inputs = f"/{path}/output_3", [stream, update, weight]
        options = {"epsilon": 1e-5, "domain": "com.microsoft"}
        return self.node("SkipSimplifiedLayerNormalization", path, inputs, "", "", total, **options), total

    def lengths(self) -> list[str]:
        """`seqlens_k` and `total_sequence_length`"""
        one, first = self.weight("ones", [1]), self.weight("one", 1)
        tokens = self.node("ReduceSum", "mask", ["attention_mask", one], keepdims=0)
        last = self.node("Cast", "mask/last", [self.node("Sub", "mask", [tokens, one])], to=TensorProto.INT32)
        total = self.node("Gather", "mask", [self.node("Shape", "mask", ["attention_mask"]), first], axis=0)
        return [last, self.node("Cast", "mask/total", [total], to=TensorProto.INT32)]

    def attention(self, layer: int, x: str, shared: list[str]) -> str:
        path = f"model/layers.{layer}/attn"
        packed = self.linear(f"{path}/qkv_proj", x, WIDTH, WIDTH + 2 * SHARED_HEADS * HEAD)
        caches = CACHES[2 * layer : 2 * layer + 2]
        y = self.node(
            "GroupQueryAttention",
            path,
            [packed, "", "", *(f"past_key_values.{each}" for each in caches), *shared],
            *(f"present.{each}" for each in caches),
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=SHARED_HEADS,
            scale=HEAD**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        return self.linear(f"{path}/o_proj", y, WIDTH, WIDTH)

    def mlp(self, layer: int, x: str) -> str:
        path = f"model/layers.{layer}/mlp"
        gate, up = (self.linear(f"{path}/{name}_proj", x, WIDTH, INNER) for name in ("gate", "up"))
        gate = self.node("Mul", f"{path}/act_fn", [gate, self.node("Sigmoid", f"{path}/act_fn", [gate])])
        return self.linear(f"{path}/down_proj", self.node("Mul", path, [gate, up]), INNER, WIDTH)


def model() -> onnx.ModelProto:
    graph = _Graph()
    angles = np.arange(POSITIONS)[:, None] * 1e4 ** (-np.arange(0, HEAD, 2) / HEAD)
    tables = [graph.weight(f"{f.__name__}_cache", f(angles).astype(np.float32)) for f in (np.cos, np.sin)]
    shared = [*graph.lengths(), *tables]
    table = graph.normal("model.embed_tokens.weight", WORDS, WIDTH)
    stream, update = graph.node("Gather", "model/embed_tokens", [table, "input_ids"]), None
    for layer in range(LAYERS):
        x, stream = graph.norm(f"model/layers.{layer}/input_layernorm", stream, update)
        update = graph.attention(layer, x, shared)
        x, stream = graph.norm(f"model/layers.{layer}/post_attention_layernorm", stream, update)
        update = graph.mlp(layer, x)
    graph.linear("lm_head", graph.norm("model/final_norm", stream, update)[0], WIDTH, WORDS)
    graph.nodes[-1].output[0] = "logits"

    declare = helper.make_tensor_value_info

    def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        shape = ["batch", SHARED_HEADS, length, HEAD]
        return [declare(f"{prefix}.{each}", TensorProto.FLOAT, shape) for each in CACHES]

    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch", "new"]),
        declare("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *caches("past_key_values", "past"),
    ]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", "new", WORDS]), *caches("present", "present")]
    return helper.make_model(
        helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )


def prompt(capacity: int = 0) -> Arrays:
    """Two prompts, of which one is padded. With a `capacity`, past and present have one shape."""
    mask = (np.arange(9) < np.array([[9], [6]])).astype(np.int64)
    empty = np.zeros((2, SHARED_HEADS, capacity, HEAD), np.float32)
    inputs = {"input_ids": np.random.default_rng(1).integers(0, WORDS, mask.shape), "attention_mask": mask}
    return inputs | {f"past_key_values.{each}": empty for each in CACHES}


def next_step(inputs: Arrays, outputs: Arrays) -> Arrays:
    mask = inputs["attention_mask"]
    tokens = outputs["logits"][np.arange(len(mask)), mask.sum(1) - 1].argmax(-1)
    step = {"input_ids": tokens[:, None], "attention_mask": np.pad(mask, [(0, 0), (1, 0)], constant_values=1)}
    return step | {f"past_key_values.{each}": outputs[f"present.{each}"] for each in CACHES}
