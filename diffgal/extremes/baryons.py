"""How far galaxies are from turning all their haloes' baryons into stars (Rodríguez-Puebla et al. 2025)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from diffgal.flags import Flagged, flags_where
from diffgal.links import HaloLink
from diffgal.mass_functions import MassFunction
from diffgal.model import Source, resolve
from diffgal.model.chain import FINE_HALO_MASSES, is_one_table, through_halos
from diffgal.numerics.arrays import LN10, Numeric, broadcastable, finite, leading, nan_unless, normal_cdf
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.redshifts import Epoch, confine_redshift, point_count
from diffgal.numerics.roots import solve_monotonic
from diffgal.numerics.tables import tabulated
from diffgal.scatter import Scatter


class BaryonLimit(eqx.Module, Flagged):
    """Along median halo histories. Each array has the shape that `log_mhalo0`, `z` and `z0` broadcast to.

    Attributes:
        log_mhalo, log_mstar: The halo's mass at z, and the median stellar mass in it, log10 Msun.
        n_sigma_intrinsic: The distance from that median to `log_mbaryon`, in σ_SHMR.
        n_sigma_observed: The same in σ_SHMR and σ_ran together. For a kernel that is not Gaussian, both
            are the Gaussian deviation that is as probable.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out.
        z, baryon_fraction, scatter: As they were given.
    """

    log_mhalo: Array
    log_mstar: Array
    n_sigma_intrinsic: Array
    n_sigma_observed: Array
    flags: Array
    z: Array
    baryon_fraction: Array
    scatter: Scatter

    @property
    def log_mbaryon(self) -> Array:
        """The limit, log10 (f_b M_vir / Msun)."""
        return self.log_mhalo + jnp.log10(leading(self.baryon_fraction, self.log_mhalo))

    @property
    def fraction_above(self) -> Array:
        """The share of these haloes' galaxies that are observed above the limit."""
        return _upper_tail(self.n_sigma_observed)

    @property
    def log_fraction_above(self) -> Array:
        """Its log10, which does not underflow."""
        return _log_upper_tail(self.n_sigma_observed)

    def envelope(self, n_sigma: Numeric, observed: bool = True) -> Array:
        """The mass that lies `n_sigma` above the median, log10 Msun: as observed, or else without errors.

        `n_sigma` broadcasts against the other arrays.
        """
        scatter = self.scatter if observed else Scatter(self.scatter.sigma_shmr, 0.0)
        return _envelope(n_sigma, self.log_mstar, self.z, scatter)


@pointwise
def _upper_tail(n_sigma: Array) -> Array:
    tail = normal_cdf(-jnp.nan_to_num(n_sigma, posinf=1e3, neginf=-1e3))
    return nan_unless(~jnp.isnan(n_sigma), tail)


@pointwise
def _log_upper_tail(n_sigma: Array) -> Array:
    usable, known = finite(n_sigma)
    return jnp.where(known, special.log_ndtr(-usable) / LN10, jnp.minimum(-jax.lax.stop_gradient(n_sigma), 0))


def _ln_tail(distance: Array, weights: Array, widths: Array) -> Array:
    return jax.nn.logsumexp(
        jnp.log(jnp.maximum(weights, 1e-30)) + special.log_ndtr(-distance / widths), axis=0
    )


def _in_widths(gap: Array, width: Array) -> Array:
    """With no width, any gap is infinitely many."""
    inverse = jnp.where(width > 0, 1, 0) / jnp.where(width > 0, width, 1)
    return jnp.where(inverse > 0, gap * inverse, jax.lax.stop_gradient(gap) * jnp.inf)


@pointwise
def _envelope(n_sigma: Array, log_mstar: Array, z: Array, scatter: Scatter) -> Array:
    (n_sigma, asked), (log_mstar, known) = finite(n_sigma), finite(log_mstar, 10.0)
    n_sigma, log_mstar = jnp.broadcast_arrays(n_sigma, log_mstar)
    weights, widths = scatter.mixture(log_mstar, confine_redshift(z)[0])
    if len(weights) == 1:
        return nan_unless(asked & known, log_mstar + n_sigma * widths[0])
    ln_tail, farthest = special.log_ndtr(-jnp.abs(n_sigma)), (jnp.abs(n_sigma) + 1) * jnp.max(widths, axis=0)
    distance = solve_monotonic(lambda d: _ln_tail(d, weights, widths) - ln_tail, -0.01, farthest, steps=16)
    return nan_unless(asked & known, log_mstar + jnp.where(n_sigma < 0, -distance, distance))


def _significance(gap: Array, weights: Array, widths: Array) -> Array:
    if len(weights) == 1:
        return _in_widths(gap, widths[0])
    ln_tail = _ln_tail(jnp.abs(gap), weights, widths)
    score = solve_monotonic(lambda n: special.log_ndtr(-n) - ln_tail, -1.0, jnp.sqrt(-2 * ln_tail), steps=8)
    return jnp.where(gap < 0, -score, score)


@pointwise
def _follow(
    log_mhalo0: Array, at: Epoch, at0: Epoch, steps: Any, gsmf: MassFunction, link: HaloLink
) -> tuple[Array, ...]:
    log_mstar, log_n, log_mhalo = steps(log_mhalo0, at, at0)
    gap, valid = finite(jnp.log10(link.cosmo.baryon_fraction) + log_mhalo - log_mstar, 1.0)
    flags = link.halo_flags(log_mhalo0, at.z, at0.z) | gsmf.flags(log_mstar, at.z, log_n)
    median, z = finite(log_mstar, 10.0)[0], confine_redshift(at.z)[0]
    deviations = (_significance(gap, *link.scatter.mixture(median, z, kind)) for kind in ("true", "observed"))
    return log_mhalo, log_mstar, *(nan_unless(valid, each) for each in deviations), flags_where(valid, flags)


def baryon_limit(
    log_mhalo0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: HaloLink | None = None,
    **model: Any,
) -> BaryonLimit:
    """Follow haloes of 10^log_mhalo0 Msun at z0 back to z, and compare their galaxies with f_b M_vir.

    Args:
        gsmf, link, **model: `model`, `scatter`, `cosmo` or `sigma_ran`, as for `track`.

    >>> limit = baryon_limit(12.5, z=6.0, z0=5.0, model="rp25")
    >>> round(float(limit.n_sigma_observed), 1), round(float(limit.n_sigma_intrinsic), 1)
    (2.2, 6.2)
    """
    found = resolve(gsmf=gsmf, link=link, **model)
    (gsmf, link), (log_mhalo0, z, z0) = (
        found.matched_to_halos(),
        broadcastable(log_mhalo0=log_mhalo0, z=z, z0=z0),
    )
    found.model.require_redshifts(z)
    at, at0, points = Epoch.of(z, log_mhalo0, z0), Epoch.of(z0, log_mhalo0), point_count(log_mhalo0, z, z0)
    one_table = is_one_table(FINE_HALO_MASSES, points, at, at0)
    each = 0 if one_table else points
    steps = through_halos(link.tables(at, at0, each, descends=False), gsmf.rank_tables(at)[0], each, at)
    steps = tabulated(steps, FINE_HALO_MASSES, points if one_table else 0, at, at0)
    results: Any = _follow(log_mhalo0, at, at0, steps, gsmf, link)
    return BaryonLimit(*results, z, link.cosmo.baryon_fraction, link.scatter)  # type: ignore[call-arg]
