"""Quantiles over draws."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import nan_unless


def quantiles_of(values: Array, levels: Sequence[float]) -> Array:
    """NumPy's linear quantiles over the first axis, shape (levels, ...). NaN if any draw is.

    The sort is of integers in the floats' order, which XLA does several times faster.
    """
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")

    def reorder(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ np.iinfo(integer).max, bits)

    keys = reorder(jax.lax.bitcast_convert_type(jnp.moveaxis(values, 0, -1), integer))
    ordered = jax.lax.sort(keys, is_stable=False)
    position = np.asarray(levels) * (len(values) - 1)
    below, above = (
        jax.lax.bitcast_convert_type(reorder(ordered[..., index.astype(int)]), values.dtype)
        for index in (np.floor(position), np.ceil(position))
    )
    result = jnp.moveaxis(below + (above - below) * (position % 1), -1, 0)
    return nan_unless(~jnp.any(jnp.isnan(values), axis=0), result)
