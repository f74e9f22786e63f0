"""Tiny seeded PyTorch models of seven families. Each returns (loss, logits)."""

import functools
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import nn

import halfulp as hu

RESNET = Path(__file__).parents[1] / "data" / "resnet"
VOCABULARY = 48
FAMILIES = ["mlp", "resnet", "unet", "bert", "gpt2", "llama", "vit"]


class Classifier(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x, labels):
        result = self.net(x)
        logits = getattr(result, "logits", result)
        return F.cross_entropy(logits, labels), logits


class TextModel(Classifier):
    def forward(self, input_ids, attention_mask, labels):
        logits = self.net(input_ids=input_ids, attention_mask=attention_mask).logits
        if logits.ndim == 2:
            return F.cross_entropy(logits, labels), logits
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()), logits


class Residual(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        projection = nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, width, 3, stride, 1), nn.GroupNorm(2, width), nn.SiLU())
            for channels, width, stride in [(3, 4, 1), (4, 8, 2), (12, 4, 1)]
        )
        self.head = nn.Conv2d(4, 3, 1)

    def forward(self, x, labels):
        fine = self.stages[0](x)
        coarse = F.interpolate(self.stages[1](fine), scale_factor=2.0, mode="nearest")
        y = self.head(self.stages[2](torch.cat([coarse, fine], 1)))
        return F.mse_loss(y, labels), y


def _images(size):
    return {"x": torch.randn(2, 3, size, size), "labels": torch.tensor([4, 1])}


def _transformer(family):
    import transformers as tf

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "initializer_range": 0.2}
    if family == "vit":
        config = tf.ViTConfig(image_size=8, patch_size=4, num_labels=5, intermediate_size=24, **sizes)
        return Classifier(tf.ViTForImageClassification(config)), _images(8)
    sizes |= {"vocab_size": VOCABULARY, "max_position_embeddings": 8, "use_cache": False}
    # The padding token also stands where it is seen, so that its row of the embedding would get a gradient.
    ids = torch.tensor([[5, 9, 0, 33, 21], [7, 40, 12, 0, 0]])
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    if family == "bert":
        net = tf.BertForSequenceClassification(tf.BertConfig(num_labels=3, intermediate_size=24, **sizes))
        inputs["labels"] = torch.tensor([2, 0])
    elif family == "gpt2":
        net = tf.GPT2LMHeadModel(tf.GPT2Config(bos_token_id=1, eos_token_id=2, **sizes))
    else:
        net = tf.LlamaForCausalLM(tf.LlamaConfig(num_key_value_heads=2, intermediate_size=24, **sizes))
    return TextModel(net), inputs


def _untrained(family):
    if family == "mlp":
        layers = nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 5)
        return Classifier(nn.Sequential(*layers)), {"x": torch.randn(3, 6), "labels": torch.tensor([4, 0, 2])}
    if family == "resnet":
        stem = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
        return Classifier(nn.Sequential(*stem, Residual(8, 8, 1), Residual(8, 16, 2), *head)), _images(16)
    if family == "unet":
        return UNet(), {"x": torch.randn(2, 3, 6, 6), "labels": torch.randn(2, 3, 6, 6)}
    return _transformer(family)


@functools.cache
def build(family):
    """The module, its inputs, and what `from_torch` makes of it."""
    torch.manual_seed(1)
    module, inputs = _untrained(family)
    for name, vector in module.state_dict().items():
        if vector.ndim == 1:
            vector.uniform_(0.5, 1.5) if name.endswith("running_var") else vector.add_(
                torch.randn_like(vector) / 8
            )
    return module.eval(), inputs, hu.from_torch(module, inputs, output_names=["loss", "logits"])


def resnet_of_the_files():
    module, _ = _untrained("resnet")
    state = onnx.load(RESNET / "plain.onnx").graph.initializer
    module.load_state_dict(
        {each.name: hu.to_torch(onnx.numpy_helper.to_array(each)) for each in state}, strict=False
    )
    return module.eval()
