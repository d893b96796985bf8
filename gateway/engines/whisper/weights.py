"""Reads the tensors of a CTranslate2 `model.bin` without loading the model."""

import struct
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gateway.errors import SetupError

_FORMAT_VERSION = 6
_DTYPES = (np.float32, np.int8, np.int16, np.int32, np.float16, ml_dtypes.bfloat16)  # by type id


class Weights:
    """The file is memory-mapped, so only the tensor being converted takes private memory."""

    def __init__(self, path: Path) -> None:
        self._tensors: dict[str, NDArray[Any]] = {}
        self._offset = 0
        try:
            self._data = np.memmap(path, np.uint8, "r")
            self._read_index()
        except (struct.error, ValueError, LookupError) as error:
            raise SetupError(f"model: {path} is truncated or is not a CTranslate2 model: {error}") from error

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        """Return the tensor in f32, dequantized if it is stored in integers."""
        tensor = self._tensors[name].astype(np.float32)
        if (scale := self._tensors.get(f"{name}_scale")) is not None:
            tensor /= scale.reshape(-1, *[1] * (tensor.ndim - 1))
        return tensor

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self._tensors[name].shape

    def list_layer_scopes(self, part: str) -> list[str]:
        """`part` is "encoder" or "decoder"."""
        scopes = (f"{part}/layer_{index}" for index in count())
        return list(takewhile(lambda scope: f"{scope}/ffn/linear_0/weight" in self._tensors, scopes))

    def get_head_shape(self, part: str) -> tuple[int, int]:
        """Return the number of attention heads and the width of one."""
        head_count = int(self[f"{part}/num_heads"])
        return head_count, self.get_shape(f"{part}/layer_norm/gamma")[0] // head_count

    def _read_index(self) -> None:
        if (version := self._read_integer("I")) != _FORMAT_VERSION:
            raise ValueError(f"format version is {version}, expected {_FORMAT_VERSION}")
        self._read_string()  # model type
        self._read_integer("I")  # its revision
        for _ in range(self._read_integer("I")):
            name = self._read_string()
            shape = [self._read_integer("I") for _ in range(self._read_integer("B"))]
            dtype = _DTYPES[self._read_integer("B")]
            self._tensors[name] = self._read_bytes(self._read_integer("I")).view(dtype).reshape(shape)
        for _ in range(self._read_integer("I")):
            alias = self._read_string()
            self._tensors[alias] = self._tensors[self._read_string()]

    def _read_bytes(self, size: int) -> NDArray[np.uint8]:
        self._offset += size
        return np.asarray(self._data[self._offset - size : self._offset])

    def _read_integer(self, code: str) -> int:
        return int(struct.unpack(code, self._read_bytes(struct.calcsize(code)).tobytes())[0])

    def _read_string(self) -> str:
        return self._read_bytes(self._read_integer("H")).tobytes()[:-1].decode()
