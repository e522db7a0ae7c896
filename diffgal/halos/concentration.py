"""Halo concentrations, and the histories that Rodríguez-Puebla et al. (2025, §6.2) give them."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.cosmology.variance import HALO_MASSES
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.interpolation import interpolate
from diffgal.numerics.redshifts import confine_redshift

_EARLY = 100.0
_LEAST_CONCENTRATION = 3.0


def log_concentration(log_mhalo: Numeric, z: Numeric, cosmo: Cosmology | None = None) -> Array:
    """log10 of the median virial concentration at 10^log_mhalo Msun (Dutton & Macciò 2014; z <= 5).

    Their fit stands for the default cosmology. In another, haloes that collapse earlier are denser.

    >>> round(float(log_concentration(12.0, 0.0)), 3)
    1.041
    """
    return _log_concentration(log_mhalo, z, as_cosmology(cosmo))


@pointwise
def _log_concentration(log_mhalo: Array, z: Array, cosmo: Cosmology) -> Array:
    (log_mhalo, good_mass), (z, good_z) = finite(log_mhalo, 12.0), confine_redshift(z)
    aging = jnp.where(z > 0, jnp.where(z > 0, z, 1) ** 1.08, 0)
    slope = -0.097 + 0.024 * z
    default = Cosmology()
    value = 0.537 + 0.488 * jnp.exp(-0.718 * aging) + slope * (log_mhalo + jnp.log10(default.h) - 12)

    # c³ is the mean density when 1% of the mass collapsed, over the halo's own (Bullock et al. 2001).
    variance = cosmo.variance()
    seed = jnp.clip(log_mhalo - 2, HALO_MASSES.low, HALO_MASSES.high)
    ln_sigma_ratio = interpolate(variance.ln_sigma - variance.default_ln_sigma, HALO_MASSES, seed)
    ours, theirs = (each.growth(_EARLY) ** 3 / each.virial_overdensity(z) for each in (cosmo, default))
    # Haloes that are still collapsing have about the same concentration in any cosmology.
    response = jnp.maximum(1 - (_LEAST_CONCENTRATION / 10**value) ** 3, 0)
    value = value + response * (ln_sigma_ratio + jnp.log(ours / theirs) / 3) / LN10
    return nan_unless(good_mass & good_z, value)


class ConcentrationSpread(eqx.Module):
    """A halo of concentration c has the median history times exp[-γ (β/c - β/c̄) (a0/a - 1)].

    This reproduces the paper's fig. 10, and is four to nine times narrower than merger trees.

    Attributes:
        gamma, beta: γ and β.
        sigma_log_c: The scatter of log10 c at fixed mass, dex.
    """

    gamma: Array = eqx.field(converter=as_float, default=1.0)
    beta: Array = eqx.field(converter=as_float, default=2.26)
    sigma_log_c: Array = eqx.field(converter=as_float, default=0.11)
    calibration: ClassVar[Calibration] = Calibration("Dutton & Macciò 2014", (0.0, 5.0), (10.2, 15.2))

    @pointwise
    def log_mass_offset(
        self, log_c_offset: Numeric, log_mhalo0: Numeric, z: Numeric, z0: Numeric, cosmo: Cosmology
    ) -> Array:
        """Dex of halo mass above the median history at z, for log10(c / c̄) = `log_c_offset` at z0."""
        log_median, known = finite(log_concentration(log_mhalo0, z0, cosmo))
        (z, good_z), z0 = confine_redshift(z), confine_redshift(z0)[0]
        later = self.beta * 10**-log_median * (10**-log_c_offset - 1)
        return nan_unless(known & good_z & (z >= z0), -self.gamma * later * (z - z0) / (1 + z0) / LN10)
