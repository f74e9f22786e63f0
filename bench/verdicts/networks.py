"""Small PyTorch networks to judge, each with its ONNX export and its gradients."""

import io
import warnings
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..dumps import Arrays


class Block(nn.Module):
    """A pre-norm transformer block with causal attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = map(int, x.shape)
        h = self.norm(x)
        q, k, v = (
            layer(h).reshape(batch, tokens, self.heads, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, tokens, width))
        result: Tensor = x + self.mlp(x)
        return result


class Classifier(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.net(x)
        return functional.cross_entropy(logits, labels), logits


def _layers(kind: str) -> tuple[list[nn.Module], tuple[int, ...]]:
    if kind == "mlp":
        return [nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 10)], (16, 64)
    if kind == "convnet":
        first = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        second = [nn.Conv2d(16, 32, 3, 2), nn.GroupNorm(4, 32), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
        return [*first, *second, nn.Flatten(), nn.Linear(32, 10)], (4, 3, 24, 24)
    return [Block(32, 4), Block(32, 4), nn.Flatten(), nn.Linear(8 * 32, 10)], (2, 8, 32)


KINDS = ("mlp", "convnet", "transformer")


@dataclass
class Network:
    model: onnx.ModelProto
    inputs: Arrays
    gradients: Arrays  # PyTorch's, in float32, with its outputs


def build(kind: str, seed: int, scale: float = 1, flat: bool = False) -> Network:
    """`scale` is that of the input. A `flat` input is constant."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    layers, shape = _layers(kind)
    module = Classifier(*layers).eval()
    with torch.no_grad():
        for vector in [*module.parameters(), *module.buffers()]:
            if vector.ndim == 1:
                vector.add_(0.1 * torch.randn_like(vector))
    x = scale * (torch.full(shape, 0.3) if flat else torch.randn(shape))
    labels = torch.randint(10, shape[:1])

    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (x, labels),
            exported,
            dynamo=False,
            do_constant_folding=False,
            opset_version=17,
            input_names=["x", "labels"],
            output_names=["loss", "logits"],
        )
    loss, logits = module(x, labels)
    loss.backward()
    results = {f"grad/{name}": p.grad for name, p in module.named_parameters() if p.grad is not None}
    results |= {"loss": loss, "logits": logits}
    return Network(
        onnx.load_from_string(exported.getvalue()),
        {"x": x.numpy(), "labels": labels.numpy()},
        {name: value.detach().numpy() for name, value in results.items()},
    )
