"""Call a compiled, elementwise function on host arrays of any length, with few compilations.

The leading axis is padded with NaN to a standard length. On a CPU, long calls also run in blocks, whose
memory the allocator reuses: faulting in fresh pages costs XLA more than the arithmetic does.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.numerics.arrays import is_traced, on_host

_SHORT_LENGTHS = (16, 128, 256, 8192, 65536)
BLOCK_POINTS = 1 << 21


def standard_length(rows: int, width: int = 1) -> int:
    """The next of a few lengths: far apart where padding is cheap, and otherwise four an octave."""
    for length in _SHORT_LENGTHS:
        if rows <= length and length * width <= _SHORT_LENGTHS[-1]:
            return length
    step = 1 << max((rows - 1).bit_length() - 3, 0)
    return -(-rows // step) * step


def _aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """JAX takes a NumPy array without copying it only if it is aligned to 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size].view(dtype).reshape(shape)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = _aligned_empty((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = np.nan
    return padded


def call_in_blocks(function: Callable[..., Any], arguments: Sequence[Any], points: int) -> Any:
    """`function(*arguments)`, about this many points at a time."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray | jax.Array)]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not shape or 0 in shape or is_traced(arguments) or not all(map(on_host, arrays)):
        return function(*arguments)
    rows, width = shape[0], math.prod(shape[1:])
    on_cpu = jax.default_backend() == "cpu"
    blocks = -(-rows * width // points) if on_cpu else 1
    length = standard_length(-(-rows // blocks), width)
    if length == rows or rows == 1:
        return function(*arguments)

    def block(start: int) -> list[Any]:
        return [
            _padded(np.asarray(argument)[start : start + length], length)
            if getattr(argument, "ndim", 0) == len(shape) and len(argument) == rows
            else argument
            for argument in arguments
        ]

    def has_rows(result: Any) -> bool:
        return result.ndim >= len(shape) and result.shape[0] == length

    def trim(result: Any) -> Any:
        # Slicing in JAX would compile a program for each length.
        in_numpy = on_cpu and not is_traced(result)
        return jax.device_put(np.asarray(result)[:rows]) if in_numpy else result[:rows]

    # Under a caller's `jit` even constant arguments give traced results, which can't be copied out.
    if length > rows or is_traced(jnp.zeros(())):
        results = function(*block(0)) if length > rows else function(*arguments)
        return jax.tree.map(lambda result: trim(result) if has_rows(result) else result, results)

    results, structure = jax.tree.flatten(function(*block(0)))
    whole = [
        _aligned_empty((rows, *each.shape[1:]), each.dtype) if has_rows(each) else each for each in results
    ]
    for start in range(0, rows, length):
        # One block is copied out while the next is computed.
        coming = jax.tree.leaves(function(*block(start + length))) if start + length < rows else []
        for target, result in zip(whole, results, strict=True):
            if has_rows(result):
                target[start : start + length] = np.asarray(result)[: rows - start]
        results = coming
    return jax.tree.unflatten(structure, jax.device_put(whole))
