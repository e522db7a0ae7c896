"""Random changes of rank that conserve the number of galaxies at every rank.

Adding noise to ranks would crowd the rare ones, as Eddington bias crowds the massive end. So noise is
added along the coordinate x = ∫ dlog n / width, in which it is alike for every galaxy, and the galaxies are
then counted afresh. Whatever the width, each new rank is then held exactly once.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.links.curves import invert, read
from diffgal.links.distribution import NARROWEST, SCORES
from diffgal.mass_functions import Kernel, MassFunction
from diffgal.numerics.arrays import LN10, finite, hold
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.quadrature import log_integral_above
from diffgal.numerics.redshifts import Epoch, rows_for
from diffgal.numerics.tables import Table

RANKS = Lattice(-12.0, 4.0, 65)

_PATH = Lattice(-16.0, 16.0, 49)
# Not module arrays, since JAX would remember the precision in which it first met each one.
_NOISE = Lattice(-8.0, 8.0, 25)
_NOISE_WEIGHTS = [
    math.exp(-(score**2) / 2) * _NOISE.step / math.sqrt(2 * math.pi) for score in np.linspace(-8, 8, 25)
]
# The mean of `_noise`, for each unit of lopsidedness.
_MEAN_NOISE = float(np.sqrt(np.linspace(-8, 8, 25) ** 2 + 1) @ _NOISE_WEIGHTS) - 1
# Counting backwards weights the noise by number density, which moves its peak by several deviations.
_REVERSE_NOISE = Lattice(-10.0, 12.0, 67)
_LOG_ODDS = [math.log10(math.erfc(-s / 2**0.5) / math.erfc(s / 2**0.5)) for s in np.linspace(-6, 6, 33)]


class Profile(NamedTuple):
    """A mass function by rank, with a leading axis of redshifts. Ranks that no mass has take the nearest.

    Attributes:
        slopes, log_m: |dlog n / dlog M| and log10 Msun on `RANKS`.
        defined: Whether the function has any ranks at all.
    """

    slopes: Array
    log_m: Array
    defined: Array


def profile(function: MassFunction, z: Array) -> Profile:
    """At a list of redshifts."""
    at = Epoch(z[:, None], np.arange(len(z), dtype=np.int32)[:, None])
    return _profile(function.rank_tables(at)[0], at)


@compiled
def _profile(ranks: Table, at: Epoch) -> Profile:
    edges = RANKS.low + RANKS.step * (jnp.arange(RANKS.count + 1) - 0.5)
    log_m, found = finite(ranks.invert(edges, at))
    gaps = log_m[:, :-1] - log_m[:, 1:]
    known = found[:, :-1] & found[:, 1:] & (gaps > 0)
    first, last = jnp.argmax(known, axis=-1), RANKS.count - 1 - jnp.argmax(known[:, ::-1], axis=-1)
    nearest = jnp.clip(np.arange(RANKS.count), first[:, None], last[:, None])
    gaps, log_m = (
        jnp.take_along_axis(each, nearest, axis=-1)
        for each in (jnp.where(known, gaps, 1), log_m[:, 1:] + gaps / 2)
    )
    return Profile(RANKS.step / gaps, log_m, jnp.any(known, axis=-1))


def at_both_ends(function: Callable[[Array], Any], z: Array, z0: Array) -> list[Any]:
    """A function of a list of redshifts, with a row for each z and for each z0."""
    return rows_for(function, *(Epoch(each, np.arange(each.size)) for each in (z, z0)))


def at_ranks(curves: Array, log_n: Array) -> Array:
    """Positive curves on `RANKS`, at ranks of shape (..., points); constant beyond the lattice."""
    return jnp.exp(read(jnp.log(curves)[..., None, :], RANKS, hold(log_n, RANKS.low, RANKS.high)))


def before_scatter(stars: Profile, kernels: Sequence[Kernel], z: Array) -> Array:
    """The slopes that a mass function had before these scatters flattened it.

    Exact where it is a power law or a Gaussian. A cut-off too sharp to be the result of such a scatter
    is steepened by a bounded factor.
    """
    variance = sum(kernel.variance(z[:, None], stars.log_m) for kernel in kernels)
    share = -LN10 * variance * stars.slopes * jnp.asarray(jnp.gradient(stars.slopes, RANKS.step, axis=-1))
    return stars.slopes / jnp.sqrt(1 - 0.8 * jnp.tanh(share / 0.8))


def nonzero_width(variance: Array) -> Array:
    """A standard deviation that is never quite zero."""
    return jnp.sqrt(variance + NARROWEST**2)


def _noise(score: Array | np.ndarray, lopsidedness: Array) -> Array:
    """A variable with median 0, whose 16-84% range is 2, and whose tails widen by 1 ± lopsidedness."""
    return score + lopsidedness * (jnp.sqrt(score**2 + 1) - 1)


class Shuffle:
    """The shuffle as seen from the ranks `log_n`.

    Args:
        widths: Dex, on `RANKS`; the leading axes broadcast against `log_n`.
        lopsidedness: Lengthens the tail towards commoner ranks.
    """

    def __init__(self, log_n: Array, widths: Array, lopsidedness: Array) -> None:
        self._log_n = jnp.broadcast_to(log_n, jnp.broadcast_shapes(log_n.shape, widths.shape[:-1]))[..., None]
        self._widths, self._lopsidedness = widths, lopsidedness[..., None]
        self._path = self._follow_path()[..., None, :]
        self.forward = self._recount()

    def _follow_path(self) -> Array:
        """The change of rank at each x of `_PATH`, by Runge-Kutta steps in both directions."""
        steps = np.array([-_PATH.step, _PATH.step])

        def advance(moved: Array, _: None) -> tuple[Array, Array]:
            def stage(state: tuple[Array, Array], rule: Array) -> tuple[tuple[Array, Array], None]:
                change = steps * at_ranks(self._widths, self._log_n + moved + rule[0] * state[0])
                return (change, state[1] + rule[1] * change), None

            rules = jnp.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])
            moved = jax.lax.scan(stage, (moved, moved), rules)[0][1]
            return moved, moved

        start = jnp.zeros((*self._log_n.shape[:-1], 2))
        path = jnp.moveaxis(jax.lax.scan(advance, start, length=_PATH.count // 2)[1], 0, -1)
        return jnp.concatenate([path[..., 0, ::-1], start[..., :1], path[..., 1, :]], axis=-1)

    def _recount(self) -> Array:
        """The change of rank at each of `SCORES`: the count of all that end up ahead."""
        reached = _noise(SCORES.nodes, self._lopsidedness)
        rivals = reached[..., None] - _noise(_NOISE.nodes, self._lopsidedness)[..., None, :]
        moved = read(self._path[..., None, :], _PATH, rivals)
        typical = moved[..., _NOISE.count // 2]
        excess = jnp.expm1(LN10 * jnp.minimum(moved - typical[..., None], 25.0))
        return typical + jnp.log1p(jnp.sum(np.array(_NOISE_WEIGHTS) * excess, axis=-1)) / LN10

    def reverse(self) -> Array:
        """The change of rank at each of `SCORES`, back to where those that end at `log_n` began."""
        arrival = _noise(invert(self.forward, SCORES, jnp.zeros(()))[..., None], self._lopsidedness)

        def origin(score: Array) -> Array:
            return read(self._path, _PATH, arrival - _noise(-score, self._lopsidedness))

        scores = _REVERSE_NOISE.nodes
        moved = origin(scores)
        log_density = moved + jnp.log10(at_ranks(self._widths, self._log_n + moved)) - scores**2 / (2 * LN10)
        above, below = log_integral_above(
            jnp.stack([log_density, log_density[..., ::-1]]), _REVERSE_NOISE.step
        )
        log_odds, known = finite(below[..., ::-1] - above)
        changes = origin(invert(log_odds[..., None, :], _REVERSE_NOISE, jnp.asarray(_LOG_ODDS)))
        return jnp.where(known, 0, jnp.nan)[..., :1] + changes


def reverse_median(width: Array, narrowing: Array, lopsidedness: Array) -> Array:
    """The middle of `Shuffle.reverse` with no tables, from the local width and its -dln/dlog n alone.

    By the saddle-point method, the change of rank is about ln10 w^2 / 2, with w the width after the change.
    """
    skewness = 1.7 * lopsidedness

    def improve(_: int, change: Array) -> Array:
        here = width * jnp.exp(-narrowing * change)
        tilt = LN10 * here
        curvature = narrowing * here * tilt
        pull = (tilt / (1 + skewness * tilt / 3)) ** 2
        wanted = (pull - curvature / (1 + curvature)) / (2 * LN10) + _MEAN_NOISE * lopsidedness * here
        return change + (wanted - change) / (1 + narrowing * pull / LN10)

    return jax.lax.fori_loop(0, 4, improve, jnp.zeros_like(width), unroll=True)
