"""Tables of a function of mass and redshift: built once a call, at the price of one look-up a point.

The arguments' shapes choose the rows. A few redshifts, or redshifts shared by many masses, each get
their own row. A catalogue with a redshift for every galaxy gets the rows of a fixed lattice instead,
so that no element's result depends on its neighbours.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import confine, finite, nan_unless, stored
from diffgal.numerics.interpolation import Lattice, cubic, interpolate, look_up, take
from diffgal.numerics.roots import solve_monotonic

MAX_REDSHIFT = 30.0

# Uniform in sqrt(1 + z), which resolves both the last few Gyr and the racing cut-offs beyond z = 10.
_REDSHIFT_LATTICE = Lattice(1.0, math.sqrt(1 + MAX_REDSHIFT), 160)
_MAX_OWN_ROWS = 256
_TOLERANCE_DEX = 0.005


def confine_redshift(z: Array) -> tuple[Array, Array]:
    """Return z with a harmless value wherever it is not a usable redshift, and where it was usable."""
    return confine(z, 0.0, MAX_REDSHIFT, 0.0)


def point_count(*arrays: Array) -> int:
    """The size that the arrays broadcast to."""
    return math.prod(jnp.broadcast_shapes(*(array.shape for array in arrays)))


def has_own_rows(z: Array, lattice: Lattice, points: int) -> bool:
    """Whether each of these redshifts gets a row of its own."""
    return z.size <= max(_MAX_OWN_ROWS, points // lattice.count)


def of_redshift(function: Callable[[Array], Array], z: Array) -> Array:
    """A smooth function of usable redshifts, through a table if they are many."""
    if z.size <= _MAX_OWN_ROWS:
        return function(z)
    return interpolate(function(_REDSHIFT_LATTICE.nodes**2 - 1), _REDSHIFT_LATTICE, jnp.sqrt(1 + z))


def _undefined(dtype: Any) -> float:
    """What a table holds in place of NaN, whose product with a zero cotangent would still be NaN."""
    return float(jnp.finfo(dtype).max) ** 0.8


def _is_defined(value: Array) -> Array:
    return jnp.abs(value) < 1e15


@dataclass(frozen=True)
class Table:
    """A function's values on a lattice, ready to be read at the redshifts `z`.

    Attributes:
        values: Shape (rows, lattice.count).
        z: The redshifts, which the masses of a look-up broadcast against.
        own_rows: Whether the rows are those of `z` itself.
    """

    values: Array
    lattice: Lattice
    z: Array
    own_rows: bool

    def _rows(self) -> tuple[Any, tuple[int, ...], tuple[Array, ...]]:
        """Where each redshift's rows start in the flattened values, with their stride and its offset."""
        count = self.lattice.count
        if self.own_rows:
            return count * np.arange(self.z.size, dtype=np.int32).reshape(self.z.shape), (), ()
        first, t = _REDSHIFT_LATTICE.stencil(jnp.sqrt(1 + confine_redshift(self.z)[0]))
        return count * first, (count,), (t,)

    def _at_node(self, node: Array) -> Array:
        start, strides, offsets = self._rows()
        return look_up(strides, self.values.ravel(), start + node, offsets)

    def _exceeds(self, node: Array, target: Array) -> Array:
        value = self._at_node(node)
        if not self.own_rows:
            # Negative weights may flip a stand-in's sign, which would mislead the search.
            corner = self._rows()[0] + node
            ends = take(self.values.ravel(), corner) + take(
                self.values.ravel(), corner + 3 * self.lattice.count
            )
            value = jnp.where(_is_defined(value), value, ends)
        return value > target

    def _on_grid(self, x: Array) -> Array:
        """Masses and redshifts on separate axes: each mass reads four whole columns."""
        rank = max(x.ndim, self.z.ndim)
        x_shape, z_shape = ((1,) * (rank - array.ndim) + array.shape for array in (x, self.z))
        grid = interpolate(self.values.T, self.lattice, x.ravel())
        paired_axes = [axis + side for axis in range(rank) for side in (0, rank)]
        return (
            grid.reshape(x_shape + z_shape)
            .transpose(paired_axes)
            .reshape(np.multiply(x_shape, z_shape).astype(int))
        )

    def __call__(self, x: Array) -> Array:
        """The function at x; NaN off the lattice, or next to a node where it is undefined."""
        x, inside = confine(x, self.lattice.low, self.lattice.high, self.lattice.low)
        if self.own_rows and 1 < self.z.size * x.size == point_count(x, self.z):
            value = self._on_grid(x)
        else:
            first, t = self.lattice.stencil(x)
            start, strides, offsets = self._rows()
            value = look_up((*strides, 1), self.values.ravel(), start + first, (*offsets, t))
        return stored(nan_unless(inside & confine_redshift(self.z)[1] & _is_defined(value), value))

    def invert(self, target: Array) -> Array:
        """The x at which a falling function takes the target value; NaN if it never does."""
        target, known = finite(target)
        known = known & confine_redshift(self.z)[1]
        count = self.lattice.count
        rounds = (count - 2).bit_length()

        def narrow(level: int, cell: Array) -> Array:
            probe = jnp.minimum(cell + jnp.int32(1 << (rounds - 1) >> level), count - 2)
            return jnp.where(self._exceeds(probe, target), probe, cell)

        start = jnp.zeros(jnp.broadcast_shapes(target.shape, self.z.shape), jnp.int32)
        cell = jax.lax.fori_loop(0, rounds, narrow, start)
        first = jnp.clip(cell - 1, 0, count - 4)
        around = [stored(self._at_node(first + node)) for node in range(4)]
        for value in around:
            known = known & _is_defined(value)
        excess = [jnp.where(known, value - target, 1) for value in around]
        t = solve_monotonic(lambda t: cubic(excess, t), cell - first, cell - first + 1, steps=3)
        return stored(self.lattice.low + (first + t) * self.lattice.step)


def _rows(on_lattice: Callable[[Array], Any], lattice: Lattice, z: Array | None) -> Any:
    """The values of tables at these redshifts, or with None at those of the lattice."""
    rows = jnp.minimum(_REDSHIFT_LATTICE.nodes**2 - 1, MAX_REDSHIFT) if z is None else confine_redshift(z)[0]

    def storable(values: Array) -> Array:
        # -inf stays below, and NaN above, every real value, as a falling count would have them.
        values, huge = jnp.broadcast_to(values, (rows.size, lattice.count)), _undefined(values.dtype)
        return stored(jnp.where(jnp.isfinite(values), values, jnp.where(values == -jnp.inf, -huge, huge)))

    return jax.tree.map(storable, on_lattice(rows.reshape(-1, 1)))


def tabulate(on_lattice: Callable[[Array], Any], lattice: Lattice, z: Array, points: int) -> Any:
    """Build a `Table`, or a tuple of them, for `points` look-ups at the redshifts z.

    `on_lattice` takes redshifts of shape (rows, 1) and gives values that broadcast to (rows, nodes).
    """
    own_rows = has_own_rows(z, lattice, points)
    values = _rows(on_lattice, lattice, z if own_rows else None)
    return jax.tree.map(lambda values: Table(values, lattice, z, own_rows), values)


def _where_resolved(values: Array) -> Array:
    """NaN wherever the fourth difference says that a cubic would misrepresent the values."""
    error = 3 / 128 * jnp.abs(jnp.diff(jax.lax.stop_gradient(values), n=4, axis=-1))
    error = jnp.pad(error, [(0, 0)] * (values.ndim - 1) + [(2, 2)])
    return jnp.where(error > _TOLERANCE_DEX * jnp.maximum(1, jnp.abs(values) / 20), jnp.nan, values)


class Tabulated(eqx.Module):
    """A smooth `function(x, z)`, or a tuple of them, as tables that can be passed between compiled calls."""

    values: Any
    lattice: Lattice = eqx.field(static=True)
    own_rows: bool = eqx.field(static=True)

    @classmethod
    def of(cls, function: Callable[[Array, Array], Any], lattice: Lattice, z: Array | None) -> "Tabulated":
        """With a row for each z, which every look-up must then repeat; or with None, for any redshifts."""
        values = _rows(lambda z: jax.tree.map(_where_resolved, function(lattice.nodes, z)), lattice, z)
        return cls(values, lattice, z is not None)

    def __call__(self, x: Array, z: Array) -> Any:
        return jax.tree.map(lambda values: Table(values, self.lattice, z, self.own_rows)(x), self.values)


def worth_a_table(lattice: Lattice, z: Array, points: int) -> bool:
    """Whether a table has fewer nodes than there are points."""
    return points > lattice.count * (z.size if has_own_rows(z, lattice, points) else _REDSHIFT_LATTICE.count)


def evaluate(function: Callable[[Array, Array], Any], lattice: Lattice, x: Array, z: Array) -> Any:
    """A costly, smooth `function(x, z)`: through a table, if that is cheaper."""
    points = point_count(x, z)
    if not worth_a_table(lattice, z, points):
        return function(x, z)
    return Tabulated.of(function, lattice, z if has_own_rows(z, lattice, points) else None)(x, z)
