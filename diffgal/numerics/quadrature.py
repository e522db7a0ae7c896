"""Definite integrals, and the running integral of a steeply falling density."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import LN10, Numeric

# Stands for log(0): far below any real value, and still safe to square in float32.
_LN_ZERO = -1e15

_legendre_rule = functools.cache(np.polynomial.legendre.leggauss)


def gauss_legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1], each of shape (order,)."""
    nodes, weights = _legendre_rule(order)
    return (nodes + 1) / 2, weights / 2


def integrate(integrand: Callable[[Array], Array], low: Numeric, high: Numeric, order: int = 24) -> Array:
    """Integrate between limits that broadcast. The integrand gets the nodes along a new last axis."""
    nodes, weights = gauss_legendre(order)
    low, span = jnp.asarray(low), jnp.asarray(high - low)
    return span * jnp.sum(weights * integrand(low[..., None] + span[..., None] * nodes), axis=-1)


def log_integral_above(log_density: Array, step: float) -> Array:
    """log10 of a density's integral from each node to infinity, with an error of order step^4.

    Args:
        log_density: log10 of the density on a uniform lattice, shape (..., nodes).
        step: The lattice's spacing.

    Returns:
        The same shape. NaN where the density is NaN further up, or is not falling at the last node.
    """
    count = log_density.shape[-1]
    missing = jnp.isnan(log_density) | (log_density == jnp.inf)
    ln_density = jnp.where(missing | (log_density < _LN_ZERO / LN10), _LN_ZERO, LN10 * log_density)
    peak = jax.lax.stop_gradient(jnp.max(ln_density, axis=-1, keepdims=True))
    ln_density = ln_density - peak
    edge = [(0, 0)] * (log_density.ndim - 1)

    # Each cell is an exponential, integrated exactly, times a first-order term in its curvature.
    drop = ln_density[..., :-1] - ln_density[..., 1:]
    bend = jnp.pad(drop[..., :-1] - drop[..., 1:], [*edge, (1, 1)], mode="edge")
    bend = jnp.pad((bend[..., :-1] + bend[..., 1:]) / 2, [*edge, (0, 1)], mode="edge")
    drop = jnp.pad(drop, [*edge, (0, 1)], mode="edge")
    rate = jnp.where(drop >= 0, drop, -drop)
    curvature = -0.5 * bend / (2 + jnp.sqrt(16 + rate**2))
    width = step * (1 + jnp.where(jnp.abs(curvature) < 0.5, curvature, 0))
    flat = rate < 1e-3
    steep = jnp.where(flat, 1, rate)
    last = np.arange(count) == count - 1
    mean = jnp.where(flat, 1 - rate / 2 + rate**2 / 6, jnp.where(last, 1, -jnp.expm1(-steep)) / steep)
    cells = jnp.exp(jnp.where(drop >= 0, ln_density, ln_density - drop)) * width * mean
    # As a product, which runs and compiles faster than XLA's running sum.
    total = jnp.matmul(cells, jnp.tri(count, dtype=cells.dtype), precision=jax.lax.Precision.HIGHEST)

    # Where the sum would underflow, the density falls so fast that its local slope gives the integral.
    summed = total > (1e-60 if total.dtype == jnp.float64 else 1e-17)
    ln_integral = jnp.log(jnp.where(summed, total, width / steep)) + jnp.where(summed, 0, ln_density) + peak
    empty = ln_integral < _LN_ZERO / 2
    converges = (drop[..., -1:] > 1e-3) | (log_density[..., -1:] < -1e3)
    known = np.arange(count) > jnp.max(jnp.where(missing, np.arange(count), -1), axis=-1, keepdims=True)
    return jnp.where(known & converges, jnp.where(empty, -jnp.inf, ln_integral / LN10), jnp.nan)
