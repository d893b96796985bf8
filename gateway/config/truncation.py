"""Detects a truncated weights file from the lengths that its format declares, without reading the weights."""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_MAX_SAFETENSORS_HEADER_BYTES = 100_000_000  # the format's limit
_VARINT_TYPE, _LENGTH_DELIMITED_TYPE = 0, 2  # the wire types of the fields of ONNX's ModelProto
_IR_VERSION_TAG = b"\x08"  # its first field


def is_truncated(path: Path) -> bool:
    """Return False for a file in an unknown format, which its loader then reports."""
    if not (check := _CHECKS.get(path.suffix)):
        return False
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        return not size or check(file, size)


def is_weights_file(path: Path) -> bool:
    return path.suffix in _CHECKS or path.suffix == ".gguf"


def _is_safetensors_truncated(file: BinaryIO, size: int) -> bool:
    header_size = int.from_bytes(file.read(8), "little")
    if header_size > _MAX_SAFETENSORS_HEADER_BYTES:
        return False
    if size < 8 + header_size:
        return True
    try:
        header = json.loads(file.read(header_size))
        ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
        return bool(size < 8 + header_size + max(ends, default=0))
    except ValueError, LookupError, TypeError, AttributeError:
        return False


def _is_onnx_truncated(file: BinaryIO, size: int) -> bool:
    if file.read(1) != _IR_VERSION_TAG:
        return False
    file.seek(0)
    try:
        while file.tell() < size:
            wire_type = _read_varint(file) & 7
            if wire_type not in (_VARINT_TYPE, _LENGTH_DELIMITED_TYPE):
                return False
            value = _read_varint(file)
            if wire_type == _LENGTH_DELIMITED_TYPE:
                if file.tell() + value > size:
                    return True
                file.seek(value, os.SEEK_CUR)
    except EOFError:
        return True
    return False


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value


def _is_torch_archive_truncated(file: BinaryIO, size: int) -> bool:
    """A ZIP archive ends with its directory."""
    return file.read(4) == b"PK\3\4" and not zipfile.is_zipfile(file)


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    ".safetensors": _is_safetensors_truncated,
    ".onnx": _is_onnx_truncated,
    **dict.fromkeys((".bin", ".ckpt", ".pt", ".pth"), _is_torch_archive_truncated),
}
