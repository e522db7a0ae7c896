"""Roots of monotonic functions, element by element, with implicit derivatives."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import Numeric, hold, nan_unless
from diffgal.numerics.interpolation import Lattice, cubic, read_once

Residual = Callable[[Array], Array]


def solve_monotonic(residual: Residual, low: Numeric, high: Numeric, steps: int = 60) -> Array:
    """Find where an elementwise, monotonic function crosses zero between `low` and `high`.

    Newton's method runs for `steps` steps, and bisects whenever it stalls or leaves the bracket.
    Derivatives of any order follow from the implicit function theorem, not from the iterations.
    An element whose bracket holds no root is NaN, and leaves the others alone.
    """
    low, high = jax.lax.stop_gradient((jnp.asarray(low, dtype=float), jnp.asarray(high, dtype=float)))
    at_low, at_high = jax.lax.stop_gradient((residual(low), residual(high)))
    bracketed = ((at_low <= 0) & (at_high >= 0)) | ((at_low >= 0) & (at_high <= 0))
    rising = at_high > at_low
    share = at_low / (at_low - at_high)
    guess = low + (high - low) * jnp.where((share >= 0) & (share <= 1), share, 0.5)
    low, high = jnp.broadcast_to(low, guess.shape), jnp.broadcast_to(high, guess.shape)
    noise = (high - low) * jnp.finfo(guess.dtype).eps ** 0.5

    def iterate(function: Residual, start: Array) -> Array:
        def improve(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
            x, below, above, last_step = state
            value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
            past = (value > 0) == rising
            below, above = jnp.where(past, below, x), jnp.where(past, x, above)
            newton = x - value / slope
            step = jnp.abs(newton - x)
            trusted = ((newton >= below) & (newton <= above) & (2 * step <= last_step)) | (step <= noise)
            new = jnp.where(value == 0, x, jnp.where(trusted, newton, (below + above) / 2))
            return new, below, above, jnp.abs(new - x)

        state = (start, low, high, high - low)
        return jax.lax.fori_loop(0, steps, improve, state, unroll=steps <= 4)[0]

    def divide_by_slope(linear: Residual, change: Array) -> Array:
        slope = linear(jnp.ones_like(change))
        return change / jnp.where(bracketed & (slope != 0), slope, 1)

    return nan_unless(bracketed, jax.lax.custom_root(residual, guess, iterate, divide_by_slope))


def invert_rising(
    at_node: Callable[[Array], Array],
    lattice: Lattice,
    target: Array,
    *,
    continued: bool = False,
    guide: Callable[[Array], Array] | None = None,
) -> Array:
    """The x at which the cubic through a rising table's nodes takes a finite target value.

    Args:
        at_node: The table's values at integer nodes; NaN where it has none.
        target: In the result's shape.
        continued: Whether the table goes on in straight lines. If not, a target beyond it is NaN.
        guide: Values with which to find the right step, if some are NaN.
    """
    rounds = (lattice.count - 2).bit_length()

    def narrow(level: int, cell: Array) -> Array:
        probe = jnp.minimum(cell + jnp.int32(1 << (rounds - 1) >> level), lattice.count - 2)
        return jnp.where((guide or at_node)(probe) <= target, probe, cell)

    cell = jax.lax.fori_loop(0, rounds, narrow, jnp.zeros(target.shape, jnp.int32))
    first = jnp.clip(cell - 1, 0, lattice.count - 4)
    around, low = [at_node(first + node) for node in range(4)], cell - first
    if continued:
        left, right = (
            jnp.where(low == 0, around[i], jnp.where(low == 1, around[i + 1], around[i + 2])) for i in (0, 1)
        )
        held = hold(target, left, right)
        excess, beyond = (
            [value - held for value in around],
            (target - held) / jnp.where(right > left, right - left, 1),
        )
    else:
        known = functools.reduce(jnp.logical_and, map(jnp.isfinite, around))
        excess, beyond = [jnp.where(known, value - target, 1) for value in around], jnp.zeros(())
    t = solve_monotonic(lambda t: cubic(excess, t), low, low + 1, steps=3)
    return read_once(lattice.low + (first + t + beyond) * lattice.step)
