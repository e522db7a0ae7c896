"""Elementwise work inside a compiled program, a part at a time.

The parts reuse one workspace, and a gradient computes each again instead of keeping its intermediates.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array


def in_parts(function: Callable[..., Array], columns: Sequence[Array], parts: int) -> Array:
    """`function(*columns)`, for columns of one length."""
    rows = len(columns[0])
    split = [jnp.pad(column, (0, -rows % parts)).reshape(parts, -1) for column in columns]
    results = jax.lax.map(jax.checkpoint(lambda part: function(*part)), split)
    return results.reshape(-1, *results.shape[2:])[:rows]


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
