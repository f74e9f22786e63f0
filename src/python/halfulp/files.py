"""Files of named arrays: safetensors, NumPy's and PyTorch's, and folders of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from . import _core
from .arrays import Array, ArrayLike, to_arrays, to_tensors
from .errors import DTypeError, UnsupportedError

Path: TypeAlias = str | os.PathLike[str]
#: From a dump's names or patterns to the model's, or to None for what is left out; or a JSON file of that.
Renames: TypeAlias = Mapping[str, str | None] | Path | None


def to_renames(rename: Renames) -> list[tuple[str, str]] | bytes:
    if isinstance(rename, str | os.PathLike):
        return os.fsencode(rename)
    if rename is not None and not isinstance(rename, Mapping):
        raise DTypeError(
            f"rename takes a dict from names to names, or a file, but got {type(rename).__name__}"
        )
    for old, new in (rename or {}).items():
        if not isinstance(old, str) or not isinstance(new, str | None):
            raise DTypeError(f"rename takes names and patterns as text, but got {old!r}: {new!r}")
    return [(old, new or "") for old, new in (rename or {}).items()]


class _PartlyRead(dict[str, Array]):
    """The arrays of a file that also has tensors of dtypes that halfulp lacks."""

    refusals: Mapping[str, str]

    def __missing__(self, name: str) -> Array:
        raise UnsupportedError(self.refusals[name]) if name in self.refusals else KeyError(name)


def require_whole(arrays: Mapping[str, ArrayLike]) -> None:
    """For a use in which a tensor that could not be read would be missed in silence."""
    if isinstance(arrays, _PartlyRead):
        raise UnsupportedError(next(iter(arrays.refusals.values())))


def load_tensors(
    path: Path,
    order: Sequence[str] = (),
    *,
    outputs: bool = False,
    known: Iterable[str] = (),
    mapped: bool = False,
) -> dict[str, Array]:
    """Of a test-data folder it reads the inputs, or the `outputs`. `order` names those without a name.

    logits.npy holds "logits". If that is neither in `order` nor `known`, the tensor takes the first name of
    `order`, unless those are several outputs.

    With `mapped`, large arrays stay in their file, and computing with them is an error once that has changed.

    A tensor of a dtype that halfulp lacks is left out, and asking for it is an error that says so.
    """
    tensors, refusals = _core.load_tensors(os.fsencode(path), list(order), outputs, list(known), mapped)
    if not refusals:
        return to_arrays(tensors)
    arrays = _PartlyRead(to_arrays(tensors))
    arrays.refusals = refusals
    return arrays


def save_tensors(
    path: Path, arrays: Mapping[str, ArrayLike], metadata: Mapping[str, str] | None = None
) -> None:
    """The extension chooses: .npz, or else safetensors. The file is written whole or not at all."""
    require_whole(arrays)
    _core.save_tensors(os.fsencode(path), to_tensors(arrays), dict(metadata or {}))
