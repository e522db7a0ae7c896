"""Many short curves at once, each on the same lattice, and continued beyond it as straight lines."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.interpolation import Lattice, cubic, read_once, take


def _four_nodes(curves: Array, first: Array) -> list[Array]:
    *batch, count = curves.shape
    starts = count * np.arange(math.prod(batch), dtype=np.int32).reshape(batch)
    return [take(curves.ravel(), first + starts + node) for node in range(4)]


def hold(x: Array, low: Array | float, high: Array | float) -> Array:
    """`clip`, but with the whole gradient at the limits themselves."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def continued_cubic(values: list[Array], t: Array) -> Array:
    """`cubic` for 0 <= t <= 3, and outside that the line through the nearest two values."""
    inner = hold(t, 0.0, 3.0)
    beyond = (t - inner) * jnp.where(t < 0, values[1] - values[0], values[3] - values[2])
    return cubic(values, inner) + beyond


def read(curves: Array, lattice: Lattice, x: Array) -> Array:
    """Finite curves of shape (..., lattice.count), at a finite x that broadcasts against (...)."""
    first, t = lattice.stencil(x)
    return read_once(continued_cubic(_four_nodes(curves, first), t))


def invert(curves: Array, lattice: Lattice, target: Array) -> Array:
    """The x at which `read` gives the target, for curves that rise."""
    cell = jnp.sum(curves[..., 1:-1] <= target[..., None], axis=-1, dtype=jnp.int32)
    return invert_near(functools.partial(_four_nodes, curves), lattice, cell, target)


def invert_near(
    four_nodes: Callable[[Array], list[Array]], lattice: Lattice, cell: Array, target: Array
) -> Array:
    """The same, given the step of the lattice that holds x, and the values from any node onwards."""
    first = jnp.clip(cell - 1, 0, lattice.count - 4)
    around = four_nodes(first)
    low = (cell - first).astype(target.dtype)
    left, right = (
        jnp.where(low == 0, around[i], jnp.where(low == 1, around[i + 1], around[i + 2])) for i in (0, 1)
    )
    rise = jnp.where(right > left, right - left, 1)

    def newton(_: int, t: Array) -> Array:
        value, slope = jax.jvp(lambda t: continued_cubic(around, t), (t,), (jnp.ones_like(t),))
        return t - (value - target) / jnp.maximum(slope, rise / 4)

    t = jax.lax.fori_loop(0, 3, newton, low + (target - left) / rise)
    return lattice.low + (first + t) * lattice.step
