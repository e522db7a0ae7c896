"""The median mass history of a halo's main progenitor."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import COLLAPSE_THRESHOLD, Cosmology
from diffgal.cosmology.variance import HALO_MASSES
from diffgal.numerics.arrays import LN10, Numeric, as_float, confine, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.elementary import ln
from diffgal.numerics.staging import staged, stored
from diffgal.numerics.tables import confine_redshift, of_redshift

_SIMULATION_H = 0.678


def collapse_time(cosmo: Cosmology, z: Array) -> Array:
    """ω = 1.686 / D(z), the clock on which histories are alike in every cosmology, for usable z."""
    return of_redshift(lambda z: COLLAPSE_THRESHOLD / cosmo.growth(z), z)


class HaloHistory(eqx.Module):
    """Rodríguez-Puebla et al.'s (2025, eqs. 15-19) fit to Bolshoi-Planck and MultiDark, with MatchA's digits.

    Attributes:
        m13: The three exponents in the history of a 10^13 Msun halo.
        sharpness: How quickly other masses turn away from that history.
        turnover: The offset, slope and log10 pivot mass of the time at which they do.

    >>> round(float(HaloHistory().log_mass(12.148721, z=2.0)), 3)
    11.574
    """

    m13: Array = eqx.field(converter=as_float, default=(1.52947, -3.4087, -0.404274))
    sharpness: Array = eqx.field(converter=as_float, default=4.07574)
    turnover: Array = eqx.field(converter=as_float, default=(0.285509, 0.143375, 11.9943))
    calibration: ClassVar[Calibration] = Calibration(
        "Rodríguez-Puebla et al. 2025", log_mass_range=(10.8, 15.2)
    )

    def log_mass(
        self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0, cosmo: Cosmology | None = None
    ) -> Array:
        """log10 Msun at z, of the main progenitor of a halo of 10^log_mhalo0 Msun at z0. NaN for z < z0."""
        return _log_mass(self, log_mhalo0, z, z0, cosmo or Cosmology())

    def after(self, log_mhalo0: Array, delta_omega: Array, h: Array) -> Array:
        """The same, for finite masses, and a step back of `delta_omega` >= 0 in ω."""
        shift = jnp.log10(h / _SIMULATION_H)
        mu = log_mhalo0 + shift
        ln_m13 = staged(
            self.m13[0] * ln(1 + delta_omega)
            + self.m13[1] * ln(1 + delta_omega / 2)
            + self.m13[2] * delta_omega
        )
        offset, slope, pivot = self.turnover
        a0 = offset - staged(ln(staged(1 + jnp.exp(LN10 * slope * (pivot - mu))))) / LN10
        lateness = jnp.exp(self.sharpness * a0)
        memory = (1 + lateness * jnp.exp(-self.sharpness)) / (
            1 + lateness * staged(jnp.exp(-self.sharpness / (1 + delta_omega)))
        )
        return 13 + ln_m13 / LN10 + (mu - 13) * memory - shift


@pointwise
def _log_mass(history: HaloHistory, log_mhalo0: Array, z: Array, z0: Array, cosmo: Cosmology) -> Array:
    log_mhalo0, good_mass = confine(log_mhalo0, HALO_MASSES.low, HALO_MASSES.high, 12.0)
    (z, good_z), (z0, good_z0) = confine_redshift(z), confine_redshift(z0)
    delta_omega = stored(jnp.where(z >= z0, collapse_time(cosmo, z) - collapse_time(cosmo, z0), 0))
    return nan_unless(
        good_mass & good_z & good_z0 & (z >= z0), history.after(log_mhalo0, delta_omega, cosmo.h)
    )
