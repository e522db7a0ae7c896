"""Arrays of a few standard lengths, so that a catalogue of a new length seldom compiles anew."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffgal.numerics.arrays import is_traced

_SHORT_LENGTHS = (16, 128, 256, 8192, 65536)


def standard_length(rows: int, width: int = 1) -> int:
    """The next of a few lengths: far apart where padding is cheap, and otherwise four an octave."""
    for length in _SHORT_LENGTHS:
        if rows <= length and length * width <= _SHORT_LENGTHS[-1]:
            return length
    step = 1 << max((rows - 1).bit_length() - 3, 0)
    return -(-rows // step) * step


def is_being_compiled() -> bool:
    """Whether a caller's `jit` is tracing, under which even constants give results that NumPy can't read."""
    return is_traced(jnp.zeros(()))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """JAX takes a NumPy array without copying it only if it is aligned to 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size].view(dtype).reshape(shape)


def padded_rows(array: Any, start: int, length: int) -> np.ndarray:
    """This many rows from `start` on, with NaN beyond the end."""
    part = np.asarray(array)[start : start + length]
    if len(part) == length:
        return part
    padded = aligned_empty((length, *part.shape[1:]), part.dtype)
    padded[: len(part)] = part
    padded[len(part) :] = np.nan
    return padded
