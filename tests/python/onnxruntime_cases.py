"""One node of each of onnxruntime's own operators, in each of the ways that it can be called."""

import itertools

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper
from onnx_cases import Builder

CASES = {}


def i32(*values):
    return np.array(values, np.int32)


class Case(Builder):
    """`spoiled` holds, for some inputs and initializers, the values that a faulty backend would take."""

    def __init__(self, dtype=np.float32):
        super().__init__()
        self.dtype, self.spoiled = dtype, {}

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """`outputs` is a count, or for each output whether it is wanted."""
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        results = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)]
        domain = "" if op_type.startswith("Simplified") else "com.microsoft"
        self.nodes.append(helper.make_node(op_type, names, results, "node", domain=domain, **attributes))

    def floats(self, *shape, scale=1.0):
        return (scale * self.random.normal(size=shape)).astype(self.dtype)

    def levels(self, *shape, dtype=np.uint8):
        limits = ml_dtypes.iinfo(dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def scales(self, *shape):
        return self.random.uniform(0.01, 0.03, shape).astype(self.dtype)

    def x(self, *shape):
        return self.input(self.floats(*shape))

    def weight(self, values):
        return self.initializer(f"w{len(self.initializers)}", np.asarray(values))

    def faulty(self, values, is_input=False):
        """Its last element is the fault: one level off, or a little larger."""
        values = np.asarray(values)
        name = self.input(values) if is_input else self.weight(values)
        self.spoiled[name] = wrong = values.copy()
        last = wrong.flat[-1]
        wrong.flat[-1] = last ^ 1 if values.dtype.kind in "iu" else last * (1.05 if last.itemsize > 2 else 2)
        return name

    def faulty_x(self, *shape):
        values = self.floats(*shape)
        values.flat[-1] = 1.5
        return self.faulty(values, is_input=True)

    def model(self, outputs=None, functions=()):
        model = super().model([name for name in self.nodes[-1].output if name])
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def with_fault(self):
        model = self.model()
        for stored in model.graph.initializer:
            if stored.name in self.spoiled:
                stored.CopyFrom(numpy_helper.from_array(self.spoiled[stored.name], stored.name))
        return model, {name: self.spoiled.get(name, x) for name, x in self.feeds.items()}


def cases(*variants, dtypes=(np.float32,)):
    def register(build):
        for variant, dtype in itertools.product(variants or [{}], dtypes):
            words = [build.__name__, *(f"{k}={getattr(v, '__name__', v)}" for k, v in variant.items())]
            name = " ".join(words + ["f16"] * (dtype == np.float16))
            CASES[name] = lambda variant=variant, dtype=dtype: built(build, dtype, **variant)
        return build

    return register


def built(build, dtype=np.float32, **variant):
    case = Case(dtype)
    build(case, **variant)
    return case


BOTH = (np.float32, np.float16)


@cases({}, {"beta": True}, {"beta": True, "bias": True}, {"bias": True, "skip": (3, 16)}, dtypes=BOTH)
def skip_layer_norm(b, beta=False, bias=False, skip=(2, 3, 16)):
    optional = [b.floats(16) if is_given else "" for is_given in (beta, bias)]
    inputs = [b.faulty_x(2, 3, 16), b.x(*skip), b.floats(16), *optional]
    b.node("SkipLayerNormalization", *inputs, outputs=[1, 0, 0, 1], epsilon=0.01)


@cases({}, {"bias": True}, dtypes=BOTH)
def skip_simplified_norm(b, bias=False):
    inputs = [b.faulty_x(5, 16), b.x(5, 16), b.floats(16), *[b.floats(16)] * bias]
    b.node("SkipSimplifiedLayerNormalization", *inputs, outputs=[1, 0, 0, bias])


@cases({}, {"axis": 1, "epsilon": 0.1})
def simplified_norm(b, **attributes):
    weight = b.floats(*(2, 3, 8)[attributes.get("axis", -1) :])
    b.node("SimplifiedLayerNormalization", b.faulty_x(2, 3, 8), weight, **attributes)


@cases({}, {"segments": True}, {"positions": [[4, 0, 2]]}, {"positions": [[4, 0, 2], [1, 1, 3]]})
def embed_layer_norm(b, segments=False, positions=None):
    ids, mask = b.input(i32([1, 0, 6], [6, 2, 3])), b.input(i32([1, 1, 1], [1, 1, 0]))
    segment_ids, table = (b.input(i32([0, 0, 1], [0, 1, 1])), b.floats(2, 16)) if segments else ("", "")
    tables = [b.faulty(b.floats(7, 16)), b.floats(5, 16), table, b.floats(16), b.floats(16)]
    rest = ["", b.input(i32(*positions))] if positions else [mask]
    b.node("EmbedLayerNormalization", ids, segment_ids, *tables, *rest, outputs=3, epsilon=1e-3)


@cases()
def quantised_embed_layer_norm(b):
    ids = [b.input(i32([1, 0, 6], [6, 2, 3])), b.input(i32([0, 0, 1], [0, 1, 1]))]
    tables = [b.levels(*shape) for shape in [(7, 16), (5, 16), (2, 16), (16,), (16,)]]
    scales = [b.faulty(b.scales()), *(b.scales() for _ in range(4))]
    inputs = [*ids, *tables, b.input(i32([1, 1, 1], [1, 1, 0])), *scales, *(b.levels() for _ in range(5))]
    b.node("QEmbedLayerNormalization", *inputs, outputs=2, epsilon=1e-3)


@cases({"op": "Gelu"}, {"op": "FastGelu"}, {"op": "QuickGelu"}, {"op": "QuickGelu", "alpha": 1.0})
@cases({"op": "BiasGelu", "bias": True}, {"op": "FastGelu", "bias": True})
def gelu(b, op, bias=False, **attributes):
    b.node(op, b.faulty_x(4, 32), *[b.floats(32)] * bias, **attributes)


@cases(
    {"left": (2, 3, 4), "right": (4, 5)},
    {"left": (2, 4, 3), "right": (2, 5, 4), "transA": 1, "transB": 1, "alpha": 0.3},
    {"left": (5, 2, 3, 4), "right": (4, 2, 3, 6), "transBatchA": 1, "transBatchB": 1},
    {"left": (4, 2, 5), "right": (6, 2, 4), "transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1},
    {"left": (4,), "right": (4, 5), "transA": 1, "alpha": 2.0},
)
@cases({"left": (4, 3), "right": (4, 5), "op": "TransposeMatMul", "transA": 1})
def fused_matmul(b, left, right, op="FusedMatMul", **attributes):
    b.node(op, b.faulty_x(*left), b.x(*right), **attributes)


@cases(
    *({"activation": name} for name in ["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"]),
    *({"activation": n, "activation_alpha": 0.3} for n in ["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"]),
    {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.4, "alpha": 0.5, "beta": 2.0},
    {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 1.5, "transA": 1, "transB": 1},
)
def fused_gemm(b, **attributes):
    b.node("FusedGemm", b.faulty_x(8, 8), b.floats(8, 8, scale=0.3), b.floats(8), **attributes)


@cases(
    {"activation": "Relu", "pads": [1, 0, 0, 1]},
    {"activation": "HardSwish", "auto_pad": "SAME_UPPER", "strides": [2, 2], "bias": False},
    {"activation": "Clip", "activation_params": [-1.0, 6.0], "dilations": [2, 1], "group": 2},
    {"activation": "LeakyRelu", "activation_params": [0.2], "addend": True},
    {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    {"addend": True},
)
def fused_conv(b, bias=True, addend=False, **attributes):
    weight = b.floats(6, 4 // attributes.get("group", 1), 2, 2, scale=0.3)
    inputs = [b.faulty_x(2, 4, 5, 5), weight, b.floats(6) if bias else ""]
    b.node("FusedConv", *inputs, *([b.x(2, 6, 4, 4)] if addend else []), **attributes)


MASKS = {
    "ends": lambda keys: i32(2, keys),
    "starts": lambda keys: i32(3, keys, 1, 2),
    "offsets": lambda keys: i32(2, keys, 0, 4, 8, 0, keys, 2 * keys),
    "keys": lambda keys: (np.arange(keys) >= i32([2], [0])).astype(np.int32),
    "pairs": lambda keys: (np.arange(8 * keys).reshape(2, 4, keys) % 5 != 1).astype(np.int32),
    "nothing": lambda keys: i32(0, keys),
}


@cases(
    {},
    *({"mask": name} for name in ["ends", "starts", "keys", "pairs"]),
    {"mask": "keys", "mask_filter_value": -2.0, "unidirectional": 1, "scale": 0.2},
    {"mask": "ends", "past": 3, "unidirectional": 1},
    {"mask": "ends", "unidirectional": 1, "added": True},
    {"past": 3, "unidirectional": 1},
    {"qkv_hidden_sizes": [16, 16, 8], "added": True},
)
@cases({"mask": "nothing", "mask_filter_value": -50.0}, dtypes=BOTH)
def attention(b, mask=None, past=0, added=False, **attributes):
    width = sum(attributes.get("qkv_hidden_sizes", [48]))
    inputs = [b.faulty_x(2, 4, 12), b.floats(12, width, scale=0.3), b.floats(width)]
    inputs += [b.input(MASKS[mask](past + 4)) if mask else "", b.x(2, 2, 2, past, 8) if past else ""]
    inputs += [b.x(1, 2, 4, past + 4) if added else ""]
    b.node("Attention", *inputs, outputs=2 if past else 1, num_heads=2, **attributes)


@cases(
    {},
    *({"mask": name, "keys": 6} for name in ["ends", "offsets", "keys", "pairs"]),
    {"bias": True, "unidirectional": 1, "scale": 0.2},
    {"bias": True, "past": 3, "unidirectional": 1, "mask": "keys", "added": True, "mask_filter_value": -2.0},
    {"bias": True, "by_head": True, "keys": 6},
)
def multi_head_attention(b, mask=None, keys=4, past=0, bias=False, added=False, by_head=False, **attributes):
    shape = (2, 2, keys, 8) if by_head else (2, keys, 16)
    inputs = [b.faulty_x(2, 4, 16), b.x(*shape), b.x(*shape), b.floats(48) if bias else ""]
    inputs += [b.input(MASKS[mask](past + keys)) if mask else "", b.x(2, 1, 4, past + keys) if added else ""]
    inputs += [b.x(2, 2, past, 8) for _ in range(2 if past else 0)]
    b.node("MultiHeadAttention", *inputs, outputs=3 if past else 1, num_heads=2, **attributes)


def rotary_tables(b, pairs):
    angles = np.arange(16)[:, None] * 0.7 ** np.arange(pairs)
    return [np.cos(angles).astype(b.dtype), np.sin(angles).astype(b.dtype)]


@cases(
    {"shape": (2, 3, 32)},
    {"shape": (2, 3, 32), "first": True, "interleaved": 1},
    {"shape": (2, 3, 32), "num_heads": 2, "rotary_embedding_dim": 8},
    {"shape": (2, 4, 3, 8), "first": True},
    {"shape": (2, 4, 3, 12), "num_heads": 4, "rotary_embedding_dim": 8, "interleaved": 1},
    dtypes=BOTH,
)
def rotary_embedding(b, shape, first=False, **attributes):
    positions = np.array([5] if first else [[3, 1, 9], [0, 15, 2]])
    b.node("RotaryEmbedding", b.faulty_x(*shape), b.input(positions), *rotary_tables(b, 4), **attributes)


PROMPT, TOKEN = {"new": 5, "ends": [3, 5]}, {"new": 1, "ends": [4, 7], "stored": 6}
WINDOW = {"stored": 5, "local_window_size": 3, "sliding_window_cache": 1}


@cases(
    PROMPT,
    PROMPT | {"stored": 0, "packed": True, "pairs": 8},
    PROMPT | {"stored": 9, "local_window_size": 2, "softcap": 1.5, "scale": 0.4},
    PROMPT | {"local_window_size": 2},
    PROMPT | {"local_window_size": 2, "sinks": True},
    PROMPT | {"causal": 0},
    PROMPT | {"pairs": 8, "ids": [[3, 0, 0, 0, 0], [1, 0, 0, 0, 0]]},
    PROMPT | {"smooth_softmax": 1, "added": True, "softcap": 1.5},
    TOKEN,
    TOKEN | {"stored": 9, "pairs": 8, "rotary_interleaved": 1, "sinks": True},
    TOKEN | {"pairs": 8, "head": 32, "ids": [[11], [2]], "local_window_size": 3},
    {"new": 3, "ends": [7], "stored": 4, "pairs": 8, "added": True},
    {"new": 3, "ends": [7], "stored": 12, "packed": True, "local_window_size": 4, "sinks": True},
    WINDOW | {"new": 7, "ends": [7], "pairs": 8},
    WINDOW | {"new": 1, "ends": [4, 6, 7, 12], "pairs": 8, "added": True},
    WINDOW | {"new": 4, "ends": [11], "sinks": True},
)
@cases(PROMPT | {"pairs": 8}, TOKEN | {"pairs": 8, "sinks": True}, dtypes=[np.float16])
def group_query_attention(
    b, new, ends, stored=None, head=16, packed=False, pairs=0, ids=None, added=False, sinks=False, **options
):
    batch, total = len(ends), max(ends)
    if packed:
        inputs = [b.faulty_x(batch, new, 8 * head), "", ""]
    else:
        inputs = [b.x(batch, new, 4 * head), b.x(batch, new, 2 * head), b.faulty_x(batch, new, 2 * head)]
    inputs += ["" if stored is None else b.x(batch, 2, stored, head) for _ in range(2)]
    inputs += [b.input(i32(*ends) - 1), b.input(np.int32(total))]
    inputs += rotary_tables(b, pairs) if pairs else ["", ""]
    inputs += [b.input(np.array(ids)) if ids else "", b.x(1, 4, new, total) if added else ""]
    inputs += [b.floats(4) if sinks else ""]
    options |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0)}
    b.node("GroupQueryAttention", *inputs, outputs=3, **options)


@cases(
    *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
    {"zeros": "floats", "bias": True},
    {"groups": True},
    {"zeros": "floats", "groups": True},
    {"zeros": "packed", "flat": True, "inner": 70, "block": 16},
    *({"bits": bits, "zeros": "packed", "accuracy_level": 4, "bias": True} for bits in (2, 4, 8)),
    {"accuracy_level": 4, "inner": 70},
    {"accuracy_level": 4, "zeros": "floats"},
)
@cases({}, {"zeros": "packed", "bias": True}, dtypes=[np.float16])
def matmul_n_bits(b, bits=4, zeros=None, bias=False, groups=False, flat=False, inner=96, block=32, **options):
    blocks = -(-inner // block)
    shape = (lambda *extents: (np.prod(extents),)) if flat else (lambda *extents: extents)
    inputs = [b.x(2, 3, inner), b.levels(10, blocks, block * bits // 8)]
    if zeros == "packed":
        # The last byte has spare bits, so the fault goes into its lowest.
        inputs += [b.scales(*shape(10, blocks)), b.faulty(b.levels(*shape(10, -(-blocks * bits // 8))))]
    else:
        inputs += [b.faulty(b.scales(10, blocks)), b.floats(10, blocks) + 8 if zeros else ""]
    inputs += [b.random.permutation(np.arange(inner, dtype=np.int32) // block) if groups else ""]
    inputs += [b.floats(10) if bias else ""]
    b.node("MatMulNBits", *inputs, K=inner, N=10, bits=bits, block_size=block, **options)


@cases(*({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (False, True)))
@cases({"bits": 4, "zeros": True}, dtypes=[np.float16])
def gather_bytes(b, bits, zeros):
    inputs = [b.levels(5, 48 * bits // 8), b.input(np.array([[4, 0, -2], [7, 1, -6]]))]
    inputs += [b.faulty(b.scales(5, 3)), *[b.levels(5, -(-3 * bits // 8))] * zeros]
    b.node("GatherBlockQuantized", *inputs, bits=bits, block_size=16)


@cases(
    {"kind": ml_dtypes.int4},
    {"kind": ml_dtypes.uint4, "zeros": True},
    {"kind": ml_dtypes.uint4, "gather_axis": 1, "quantize_axis": 1},
    {"kind": ml_dtypes.int4, "zeros": True, "gather_axis": -1, "quantize_axis": 0},
)
def gather_levels(b, kind, zeros=False, **axes):
    by_block = (3, 40) if axes.get("quantize_axis") == 0 else (40, 3)
    inputs = [b.levels(40, 40, dtype=kind), b.input(i32(39, 0, -20)), b.faulty(b.scales(*by_block))]
    b.node("GatherBlockQuantized", *inputs, *[b.levels(*by_block, dtype=kind)] * zeros, block_size=16, **axes)


@cases({"kind": ml_dtypes.float8_e4m3fn}, {"kind": ml_dtypes.float4_e2m1fn})
def gather_small_floats(b, kind):
    inputs = [b.floats(5, 24).astype(kind), b.input(i32(4, 0)), b.faulty(b.scales(1, 1))]
    b.node("GatherBlockQuantized", *inputs, block_size=0)


def quantised(b, *shape, dtype=np.uint8, scale=None):
    """Levels, with their scale and zero point."""
    zero_point = dtype(b.random.integers(-20, 20) + (128 if dtype == np.uint8 else 0))
    return [b.input(b.levels(*shape, dtype=dtype)), b.scales() if scale is None else scale, zero_point]


def result(b, scale, dtype=np.uint8):
    return [b.faulty(np.float32(scale)), dtype(101 if dtype == np.uint8 else -27)]


KINDS = [{"kind": np.uint8}, {"kind": np.int8}]


@cases(*({"op": op} | kind for op in ("QLinearAdd", "QLinearMul") for kind in KINDS))
def qlinear_binary(b, op, kind):
    b.node(op, *quantised(b, 40, 64, dtype=kind), *quantised(b, 64, dtype=kind), *result(b, 0.04, kind))


@cases({"op": "QLinearAdd"}, {"op": "QLinearMul"})
def qlinear_binary_at_ties(b, op):
    levels = [b.input(b.levels(8, 32) // 16) for _ in range(2)]
    b.node(op, levels[0], np.float32(1), np.uint8(3), levels[1], np.float32(1), np.uint8(0), *result(b, 2))


@cases(
    *({"op": "QLinearSigmoid", "scale": 0.007} | kind for kind in KINDS),
    {"op": "QLinearLeakyRelu", "scale": 0.02, "alpha": 0.3},
    {"op": "QLinearSoftmax", "scale": 1 / 256, "opset": 13, "axis": 1},
    {"op": "QLinearSoftmax", "scale": 1 / 256, "opset": 11, "axis": 2, "kind": np.int8},
    {"op": "QLinearGlobalAveragePool", "scale": 0.01},
    {"op": "QLinearGlobalAveragePool", "scale": 0.01, "channels_last": 1, "kind": np.int8},
    {"op": "QLinearAveragePool", "scale": 0.02, "kernel_shape": [2, 3], "pads": [1, 1, 0, 1]},
    {"op": "QLinearAveragePool", "scale": 0.02, "kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
    {"op": "QLinearAveragePool", "scale": 0.02, "kernel_shape": [3, 3], "auto_pad": "SAME_UPPER"}
    | {"channels_last": 1, "count_include_pad": 1},
)
def qlinear_unary(b, op, scale, kind=np.uint8, **attributes):
    b.node(op, *quantised(b, 3, 6, 5, 4, dtype=kind), *result(b, scale, kind), **attributes)


@cases()
def qlinear_concat(b):
    b.node("QLinearConcat", *result(b, 0.03), *quantised(b, 4, 7), *quantised(b, 4, 9), axis=-1)


@cases()
def qlinear_where(b):
    condition = b.input(b.random.random((4, 9)) < 0.5)
    b.node("QLinearWhere", condition, *quantised(b, 4, 9), *quantised(b, 9), *result(b, 0.03))


@cases()
def qlinear_conv(b):
    weight = [b.levels(6, 3, 2, 2, dtype=np.int8) // 2, b.scales(6), np.zeros(6, np.int8)]
    inputs = [*quantised(b, 2, 5, 4, 3), *weight, *result(b, 0.2), b.levels(6).astype(np.int32)]
    b.node("QLinearConv", *inputs, channels_last=1, pads=[1, 0, 0, 1])


@cases()
def nhwc_max_pool(b):
    levels = b.levels(2, 5, 4, 3)
    levels.flat[-1] = 255
    b.node("NhwcMaxPool", b.faulty(levels, is_input=True), kernel_shape=[3, 2], strides=[2, 2])


def signed_weights(b, *shape):
    """Of seven bits, since without VNNI the kernels' sums of two products saturate in 16."""
    return b.levels(*shape, dtype=np.int8) // 2


@cases({}, {"columns": True, "alpha": 0.7, "transB": 1}, {"levels": True, "columns": True, "transA": 1})
def quantised_gemm(b, columns=False, levels=False, **attributes):
    shape = (12,) * columns
    weight = [signed_weights(b, 12, 12), b.faulty(b.scales(*shape)), signed_weights(b, *shape) // 8]
    inputs = [*quantised(b, 12, 12), *weight, 40 * b.levels(12).astype(np.int32)]
    b.node("QGemm", *inputs, *[np.float32(0.2), np.uint8(101)] * levels, **attributes)


@cases({}, {"columns": True})
def dynamic_quantize_matmul(b, columns=False):
    shape = (10,) * columns
    inputs = [b.x(2, 5, 24), signed_weights(b, 24, 10), b.faulty(b.scales(*shape))]
    b.node("DynamicQuantizeMatMul", *inputs, *[signed_weights(b, 10) // 8, b.floats(10)] * columns)


@cases({}, {"columns": True}, {"swapped": True})
def matmul_integer_to_float(b, columns=False, swapped=False):
    levels, scale, zero_point = quantised(b, 2, 10, 24)
    scales = [b.faulty(b.scales(10)), scale] if swapped else [scale, b.faulty(b.scales(*(10,) * columns))]
    rest = [b.levels(10), b.floats(10)] * columns
    b.node("MatMulIntegerToFloat", levels, b.levels(24, 10), *scales, zero_point, *rest)


@cases({"mask": "ends"}, {"mask": "keys", "past": 3, "unidirectional": 1, "columns": True})
def quantised_attention(b, mask, past=0, columns=False, **attributes):
    levels, scale, zero_point = quantised(b, 2, 4, 12)
    shape = (48,) * columns
    inputs = [levels, signed_weights(b, 12, 48), b.floats(48), scale, b.faulty(b.scales(*shape) / 4)]
    inputs += [b.input(MASKS[mask](past + 4)), zero_point, signed_weights(b, *shape) // 8]
    inputs += [b.x(2, 2, 2, past, 8)] if past else []
    b.node("QAttention", *inputs, outputs=2 if past else 1, num_heads=2, **attributes)


@cases({"kind": np.uint8}, {"kind": np.int16, "axis": 0})
def quantize_linear(b, kind, **axis):
    shape = (8,) * len(axis)
    b.node("QuantizeLinear", b.x(8, 30), b.faulty(b.scales(*shape)), b.levels(*shape).astype(kind), **axis)


@cases({"kind": np.uint16}, {"kind": np.int8, "axis": 0})
def dequantize_linear(b, kind, **axis):
    shape = (8,) * len(axis)
    inputs = [b.input(b.levels(8, 30, dtype=kind)), b.scales(*shape), b.faulty(b.levels(*shape, dtype=kind))]
    b.node("DequantizeLinear", *inputs, **axis)
