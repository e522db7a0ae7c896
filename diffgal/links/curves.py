"""Many short curves at once, each on the same lattice, and continued beyond it as straight lines."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import hold
from diffgal.numerics.interpolation import Lattice, cubic, read_once, take
from diffgal.numerics.roots import invert_rising


def _at_node(curves: Array, node: Array) -> Array:
    *batch, count = curves.shape
    return take(curves.ravel(), node + count * np.arange(math.prod(batch), dtype=np.int32).reshape(batch))


def continued_cubic(values: list[Array], t: Array) -> Array:
    """`cubic` for 0 <= t <= 3, and outside that the line through the nearest two values."""
    inner = hold(t, 0.0, 3.0)
    beyond = (t - inner) * jnp.where(t < 0, values[1] - values[0], values[3] - values[2])
    return cubic(values, inner) + beyond


def read(curves: Array, lattice: Lattice, x: Array) -> Array:
    """Finite curves of shape (..., lattice.count), at a finite x that broadcasts against (...)."""
    first, t = lattice.stencil(x)
    return read_once(continued_cubic([_at_node(curves, first + node) for node in range(4)], t))


def invert(curves: Array, lattice: Lattice, target: Array) -> Array:
    """The x at which `read` gives the target, for curves that rise."""
    target = jnp.broadcast_to(target, jnp.broadcast_shapes(target.shape, curves.shape[:-1]))
    return invert_rising(functools.partial(_at_node, curves), lattice, target, continued=True)
