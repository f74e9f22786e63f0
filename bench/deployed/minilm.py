"""Pretrained all-MiniLM-L6-v2 in f32, and short inputs for it."""

from pathlib import Path

import numpy as np

from ..dumps import Arrays

TOKENS = 32


def path() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def inputs(seed: int = 0) -> Arrays:
    ids = np.random.default_rng(seed).integers(1000, 30000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
