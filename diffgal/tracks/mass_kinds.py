"""Whether it matters that masses which someone typed are taken as intrinsic."""

import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.model import Model
from diffgal.numerics.arrays import LN10

_TOLERANCE_DEX = 0.25
_STEP = 0.05
_MOST_VALUES = 16


def eddington_shift(model: Model, log_mstar: np.ndarray, z: np.ndarray) -> np.ndarray:
    """How far, on average, the intrinsic masses of galaxies observed at these masses lie below them, dex.

    It is σ² times the slope of ln φ (Eddington 1940), which is exact for Gaussian scatter.
    """
    lighter, heavier = np.asarray(
        model.mass_function("observed").log_phi(np.stack([log_mstar - _STEP, log_mstar + _STEP]), z[None])
    )
    return np.asarray(model.scatter.total(z, log_mstar)) ** 2 * LN10 * (lighter - heavier) / (2 * _STEP)


def require_kind_of_mass(model: Model, log_mstar0: np.ndarray, z0: np.ndarray) -> None:
    """Ask which kind is meant, if a mass at some z0 > 0 would move much on being read as observed."""
    if not (z0 > 0).any():
        return
    # The shift is smooth, so a few of each list stand for all of it.
    masses, redshifts = (
        each.ravel()
        for each in np.meshgrid(
            *(
                np.quantile(x, np.linspace(0, 1, _MOST_VALUES), method="nearest")
                for x in (log_mstar0, z0[z0 > 0])
            )
        )
    )
    shifts = np.nan_to_num(eddington_shift(model, masses, redshifts))
    if shifts[worst := shifts.argmax()] > _TOLERANCE_DEX:
        raise InputError(
            f"which mass is {masses[worst]:g} at z0 = {redshifts[worst]:g}? Galaxies measured there have "
            f"intrinsic masses about {shifts[worst]:.1f} dex lower. Give {keyword('mass', 'observed')} for a "
            f"measured mass, {keyword('mass', 'true')} for a simulation's, or {keyword('mass', 'intrinsic')} "
            "for a halo's median"
        )
