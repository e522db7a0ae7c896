"""Where XLA's CPU compiler should end one loop and begin the next. None of these changes a value."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LONG = 1 << 16


def stored(value: Array) -> Array:
    """The same values, which XLA will compute once instead of again inside each look-up that reads them.

    Its CPU compiler copies cheap arithmetic into every consumer. In JAX 0.10 it ignores the barrier, but
    never copies a division; in 0.12 it is the other way round.
    """
    return jax.lax.optimization_barrier(value / jnp.where(jnp.isnan(value), 2, 1))


def set_apart(value: Array) -> Array:
    """`stored`, for a value with only one reader, which JAX 0.10 would still merge with it.

    It adds a scatter, which is never merged, and which costs a little compiling.
    """
    if not value.ndim or value.dtype == bool:
        return value
    return value.at[np.zeros(2, int)].add(0, mode="promise_in_bounds")


def staged(value: Array) -> Array:
    """`set_apart`, if it is long. A CPU overlaps the turns of a short loop, but waits within a long one."""
    return set_apart(value) if value.size >= _LONG else value
