"""Pretrained models, at batch 1. Downloads go to Hugging Face's cache, and exports to .cache/bench."""

import contextlib
import copy
import dataclasses
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import halfulp
from halfulp import ops

from .rows import (
    FAST,
    ONNXRUNTIME,
    TORCH_F32,
    TORCH_F64,
    Call,
    Contenders,
    Goal,
    Row,
    Table,
    onnxruntime_call,
    variants,
)

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "bench"
TOKENS = 128
TORCH_BF16 = "torch bf16"
Array = np.ndarray[Any, Any]


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    #: Its one output has a last axis of classes, or of features if `labels` are floats.
    load_module: Callable[[], torch.nn.Module]
    inputs: dict[str, Array]
    labels: Array
    #: On Hugging Face. Without one, the module is exported.
    onnx_repository: str | None = None

    def onnx_file(self) -> str:
        if self.onnx_repository:
            return str(hf_hub_download(self.onnx_repository, "onnx/model.onnx"))
        folder = CACHE / self.name
        if not folder.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as work, contextlib.redirect_stdout(sys.stderr):
                draft = Path(work) / "export"
                draft.mkdir()
                arguments = tuple(map(torch.from_numpy, self.inputs.values()))
                torch.onnx.export(
                    self.load_module(), arguments, draft / "model.onnx", input_names=list(self.inputs)
                )
                draft.rename(folder)
        return str(folder / "model.onnx")


class _FirstOutput(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, input_ids: torch.Tensor, **more: torch.Tensor) -> Any:
        return self.inner(input_ids, **more)[0]


def _minilm() -> torch.nn.Module:
    from transformers import BertModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return _FirstOutput(BertModel.from_pretrained(name, add_pooling_layer=False)).eval()


def _gpt2() -> torch.nn.Module:
    from transformers import GPT2LMHeadModel

    return _FirstOutput(GPT2LMHeadModel.from_pretrained("openai-community/gpt2", use_cache=False)).eval()


def _resnet() -> torch.nn.Module:
    """Batch normalisation is folded away, as the exporter would, so that all do the same work."""
    import torchvision
    from safetensors.torch import load_file
    from torch.fx.experimental.optimization import fuse

    module = torchvision.models.resnet18()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return fuse(module.eval()).requires_grad_()


def _models() -> list[Model]:
    random = np.random.default_rng(0)
    ids = random.integers(1000, 30000, (1, TOKENS + 1))
    tokens, next_tokens = ids[:, :-1].copy(), ids[0, 1:].copy()
    masks = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    features = random.standard_normal((TOKENS, 384), np.float32)
    image = random.standard_normal((1, 3, 224, 224), np.float32)
    return [
        Model("MiniLM", _minilm, {"input_ids": tokens, **masks}, features, "Xenova/all-MiniLM-L6-v2"),
        Model("ResNet-18", _resnet, {"x": image}, np.array([281])),
        Model("GPT-2", _gpt2, {"input_ids": tokens}, next_tokens),
    ]


MODELS = {model.name: model for model in _models()}


def halfulp_plans(model: Model, backward: bool) -> tuple[Callable[..., halfulp.Plan], Callable[..., Any]]:
    """The plan for each numerics, and `run(numerics, **execution)`: the output, then any gradients."""
    network, feeds = halfulp.load(model.onnx_file()).bind(model.inputs)
    root = network.output_names[0]
    # The exporter stores its constants, such as an exponent, as weights. PyTorch takes no gradient by those.
    weights = [
        name for name in network.differentiable_names if name not in feeds and not name.startswith("val_")
    ]
    wrt = weights if backward else []
    if backward:
        tape = network.reopen()
        rows = ops.reshape(tape[root], (len(model.labels), -1))
        loss = ops.mse_loss if model.labels.dtype == np.float32 else ops.cross_entropy
        root = "bench loss"
        tape.output(loss(rows, tape.constant(model.labels)), root)
        network = tape.seal()
    plan = functools.cache(lambda numerics: network.plan(root, numerics, backward=backward, wrt=wrt))
    symbols = [network.symbol(name) for name in wrt]

    def run(numerics: str, **execution: Any) -> Any:
        done = plan(numerics).run(feeds, **execution)
        return (done[root], done.backward(root, symbols, **execution)) if backward else (done[root],)

    return plan, run


def torch_call(model: Model, module: torch.nn.Module, backward: bool) -> Callable[[], Any]:
    dtype = next(module.parameters()).dtype

    def tensor(array: Array) -> torch.Tensor:
        return torch.tensor(array, dtype=dtype if array.dtype == np.float32 else None)

    inputs = {name: tensor(array) for name, array in model.inputs.items()}
    labels = tensor(model.labels)
    loss_of = (
        torch.nn.functional.mse_loss if labels.is_floating_point() else torch.nn.functional.cross_entropy
    )

    def forward() -> Any:
        with torch.inference_mode():
            return (module(**inputs),)

    def both() -> Any:
        loss = loss_of(module(**inputs).reshape(len(labels), -1), labels)
        return loss.detach(), torch.autograd.grad(loss, list(module.parameters()))

    return both if backward else forward


def _prepare(model: Model, backward: bool, threads: int) -> Contenders:
    _, run = halfulp_plans(model, backward)
    calls: dict[str, Call] = variants(run, threads)
    module = model.load_module()
    calls[TORCH_F32] = torch_call(model, module, backward)
    calls[TORCH_F64] = reference = torch_call(model, copy.deepcopy(module).double(), backward)
    if not backward:
        calls[ONNXRUNTIME] = onnxruntime_call(model.onnx_file(), model.inputs, threads)
    # A time means nothing unless the work is the same.
    expected = reference()[0].numpy()
    np.testing.assert_allclose(run("exact")[0], expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    return calls


def _prepare_narrow(threads: int) -> Contenders:
    from transformers import AutoModelForCausalLM

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    inner = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, use_cache=False)
    module = _FirstOutput(inner).eval()
    tokens = MODELS["GPT-2"].inputs["input_ids"]
    inputs = {"input_ids": tokens}
    # `from_torch` compares the two, and refuses a model that is another function.
    network, feeds = halfulp.from_torch(module, torch.from_numpy(tokens)).bind(inputs)
    root = network.output_names[0]
    plan = functools.cache(lambda numerics: network.plan(root, numerics))

    def in_torch() -> Any:
        with torch.inference_mode():
            return module(torch.from_numpy(tokens))

    def run(numerics: str, **execution: Any) -> Any:
        return plan(numerics).run(feeds, **execution)

    return {**variants(run, threads), TORCH_BF16: in_torch}


def tables() -> list[Table]:
    def rows(title: str, backward: bool) -> list[Row]:
        return [
            Row(f"{model.name}, {title}", functools.partial(_prepare, model, backward))
            for model in MODELS.values()
        ]

    against_f64 = Goal("÷ torch f64", (TORCH_F64,), 1)
    forward = (
        against_f64,
        Goal("÷ onnxruntime", (ONNXRUNTIME,), 2.2),
        Goal("fast ÷ onnxruntime", (ONNXRUNTIME,), 1.2, FAST),
    )
    backward = (
        against_f64,
        Goal("÷ torch f32", (TORCH_F32,), 1),
        Goal("fast ÷ torch f32", (TORCH_F32,), 1, FAST),
    )
    narrow = (Goal("÷ torch bf16", (TORCH_BF16,), 3),)
    return [
        Table("Models", forward, rows("forward", False)),
        Table("Models with gradients", backward, rows("with backward", True)),
        Table("Models in bf16", narrow, [Row("SmolLM2-135M, forward", _prepare_narrow)]),
    ]
