"""moshi-server's MessagePack: one map for each message, `type` first, with both f32 and f64 fields."""

import struct
from array import array
from contextlib import suppress
from itertools import count
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from gateway.errors import BadInput, GatewayError
from gateway.streams import Pcm

_F32_TAG, _F64_TAG = 0xCA, 0xCB
_VALUE_DTYPES: dict[int, np.dtype[Any]] = {_F32_TAG: np.dtype(">f4"), _F64_TAG: np.dtype(">f8")}
_F32_ITEM_DTYPE = np.dtype([("tag", "u1"), ("value", _VALUE_DTYPES[_F32_TAG])])
_ARRAY_LENGTH_FORMATS = {0xDC: struct.Struct(">H"), 0xDD: struct.Struct(">I")}  # array 16, array 32
_AUDIO_PREFIX = b"\x82\xa4type\xa5Audio\xa3pcm"
_MAX_CONTAINER_COUNT = 256  # an empty list is 1 byte on the wire and 56 in memory
_f64_packer = msgpack.Packer()
_f32_packer = msgpack.Packer(use_single_float=True)


def pack_message(message_type: str, **fields: Any) -> bytes:
    """Encode floats as f64."""
    return bytes(_f64_packer.pack({"type": message_type, **fields}))


def pack_step(index: int, pause_probabilities: list[float], buffered_samples: int) -> bytes:
    """Encode floats as f32."""
    fields = {"type": "Step", "step_idx": index, "prs": pause_probabilities, "buffered_pcm": buffered_samples}
    message: bytes = _f32_packer.pack(fields)
    return message


def pack_floats(values: Pcm) -> bytes:
    """Encode an array of f32 without creating a Python float for each value."""
    items = np.empty(values.size, _F32_ITEM_DTYPE)
    items["tag"], items["value"] = _F32_TAG, values.ravel()
    return bytes(_f64_packer.pack_array_header(values.size)) + items.tobytes()


def pack_audio(pcm: Pcm) -> bytes:
    return _AUDIO_PREFIX + pack_floats(pcm)


def pack_error(error: GatewayError) -> bytes:
    return pack_message("Error", message=error.message)


READY_MESSAGE = pack_message("Ready")


def unpack_message(data: bytes) -> dict[str, Any]:
    if (pcm := try_unpack_audio(data)) is not None:
        return {"type": "Audio", "pcm": pcm}
    container_counter = count()

    def count_container[T](container: T) -> T:
        if next(container_counter) > _MAX_CONTAINER_COUNT:
            raise ValueError
        return container

    try:
        message = msgpack.unpackb(data, object_hook=count_container, list_hook=count_container)
    except (ValueError, msgpack.UnpackException) as error:
        raise BadInput("a binary message must be one MessagePack map") from error
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise BadInput("a binary message must be a MessagePack map with a `type`")
    return message


def try_unpack_audio(data: bytes) -> Pcm | None:
    """Fast path: decode an `Audio` message through a strided view if its floats have one width."""
    offset = len(_AUDIO_PREFIX)
    if len(data) <= offset + 5 or not data.startswith(_AUDIO_PREFIX):
        return None
    if (length_format := _ARRAY_LENGTH_FORMATS.get(data[offset])) is None:
        return None
    items_offset = offset + 1 + length_format.size
    (length,), tag = length_format.unpack_from(data, offset + 1), data[items_offset]
    if (dtype := _VALUE_DTYPES.get(tag)) is None:
        return None
    stride = 1 + dtype.itemsize
    if (
        len(data) - items_offset != length * stride
        or data[items_offset::stride] != data[items_offset : items_offset + 1] * length
    ):
        return None
    values: NDArray[Any] = np.ndarray(length, dtype, data, items_offset + 1, (stride,))
    if tag == _F32_TAG:  # only swaps bytes, so it cannot overflow
        return values.astype(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def get_float_array(message: dict[str, Any], key: str) -> Pcm:
    values = message.get(key)
    if isinstance(values, np.ndarray):
        return values
    with suppress(TypeError):
        if isinstance(values, list):
            return np.frombuffer(array("f", values), np.float32)
    raise BadInput(f"{message['type']}.{key} must be an array of numbers")


def get_bytes(message: dict[str, Any], key: str) -> bytes:
    values = message.get(key)
    with suppress(TypeError, ValueError):
        if isinstance(values, list | bytes):
            return bytes(values)
    raise BadInput(f"{message['type']}.{key} must be bin, or an array of integers from 0 to 255")


def get_field[T](message: dict[str, Any], key: str, expected_type: type[T]) -> T:
    value = message.get(key)
    if type(value) is not expected_type:
        raise BadInput(f"{message['type']}.{key} must be of type {expected_type.__name__}")
    return value


def build_unknown_type_error(message: dict[str, Any], allowed_types: str) -> BadInput:
    return BadInput(f"unknown message type {message['type'][:40]!r}; this route takes {allowed_types}")
