"""The median mass history of a halo's main progenitor."""

import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import COLLAPSE_THRESHOLD, Cosmology, as_cosmology
from diffgal.cosmology.variance import HALO_MASSES, Variance
from diffgal.numerics.arrays import LN10, Numeric, as_float, confine, nan_unless
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import Lattice, interpolate, interpolate_2d
from diffgal.numerics.redshifts import REDSHIFT_LATTICE, confine_redshift, lattice_rows, of_redshift

_SIMULATION_H = 0.678
# The factor in mass over which a main branch feels the variance (Neistein et al. 2006).
_BRANCH_STEP = 2.2
_PIVOT_HALO_NODE = round((12.0 - HALO_MASSES.low) / HALO_MASSES.step)
# The rows of a table of histories: sqrt(Δω + offset), as far as z = 30 in any cosmology.
_STEP_OFFSET = 0.25
_ROOT_STEPS = Lattice(math.sqrt(_STEP_OFFSET), 7.2, 256)


def collapse_time(cosmo: Cosmology, z: Array) -> Array:
    """ω = 1.686 / D(z), the time that histories are written in, for usable z."""
    return of_redshift(lambda z: COLLAPSE_THRESHOLD / cosmo.growth(z), z)


def spread_time(cosmo: Cosmology, pace: Array, z: Array) -> Array:
    """ω as a halo of 10^12 Msun feels it. One mass serves, since the spread rests on ratios of ω."""
    return pace[_PIVOT_HALO_NODE] * collapse_time(cosmo, z)


class HaloHistory(eqx.Module):
    """Rodríguez-Puebla et al.'s (2025, eqs. 15-19) fit to Bolshoi-Planck and MultiDark, with MatchA's digits.

    Attributes:
        m13: The three exponents in the history of a 10^13 Msun halo.
        sharpness: How quickly other masses turn away from that history.
        turnover: The offset, slope and log10 pivot mass of the time at which they do.
        follows_spectrum: Whether histories respond to the power spectrum, as halo counts do. False gives the
            paper's equations as printed, which rescale masses by h alone.

    >>> round(float(HaloHistory().log_mass(12.148721, z=2.0)), 3)
    11.574
    """

    m13: Array = eqx.field(converter=as_float, default=(1.52947, -3.4087, -0.404274))
    sharpness: Array = eqx.field(converter=as_float, default=4.07574)
    turnover: Array = eqx.field(converter=as_float, default=(0.285509, 0.143375, 11.9943))
    follows_spectrum: bool = eqx.field(static=True, default=True, kw_only=True)
    calibration: ClassVar[Calibration] = Calibration(
        "Rodríguez-Puebla et al. 2025", log_mass_range=(10.8, 15.2)
    )

    def log_mass(
        self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0, cosmo: Cosmology | None = None
    ) -> Array:
        """log10 Msun at z, of the main progenitor of a halo of 10^log_mhalo0 Msun at z0. NaN for z < z0."""
        return _log_mass(self, log_mhalo0, z, z0, as_cosmology(cosmo))

    def pace(self, cosmo: Cosmology) -> Numeric:
        """The factor on ω, at each of `HALO_MASSES`, that makes histories those of the default cosmology."""
        return _pace(cosmo.variance()) if self.follows_spectrum else np.ones(HALO_MASSES.count)

    @compiled
    def table(self, cosmo: Cosmology, pace: Array) -> "HistoryTable":
        """Every history in a cosmology of this `pace`, to read at many points."""
        steps = (_ROOT_STEPS.nodes**2 - _STEP_OFFSET)[:, None] * pace
        growth = self.after(HALO_MASSES.nodes, steps, cosmo.h) - HALO_MASSES.nodes
        return HistoryTable(collapse_time(cosmo, jnp.asarray(lattice_rows())), growth)

    def progenitor(self, log_mhalo0: Array, z: Array, z0: Array, cosmo: Cosmology, pace: Array) -> Array:
        """`log_mass`, for arrays, given the cosmology's `pace`."""
        log_mhalo0, z, z0, good = _confined(log_mhalo0, z, z0)
        delta_omega = jnp.where(z >= z0, collapse_time(cosmo, z) - collapse_time(cosmo, z0), 0)
        return nan_unless(
            good, self.after(log_mhalo0, delta_omega * interpolate(pace, HALO_MASSES, log_mhalo0), cosmo.h)
        )

    def after(self, log_mhalo0: Array, delta_omega: Array, h: Array) -> Array:
        """`log_mass`, for finite masses, and a step back of `delta_omega` >= 0 in ω times `pace`."""
        shift = 0.0 if self.follows_spectrum else jnp.log10(h / _SIMULATION_H)
        mu = log_mhalo0 + shift
        ln_m13 = (
            self.m13[0] * jnp.log(1 + delta_omega)
            + self.m13[1] * jnp.log(1 + delta_omega / 2)
            + self.m13[2] * delta_omega
        )
        offset, slope, pivot = self.turnover
        a0 = offset - jnp.log(1 + jnp.exp(LN10 * slope * (pivot - mu))) / LN10
        lateness = jnp.exp(self.sharpness * a0)
        memory = (1 + lateness * jnp.exp(-self.sharpness)) / (
            1 + lateness * jnp.exp(-self.sharpness / (1 + delta_omega))
        )
        return 13 + ln_m13 / LN10 + (mu - 13) * memory - shift


class HistoryTable(Record):
    """ω on the lattice of redshifts, and the change of log10 mass by step in ω and by mass at z0."""

    omega: Array
    growth: Array

    def progenitor(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """As `HaloHistory.progenitor`."""
        log_mhalo0, z, z0, good = _confined(log_mhalo0, z, z0)
        early, late = (interpolate(self.omega, REDSHIFT_LATTICE, jnp.sqrt(1 + each)) for each in (z, z0))
        root = jnp.sqrt(jnp.where(z >= z0, early - late, 0) + _STEP_OFFSET)
        return nan_unless(
            good, log_mhalo0 + interpolate_2d(self.growth, _ROOT_STEPS, HALO_MASSES, root, log_mhalo0)
        )


def _confined(log_mhalo0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array, Array]:
    log_mhalo0, good_mass = confine(log_mhalo0, HALO_MASSES.low, HALO_MASSES.high, 12.0)
    (z, good_z), (z0, good_z0) = confine_redshift(z), confine_redshift(z0)
    return log_mhalo0, z, z0, good_mass & good_z & good_z0 & (z >= z0)


@compiled
def _pace(variance: Variance) -> Array:
    """A history depends on ω / σ, so this is the ratio of the rms that a step in mass adds to the field."""
    both = jnp.stack([variance.ln_sigma, variance.default_ln_sigma], axis=-1)
    lighter = interpolate(both, HALO_MASSES, HALO_MASSES.nodes - math.log10(_BRANCH_STEP))
    added = jnp.exp(2 * lighter) - jnp.exp(2 * both)
    return jnp.sqrt(added[:, 1] / added[:, 0])


@pointwise
def _log_mass(history: HaloHistory, log_mhalo0: Array, z: Array, z0: Array, cosmo: Cosmology) -> Array:
    return history.progenitor(log_mhalo0, z, z0, cosmo, history.pace(cosmo))
