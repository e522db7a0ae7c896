"""What a survey measures: a mass function's mean over a bin of mass and a shell of redshift."""

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.mass_functions.base import MassFunction
from diffgal.numerics.arrays import LN10, Numeric, confine, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.quadrature import gauss_legendre
from diffgal.numerics.redshifts import confine_redshift

_ORDER = 12


def bin_average(
    gsmf: MassFunction,
    log_mstar: Numeric,
    bin_width: Numeric,
    z_min: Numeric,
    z_max: Numeric,
    cosmo: Cosmology | None = None,
) -> Array:
    """log10 of φ (Mpc^-3 dex^-1), averaged over a mass bin and, by comoving volume, over a redshift shell.

    Args:
        gsmf: Usually an observed function.
        log_mstar, bin_width: The bin's centre, log10 Msun, and its full width, dex.
        z_min, z_max: The shell. A bin or a shell may have zero width.
        cosmo: Sets the volumes.
    """
    return _bin_average(gsmf, log_mstar, bin_width, z_min, z_max, as_cosmology(cosmo))


@pointwise
def _bin_average(
    gsmf: MassFunction, log_mstar: Array, bin_width: Array, z_min: Array, z_max: Array, cosmo: Cosmology
) -> Array:
    (z_min, good_near), (z_max, good_far) = confine_redshift(z_min), confine_redshift(z_max)
    bin_width, good_width = confine(bin_width, 0.0, gsmf.lattice.high, 0.0)
    nodes, weights = gauss_legendre(_ORDER)
    z = z_min[..., None] + (z_max - z_min)[..., None] * nodes
    # The floor serves a shell of no depth at z = 0.
    shell = weights * (cosmo.differential_volume(z) + 1e-6)
    shell = shell / jnp.sum(shell, axis=-1, keepdims=True)
    log_m = log_mstar[..., None] + bin_width[..., None] * (nodes - 0.5)
    log_phi = gsmf.log_phi(log_m[..., None, :], z[..., None])
    ln_terms = LN10 * finite(log_phi, -1e14)[0] + jnp.log(shell[..., None] * weights)
    good = good_near & good_far & good_width & (z_max >= z_min) & ~jnp.any(jnp.isnan(log_phi), axis=(-2, -1))
    return nan_unless(good, jax.nn.logsumexp(ln_terms, axis=(-2, -1)) / LN10)
