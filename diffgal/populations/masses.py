"""The whole distribution of stellar mass among a galaxy's progenitors or descendants."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links import Link
from diffgal.links.base import score_of
from diffgal.links.distribution import probability_below
from diffgal.links.table import Ranks
from diffgal.mass_functions import MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.numerics.arrays import Numeric, as_float, is_traced, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.sampling import random_numbers
from diffgal.populations.model import PopulationModel, broadcastable


class Population(eqx.Module):
    """Distributions of log10 stellar mass (Msun) at z. Made by `population`.

    Each array has the shape that `log_mstar0`, `z` and `z0` broadcast to, and the methods' arguments
    broadcast against it.

    Attributes:
        median: log10 Msun.
        survival: The fraction not yet merged into a larger galaxy; the distribution is that of these alone.
            1 for progenitors, and NaN if the link does not model it.
        valid: False where the model is undefined; the values there are NaN.
        extrapolated: True where a valid element is outside an ingredient's calibrated range.
    """

    median: Array
    survival: Array
    valid: Array
    extrapolated: Array
    gsmf: MassFunction
    _tabulated: tuple[Any, ...]

    @property
    def kind(self) -> str:
        """Which stellar mass it holds: "true" or "observed"."""
        return self.gsmf.kind

    def cdf(self, log_m: Numeric) -> Array:
        """The probability of a mass below 10^log_m Msun."""
        return _cdf(log_m, self.median, self.gsmf, *self._tabulated)

    def pdf(self, log_m: Numeric) -> Array:
        """The probability per dex of mass; NaN where there is no spread."""
        return _pdf(log_m, self.median, self.gsmf, *self._tabulated)

    def quantile(self, q: Numeric) -> Array:
        """The log10 mass at which `cdf` is q, for 0 < q < 1; NaN if no mass is that common."""
        q = as_float(q)
        if not is_traced(q) and np.any((np.asarray(q) < 0) | (np.asarray(q) > 1)):
            raise InputError(f"q = {q} must be between 0 and 1; divide a percentile by 100")
        return _mass_at(score_of(q), self.median, self.gsmf, *self._tabulated)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random log10 masses, of shape `shape` followed by the population's own."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        scores = random_numbers(jax.random.normal, key, shape + self.valid.shape)
        return _mass_at(scores, self.median, self.gsmf, *self._tabulated)


@pointwise
def _cdf(log_m: Array, median: Array, gsmf: MassFunction, *tabulated: Any) -> Array:
    ranks = Ranks(*tabulated)
    score = ranks.score(gsmf.log_n(log_m, ranks.z))
    # The ends of the mass function's lattice stand for all that is beyond them.
    score = jnp.where(
        log_m < gsmf.lattice.low, jnp.inf, jnp.where(log_m > gsmf.lattice.high, -jnp.inf, score)
    )
    return nan_unless(~jnp.isnan(median), probability_below(-score))


@pointwise
def _pdf(log_m: Array, median: Array, gsmf: MassFunction, *tabulated: Any) -> Array:
    cdf, density = jax.jvp(lambda m: _cdf(m, median, gsmf, *tabulated), (log_m,), (jnp.ones_like(log_m),))
    return nan_unless(Ranks(*tabulated).has_spread & ~jnp.isnan(cdf), density)


@pointwise
def _mass_at(score: Array, median: Array, gsmf: MassFunction, *tabulated: Any) -> Array:
    ranks = Ranks(*tabulated)
    return nan_unless(~jnp.isnan(median), gsmf.log_mass(ranks.rank(-score), ranks.z))


def population(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: MassFunction | str | None = None,
    link: Link | None = None,
    *,
    sigma_ran: Parameter | None = None,
) -> Population:
    """The main progenitors (z > z0), or surviving descendants, of galaxies of 10^log_mstar0 Msun at z0.

    Args:
        gsmf: The stellar mass function, or its name; by default "rp25-observed". Masses in and out are of
            its kind, except that an intrinsic function is first convolved, so that they are observed ones.
        link: How ranks spread; by default `HaloLink()`.
        sigma_ran: The Gaussian error of observed masses, dex, which is added at both ends; a number or a
            function of z. By default `RandomError()`.
    """
    model = PopulationModel.of(gsmf, link, sigma_ran)
    log_mstar0, z, z0 = broadcastable(log_mstar0=log_mstar0, z=z, z0=z0)
    tabulated = model.tabulate(log_mstar0, z, z0)
    median, survival, valid, extrapolated = _describe(log_mstar0, model, *tabulated)
    return Population(median, survival, valid, extrapolated, model.gsmf, tabulated)


@pointwise
def _describe(log_mstar0: Array, model: PopulationModel, *tabulated: Any) -> tuple[Array, ...]:
    ranks, (log_n0, z, z0) = Ranks(*tabulated), tabulated[2:]
    median = model.gsmf.log_mass(nan_unless(ranks.valid, ranks.median), z)
    valid = ~jnp.isnan(median)
    outside = valid & model.extrapolated(median, z, log_mstar0, log_n0, z0)
    return median, nan_unless(valid, model.link.survival(log_n0, z, z0)), valid, outside
