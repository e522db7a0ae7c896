"""Work of any length through programs of a few shapes: padding, and batches."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import is_being_compiled, on_host
from diffgal.numerics.cores import usable_cores

_SHORT_LENGTHS = (16, 128, 256, 8192, 65536)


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


def padded(array: Any, length: int, start: int = 0, stop: int | None = None) -> Any:
    """The rows from `start` to `stop`, with the last repeated up to `length`."""
    # In NumPy where it can be, since JAX would compile a program for each shape.
    xp: Any = np if on_host(array) else jnp
    rows = xp.asarray(array)[start : start + length if stop is None else stop]
    if len(rows) == length:
        return rows
    last = rows[-1:] if len(rows) else xp.zeros((1, *rows.shape[1:]), rows.dtype)
    return xp.concatenate([rows, xp.broadcast_to(last, (length - len(rows), *rows.shape[1:]))])


def in_batches(function: Callable[[Any], Any], tree: Any, size: int) -> Any:
    """`function(tree)`, computed `size` rows at a time, so that memory is bounded and one program serves all.

    Every leaf of the tree and of the result has the same leading axis. The last batch is padded.
    """
    count = len(jax.tree.leaves(tree)[0])
    if is_being_compiled():
        return function(tree) if count <= size else _in_a_loop(function, tree, count, size)

    def run(start: int) -> Any:
        return function(jax.tree.map(lambda leaf: padded(leaf, size, start), tree))

    starts = range(size, count, size)
    first, structure = jax.tree.flatten(run(0))
    if not all(map(on_host, first)):
        parts = zip(first, *(jax.tree.leaves(run(start)) for start in starts), strict=True)
        return jax.tree.unflatten(structure, [jnp.concatenate(leaves)[:count] for leaves in parts])
    if not starts:
        return jax.tree.unflatten(
            structure,
            first if count == size else jax.device_put([np.asarray(leaf)[:count] for leaf in first]),
        )

    whole = [_aligned_empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in first]
    float64 = jax.dtypes.canonicalize_dtype(float) == np.float64

    def fill(start: int) -> None:
        with jax.enable_x64(float64):  # The setting belongs to a thread.
            results = jax.tree.leaves(run(start)) if start else first
        for target, result in zip(whole, results, strict=True):
            target[start : start + size] = np.asarray(result)[: count - start]

    # One batch is copied out while the next is computed.
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(fill, [0, *starts]))
    return jax.tree.unflatten(structure, jax.device_put(whole))


def _in_a_loop(function: Callable[[Any], Any], tree: Any, count: int, size: int) -> Any:
    """Within a program. A gradient computes each batch again, instead of keeping its intermediates."""
    length = -(-count // size) * size
    batches = jax.tree.map(lambda leaf: padded(leaf, length).reshape(-1, size, *leaf.shape[1:]), tree)
    results = jax.lax.map(jax.checkpoint(function), batches)
    return jax.tree.map(lambda leaf: leaf.reshape(length, *leaf.shape[2:])[:count], results)


def in_parts(function: Callable[..., Array], arrays: tuple[Array, ...], parts: int) -> Array:
    """An elementwise `function(*arrays)` of arrays that broadcast, in this many batches."""
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    columns = [jnp.broadcast_to(array, shape).ravel() for array in arrays]
    result = in_batches(lambda batch: function(*batch), columns, -(-math.prod(shape) // parts))
    return result.reshape(shape + result.shape[1:])


def random_numbers(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Any:
    """`sampler(key, shape)`, such as `jax.random.normal`. A longer draw begins with the same numbers."""
    if is_being_compiled() or not on_host(key):
        return sampler(key, shape)
    size = math.prod(shape)
    return np.asarray(sampler(key, (standard_length(size),)))[:size].reshape(shape)
