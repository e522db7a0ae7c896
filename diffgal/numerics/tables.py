"""Tables of a function of mass and redshift: built once a call, at the price of one look-up a point.

The arguments' shapes choose the rows. A few redshifts, or redshifts shared by many masses, each get
their own row. A catalogue with a redshift for every galaxy gets the rows of a fixed lattice instead,
so that no element's result depends on its neighbours.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import confine, finite, nan_unless
from diffgal.numerics.interpolation import Lattice, cubic, for_reading, interpolate, look_up, take
from diffgal.numerics.parts import fill_in
from diffgal.numerics.roots import solve_monotonic
from diffgal.numerics.staging import stored

MAX_REDSHIFT = 30.0

# Uniform in sqrt(1 + z), which resolves both the last few Gyr and the racing cut-offs beyond z = 10.
_REDSHIFT_LATTICE = Lattice(1.0, math.sqrt(1 + MAX_REDSHIFT), 160)
_MAX_OWN_ROWS = 256
_TOLERANCE_DEX = 0.005
_INVERSE_TOLERANCE_DEX = 1e-4
# Fewer points do not repay compiling a table of roots.
_FEWEST_INVERTED = 1 << 16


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
            index = start + first
            value = look_up((*strides, 1), for_reading(self.values.ravel(), index), index, (*offsets, t))
        return stored(nan_unless(inside & confine_redshift(self.z)[1] & _is_defined(value), value))

    def invert(self, target: Array) -> Array:
        """The x at which a falling function takes the target value; NaN if it never does."""
        target = nan_unless(confine_redshift(self.z)[1], target)
        start, _, offsets = self._rows()
        return _search(self.values, self.lattice, target, start, *offsets)

    def invert_many(self, target: Array, targets: Lattice) -> Array:
        """`invert`, through a table of it on the lattice `targets` wherever that is cheaper and as good."""
        rows, (start, _, offsets) = len(self.values), self._rows()
        if point_count(target, self.z) <= max(_FEWEST_INVERTED, 1.3 * rows * targets.count):
            return self.invert(target)
        roots = Table(self.values, self.lattice, jnp.zeros((rows, 1)), True).invert(targets.nodes)
        error = _cubic_error(roots, 1) + (0 if self.own_rows else _cubic_error(roots, 0))
        roots = stored(jnp.where(error < _INVERSE_TOLERANCE_DEX, roots, _undefined(roots.dtype)))
        found = Table(roots, targets, self.z, self.own_rows)(target)
        missing = jnp.isnan(found) & jnp.isfinite(target) & confine_redshift(self.z)[1]
        search = functools.partial(_search, self.values, self.lattice)
        return fill_in(found, missing, search, (target, start, *offsets))


def _search(values: Array, lattice: Lattice, target: Array, start: Array, *offsets: Array) -> Array:
    """`Table.invert`, given where each target's rows start in the flattened values, and its offset."""
    (target, known), count, flat = finite(target), lattice.count, values.ravel()
    rounds = (count - 2).bit_length()

    def at_node(node: Array) -> Array:
        return look_up((count,) * len(offsets), flat, start + node, offsets)

    def narrow(level: int, cell: Array) -> Array:
        probe = jnp.minimum(cell + jnp.int32(1 << (rounds - 1) >> level), count - 2)
        value = at_node(probe)
        if offsets:
            # Negative weights may flip a stand-in's sign, which would mislead the search.
            ends = take(flat, start + probe) + take(flat, start + probe + 3 * count)
            value = jnp.where(_is_defined(value), value, ends)
        return jnp.where(value > target, probe, cell)

    shape = jnp.broadcast_shapes(target.shape, start.shape)
    cell = jax.lax.fori_loop(0, rounds, narrow, jnp.zeros(shape, jnp.int32))
    first = jnp.clip(cell - 1, 0, count - 4)
    around = [stored(at_node(first + node)) for node in range(4)]
    for value in around:
        known = known & _is_defined(value)
    excess = [jnp.where(known, value - target, 1) for value in around]
    t = solve_monotonic(lambda t: cubic(excess, t), cell - first, cell - first + 1, steps=3)
    return stored(lattice.low + (first + t) * lattice.step)


def tabulate(on_lattice: Callable[[Array], Any], lattice: Lattice, z: Array, points: int) -> Any:
    """Build a `Table`, or a tuple of them, for `points` look-ups at the redshifts z.

    `on_lattice` takes redshifts of shape (rows, 1) and gives values that broadcast to (rows, nodes).
    """
    own_rows = has_own_rows(z, lattice, points)
    rows = confine_redshift(z)[0] if own_rows else jnp.minimum(_REDSHIFT_LATTICE.nodes**2 - 1, MAX_REDSHIFT)

    def table(values: Array) -> Table:
        # -inf stays below, and NaN above, every real value, as a falling count would have them.
        values, huge = jnp.broadcast_to(values, (rows.size, lattice.count)), _undefined(values.dtype)
        values = jnp.where(jnp.isfinite(values), values, jnp.where(values == -jnp.inf, -huge, huge))
        return Table(stored(values), lattice, z, own_rows)

    return jax.tree.map(table, on_lattice(rows.reshape(-1, 1)))


def _cubic_error(values: Array, axis: int) -> Array:
    """How far a cubic may miss near each node, from the fourth difference. The two at each end get none."""
    error = 3 / 128 * jnp.abs(jnp.diff(jax.lax.stop_gradient(values), n=4, axis=axis))
    return jnp.pad(error, [(2, 2) if each == axis else (0, 0) for each in range(values.ndim)])


def _where_resolved(values: Array) -> Array:
    """NaN wherever a cubic would misrepresent the values."""
    error = _cubic_error(values, values.ndim - 1)
    return jnp.where(error > _TOLERANCE_DEX * jnp.maximum(1, jnp.abs(values) / 20), jnp.nan, values)


def evaluate(function: Callable[[Array, Array], Any], lattice: Lattice, x: Array, z: Array) -> Any:
    """A costly, smooth `function(x, z)`, or a tuple of them: through tables, if that is cheaper."""
    points = point_count(x, z)
    if points <= lattice.count * (z.size if has_own_rows(z, lattice, points) else _REDSHIFT_LATTICE.count):
        return function(x, z)
    tables = tabulate(lambda z: jax.tree.map(_where_resolved, function(lattice.nodes, z)), lattice, z, points)
    return jax.tree.map(lambda table: table(x), tables)
