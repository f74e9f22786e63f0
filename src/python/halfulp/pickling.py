"""What the pickles of training hold: a line of JSON, a body, and a checksum. Later releases must read it."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from . import _core
from .errors import FileError

_VERSION = 1
_CHECKSUM_BYTES = 4


def damaged(kind: str) -> FileError:
    return FileError(f"this pickle of {kind} is truncated or damaged; copy or make it again")


def write(kind: str, header: Mapping[str, object], body: bytes) -> bytes:
    line = json.dumps({"kind": kind, "version": _VERSION, **header}, separators=(",", ":")).encode() + b"\n"
    checksum = zlib.crc32(body, zlib.crc32(line))
    return b"".join((line, body, checksum.to_bytes(_CHECKSUM_BYTES, "little")))


def read(kind: str, content: bytes) -> tuple[dict[str, Any], bytes]:
    """The header and the body."""
    if not isinstance(content, bytes) or b"\n" not in content:
        raise damaged(kind)
    checksum = int.from_bytes(content[-_CHECKSUM_BYTES:], "little")
    if zlib.crc32(memoryview(content)[:-_CHECKSUM_BYTES]) != checksum:
        raise damaged(kind)
    end = content.index(b"\n")
    header = json.loads(content[:end])
    if header["kind"] != kind:
        raise damaged(kind)
    if header["version"] != _VERSION:
        raise FileError(
            f"this pickle of {kind} has version {header['version']}, and halfulp {_core.version} reads "
            f"version {_VERSION}; upgrade halfulp"
        )
    return header, content[end + 1 : -_CHECKSUM_BYTES]


def write_tensors(kind: str, header: Mapping[str, object], **groups: Mapping[str, _core.Tensor]) -> bytes:
    """The body is safetensors. Its keys are positions, so that any name will do and the order is kept."""
    body = {f"{group}/{at}": tensor for group in groups for at, tensor in enumerate(groups[group].values())}
    names = {group: list(tensors) for group, tensors in groups.items()}
    return write(kind, {**header, "names": names}, _core.tensors_to_bytes(body))


def read_tensors(kind: str, content: bytes) -> tuple[dict[str, Any], dict[str, dict[str, _core.Tensor]]]:
    """The header and the groups."""
    header, body = read(kind, content)
    tensors = _core.tensors_from_bytes(body)
    return header, {
        group: {name: tensors[f"{group}/{at}"] for at, name in enumerate(names)}
        for group, names in header["names"].items()
    }
