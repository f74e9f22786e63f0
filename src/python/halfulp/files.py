"""Files of named arrays: safetensors, .npz, and ONNX test-data folders."""

import os
from collections.abc import Iterable, Mapping, Sequence

from . import _core
from .arrays import Array, ArrayLike, to_arrays, to_tensors
from .network import Path


def load_tensors(
    path: Path, order: Sequence[str] = (), *, outputs: bool = False, known: Iterable[str] = ()
) -> dict[str, Array]:
    """Of a test-data folder it reads the inputs, or the `outputs`. `order` names those without a name.

    logits.npy holds "logits". If that is neither in `order` nor `known`, the tensor takes the first name of
    `order`, unless those are several outputs.
    """
    return to_arrays(_core.load_tensors(os.fsencode(path), list(order), outputs, list(known)))


def save_tensors(
    path: Path, arrays: Mapping[str, ArrayLike], metadata: Mapping[str, str] | None = None
) -> None:
    """The extension chooses: .npz, or else safetensors. The file is written whole or not at all."""
    _core.save_tensors(os.fsencode(path), to_tensors(arrays), dict(metadata or {}))
