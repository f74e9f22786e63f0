"""Kernels of the kinds that people write for language models, honest and faulty."""

from collections.abc import Callable

import torch

from ..family import DType, Family
from . import attention, layers, losses, norms, pointwise, products, quantised, sequences

FAMILIES: dict[str, Callable[[DType], Family]] = {
    family.__name__: family
    for module in (products, quantised, norms, pointwise, attention, sequences, losses, layers)
    for family in module.FAMILIES
}


def build(name: str, dtype: DType, seed: int) -> Family:
    torch.manual_seed(seed)
    return FAMILIES[name](dtype)
