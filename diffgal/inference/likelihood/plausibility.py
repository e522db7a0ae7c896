"""Refuse measurements that no universe could give. A wrong unit would otherwise be fitted, and converge."""

import numpy as np
from scipy.spatial import KDTree

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, keyword
from diffgal.inference.likelihood.overlap import describe_bin, group_rows
from diffgal.io.measurements.bins import Measurements

LOG_MASS_LIMITS = (4.0, 13.5)
MAX_REDSHIFT = 20.0

# By how many dex φ may differ for a dex of mass, for a unit of redshift, and between populations.
_PER_MASS, _PER_REDSHIFT = 2.0, 0.5
_POPULATIONS = {"all": 0.0, "star_forming": 0.3, "quiescent": 100.0}
_COMPARABLE = 2.5  # dex of those allowances
_FAR = 0.8  # dex beyond them


def check_measurements(data: Measurements, cosmo: Cosmology) -> None:
    """Raise for a malformed bin, for more stars than baryons, and for surveys that are decades apart."""
    if not len(data):
        raise InputError("there are no bins to fit; give a table that has some")
    _check_rows(data)
    if len(detected := data[~data.upper_limit & np.isfinite(data.log_phi)]):
        _check_baryons(detected, cosmo)
        _check_agreement(detected)


def _units() -> str:
    return f"check the units of its densities ({keyword('phi_scale')}) and masses with `diffgal table`"


def _check_rows(data: Measurements) -> None:
    measured = ~data.upper_limit & ~(np.isfinite(data.count) & (data.volume * data.bin_width > 0))
    low, high = LOG_MASS_LIMITS
    faults = {
        f"its mass is not within {low:g} to {high:g}, or its width 0 to 3 dex": ~(
            (data.log_mstar >= low) & (data.log_mstar <= high) & (data.bin_width >= 0) & (data.bin_width <= 3)
        ),
        f"its redshifts are not in order within 0 to {MAX_REDSHIFT:g}": ~(
            (data.z_min >= 0) & (data.z_min <= data.z_max) & (data.z_max <= MAX_REDSHIFT)
        ),
        "its density is missing": ~np.isfinite(data.log_phi) & (measured | np.isnan(data.count)),
        "its errors are not positive": measured
        & ~((data.log_phi_err_lo > 0) & (data.log_phi_err_hi > 0) & np.isfinite(data.log_phi_err_hi)),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(
                f"can't fit {describe_bin(data, np.argmax(rows))}: {fault}; correct or remove it"
            )


def _check_baryons(data: Measurements, cosmo: Cosmology) -> None:
    baryons = float(cosmo.baryon_fraction * cosmo.matter_density)
    shell = group_rows(data.survey, data.population, data.z_min, data.z_max)
    # At the foot of each error bar, so that one noisy bin of giants stops nothing.
    log_density = data.log_mstar + data.log_phi - np.fmin(data.log_phi_err_lo, 0.5)
    for index in range(shell.max() + 1):
        rows = np.flatnonzero(shell == index)
        spacing = np.ptp(data.log_mstar[rows]) / len(rows)
        width = np.where(data.bin_width[rows] > 0, data.bin_width[rows], spacing)
        if (stars := np.sum(10 ** log_density[rows].clip(max=300) * width)) > baryons:
            raise InputError(
                f"{data.survey[rows[0]]} holds {stars:.1e} Msun of stars in each Mpc^3 at z = "
                f"{data.z_min[rows[0]]:g} to {data.z_max[rows[0]]:g}, more than the universe has baryons "
                f"({baryons:.1e}); {_units()}"
            )


def _check_agreement(data: Measurements) -> None:
    """Each bin is set against the most similar one of every other survey, so no shape is assumed."""
    surveys, survey = np.unique(data.survey, return_inverse=True)
    population = [_POPULATIONS[name] for name in data.population]
    # Quiescent galaxies become rare twice as fast.
    evolution = _PER_REDSHIFT * np.where(data.population == "quiescent", 2, 1) * (data.z_min + data.z_max) / 2
    places = np.column_stack([_PER_MASS * data.log_mstar, evolution, population])
    offsets, excesses = np.zeros((2, len(surveys), len(surveys)))
    for other in range(len(surveys) if len(surveys) > 1 else 0):
        allowance, nearest = KDTree(places[survey == other]).query(places, p=1)
        offset = data.log_phi - data.log_phi[survey == other][nearest]
        excess = np.sign(offset) * np.maximum(np.abs(offset) - allowance, 0)
        for own in np.unique(survey[allowance < _COMPARABLE]):
            # The most similar bins, which the allowances hide least; enough that one odd shell is outvoted.
            rows = (survey == own) & (allowance < _COMPARABLE)
            rows &= allowance <= np.sort(allowance[rows])[: max(10, rows.sum() // 5)][-1]
            if rows.sum() >= min(3, np.sum(survey == own)):
                offsets[own, other], excesses[own, other] = np.median([offset[rows], excess[rows]], axis=1)
    if (far := np.abs(excesses) > _FAR).any():
        own = np.argmax(np.where(far.any(axis=1), (far | far.T).sum(axis=1), 0))
        gap = np.median(offsets[own, far[own]])
        raise InputError(
            f"{surveys[own]} lies {abs(gap):.1f} dex {'above' if gap > 0 else 'below'} "
            f"{', '.join(surveys[far[own]])} at like masses and redshifts; {_units()}, or leave it out"
        )
