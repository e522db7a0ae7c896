"""Cubic interpolation: local on a uniform lattice, and as a natural spline through any knots."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Lattice:
    """`count` equally spaced nodes from `low` to `high`."""

    low: float
    high: float
    count: int

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.count - 1)

    @property
    def nodes(self) -> Array:
        return jnp.asarray(np.linspace(self.low, self.high, self.count))

    def stencil(self, x: Array) -> tuple[Array, Array]:
        """The first of the four nodes around each x, and x's distance from it in steps."""
        position = (x - self.low) * (1 / self.step)
        first = jnp.clip(jax.lax.stop_gradient(position).astype(jnp.int32) - 1, 0, self.count - 4)
        return first, position - first


def cubic(values: Sequence[Array], t: Array) -> Array:
    """The cubic through four values at t = 0, 1, 2 and 3. Its error is of order step^4."""
    a, b, c, d = values
    low, high = t * (t - 1), (t - 2) * (t - 3)
    return high * (b * (t / 2) - a * ((t - 1) / 6)) + low * (d * ((t - 2) / 6) - c * ((t - 3) / 2))


def interpolate(values: Array, lattice: Lattice, x: Array) -> Array:
    """Values of shape (lattice.count,), at x of any shape."""
    first, t = lattice.stencil(x)
    return cubic([take(values, first + node) for node in range(4)], t)


def take(values: Array, index: Array) -> Array:
    """`values[index]` for indices known to be in range, without the cost of checking them."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def spline_weights(knots: Sequence[float], x: Array, straight_ends: bool = False) -> Array:
    """Weights, of shape (*x.shape, knots), that turn values at the knots into their natural spline at x.

    Beyond the knots the end pieces continue, or with `straight_ends` their tangents do.
    """
    points = np.asarray(knots)
    gaps = np.diff(points)
    identity = np.eye(len(points))
    slopes = np.diff(identity, axis=0) / gaps[:, None]
    system = (
        np.diag((gaps[:-1] + gaps[1:]) / 3) + np.diag(gaps[1:-1] / 6, 1)[: len(gaps) - 1, : len(gaps) - 1]
    )
    system = system + np.triu(system, 1).T
    second = np.pad(np.linalg.solve(system, np.diff(slopes, axis=0)), [(1, 1), (0, 0)])
    tangent = slopes - gaps[:, None] * (2 * second[:-1] + second[1:]) / 6
    pieces = np.stack(
        [identity[:-1], tangent, second[:-1] / 2, np.diff(second, axis=0) / gaps[:, None] / 6], 1
    )

    piece = jnp.sum(x[..., None] >= points[1:-1], axis=-1)
    c0, c1, c2, c3 = jnp.moveaxis(take(jnp.asarray(pieces), piece), -2, 0)
    inner = (
        jnp.where(x < points[0], points[0], jnp.where(x > points[-1], points[-1], x)) if straight_ends else x
    )
    t = (inner - take(jnp.asarray(points), piece))[..., None]
    return c0 + t * (c1 + t * (c2 + t * c3)) + (x - inner)[..., None] * (c1 + t * (2 * c2 + 3 * t * c3))
