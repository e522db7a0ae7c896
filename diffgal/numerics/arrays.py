"""Conversion of arguments, and masking that keeps one bad element from spoiling its neighbours' gradients."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError

LN10 = math.log(10.0)

# A number, a sequence or an array of any library; arguments of this type broadcast as in NumPy.
Numeric = Any


def as_float(value: Numeric) -> Array:
    """A floating-point array, with masked elements as NaN.

    Host values stay in NumPy's float64, so that they take JAX's precision when used and not when stored.
    """
    if isinstance(value, jax.Array):
        dtype = jax.dtypes.canonicalize_dtype(float)
        if value.dtype == dtype and not jax.typeof(value).weak_type:
            return value
        # JAX would compile the conversion for each length.
        if not (value.ndim and on_host(value)):
            return value.astype(dtype)
    if isinstance(value, list | tuple) and any(isinstance(v, jax.Array) for v in jax.tree.leaves(value)):
        return jnp.asarray(value, dtype=float)
    host: Any = np.asarray(value, dtype=np.float64)
    mask = getattr(value, "mask", None)
    if isinstance(mask, np.ndarray | np.bool_):
        host = np.where(mask, np.nan, host)
    return host


def broadcastable(**arguments: Numeric) -> list[Array]:
    """The arguments as arrays, unless their shapes don't fit together."""
    arrays = {name: as_float(value) for name, value in arguments.items()}
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"these shapes don't broadcast: {shapes}; for a grid, add an axis with [:, None]"
        ) from None
    return list(arrays.values())


def require_within(values: np.ndarray, limits: tuple[float, float], where: str, key: str) -> None:
    """Refuse the first value that is missing or out of range, by its row."""
    if (bad := np.flatnonzero(~((values >= limits[0]) & (values <= limits[1])))).size:
        value = values[bad[0]]
        fault = "is missing or no number" if np.isnan(value) else f"= {value:g} is out of range"
        raise InputError(f"{where}, row {bad[0] + 1}: {key} {fault}; give {limits[0]:g} to {limits[1]:g}")


def leading(value: Array, like: Array) -> Array:
    """A result's scalar, shaped to broadcast against its arrays: `vmap` gave it leading axes only."""
    return jnp.reshape(value, jnp.shape(value) + (1,) * (like.ndim - jnp.ndim(value)))


def new_view(array: np.ndarray) -> np.ndarray:
    """A view to hand to JAX, of an array that outlives the call.

    JAX remembers an array's conversion by its identity, and would reuse it when the precision has changed.
    """
    return array[...]


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced, so that its value can't be checked now."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


_constant = jax.jit(lambda: jnp.zeros(()))


def is_being_compiled() -> bool:
    """Whether a caller's `jit` is tracing, under which even constants give results that NumPy can't read."""
    return is_traced(_constant())


def on_host(array: Any) -> bool:
    """Whether NumPy can read an array now, without a copy from another device."""
    if not isinstance(array, jax.Array):
        return True
    return not is_traced(array) and [device.platform for device in array.devices()] == ["cpu"]


def confine(value: Array, low: float, high: float, stand_in: float) -> tuple[Array, Array]:
    """Return the value with `stand_in` wherever it is NaN or out of bounds, and where it was good."""
    good = (value >= low) & (value <= high)
    return jnp.where(good, value, stand_in), good


def hold(x: Array, low: Array | float, high: Array | float) -> Array:
    """`clip`, but with the whole gradient at the limits themselves."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def finite(value: Array, stand_in: float = 0.0) -> tuple[Array, Array]:
    """Return the value with `stand_in` wherever it is not finite, and where it was."""
    good = jnp.isfinite(value)
    return jnp.where(good, value, stand_in), good


def nan_unless(good: Array, value: Array) -> Array:
    """The value where `good`, and elsewhere a NaN that carries no gradient."""
    return jnp.where(good, value, jnp.nan)


def log10_sum(first: Array, *others: Array) -> Array:
    """log10 of a sum of terms, each given as its log10."""
    peak = first
    for term in others:
        peak = jnp.maximum(peak, term)
    peak = jax.lax.stop_gradient(peak)
    return peak + jnp.log(sum(jnp.exp(LN10 * (term - peak)) for term in (first, *others))) / LN10


def normal_cdf(score: Array) -> Array:
    """Φ(score), with all its digits in the lower tail."""
    return jax.lax.erfc(score * -(0.5**0.5)) / 2
