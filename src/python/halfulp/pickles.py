"""The files of `torch.save`, for the library's readers of tensor files. No code in them is run."""

import io
import os
import re
import struct
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from . import _core
from .arrays import dtype_name, holds_pairs, is_torch_dtype_known, to_tensor
from .errors import Error, FileError, require


class Place(NamedTuple):
    """Where a tensor lies in its file, from its first byte to past its last."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    end: int


class Lacking(NamedTuple):
    """A tensor of a dtype that halfulp lacks."""

    name: bytes
    dtype: str
    shape: tuple[int, ...]


_Found: TypeAlias = dict[bytes | None, Place | Lacking | _core.Tensor]


def _leaves(name: str, mark: str, held: Any) -> Iterator[tuple[str, Any]]:
    """Named as the parts of a submodule's result are: name:0, name:key, name:1.0."""
    if isinstance(held, Mapping | tuple | list):
        for key, each in held.items() if isinstance(held, Mapping) else enumerate(held):
            yield from _leaves(f"{name}{mark}{key}", ".", each)
    elif isinstance(held, require("torch").Tensor | float):
        yield name, held


def _named(held: Any, prefix: str = "") -> Iterator[tuple[str | None, Any]]:
    """A tuple that is the whole file has only positions, as the arrays of `numpy.savez` have."""
    if isinstance(held, tuple | list):
        held = {f"arr_{at}": each for at, each in enumerate(held)}
    if not isinstance(held, Mapping):
        yield from ((None, tensor) for _, tensor in _leaves("", "", held))
        return
    for key, each in held.items():
        if key == "grad" and isinstance(each, Mapping):
            yield from _named(each, "grad/")
        else:
            yield from _leaves(f"{prefix}{key}", ":", each)


def _storage_offsets(path: str) -> list[int] | None:
    """Where the storages start, if the file holds them as they are in memory."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            return None
        archive = zipfile.ZipFile(file)
        orders = [archive.read(name) for name in archive.namelist() if name.endswith("/byteorder")]
        records = [each for each in archive.infolist() if re.search(r"/data/[^/]+$", each.filename)]
        if b"big" in orders or any(each.compress_type != zipfile.ZIP_STORED for each in records):
            return None
        offsets = []
        for record in (each for each in records if each.file_size > 0):
            # A record's header has 30 bytes. The last four give the lengths of two fields that follow it.
            file.seek(record.header_offset + 26)
            offsets.append(record.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))
        return sorted(offsets)


def _load(path: str, content: bytes | None) -> tuple[Any, dict[int, int]]:
    """What the file holds, and for the address of each storage that is mapped, its offset in the file."""
    offsets = _storage_offsets(path) if content is None else None
    addresses = set()

    def on_the_host(storage: Any, _: str) -> Any:
        if storage.nbytes() > 0:
            addresses.add(storage.data_ptr())
        return storage

    with warnings.catch_warnings(action="ignore"):
        source = path if content is None else io.BytesIO(content)
        held = require("torch").load(source, on_the_host, weights_only=True, mmap=offsets is not None)
    if offsets is None or len(offsets) != len(addresses):
        return held, {}
    places = dict(zip(sorted(addresses), offsets, strict=True))
    return held, places if len({address - offset for address, offset in places.items()}) == 1 else {}


def _located(tensor: Any, offsets: Mapping[int, int]) -> Place | _core.Tensor:
    torch = require("torch")
    if isinstance(tensor, float):
        return to_tensor(tensor)
    if tensor.layout is not torch.strided:
        return to_tensor(tensor.to_dense())
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_neg()
    is_plain = is_plain and not holds_pairs(tensor)
    if not is_plain or tensor.numel() == 0 or tensor.untyped_storage().data_ptr() not in offsets:
        return to_tensor(tensor)
    start = offsets[tensor.untyped_storage().data_ptr()] + tensor.storage_offset() * tensor.itemsize
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    end = start + (last + 1) * tensor.itemsize
    return Place(dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride(), start, end)


def _refusal(error: Exception) -> str:
    remedy = "save a dict of plain tensors, such as a state_dict()"
    if needed := re.search(r"GLOBAL (\S+)", str(error)):
        return f"needs code to load ({needed[1]}), and halfulp runs none; {remedy}"
    if "TorchScript" in str(error):
        return f"is TorchScript, which needs code to load; {remedy}"
    cause = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
    return f"is damaged, or needs code to load ({cause[:200] or type(error).__name__}); {remedy}"


def _read(path: str, content: bytes | None) -> _Found:
    require("torch")
    try:
        held, offsets = _load(path, content)
        leaves = list(_named(held))
    except Exception as error:
        raise FileError(_refusal(error)) from None
    found: _Found = {}
    for name, tensor in leaves:
        key = None if name is None else os.fsencode(name)
        if key in found:
            raise FileError(f"holds two tensors that would both be named {name!r}; rename one")
        if not isinstance(tensor, float) and not is_torch_dtype_known(tensor.dtype):
            found[key] = Lacking(key or b"", str(tensor.dtype), tuple(tensor.shape))
            continue
        try:
            found[key] = _located(tensor, offsets)
        except Error as error:
            raise FileError(f"holds {name or 'a tensor'!r}, which cannot be read: {error}") from None
    if not found and not isinstance(held, Mapping):
        raise FileError(f"holds a {type(held).__name__} and no tensor; save a dict of tensors")
    return found


def read(path: bytes, content: bytes | None) -> _Found | bytes:
    """Its tensors by name, with None for a lone one; or a message, to follow the path.

    The caller has mapped the file if it gives no `content`.
    """
    try:
        return _read(os.fsdecode(path), content)
    except Error as error:
        return os.fsencode(str(error) if isinstance(error, FileError) else f"is a PyTorch file: {error}")
