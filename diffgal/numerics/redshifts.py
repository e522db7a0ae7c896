"""Which redshifts a table has rows for.

A few redshifts, or redshifts shared by many masses, each get their own row. A catalogue with a redshift for
every galaxy gets the rows of a fixed lattice instead, so that no element's result depends on its neighbours.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import Numeric, as_float, confine, is_being_compiled, on_host
from diffgal.numerics.batching import in_batches, padded, standard_length
from diffgal.numerics.compilation import PerPoint
from diffgal.numerics.interpolation import Lattice, interpolate

MAX_REDSHIFT = 30.0

# Uniform in sqrt(1 + z), which resolves both the last few Gyr and the racing cut-offs beyond z = 10.
REDSHIFT_LATTICE = Lattice(1.0, math.sqrt(1 + MAX_REDSHIFT), 160)

_MAX_OWN_ROWS = 256
# About as many look-ups as a row has nodes repay the row.
_POINTS_A_ROW = 376
_ROWS_AT_ONCE, _MOST_ROWS_AT_ONCE = 16, 256
_LONG = 1 << 19  # points


def confine_redshift(z: Array) -> tuple[Array, Array]:
    """Return z with a harmless value wherever it is not a usable redshift, and where it was usable."""
    return confine(z, 0.0, MAX_REDSHIFT, 0.0)


def point_count(*arrays: Numeric) -> int:
    """The size that the arrays broadcast to."""
    return math.prod(np.broadcast_shapes(*map(np.shape, arrays)))


def lattice_rows() -> np.ndarray:
    """The redshifts of the lattice."""
    roots = np.linspace(REDSHIFT_LATTICE.low, REDSHIFT_LATTICE.high, REDSHIFT_LATTICE.count)
    return np.minimum(roots**2 - 1, MAX_REDSHIFT)


class Epoch(PerPoint):
    """Redshifts, and where the tables that are built for them hold each one.

    Attributes:
        row: Each redshift's own row, in the shape of z; or None, if the rows are those of the lattice.
        long: Whether the call is so long that its tables repay programs of their own shape.
    """

    z: Array
    row: Any = None
    long: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, z: Numeric, *others: Numeric) -> "Epoch":
        """For look-ups at the points that z and these other arrays broadcast to."""
        z = as_float(z)
        points = point_count(z, *others)
        shared = z.size > max(_MAX_OWN_ROWS, points // _POINTS_A_ROW)
        return cls(z, None if shared else np.arange(z.size, dtype=np.int32).reshape(z.shape), points > _LONG)

    @property
    def row_count(self) -> int:
        """The rows of its tables. Some are padding, so that tables come in few shapes."""
        if self.row is None:
            return REDSHIFT_LATTICE.count
        return (
            standard_length(self.z.size)
            if self.z.size != 1 and not is_being_compiled()
            else max(self.z.size, 1)
        )

    def rows(self) -> Numeric:
        """The rows' redshifts, without the padding."""
        if self.row is None:
            return lattice_rows()
        return (np.asarray(self.z) if on_host(self.z) else self.z).ravel()

    def by_row(self) -> "Epoch":
        """Each row once, down a column."""
        count = self.row_count
        return Epoch(padded(self.rows(), count)[:, None], np.arange(count, dtype=np.int32)[:, None])


def rows_at_once(rows: int, *epochs: Epoch) -> int:
    """How many of a table's rows one program computes."""
    whole = -(-rows // _ROWS_AT_ONCE) * _ROWS_AT_ONCE
    return min(whole, _MOST_ROWS_AT_ONCE) if any(epoch.long for epoch in epochs) else _ROWS_AT_ONCE


def rows_for(function: Callable[[Array], Any], *epochs: Epoch) -> list[Any]:
    """For each epoch, a compiled function of a list of redshifts, at the rows of its tables.

    But for long calls, all go through one program of fixed shape, which every job then shares.
    """
    keys = [index if epoch.row is not None else -1 for index, epoch in enumerate(epochs)]
    distinct = dict(zip(keys, epochs, strict=True))
    rows = [epoch.rows() for epoch in distinct.values()]
    z = (np if all(map(on_host, rows)) else jnp).concatenate(rows)
    size = rows_at_once(len(z), *epochs)
    values = function(padded(z, max(len(z), 1))) if is_being_compiled() else in_batches(function, z, size)
    found, start = {}, 0
    for (key, epoch), own in zip(distinct.items(), rows, strict=True):
        cut = (epoch.row_count, start, start + len(own))
        found[key], start = jax.tree.map(lambda leaf, cut=cut: padded(leaf, *cut), values), cut[-1]
    return [found[key] for key in keys]


def of_redshift(function: Callable[[Array], Array], z: Array) -> Array:
    """Within a program: a smooth function of usable redshifts, through a table if they are many."""
    if z.size <= _MAX_OWN_ROWS:
        return function(z)
    return interpolate(function(jnp.asarray(lattice_rows())), REDSHIFT_LATTICE, jnp.sqrt(1 + z))
