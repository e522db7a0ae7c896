"""Observed relations between a galaxy's mass, star formation rate, size and velocity dispersion.

Each is as published, and its `Calibration` gives the source and range. Masses are log10 Msun.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import Cosmology
from diffgal.mass_functions.binned import SplitBinnedSchechter, between_centres
from diffgal.mass_functions.named import named_gsmf
from diffgal.numerics.arrays import LN10, Numeric, confine, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.redshifts import confine_redshift

MAIN_SEQUENCE = Calibration("Speagle et al. 2014, arXiv:1405.2041", (0.25, 2.75), (9.7, 11.1))
LATE_TYPE_SIZES = Calibration("van der Wel et al. 2014, arXiv:1404.2844", (0.0, 3.0), (math.log10(3e9), 12.0))
EARLY_TYPE_SIZES = Calibration(LATE_TYPE_SIZES.citation, (0.0, 3.0), (math.log10(2e10), 12.0))
FUNDAMENTAL_PLANE = Calibration("Bezanson et al. 2013, arXiv:1309.6638", (0.0, 2.0), (10.0, 12.0))

_SIZE_REDSHIFTS = (0.25, 0.75, 1.25, 1.75, 2.25, 2.75)
# log10 kpc at 5e10 Msun, slope and scatter; each for late types and then for early ones.
_SIZE_FITS = np.array(
    [
        [[0.86, 0.78, 0.70, 0.65, 0.55, 0.51], [0.60, 0.42, 0.22, 0.09, -0.05, -0.06]],
        [[0.25, 0.22, 0.22, 0.23, 0.22, 0.18], [0.75, 0.71, 0.76, 0.76, 0.76, 0.79]],
        [[0.16, 0.16, 0.17, 0.18, 0.19, 0.19], [0.10, 0.11, 0.12, 0.14, 0.14, 0.14]],
    ]
)


def _usable(log_mstar: Array, z: Array) -> tuple[Array, Array, Array]:
    (log_mstar, good_mass), (z, good_z) = confine(log_mstar, 0.0, 15.0, 10.0), confine_redshift(z)
    return log_mstar, z, good_mass & good_z


@pointwise
def main_sequence(log_mstar: Numeric, z: Numeric) -> Array:
    """The median log10 star formation rate of star-forming galaxies, Msun/yr, in a Kroupa IMF.

    >>> round(float(main_sequence(10.5, 1.0)), 3)
    1.372
    """
    log_mstar, z, good = _usable(log_mstar, z)
    age = Cosmology(omega_m=0.3, h=0.7).age(z)
    return nan_unless(good, (0.84 - 0.026 * age) * log_mstar - (6.51 - 0.11 * age))


@pointwise
def size_relation(log_mstar: Numeric, z: Numeric, quiescent: Numeric) -> tuple[Array, Array]:
    """The median log10 effective radius, kpc, and its scatter, dex. Beyond the z bins the nearest is held.

    Early types keep their size below 2e10 Msun, as real ones do: the power law would be 0.8 dex too small
    at 10^9.25 Msun.
    """
    log_mstar, z, good = _usable(log_mstar, z)
    early = quiescent > 0
    pivot, slope, scatter = (
        jnp.where(
            early, between_centres(_SIZE_REDSHIFTS, fit[1], z), between_centres(_SIZE_REDSHIFTS, fit[0], z)
        )
        for fit in _SIZE_FITS
    )
    held = jnp.where(early, jnp.maximum(log_mstar, EARLY_TYPE_SIZES.log_mass_range[0]), log_mstar)
    return nan_unless(good, pivot + slope * (held - math.log10(5e10))), nan_unless(good, scatter)


@pointwise
def velocity_dispersion(log_mstar: Numeric, log_size: Numeric, z: Numeric) -> Array:
    """log10 km/s on the mass fundamental plane, for a circularised effective radius of 10^log_size kpc."""
    log_mstar, z, good = _usable(log_mstar, z)
    log_size, sized = finite(log_size)
    log_surface_density = log_mstar - math.log10(2 * math.pi) - 2 * log_size
    zero_point = 4.475 - 0.095 * jnp.log10(1 + z - 0.063)
    return nan_unless(good & sized, (log_size + 0.840 * log_surface_density - zero_point) / 1.6287)


@pointwise
def quenched_fraction(log_mstar: Numeric, z: Numeric) -> Array:
    """The share of galaxies that are quiescent, from the two parts of `tomczak14`.

    The fits' tails cross where the data's do not. So the share is held beyond the masses that were fitted,
    and may not fall above 10^11 Msun.
    """
    log_mstar, z, good = _usable(log_mstar, z)
    gsmf = named_gsmf("tomczak14")
    assert isinstance(gsmf, SplitBinnedSchechter)
    held = jnp.clip(log_mstar, gsmf.log_mass_limit(z), gsmf.calibration.log_mass_range[1])
    masses = jnp.stack([held, jnp.minimum(held, 11.0)])
    log_odds = jnp.max(gsmf.quiescent.log_phi(masses, z) - gsmf.star_forming.log_phi(masses, z), axis=0)
    return nan_unless(good, 1 / (1 + jnp.exp(-LN10 * log_odds)))
