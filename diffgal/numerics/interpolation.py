"""Cubic interpolation: local on a uniform lattice, and as a natural spline through any knots."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.lax import GatherDimensionNumbers

from diffgal.numerics.batching import in_parts

_UNCHUNKED_POINTS = 1 << 18
_CHUNKS = 32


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


def read_once(blend: Array) -> Array:
    """The same values, whose nodes XLA will read once and not again for each use; tenfold faster on a CPU.

    JAX 0.10 ignores the barrier there, but does not repeat a division.
    """
    return jax.lax.optimization_barrier(blend / jnp.where(jnp.isnan(blend), 2, 1))


def _cubic_slope(differences: Sequence[Array], t: Array) -> Array:
    """The derivative of `cubic`, from the three differences between its values."""
    a, b, c = differences
    return a + (b - a) * (t - 0.5) + (a - 2 * b + c) * (t * (t / 2 - 1) + 1 / 3)


def _combine(
    strides: tuple[int, ...], node: Callable[[int], Array], offsets: tuple[Array, ...], slope_axis: int = -1
) -> Array:
    """Interpolate `node(shift)`, the values this far from each stencil's corner."""
    if not strides:
        return node(0)
    combine, count = (_cubic_slope, 3) if slope_axis == 0 else (cubic, 4)

    def along(k: int) -> Array:
        return _combine(strides[1:], lambda shift: node(shift + k * strides[0]), offsets[1:], slope_axis - 1)

    return combine([along(k) for k in range(count)], offsets[0])


def _blend(
    strides: tuple[int, ...], values: Array, index: Array, offsets: tuple[Array, ...], slope_axis: int = -1
) -> Array:
    corners = len(values) - 3 * sum(strides) + (strides[slope_axis] if slope_axis >= 0 else 0)
    # XLA clamps each index that it reads, so shift the table and keep one index.
    index, offsets = index.astype(int), _over_trailing_axes(offsets, values)
    return _combine(strides, lambda shift: take(values[shift : shift + corners], index), offsets, slope_axis)


def _transposable_blend(
    strides: tuple[int, ...], values: Array, index: Array, offsets: tuple[Array, ...]
) -> Array:
    """`_blend`, such that its transpose scatters into one table, and four neighbours at a time if it can."""
    if values.ndim > 1 or strides[-1:] != (1,):
        return _combine(
            strides, lambda shift: take(values, index + shift), _over_trailing_axes(offsets, values)
        )
    weights = cubic(list(jnp.eye(4)), offsets[-1][..., None])
    windows = GatherDimensionNumbers((index.ndim,), (), (0,))

    def along_row(shift: int) -> Array:
        nodes = jax.lax.gather(values, (index + shift)[..., None], windows, (4,), mode="promise_in_bounds")
        return jnp.sum(nodes * weights, axis=-1)

    return _combine(strides[:-1], along_row, offsets[:-1])


def _over_trailing_axes(offsets: tuple[Array, ...], values: Array) -> tuple[Array, ...]:
    return tuple(offset.reshape(offset.shape + (1,) * (values.ndim - 1)) for offset in offsets)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def look_up(strides: tuple[int, ...], values: Array, index: Array, offsets: tuple[Array, ...]) -> Array:
    """Cubic interpolation in a flattened table of any dimension.

    Args:
        strides: The distance between neighbouring nodes in `values`, along each axis of the table.
        values: Shape (nodes, ...); trailing axes are carried along.
        index: Where each point's stencil starts in `values`.
        offsets: Each point's distance from that corner, in steps along each axis.
    """
    return _blend(strides, values, index, offsets)


def _blend_in_chunks(
    strides: tuple[int, ...], values: Array, index: Array, offsets: tuple[Array, ...]
) -> Array:
    """A blend whose transpose scatters from the cache, and not from 4^axes full-size arrays."""
    if index.size * math.prod(values.shape[1:]) <= _UNCHUNKED_POINTS:
        return _transposable_blend(strides, values, index, offsets)
    return in_parts(
        lambda index, *offsets: _transposable_blend(strides, values, index, offsets),
        (index, *offsets),
        _CHUNKS,
    )


def _look_up_jvp(strides: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Automatic differentiation would keep every node that every point read. This keeps one slope an axis."""
    (values, index, offsets), (values_dot, _, offsets_dot) = primals, tangents
    result = read_once(look_up(strides, *primals))
    terms = (
        []
        if isinstance(values_dot, SymbolicZero)
        else [_blend_in_chunks(strides, values_dot, index, offsets)]
    )
    for axis, (stride, offset_dot) in enumerate(zip(strides, offsets_dot, strict=True)):
        if not isinstance(offset_dot, SymbolicZero):
            slope = read_once(_blend(strides, values[stride:] - values[:-stride], index, offsets, axis))
            terms.append(slope * _over_trailing_axes((offset_dot,), values)[0])
    return result, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)


look_up.defjvp(_look_up_jvp, symbolic_zeros=True)


def interpolate(values: Array, lattice: Lattice, x: Array) -> Array:
    """Values of shape (lattice.count, ...) at x, with shape (*x.shape, ...)."""
    first, t = lattice.stencil(x)
    return read_once(look_up((1,), values, first, (t,)))


def interpolate_2d(values: Array, rows: Lattice, columns: Lattice, y: Array, x: Array) -> Array:
    """Values of shape (rows.count, columns.count), at y and x."""
    (row, s), (column, t) = rows.stencil(y), columns.stencil(x)
    return read_once(look_up((columns.count, 1), values.ravel(), columns.count * row + column, (s, t)))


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
