"""Pickles of plain values and NumPy arrays, read without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.errors import InputError


def _dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of type {dtype}")
    return dtype.newbyteorder("=")


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


# Stand-ins rather than NumPy's own functions, so that a file can only ever build arrays of numbers and text.
_ALLOWED = {
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0].item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and loading that could run code")
        return _ALLOWED[key]


def read_plain_pickle(path: Path) -> Any:
    """Unpickles lists, dicts, numbers, text and arrays. Anything else raises `InputError`."""
    with path.open("rb") as file:
        try:
            return _PlainUnpickler(file).load()
        except Exception as error:  # The pickle module documents that a damaged file can raise any exception.
            raise InputError(
                f"{path} cannot be read: {error}. It must be a whole pickle of lists, dicts, numbers, text "
                "and NumPy arrays, as mmdetection3d's converter writes them."
            ) from None
