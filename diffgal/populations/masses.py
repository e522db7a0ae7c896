"""The whole distribution of stellar mass among a galaxy's progenitors or descendants."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.flags import Flagged, flags_where
from diffgal.links import Link
from diffgal.links.base import score_of
from diffgal.links.distribution import probability_below
from diffgal.links.table import Ranks
from diffgal.mass_functions import Kernel, MassFunction
from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import Source, resolve
from diffgal.numerics.arrays import Numeric, as_float, broadcastable, is_traced, nan_unless
from diffgal.numerics.batching import random_numbers
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.redshifts import Epoch, point_count
from diffgal.numerics.tables import Table
from diffgal.populations.ranks import RankedGalaxies
from diffgal.scatter import Scatter


class Population(eqx.Module, Flagged):
    """Distributions of log10 stellar mass (Msun) at z. Made by `population`.

    Each array has the shape that `log_mstar0`, `z` and `z0` broadcast to, and the methods' arguments
    broadcast against it.

    Attributes:
        median: log10 Msun.
        survival: The fraction not yet merged into a larger galaxy; the distribution is that of these alone.
            1 for progenitors, and NaN if the link does not model it.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out.
    """

    median: Array
    survival: Array
    flags: Array
    gsmf: MassFunction
    _tabulated: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"Population(kind={self.kind!r}, shape={self.median.shape})"

    def _arguments(self, x: Numeric, inverted: bool = False) -> tuple[Any, ...]:
        x, (table, cell, log_n0, z, z0) = as_float(x), self._tabulated
        at = Epoch.of(z, x, self.median)
        [stars] = self.gsmf.rank_tables(at)
        stars = stars.with_roots(point_count(x, self.median) if inverted else 0, at)
        return x, self.median, stars, at, table, cell, log_n0, z0

    @property
    def kind(self) -> str:
        """Which stellar mass it holds: "true" or "observed"."""
        return self.gsmf.kind

    def cdf(self, log_m: Numeric) -> Array:
        """The probability of a mass below 10^log_m Msun."""
        return _cdf(*self._arguments(log_m))

    def pdf(self, log_m: Numeric) -> Array:
        """The probability per dex of mass; NaN where there is no spread."""
        return _pdf(*self._arguments(log_m))

    def quantile(self, q: Numeric) -> Array:
        """The log10 mass at which `cdf` is q, for 0 < q < 1; NaN if no mass is that common."""
        q = as_float(q)
        if not is_traced(q) and np.any((np.asarray(q) < 0) | (np.asarray(q) > 1)):
            raise InputError(f"q = {q} must be between 0 and 1; divide a percentile by 100")
        return _mass_at(*self._arguments(score_of(q), inverted=True))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random log10 masses, of shape `shape` followed by the population's own."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        scores = random_numbers(jax.random.normal, key, shape + self.median.shape)
        return _mass_at(*self._arguments(scores, inverted=True))


def _ranks(at: Epoch, table: Any, cell: Array, log_n0: Array, z0: Array) -> Ranks:
    return Ranks(table, cell, log_n0, at.z, z0)


@pointwise
def _cdf(log_m: Array, median: Array, stars: Table, at: Epoch, *tabulated: Any) -> Array:
    score = _ranks(at, *tabulated).score(stars(log_m, at))
    # The ends of the mass function's lattice stand for all that is beyond them.
    score = jnp.where(
        log_m < STELLAR_MASSES.low, jnp.inf, jnp.where(log_m > STELLAR_MASSES.high, -jnp.inf, score)
    )
    return nan_unless(~jnp.isnan(median), probability_below(-score))


@pointwise
def _pdf(log_m: Array, median: Array, stars: Table, at: Epoch, *tabulated: Any) -> Array:
    cdf, density = jax.jvp(
        lambda m: _cdf(m, median, stars, at, *tabulated), (log_m,), (jnp.ones_like(log_m),)
    )
    return nan_unless(_ranks(at, *tabulated).has_spread & ~jnp.isnan(cdf), density)


@pointwise
def _mass_at(score: Array, median: Array, stars: Table, at: Epoch, *tabulated: Any) -> Array:
    return nan_unless(~jnp.isnan(median), stars.invert(_ranks(at, *tabulated).rank(-score), at))


def population(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: Link | str | None = None,
    *,
    model: Source = None,
    mass: str | None = None,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
    sigma_ran: Parameter | Kernel | None = None,
) -> Population:
    """The main progenitors (z > z0), or surviving descendants, of galaxies of 10^log_mstar0 Msun at z0.

    Args:
        gsmf, link, model, scatter, cosmo, sigma_ran: As for `track`.
        mass: Which masses go in and come out: "observed", with σ_ran added at both ends, or "true". By
            default they are observed, unless `gsmf` is of true masses.
    """
    found = resolve(model, gsmf=gsmf, scatter=scatter, cosmo=cosmo, sigma_ran=sigma_ran, link=link)
    log_mstar0, z, z0 = broadcastable(log_mstar0=log_mstar0, z=z, z0=z0)
    found.model.require_redshifts(z, z0)
    return describe(RankedGalaxies.of(found, mass), log_mstar0, z, z0)[0]


def describe(
    galaxies: RankedGalaxies, log_mstar0: Array, z: Array, z0: Array
) -> tuple[Population, Array, Array]:
    """The population, with its ranks at z0 and the ranks of its medians."""
    tabulated = table, cell, log_n0, *_ = galaxies.tabulate(log_mstar0, z, z0)
    at = Epoch.of(z, log_mstar0, z0)
    stars = galaxies.gsmf.rank_tables(at)[0].with_roots(point_count(log_mstar0, z, z0), at)
    log_n, median, survival, flags = _describe(
        log_mstar0, galaxies.link.survival(log_n0, z, z0), galaxies, stars, at, table, cell, log_n0, z0
    )
    return Population(median, survival, flags, galaxies.gsmf, tabulated), log_n0, log_n


@pointwise
def _describe(
    log_mstar0: Array, survival: Array, galaxies: RankedGalaxies, stars: Table, at: Epoch, *tabulated: Any
) -> tuple[Array, ...]:
    ranks, (log_n0, z0) = _ranks(at, *tabulated), tabulated[2:]
    median = stars.invert(nan_unless(ranks.valid, ranks.median), at)
    valid = ~jnp.isnan(median)
    flags = galaxies.start_flags(log_mstar0, log_n0, at.z, z0) | galaxies.gsmf.flags(
        median, at.z, ranks.median
    )
    return nan_unless(valid, ranks.median), median, nan_unless(valid, survival), flags_where(valid, flags)
