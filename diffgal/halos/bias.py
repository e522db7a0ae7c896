"""The large-scale bias of haloes, and of the hosts in which subhaloes live."""

import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import COLLAPSE_THRESHOLD, Cosmology, as_cosmology
from diffgal.halos.mass_function import HaloMassFunction
from diffgal.numerics.arrays import LN10, Numeric, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.quadrature import gauss_legendre

# The slope, and the factor and power in the cut-off, of Jiang & van den Bosch's (2014) count of subhaloes by
# mass at accretion over the host's mass.
_SLOPE, _CUTOFF, _SHARPNESS = -0.91, 6.0, 3.0
_HEAVIEST_HOST = 16.3


def halo_bias(log_mhalo: Numeric, z: Numeric, cosmo: Cosmology | None = None) -> Array:
    """The linear bias of distinct haloes of virial mass 10^log_mhalo Msun (Tinker et al. 2010)."""
    return _halo_bias(log_mhalo, z, as_cosmology(cosmo))


@pointwise
def _halo_bias(log_mhalo: Array, z: Array, cosmo: Cosmology) -> Array:
    sigma, known = finite(cosmo.sigma(log_mhalo, z), 1.0)
    nu, y = COLLAPSE_THRESHOLD / sigma, jnp.log10(finite(cosmo.virial_overdensity(z), 200.0)[0])
    fade, power = jnp.exp(-((4 / y) ** 4)), 0.44 * y - 0.88
    dip = (1 + 0.24 * y * fade) / (1 + sigma**power)
    return nan_unless(known, 1 - dip + 0.183 * nu**1.5 + (0.019 + 0.107 * y + 0.19 * fade) * nu**2.4)


@pointwise
def host_bias(log_mpeak: Numeric, z: Numeric, hosts: HaloMassFunction) -> Array:
    """The mean bias of the `hosts` of subhaloes of peak mass 10^log_mpeak Msun, up to 10^16.3."""
    nodes, weights = gauss_legendre(48)
    log_mpeak, known = finite(log_mpeak, 12.0)
    log_ratio = (log_mpeak - _HEAVIEST_HOST)[..., None] * nodes
    log_host, z = log_mpeak[..., None] - log_ratio, z[..., None]
    log_phi, counted = finite(hosts.log_phi(log_host, z), -1e4)
    ln_pairs = LN10 * (log_phi + _SLOPE * log_ratio) - _CUTOFF * 10 ** (_SHARPNESS * log_ratio)
    pairs = weights * jnp.exp(ln_pairs - jnp.max(ln_pairs, axis=-1, keepdims=True))
    mean = jnp.sum(pairs * finite(_halo_bias(log_host, z, hosts.cosmo))[0], axis=-1) / jnp.sum(pairs, axis=-1)
    return nan_unless(known & counted[..., 0] & (log_mpeak <= _HEAVIEST_HOST), mean)
