"""Distributions of rank for arguments of any size: computed at few nodes, and read at every element.

A distribution costs a few tenths of a millisecond. So a rank or a redshift that takes many values gives way
to a lattice, between whose nodes the quantiles are interpolated; the other arguments keep their own values.
"""

import functools
import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links.curves import continued_cubic
from diffgal.links.distribution import MIDDLE, NARROWEST, SCORES, RankDistribution, probability_below
from diffgal.numerics.arrays import (
    Numeric,
    as_float,
    confine,
    finite,
    hold,
    is_being_compiled,
    is_traced,
    nan_unless,
    on_host,
)
from diffgal.numerics.batching import in_batches, padded, standard_length
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import Lattice, look_up, read_once
from diffgal.numerics.roots import invert_rising
from diffgal.scatter.scatters import standard_deviation

# Rows run from the fixed redshift to each end of the range. They crowd towards it, for there is a kink there.
_LATER_ROWS, _EARLIER_ROWS = 32, 128
_ROWS = _LATER_ROWS + _EARLIER_ROWS
_RANK_NODES = 65
# A lattice is used only if it saves this factor, so that small calls are not interpolated.
_WORTHWHILE = 4
_BATCH = 8
_MOST_REDSHIFTS = 2048  # whose states are in memory at once
_MOST_NODES = 1_000_000
# The width of a node with no distribution. Unlike NaN, it spoils no gradient.
_UNDEFINED = 1e30


class RankTable(Record):
    """Distributions at the nodes (cell, rank, redshift), flattened. A cell is one value of the rest.

    Attributes:
        offsets: As in `RankDistribution`; shape (nodes, SCORES.count).
        widths: Dex; shape (nodes,).
        ranks: The lattice of starting ranks, or None if each has a cell.
        along: "z" or "z0", whichever has a lattice of rows up to `last_redshift`; or None.
    """

    offsets: Array
    widths: Array
    ranks: Lattice | None = eqx.field(static=True)
    along: str | None = eqx.field(static=True)
    last_redshift: float = eqx.field(static=True)


class Ranks:
    """The distribution at each element of the arguments that `table` was made for. For use under `jit`."""

    def __init__(self, table: RankTable, cell: Array, log_n0: Array, z: Array, z0: Array) -> None:
        self._table, (self._origin, good) = table, finite(log_n0, -3.0)
        self.z = z
        self._node = finite(cell)[0].astype(jnp.int32)
        self._strides: tuple[int, ...] = ()
        self._between: tuple[Array, ...] = ()
        if table.ranks:
            log_n0, inside = confine(log_n0, table.ranks.low, table.ranks.high, table.ranks.low)
            good &= inside
            self._add_axis(table.ranks.count, *table.ranks.stencil(log_n0))
        if table.along:
            moving, fixed = (z, z0) if table.along == "z" else (z0, z)
            moving, inside = confine(moving, 0.0, table.last_redshift, 0.0)
            good &= inside
            self._add_axis(_ROWS, *_row_stencil(moving, finite(fixed)[0], table.last_redshift))
        width = self.read(table.widths[:, None], 0)
        self.valid = good & (jnp.abs(width) < 1e3)
        self.has_spread = self.valid & (width > 3 * NARROWEST)
        self.width = jnp.where(self.has_spread, width, 1)
        self.median = self._origin + self.read(table.offsets, MIDDLE)

    def _add_axis(self, count: int, first: Array, between: Array) -> None:
        self._node = self._node * count + first
        self._strides = (*(stride * count for stride in self._strides), 1)
        self._between = (*self._between, between)

    def read(self, curves: Array, column: Array | int, *between: Array) -> Array:
        """Curves of shape (nodes, count) at a column, or `between` steps beyond it."""
        count = curves.shape[1]
        strides = (*(stride * count for stride in self._strides), *[1] * len(between))
        index = self._node * count + column
        return read_once(look_up(strides, curves.ravel(), index, (*self._between, *between)))

    def rank(self, score: Array) -> Array:
        """The quantile at a normal score."""
        score, known = finite(score)
        first, t = SCORES.stencil(score)
        around = [self.read(self._table.offsets, first + node) for node in range(4)]
        return read_once(nan_unless(known & self.valid, self._origin + continued_cubic(around, t)))

    def score(self, log_n: Array) -> Array:
        """The normal score of a rank. With no spread it is infinite, and positive from the median up."""
        log_n, known = finite(hold(log_n, -1e3, 1e3))
        offset = jnp.broadcast_to(log_n - self._origin, jnp.broadcast_shapes(log_n.shape, self.median.shape))
        score = invert_rising(
            functools.partial(self.read, self._table.offsets), SCORES, offset, continued=True
        )
        step = jnp.where(log_n >= self.median - NARROWEST, jnp.inf, -jnp.inf)
        return nan_unless(known & self.valid, jnp.where(self.has_spread, score, step))


def _row_stencil(moving: Array, fixed: Array, last: float) -> tuple[Array, Array]:
    """The first of the four rows around each redshift, and its distance from that row in steps."""
    later, root = moving < fixed, jnp.sqrt(1 + jnp.abs(fixed))
    span = jnp.where(later, 1, math.sqrt(1 + last)) - root
    count = jnp.where(later, _LATER_ROWS, _EARLIER_ROWS).astype(jnp.int32)
    share = jnp.abs((jnp.sqrt(1 + moving) - root) / jnp.where(span == 0, 1, span))
    position = standard_deviation(share) * (count - 1)
    first = jnp.clip(jax.lax.stop_gradient(position).astype(jnp.int32) - 1, 0, count - 4)
    return first + jnp.where(later, 0, _LATER_ROWS).astype(jnp.int32), position - first


def _row_redshifts(fixed: Array, last: float, xp: Any) -> Array:
    """The rows, along the last axis, which in `fixed` has length 1."""
    fixed = xp.where(xp.isfinite(fixed), fixed, 0)
    root = xp.sqrt(1 + xp.abs(fixed))
    shares = np.concatenate([np.linspace(0, 1, count) ** 2 for count in (_LATER_ROWS, _EARLIER_ROWS)])
    step = shares * (xp.where(np.arange(_ROWS) < _LATER_ROWS, 1, math.sqrt(1 + last)) - root)
    rows = fixed + step * (2 * root + step)
    return xp.where(rows < 0, 0, xp.where(rows > last, last, rows))


def _cell_shape(arrays: list[Array], by_rank: bool, along: str | None) -> tuple[int, ...]:
    own = (not by_rank, along != "z", along != "z0")
    return np.broadcast_shapes(*(array.shape for array in itertools.compress(arrays, own)))


def _cheapest_layout(arrays: list[Array]) -> tuple[bool, str | None]:
    def cost(layout: tuple[bool, str | None]) -> int:
        nodes = (_RANK_NODES if layout[0] else 1) * (_ROWS if layout[1] else 1)
        return math.prod(_cell_shape(arrays, *layout)) * nodes * (_WORTHWHILE if nodes > 1 else 1)

    return min(itertools.product((False, True), (None, "z", "z0")), key=cost)


@compiled
def _distribution(step: Any, *arguments: Any) -> tuple[Array, Array]:
    found: RankDistribution = step(*arguments)
    return found.offsets, jnp.where(found.valid, found.width, _UNDEFINED)


def _distributions(source: Any, nodes: list[Array], xp: Any) -> tuple[Array, Array]:
    """The offsets and widths for ranks, z and z0 that broadcast, flattened."""
    columns = [array.ravel() for array in xp.broadcast_arrays(*nodes)]
    if nodes[1].size + nodes[2].size > 2 * _MOST_REDSHIFTS:
        return in_batches(lambda part: _distributions(source, part, xp), columns, _MOST_REDSHIFTS)
    step, *states = source.transition(nodes[1].ravel(), nodes[2].ravel())
    shape = np.broadcast_shapes(*(array.shape for array in nodes))
    rows = [np.broadcast_to(np.arange(z.size).reshape(z.shape), shape).ravel() for z in nodes[1:]]

    def of_batch(batch: list[Array]) -> tuple[Array, Array]:
        def pick(state: Any, row: Array) -> Any:
            return jax.tree.map(lambda x: (np if on_host(x) and on_host(row) else jnp).asarray(x)[row], state)

        return _distribution(step, *batch[:3], *map(pick, states, batch[3:]))

    return in_batches(of_batch, [*columns, *rows], _BATCH)


def tabulate_ranks(
    source: Any, log_n0: Numeric, z: Numeric, z0: Numeric, *, every_z: bool = False
) -> tuple[Any, ...]:
    """The arguments of `Ranks`: a table, each element's cell in it, and these three as arrays.

    Args:
        source: A link, or anything with its `transition`, `rank_range` and `last_redshift`.
        every_z: Whether the table must serve other values of z too.
    """
    arrays = [as_float(array) for array in (log_n0, z, z0)]
    by_rank, along = (False, "z") if every_z else _cheapest_layout(arrays)
    xp: Any = jnp if is_traced(source, arrays) or is_being_compiled() else np
    ranks = Lattice(source.rank_range[0], source.rank_range[1], _RANK_NODES) if by_rank else None

    nodes = [xp.asarray(array, dtype=float)[..., None, None] for array in arrays]
    if ranks:
        nodes[0] = np.linspace(ranks.low, ranks.high, ranks.count)[:, None]
    if along:
        moving, fixed = (1, 2) if along == "z" else (2, 1)
        nodes[moving] = _row_redshifts(nodes[fixed], source.last_redshift, xp)
    *shape, rank_count, row_count = np.broadcast_shapes(*(array.shape for array in nodes))
    cells, each = math.prod(shape), rank_count * row_count
    if cells * each > _MOST_NODES:
        raise InputError(
            f"this needs {cells * each:,} separate distributions, and the limit is {_MOST_NODES:,}; make z "
            "or z0 one number, which allows any size, or work in parts"
        )
    found = _distributions(source, nodes, xp)
    if xp is np and shape:
        # Tables come in a few lengths, so that their readers seldom compile.
        found = jax.device_put(
            tuple(padded(part, each * standard_length(max(cells, 1), each)) for part in found)
        )
    cell = np.arange(cells, dtype=float).reshape(shape)
    return RankTable(found[0], found[1], ranks, along, source.last_redshift), cell, *arrays


@pointwise
def rank_at(score: Numeric, *tabulated: Any) -> Array:
    """The quantile at a normal score, given the result of `tabulate_ranks`."""
    return Ranks(*tabulated).rank(score)


@pointwise
def share_below(log_n: Array, *tabulated: Any) -> Array:
    """The probability of a rank of at most `log_n`, likewise."""
    return probability_below(Ranks(*tabulated).score(log_n))
