"""Writes tests/data/training.safetensors: PyTorch's optimisers in float64, and NumPy's Philox stream."""

from pathlib import Path

import mpmath
import numpy as np
import torch
from safetensors.numpy import save_file

OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.1, "weight_decay": 0.01}),
    "momentum": (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9}),
    "nesterov": (torch.optim.SGD, {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
    "adam": (torch.optim.Adam, {}),
    "adam_decay": (torch.optim.Adam, {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
    "adamw": (torch.optim.AdamW, {"lr": 0.1}),
}


def main() -> None:
    random = np.random.default_rng(1)
    tensors = {"initial": random.normal(size=7), "gradients": random.normal(size=(6, 7))}
    tensors["gradients"] *= [1, 1, 1e-9, 1e-4, 0, 1, 30]
    for name, (kind, settings) in OPTIMIZERS.items():
        weights = torch.tensor(tensors["initial"], requires_grad=True)
        optimizer = kind([weights], **settings)
        for gradient in tensors["gradients"]:
            weights.grad = torch.tensor(gradient)
            optimizer.step()
        tensors[name] = weights.detach().numpy()

    fractions = tensors["philox_42"] = np.random.Generator(np.random.Philox(key=42)).random(22)
    mpmath.mp.prec = 200
    normal = [
        mpmath.sqrt(-2 * mpmath.log(1 - u)) * mpmath.cos(2 * mpmath.pi * v)
        for u, v in fractions.reshape(-1, 2)
    ]
    tensors["normal_42"] = np.array([float(value) for value in normal]).astype(np.float32)
    save_file(tensors, Path(__file__).parents[1] / "data" / "training.safetensors")


if __name__ == "__main__":
    main()
