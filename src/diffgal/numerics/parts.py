"""Elementwise work inside a compiled program, a part at a time.

The parts reuse one workspace, and a gradient computes each again instead of keeping its intermediates.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.staging import set_apart


def in_parts(function: Callable[..., Any], columns: Sequence[Array], parts: int) -> Any:
    """`function(*columns)`, for columns of one length. Results that are not columns come from one part."""
    rows = len(columns[0])
    length = -(-rows // parts)
    split = [jnp.pad(column, (0, -rows % parts), mode="edge").reshape(parts, length) for column in columns]

    def joined(result: Array) -> Array:
        return result.reshape(-1, *result.shape[2:])[:rows] if result.shape[1:2] == (length,) else result[0]

    @jax.checkpoint
    def of_part(part: list[Array]) -> Any:
        # Loops that are merged with the slicing are neither vectorised nor shared among cores.
        return jax.tree.map(set_apart, function(*map(set_apart, part)))

    return jax.tree.map(joined, jax.lax.map(of_part, split))


def flattened(*arrays: Array) -> list[Array]:
    """Arrays that broadcast, as columns."""
    return [array.ravel() for array in jnp.broadcast_arrays(*arrays)]


def fill_in(values: Array, missing: Array, function: Callable[..., Array], arrays: Sequence[Array]) -> Array:
    """The values, with a costly `function(*arrays)` where they are missing. Only parts with a gap pay."""

    def of_part(values: Array, missing: Array, *arrays: Array) -> Array:
        return jax.lax.cond(
            jnp.any(missing), lambda: jnp.where(missing, function(*arrays), values), lambda: values
        )

    @jax.checkpoint
    def of_all() -> Array:
        return in_parts(of_part, flattened(values, missing, *arrays), 64).reshape(values.shape)

    return jax.lax.cond(jnp.any(missing), of_all, lambda: values)
