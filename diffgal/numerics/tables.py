"""Tables of a function of mass and redshift: built once a call, at the price of one look-up a point."""

import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import confine, finite, is_being_compiled, nan_unless
from diffgal.numerics.batching import in_batches, in_parts
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import Lattice, look_up, read_once, take
from diffgal.numerics.redshifts import REDSHIFT_LATTICE, Epoch, confine_redshift, point_count, rows_at_once
from diffgal.numerics.roots import invert_rising

_TOLERANCE_DEX = 0.005
_INVERSE_TOLERANCE_DEX = 1e-4
# The values whose roots are tabulated, which are ranks. Fewer points do not repay compiling that table.
_TARGETS = Lattice(-12.0, 3.0, 301)
_FEWEST_INVERTED = 1 << 16
_ROWS_AT_ONCE = 32


def storable(values: Array) -> Array:
    """With huge numbers for NaN and infinities, whose product with a zero cotangent would be NaN.

    -inf stays below, and NaN above, every real value, as a falling count would have them.
    """
    huge = float(jnp.finfo(values.dtype).max) ** 0.8
    return jnp.where(jnp.isfinite(values), values, jnp.where(values == -jnp.inf, -huge, huge))


def _is_defined(value: Array) -> Array:
    return jnp.abs(value) < 1e15


class Table(Record):
    """A function's values on a lattice, to be read at the `Epoch` that it was built for.

    Attributes:
        values: From `storable`; shape (rows, lattice.count).
        roots: A table of `invert`, if there is one.
    """

    values: Array
    lattice: Lattice = eqx.field(static=True)
    roots: "Table | None" = None

    def locate(self, at: Epoch) -> tuple[Array, tuple[Array, ...]]:
        """Each redshift's own row; or the first of its four rows, and its distance from that in steps."""
        if at.row is not None:
            return at.row, ()
        first, t = REDSHIFT_LATTICE.stencil(jnp.sqrt(1 + confine_redshift(at.z)[0]))
        return first, (t,)

    def __call__(self, x: Array, at: Epoch) -> Array:
        """The function at x; NaN off the lattice, or next to a node where it is undefined."""
        x, inside = confine(x, self.lattice.low, self.lattice.high, self.lattice.low)
        (row, offsets), count = self.locate(at), self.lattice.count
        if not offsets and 1 < row.size * x.size == point_count(x, row):
            value = self._on_grid(x, row)
        else:
            first, t = self.lattice.stencil(x)
            value = look_up(
                (*[count] * len(offsets), 1), self.values.ravel(), count * row + first, (*offsets, t)
            )
        return read_once(nan_unless(inside & confine_redshift(at.z)[1] & _is_defined(value), value))

    def _on_grid(self, x: Array, row: Array) -> Array:
        """Masses and redshifts on separate axes: each mass reads four whole columns."""
        rank = max(x.ndim, row.ndim)
        x_shape, z_shape = ((1,) * (rank - array.ndim) + array.shape for array in (x, row))
        columns = self._columns(row.ravel(), x.size)
        first, t = self.lattice.stencil(x.ravel())
        grid = look_up((1,), columns, first, (t,))
        paired_axes = [axis + side for axis in range(rank) for side in (0, rank)]
        shape = np.multiply(x_shape, z_shape).astype(int)
        return grid.reshape(x_shape + z_shape).transpose(paired_axes).reshape(shape)

    def _columns(self, rows: Array, readers: int) -> Array:
        """These rows, transposed. For many readers, a loop lays them out once, before any is read."""
        count = self.lattice.count
        size = count if readers <= count else -(-count // 2)
        return in_batches(lambda part: take(part.T, rows).T, jnp.asarray(self.values).T, size)

    def invert(self, target: Array, at: Epoch) -> Array:
        """The x at which a falling function takes the target value; NaN if it never does."""
        target, (row, offsets) = nan_unless(confine_redshift(at.z)[1], target), self.locate(at)
        if self.roots is None:
            return self._search(target, row, *offsets)

        def fill_in(found: Array, missing: Array, *arguments: Array) -> Array:
            search = functools.partial(self._search, *arguments)
            return jax.lax.cond(jnp.any(missing), lambda: jnp.where(missing, search(), found), lambda: found)

        # Only the parts with a root that is not in the table pay for a search.
        found = self.roots(target, at)
        missing = jnp.isnan(found) & jnp.isfinite(target)
        filled = jax.checkpoint(lambda: in_parts(fill_in, (found, missing, target, row, *offsets), 64))
        return jax.lax.cond(jnp.any(missing), filled, lambda: found)

    def with_roots(self, points: int, at: Epoch) -> Self:
        """This table, ready to `invert` so many points: with a table of its roots, if that is cheaper."""
        if points <= max(_FEWEST_INVERTED, 1.3 * len(self.values) * _TARGETS.count):
            return self
        return type(self)(self.values, self.lattice, _roots(self, at.row is None))

    def _search(self, target: Array, row: Array, *offsets: Array) -> Array:
        (target, known), count, flat = finite(target), self.lattice.count, self.values.ravel()
        start, shape = count * row, jnp.broadcast_shapes(target.shape, row.shape)

        def at_node(node: Array) -> Array:
            return look_up((count,) * len(offsets), flat, start + node, offsets)

        def guide(node: Array) -> Array:
            value = at_node(node)
            if not offsets:
                return -value
            # Negative weights may flip a stand-in's sign, which would mislead the search.
            ends = take(flat, start + node) + take(flat, start + node + 3 * count)
            return -jnp.where(_is_defined(value), value, ends)

        def rising(node: Array) -> Array:
            return read_once(nan_unless(known & _is_defined(value := at_node(node)), -value))

        return invert_rising(rising, self.lattice, jnp.broadcast_to(-target, shape), guide=guide)


def _cubic_error(values: Array, axis: int) -> Array:
    """How far a cubic may be off near each node, from the fourth difference. The two at each end get none."""
    error = 3 / 128 * jnp.abs(jnp.diff(jax.lax.stop_gradient(values), n=4, axis=axis))
    return jnp.pad(error, [(2, 2) if each == axis else (0, 0) for each in range(values.ndim)])


@compiled
def _roots(table: Table, between_rows: bool) -> Table:
    rows = jnp.arange(len(table.values), dtype=jnp.int32)[:, None]
    roots = table.invert(_TARGETS.nodes, Epoch(jnp.zeros(()), rows))
    error = _cubic_error(roots, 1) + (_cubic_error(roots, 0) if between_rows else 0)
    return Table(storable(nan_unless(error < _INVERSE_TOLERANCE_DEX, roots)), _TARGETS)


class _Tables(Record):
    """Stands for the function whose results these are."""

    tables: Any

    def __call__(self, x: Array, at: Epoch, *_: Any) -> Any:
        return jax.tree.map(
            lambda table: table(x, at), self.tables, is_leaf=lambda node: isinstance(node, Table)
        )


@compiled
def _tabulate(function: Any, lattice: Lattice, rows: Epoch, *others: Any) -> _Tables:
    def table(values: Array) -> Table:
        values = jnp.broadcast_to(values, (rows.z.size, lattice.count))
        unresolved = _cubic_error(values, 1) > _TOLERANCE_DEX * jnp.maximum(1, jnp.abs(values) / 20)
        return Table(storable(nan_unless(~unresolved, values)), lattice)

    return _Tables(jax.tree.map(table, function(lattice.nodes, rows, *others)))


def tabulated(function: Any, lattice: Lattice, points: int, at: Epoch, *others: Any) -> Any:
    """A module that is a costly, smooth `function(x, at, *others)`; or its tables, if they are cheaper.

    The others must be scalars. A value that a cubic would misrepresent is NaN.
    """
    if points <= lattice.count * len(at.rows()):
        return function
    # Within a program, a loop keeps the table from being computed again at each look-up.
    size = min(at.row_count, _ROWS_AT_ONCE if is_being_compiled() else rows_at_once(at.row_count, at))
    return in_batches(lambda rows: _tabulate(function, lattice, rows, *others), at.by_row(), size)


@pointwise
def read(function: Any, *arguments: Any) -> Any:
    """Call a table, or any elementwise module, on arguments of any length."""
    return function(*arguments)
