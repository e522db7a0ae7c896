"""Call a compiled, elementwise function on arrays of any length, with few compilations.

The leading axis is padded with NaN to a standard length. On a CPU, long calls also run in blocks, whose
memory the allocator reuses: faulting in fresh pages costs XLA more than the arithmetic does.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from diffgal.numerics.arrays import on_host
from diffgal.numerics.cores import usable_cores
from diffgal.numerics.hoisting import hoisted
from diffgal.numerics.padding import aligned_empty, is_being_compiled, padded_rows, standard_length

_COLUMN_BLOCK = 1 << 17
# A grid needs little workspace. With this many masses, each redshift is worth its own row of a table.
_GRID_BLOCKS, _GRID_ROWS = (1 << 19, 1 << 22), 512
_WORKSPACE_BYTES = 31 << 20

Arrays = Sequence[Any]


def _block_length(width: int) -> int:
    points = min(max(_GRID_ROWS * width, _GRID_BLOCKS[0]), _GRID_BLOCKS[1])
    return _COLUMN_BLOCK if width == 1 else -(-points // width)


def _has_rows(array: Any, shape: tuple[int, ...], rows: int) -> bool:
    return array.ndim >= len(shape) and array.shape[0] == rows


def of_block(function: Callable[..., Any], shared: Arrays, block: Arrays) -> Partial:
    """`function` of blocks like this one, which take the places of None among the `shared` arguments."""

    def with_shared(*block: Any) -> Any:
        given = iter(block)
        return function(*(next(given) if array is None else array for array in shared))

    return hoisted(with_shared, block)


def _apply(function: Partial, block: Arrays) -> Any:
    return function(*block)


_on_all_cores = jax.jit(_apply)
# A core for each block is faster than all cores sharing each of its many short loops.
_on_one_core = jax.jit(_apply, compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"})


def _in_one_block(call: Callable[[Arrays], Any], arrays: Arrays, shape: tuple[int, ...], length: int) -> Any:
    def trim(result: Any) -> Any:
        if not _has_rows(result, shape, length):
            return result
        # Slicing in JAX would compile a program for each length.
        return jax.device_put(np.asarray(result)[: shape[0]]) if on_host(result) else result[: shape[0]]

    padded = [
        padded_rows(array, 0, length) if _has_rows(array, shape, shape[0]) else array for array in arrays
    ]
    return jax.tree.map(trim, call(padded))


def _in_blocks(prepare: Callable[[Arrays, Arrays], Partial], arrays: Arrays, shape: tuple[int, ...]) -> Any:
    shared = [None if _has_rows(array, shape, shape[0]) else array for array in arrays]
    long = [array for array, kept in zip(arrays, shared, strict=True) if kept is None]
    length = _block_length(math.prod(shape[1:]))
    starts, cores = range(0, shape[0], length), usable_cores()
    example = [padded_rows(array, 0, length) for array in long]
    function = prepare(shared, example)
    apply = _on_one_core if len(starts) >= cores or len(shape) == 1 else _on_all_cores
    layout, structure = jax.tree.flatten(apply.eval_shape(function, example))
    whole = {
        index: aligned_empty((shape[0], *each.shape[1:]), each.dtype)
        for index, each in enumerate(layout)
        if _has_rows(each, shape, length)
    }
    float64 = jax.dtypes.canonicalize_dtype(float) == np.float64

    def begin(start: int) -> list[Any]:
        with jax.enable_x64(float64):  # The setting belongs to a thread.
            return jax.tree.leaves(apply(function, [padded_rows(array, start, length) for array in long]))

    def fill(starts: np.ndarray) -> dict[int, Any]:
        coming = begin(starts[0])
        for start in starts:
            # One block is copied out while the next is computed.
            results, coming = coming, begin(start + length) if start < starts[-1] else []
            for index, target in whole.items():
                target[start : start + length] = np.asarray(results[index])[: shape[0] - start]
        return {index: result for index, result in enumerate(results) if index not in whole}

    # Having freed this much at once, glibc keeps each block's memory for the next.
    np.empty(_WORKSPACE_BYTES, np.uint8)
    with ThreadPoolExecutor(cores) as pool:
        *_, others = pool.map(fill, np.array_split(starts, min(cores, len(starts))))
    leaves = others | jax.device_put(whole)
    return jax.tree.unflatten(structure, [leaves[index] for index in range(len(layout))])


def call_in_blocks(
    call: Callable[[Arrays], Any], prepare: Callable[[Arrays, Arrays], Partial], arrays: Arrays
) -> Any:
    """`call(arrays)`, a compiled function; `prepare` is its compiled `of_block`."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not shape or 0 in shape or shape[0] == 1 or not all(map(on_host, arrays)):
        return call(arrays)
    rows, width = shape[0], math.prod(shape[1:])
    if 2 * rows > _block_length(width) and jax.default_backend() == "cpu":
        return call(arrays) if is_being_compiled() else _in_blocks(prepare, arrays, shape)
    length = standard_length(rows, width)
    return call(arrays) if length == rows else _in_one_block(call, arrays, shape, length)
