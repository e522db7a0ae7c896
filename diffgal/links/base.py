"""What every link provides."""

import abc
import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from diffgal.calibration import Calibration, beyond
from diffgal.flags import Flag
from diffgal.links.distribution import SCORES, RankDistribution, Transition, probability_below
from diffgal.links.table import rank_at, tabulate_ranks
from diffgal.numerics.arrays import Numeric, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.redshifts import MAX_REDSHIFT, confine_redshift
from diffgal.numerics.roots import solve_monotonic

_REACH_DEX = 20.0


def confine_link_arguments(log_n0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array, Array]:
    """The arguments with harmless values in place of unusable ones, and where all three were usable."""
    (log_n0, good_rank), (z, good_z), (z0, good_z0) = (
        finite(log_n0, -3.0),
        confine_redshift(z),
        confine_redshift(z0),
    )
    return log_n0, z, z0, good_rank & good_z & good_z0


@pointwise
def score_of(q: Array) -> Array:
    """The normal score of a cumulative probability; NaN unless 0 < q < 1."""
    inside = (q > 0) & (q < 1)
    return nan_unless(inside, ndtri(jnp.where(inside, q, 0.5)))


class Link(eqx.Module):
    """A rule for where a rank, log10 n(>M) in Mpc^-3, at redshift z0 has moved to by redshift z.

    A subclass defines `median`. For a spread it also defines `width`, if log n is normal, or else `cdf`.
    Spreads are for ranks by true stellar mass, and for z < z0 they are those of the galaxies that survive.
    """

    calibration: ClassVar[Calibration] = Calibration()
    # The kind of mass that `track` ranks by when it is given neither a kind nor a mass function.
    default_kind: ClassVar[str] = "observed"

    # Beyond this there is no value at all.
    last_redshift: ClassVar[float] = MAX_REDSHIFT
    # The starting ranks that long calls tabulate.
    rank_range: ClassVar[tuple[float, float]] = (-12.0, 4.0)
    # Where there is a value, in words, for the message that refuses anything else.
    domain: ClassVar[str] = f"0 <= z <= {MAX_REDSHIFT:g}"

    def __hash__(self) -> int:
        """By identity, so that `jax.jit` takes a bound method."""
        return id(self)

    @abc.abstractmethod
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median rank at z of the galaxies that have rank `log_n0` at z0."""

    @property
    def has_spread(self) -> bool:
        """Whether galaxies of one rank come to differ."""
        return type(self).cdf is not Link.cdf or type(self).width is not Link.width

    def width(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """Half of the range that holds the central 68% of their ranks, dex."""
        if type(self).cdf is Link.cdf:
            return nan_unless(~jnp.isnan(self.median(log_n0, z, z0)), jnp.zeros(()))
        table = tabulate_ranks(self, log_n0, z, z0)
        return (rank_at(1.0, *table) - rank_at(-1.0, *table)) / 2

    @pointwise
    def cdf(self, log_n: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The probability that their rank at z is at most `log_n`: a step, where there is no spread."""
        (median, known), width = finite(self.median(log_n0, z, z0)), self.width(log_n0, z, z0)
        excess, spread = log_n - median, width > 0
        step = jnp.where(excess >= 0, math.inf, -math.inf)
        score = jnp.where(
            spread & jnp.isfinite(excess), finite(excess)[0] / jnp.where(spread, width, 1), step
        )
        return nan_unless(known & ~jnp.isnan(log_n), probability_below(score))

    def quantile(self, q: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The rank at which `cdf` is q, for 0 < q < 1."""
        if type(self).cdf is Link.cdf:
            return self._normal_quantile(q, log_n0, z, z0)
        return rank_at(score_of(q), *tabulate_ranks(self, log_n0, z, z0))

    @pointwise
    def _normal_quantile(self, q: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric) -> Array:
        (score, inside), (width, known) = finite(score_of(q)), finite(self.width(log_n0, z, z0))
        return nan_unless(inside & known, self.median(log_n0, z, z0) + width * score)

    @pointwise
    def survival(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The fraction that has not merged into a larger galaxy by z: 1 for z >= z0, NaN if not modelled."""
        return nan_unless(~jnp.isnan(self.median(log_n0, z, z0)) & (z >= z0), jnp.ones(()))

    def transition(self, z: Array, z0: Array) -> Transition:
        """The whole distribution, from these redshifts z0 to these z."""
        return Transition(_FromMethods(self))

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        """Where the median is used outside its calibrated range."""
        return beyond(z, self.calibration.z_range) | beyond(z0, self.calibration.z_range)

    def spread_flags(self, log_n0: Array, z: Array, z0: Array) -> Array:
        """Where the distribution is, as bits of `Flag`."""
        return Flag.LINK.where(self.extrapolated(log_n0, z, z0))


class _FromMethods(eqx.Module):
    """The distribution that a link's `median`, and its `width` or `cdf`, describe."""

    link: Link

    def __call__(self, log_n0: Array, z: Array, z0: Array, *_: None) -> RankDistribution:
        link = self.link
        (median, known), origin = finite(link.median(log_n0, z, z0), -3.0), finite(log_n0)[0]
        if type(link).cdf is Link.cdf:
            offsets = finite(link.width(log_n0, z, z0))[0][..., None] * SCORES.nodes
        else:
            centre, *given = (array[..., None] for array in (median, log_n0, z, z0))
            offsets = solve_monotonic(
                lambda offset: link.cdf(centre + offset, *given) - ndtr(SCORES.nodes), -_REACH_DEX, _REACH_DEX
            )
        return RankDistribution.of(log_n0, (median - origin)[..., None] + offsets, known)
