"""Call a compiled, elementwise function on host arrays of any length, with few compilations.

The leading axis is padded with NaN to a standard length. On a CPU, long calls also run in blocks, whose
memory the allocator reuses: faulting in fresh pages costs XLA more than the arithmetic does. Each core
takes whole blocks, which is faster than sharing each of a program's many short loops.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.numerics.arrays import is_traced, on_host
from diffgal.numerics.cores import usable_cores

_SHORT_LENGTHS = (16, 128, 256, 8192, 65536)
BLOCK_POINTS = 1 << 20
ON_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@dataclass(frozen=True)
class Program:
    """A jitted function of `(*fixed, arrays)`, and the same compiled with the options `ON_ONE_CORE`."""

    on_all_cores: Any
    on_one_core: Any
    fixed: tuple[Any, ...]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        return self.on_all_cores(*self.fixed, arrays)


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


def _block(arrays: Sequence[Any], shape: tuple[int, ...], start: int, length: int) -> list[Any]:
    return [
        _padded(np.asarray(array)[start : start + length], length)
        if array.ndim == len(shape) and len(array) == shape[0]
        else array
        for array in arrays
    ]


def _has_rows(result: Any, shape: tuple[int, ...], length: int) -> bool:
    return result.ndim >= len(shape) and result.shape[0] == length


def _in_one_block(program: Program, arrays: Sequence[Any], shape: tuple[int, ...], length: int) -> Any:
    def trim(result: Any) -> Any:
        if not _has_rows(result, shape, length):
            return result
        # Slicing in JAX would compile a program for each length.
        return jax.device_put(np.asarray(result)[: shape[0]]) if on_host(result) else result[: shape[0]]

    return jax.tree.map(trim, program(_block(arrays, shape, 0, length)))


def _in_blocks(program: Program, arrays: Sequence[Any], shape: tuple[int, ...], length: int) -> Any:
    starts, cores = range(0, shape[0], length), usable_cores()
    jitted = program.on_one_core if len(starts) >= cores else program.on_all_cores
    layout, structure = jax.tree.flatten(jitted.eval_shape(*program.fixed, _block(arrays, shape, 0, length)))
    whole = {
        index: _aligned_empty((shape[0], *each.shape[1:]), each.dtype)
        for index, each in enumerate(layout)
        if _has_rows(each, shape, length)
    }
    float64, device = jax.config.jax_enable_x64, jax.config.jax_default_device  # type: ignore[attr-defined]

    def fill(start: int) -> dict[int, Any]:
        with jax.enable_x64(float64), jax.default_device(device):  # These settings belong to a thread.
            results = jax.tree.leaves(jitted(*program.fixed, _block(arrays, shape, start, length)))
        for index, target in whole.items():
            target[start : start + length] = np.asarray(results[index])[: shape[0] - start]
        return {index: result for index, result in enumerate(results) if index not in whole}

    # Neighbouring blocks would wait for each other's pages.
    apart = sorted(starts, key=lambda start: start // length % -(-len(starts) // cores))
    with ThreadPoolExecutor(cores) as pool:
        *_, shared = pool.map(fill, apart)
    leaves = shared | jax.device_put(whole)
    return structure.unflatten(leaves[index] for index in range(len(layout)))


def call_in_blocks(program: Program, arrays: Sequence[Any], points: int) -> Any:
    """`program(arrays)`, about this many points at a time."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not shape or 0 in shape or shape[0] == 1 or not all(map(on_host, arrays)) or is_traced(program.fixed):
        return program(arrays)
    rows, width = shape[0], math.prod(shape[1:])
    blocks = -(-rows * width // points) if jax.default_backend() == "cpu" else 1
    length = standard_length(-(-rows // blocks), width)
    if length > rows:
        return _in_one_block(program, arrays, shape, length)
    # Under a caller's `jit` even constant arguments give traced results, which can't be copied out.
    whole = length == rows or is_traced(jnp.zeros(()))
    return program(arrays) if whole else _in_blocks(program, arrays, shape, length)
