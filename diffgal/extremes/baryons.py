"""How far galaxies are from turning all their haloes' baryons into stars (Rodríguez-Puebla et al. 2025)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.links import HaloLink
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.elementary import normal_cdf
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.roots import solve_monotonic
from diffgal.numerics.tables import confine_redshift, evaluate, has_own_rows, point_count
from diffgal.scatter import Scatter
from diffgal.tracks.medians import stellar_mass, track_ingredients

_DEFAULT_SCATTER = Scatter()
_HALO_MASSES = Lattice(3.0, 17.0, 281)


class BaryonLimit(eqx.Module):
    """Along median halo histories. Each array has the shape that `log_mhalo0`, `z` and `z0` broadcast to.

    Attributes:
        log_mhalo, log_mstar: The halo's mass at z, and the median stellar mass in it, log10 Msun.
        n_sigma_intrinsic: The distance from that median to `log_mbaryon`, in σ_SHMR.
        n_sigma_observed: The same in σ_SHMR and σ_ran together. For a kernel that is not Gaussian, the
            Gaussian deviation that is as probable.
        valid: False where the model is undefined, as for z < z0; the values there are NaN.
        extrapolated: True where a valid point is outside an ingredient's calibrated range.
        z, baryon_fraction, scatter: As they were given.
    """

    log_mhalo: Array
    log_mstar: Array
    n_sigma_intrinsic: Array
    n_sigma_observed: Array
    valid: Array
    extrapolated: Array
    z: Array
    baryon_fraction: Array
    scatter: Scatter

    @property
    def log_mbaryon(self) -> Array:
        """The limit, log10 (f_b M_vir / Msun)."""
        # Under `vmap` the fraction has gained leading axes only.
        trailing = (1,) * (self.log_mhalo.ndim - jnp.ndim(self.baryon_fraction))
        return self.log_mhalo + jnp.log10(self.baryon_fraction).reshape(
            jnp.shape(self.baryon_fraction) + trailing
        )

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


def _mixture(scatter: Scatter, log_mstar: Array, z: Array) -> tuple[Array, Array]:
    weights, widths = scatter.mixture(log_mstar, z)
    return jnp.maximum(weights, 1e-30), widths


def _ln_tail(distance: Array, weights: Array, widths: Array) -> Array:
    return jax.nn.logsumexp(jnp.log(weights) + special.log_ndtr(-distance / widths), axis=0)


def _in_widths(gap: Array, width: Array) -> Array:
    """With no width, any gap is infinitely many."""
    # One division a redshift, which XLA keeps, instead of the width's whole formula at every point.
    inverse = jnp.where(width > 0, 1, 0) / jnp.where(width > 0, width, 1)
    return jnp.where(inverse > 0, gap * inverse, jax.lax.stop_gradient(gap) * jnp.inf)


@pointwise
def _envelope(n_sigma: Array, log_mstar: Array, z: Array, scatter: Scatter) -> Array:
    (n_sigma, asked), (log_mstar, known) = finite(n_sigma), finite(log_mstar, 10.0)
    n_sigma, log_mstar = jnp.broadcast_arrays(n_sigma, log_mstar)
    weights, widths = _mixture(scatter, log_mstar, confine_redshift(z)[0])
    if len(weights) == 1:
        return nan_unless(asked & known, log_mstar + n_sigma * widths[0])
    ln_tail, farthest = special.log_ndtr(-jnp.abs(n_sigma)), (jnp.abs(n_sigma) + 1) * jnp.max(widths, axis=0)
    distance = solve_monotonic(lambda d: _ln_tail(d, weights, widths) - ln_tail, -0.01, farthest, steps=16)
    return nan_unless(asked & known, log_mstar + jnp.where(n_sigma < 0, -distance, distance))


def _observed_significance(gap: Array, log_mstar: Array, z: Array, scatter: Scatter) -> Array:
    if jax.eval_shape(scatter.kernel.mixture, 0.0)[0].size == 1:
        return _in_widths(gap, _mixture(scatter, log_mstar, z)[1][0])
    ln_tail = _ln_tail(jnp.abs(gap), *_mixture(scatter, log_mstar, z))
    score = solve_monotonic(lambda n: special.log_ndtr(-n) - ln_tail, -1.0, jnp.sqrt(-2 * ln_tail), steps=8)
    return jnp.where(gap < 0, -score, score)


@pointwise
def _follow(
    log_mhalo0: Array, z: Array, z0: Array, gsmf: MassFunction, link: HaloLink, scatter: Scatter
) -> tuple[Array, ...]:
    def along(log_mhalo0: Array, z: Array) -> tuple[Array, Array]:
        log_mhalo = link.halo_mass(log_mhalo0, z, z0)
        log_mstar = stellar_mass(log_mhalo, z, gsmf, link)
        return nan_unless(~jnp.isnan(log_mstar), log_mhalo), log_mstar

    # As for a track, the whole chain from one z0 is a table.
    tabled = z0.ndim == 0 and has_own_rows(z, _HALO_MASSES, point_count(log_mhalo0, z))
    log_mhalo, log_mstar = evaluate(along, _HALO_MASSES, log_mhalo0, z) if tabled else along(log_mhalo0, z)
    gap, valid = finite(jnp.log10(link.cosmo.baryon_fraction) + log_mhalo - log_mstar, 1.0)
    outside = link.halo_extrapolated(log_mhalo0, z, z0) | gsmf.extrapolated(log_mstar, z)
    z = confine_redshift(z)[0]
    intrinsic = _in_widths(gap, scatter.shmr(z))
    observed = _observed_significance(gap, finite(log_mstar, 10.0)[0], z, scatter)
    return (
        log_mhalo,
        log_mstar,
        nan_unless(valid, intrinsic),
        nan_unless(valid, observed),
        valid,
        valid & outside,
    )


def baryon_limit(
    log_mhalo0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: MassFunction | str | None = None,
    link: HaloLink | None = None,
    *,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
) -> BaryonLimit:
    """Follow haloes of 10^log_mhalo0 Msun at z0 back to z, and compare their galaxies with f_b M_vir.

    Args:
        gsmf: An intrinsic stellar mass function, or a published one's name; by default RP25's.
        link: The haloes, with their cosmology; by default `HaloLink(cosmo)`.
        scatter: σ_SHMR and σ_ran; by default `Scatter()`.

    >>> limit = baryon_limit(12.5, z=6.0, z0=5.0)
    >>> round(float(limit.n_sigma_observed), 1), round(float(limit.n_sigma_intrinsic), 1)
    (2.2, 6.2)
    """
    if not isinstance(link, HaloLink | None):
        raise InputError("the baryon limit follows haloes, so link must be a dg.HaloLink")
    if not isinstance(scatter, Scatter | None):
        raise InputError("scatter must be a dg.Scatter, such as dg.Scatter(sigma_shmr=0.2, sigma_ran=0.3)")
    gsmf, _, halos = track_ingredients(gsmf, link, cosmo)
    scatter = _DEFAULT_SCATTER if scatter is None else scatter
    results: Any = _follow(log_mhalo0, z, z0, gsmf, halos, scatter)
    return BaryonLimit(*results, as_float(z), halos.cosmo.baryon_fraction, scatter)  # type: ignore[call-arg]
