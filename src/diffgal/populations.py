"""The whole distribution of stellar mass among a galaxy's progenitors or descendants."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links import HaloLink, Link
from diffgal.links.base import score_of
from diffgal.links.distribution import RankDistribution, distributions, probability_below
from diffgal.links.halo import checked_scatter
from diffgal.links.shuffle import Shuffle, as_width, before_scatter, slopes_by_rank
from diffgal.loading import load_gsmf
from diffgal.mass_functions import Kernel, MassFunction, RandomError, Scatter
from diffgal.mass_functions.parameters import Parameter, value_at
from diffgal.numerics.arrays import Numeric, as_float, finite, is_traced, nan_unless
from diffgal.numerics.compilation import compiled
from diffgal.numerics.tables import confine_redshift


class PopulationModel(eqx.Module):
    """A mass function, a link, and the random error of measured masses (None for true masses)."""

    gsmf: MassFunction
    link: Link
    sigma_ran: Parameter | None

    @classmethod
    def of(
        cls, gsmf: MassFunction | str | None, link: Link | None, sigma_ran: Parameter | None
    ) -> "PopulationModel":
        """Fill in the defaults, and turn an intrinsic function into an observed one."""
        link = _default_link() if link is None else link
        if not isinstance(link, Link):
            raise InputError(f"link = {link!r} is not a link; give one such as dg.HaloLink()")
        gsmf = gsmf if isinstance(gsmf, MassFunction) else load_gsmf(gsmf or "rp25-observed")
        if gsmf.kind == "halo":
            raise InputError("a population needs a stellar mass function, not a halo one")
        if gsmf.kind == "true":
            if sigma_ran is not None:
                raise InputError(
                    "sigma_ran is for observed masses, and this mass function is of true ones; pass "
                    "gsmf=dg.convolve(gsmf, sigma_ran) too"
                )
            return cls(gsmf, link, None)
        if isinstance(sigma_ran, Kernel):
            raise InputError("a population's sigma_ran is Gaussian: give a number of dex, or a function of z")
        sigma_ran = RandomError() if sigma_ran is None else checked_scatter(sigma_ran, "sigma_ran")
        if gsmf.kind == "intrinsic":
            sigma_shmr = (link if isinstance(link, HaloLink) else Scatter()).sigma_shmr
            gsmf = Scatter(sigma_shmr, sigma_ran).apply(gsmf)
        return cls(gsmf, link, sigma_ran)

    def ranks(self, log_n0: Array, z: Array, z0: Array) -> RankDistribution:
        """The distribution at z of those with rank `log_n0` at z0, both by this function's kind of mass."""
        return distributions(self.link if self.sigma_ran is None else self, log_n0, z, z0)

    def distribution(self, log_n0: Array, z: Array, z0: Array) -> RankDistribution:
        """From measured to true rank at z0, along the link, and back to measured rank at z."""
        redshifts = confine_redshift(z0)[0], confine_redshift(z)[0]
        widths = []
        for at, (slopes, _) in zip(redshifts, slopes_by_rank(self.gsmf, *redshifts), strict=True):
            sigma = value_at(self.sigma_ran, at)
            widths.append(as_width((sigma[..., None] * before_scatter(slopes, sigma)) ** 2))

        def mismeasure(log_n: Array, width: Array) -> RankDistribution:
            return RankDistribution.of(log_n, Shuffle(finite(log_n)[0], width, jnp.zeros(())).forward)

        true0 = mismeasure(log_n0, widths[0])
        true = true0.then(lambda log_n: self.link.distribution(log_n, z[..., None], z0[..., None]))
        return true.then(lambda log_n: mismeasure(log_n, widths[1][..., None, :]))

    def extrapolated(self, log_mstar: Array, z: Array, log_mstar0: Array, log_n0: Array, z0: Array) -> Array:
        """Where the mass function, at either end, or the link is outside its calibrated range."""
        outside = self.gsmf.extrapolated(log_mstar0, z0) | self.gsmf.extrapolated(log_mstar, z)
        return outside | self.link.spread_extrapolated(log_n0, z, z0)


@functools.cache
def _default_link() -> HaloLink:
    return HaloLink()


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
    ranks: RankDistribution
    z: Array
    gsmf: MassFunction

    @property
    def kind(self) -> str:
        """Which stellar mass it holds: "true" or "observed"."""
        return self.gsmf.kind

    def cdf(self, log_m: Numeric) -> Array:
        """The probability of a mass below 10^log_m Msun."""
        return _cdf(self, as_float(log_m))

    def pdf(self, log_m: Numeric) -> Array:
        """The probability per dex of mass; NaN where there is no spread."""
        return _pdf(self, as_float(log_m))

    def quantile(self, q: Numeric) -> Array:
        """The log10 mass at which `cdf` is q, for 0 < q < 1; NaN if no mass is that common."""
        q = as_float(q)
        if not is_traced(q) and np.any((np.asarray(q) < 0) | (np.asarray(q) > 1)):
            raise InputError(f"q = {q} must be between 0 and 1; divide a percentile by 100")
        return _mass_at(self, score_of(q))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random log10 masses, of shape `shape` followed by the population's own."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return _mass_at(self, jax.random.normal(key, shape + self.valid.shape))


@compiled
def _cdf(of: Population, log_m: Array) -> Array:
    # The ends of the mass function's lattice stand for all that is beyond them.
    lattice = of.gsmf.lattice
    score = of.ranks.score(of.gsmf.log_n(log_m, of.z))
    score = jnp.where(log_m < lattice.low, jnp.inf, jnp.where(log_m > lattice.high, -jnp.inf, score))
    return nan_unless(of.valid, probability_below(-score))


@compiled
def _pdf(of: Population, log_m: Array) -> Array:
    density = jax.jvp(lambda log_m: _cdf(of, log_m), (log_m,), (jnp.ones_like(log_m),))[1]
    return nan_unless(of.valid & of.ranks.has_spread & ~jnp.isnan(_cdf(of, log_m)), density)


@compiled
def _mass_at(of: Population, score: Array) -> Array:
    return of.gsmf.log_mass(of.ranks.rank(-score), of.z)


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
    log_mstar0, z, z0 = map(as_float, (log_mstar0, z, z0))
    ranks = model.ranks(model.gsmf.log_n(log_mstar0, z0), z, z0)
    return Population(*_describe(model, ranks, log_mstar0, z, z0), z, model.gsmf)


@compiled
def _describe(
    model: PopulationModel, ranks: RankDistribution, log_mstar0: Array, z: Array, z0: Array
) -> tuple[Array, Array, Array, Array, RankDistribution]:
    log_n0 = ranks.origin
    median = model.gsmf.log_mass(ranks.rank(jnp.zeros(())), z)
    valid = ~jnp.isnan(median)
    outside = valid & model.extrapolated(median, z, log_mstar0, log_n0, z0)
    survival = nan_unless(valid, model.link.survival(log_n0, z, z0))
    return median, survival, valid, outside, RankDistribution(ranks.origin, ranks.offsets, valid)
