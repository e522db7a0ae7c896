"""Roots of monotonic functions, element by element, with implicit derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import Numeric, nan_unless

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
