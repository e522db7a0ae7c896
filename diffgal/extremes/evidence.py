"""What one model says of a sample of galaxies. Every entry can be averaged over a posterior's draws."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from diffgal.extremes import true_masses
from diffgal.extremes.abundances import (
    Survey,
    at_masses,
    ceiling_counts,
    galaxy_counts,
    log10,
    mass_density,
    mass_of,
    scattered,
)
from diffgal.halos import HaloMassFunction
from diffgal.mass_functions import MassFunction
from diffgal.scatter import Scatter

# Equally probable values stand for a distribution.
SHARES = (np.arange(64) + 0.5) / 64


@dataclass(frozen=True)
class Sample:
    """Galaxies inside a survey. Arrays have shape (galaxies,).

    Attributes:
        errors: Lower and upper, dex, shape (2, galaxies); NaN where there are none.
        place: The index of each one's slice.
    """

    survey: Survey
    z: np.ndarray
    log_mstar: np.ndarray
    errors: np.ndarray
    place: np.ndarray

    def sum_above(self, values: np.ndarray | float, order: np.ndarray) -> np.ndarray:
        """For each galaxy, the sum over those of its slice whose `order` is at least its own."""
        return np.sum(values * ((self.place == self.place[:, None]) & (order >= order[:, None])), axis=1)


def weigh(
    sample: Sample,
    gsmf: MassFunction,
    scatter: Scatter,
    halos: HaloMassFunction,
    prior: MassFunction | None = None,
) -> dict[str, np.ndarray]:
    """Entries by galaxy, by (slice, mass) or by (node, mass). A name ending in _ceiling is for the haloes.

    `prior` stands for an observed `gsmf` in finding true masses.
    """
    survey, volumes = sample.survey, sample.survey.volumes(halos.cosmo)
    true, observed = galaxy_counts(gsmf, scatter, survey.z)
    perfect = ceiling_counts(halos, survey.z)
    ceiling = scattered(perfect, scatter.kernel, survey.z)
    volume, count = volumes.sum(axis=1), sample.sum_above(1, sample.log_mstar)

    found = {"volume": volume, "perfect": perfect, "slice_perfect": volumes @ perfect}
    for suffix, above in (("", observed), ("_ceiling", ceiling)):
        in_slices = volumes @ above
        expected = 10 ** at_masses(log10(in_slices)[sample.place], sample.log_mstar)
        # Over the survey, the number that are as rare at their own redshifts is the rank times the volume.
        as_rare = volume.sum() * 10 ** at_masses(survey.at(log10(above), sample.z), sample.log_mstar)
        found |= {
            f"expected{suffix}": expected,
            f"probability{suffix}": -np.expm1(-expected),
            f"p_survey{suffix}": -np.expm1(-as_rare),
            f"p_count{suffix}": special.gammainc(count, expected),
            f"p_table{suffix}": -np.expm1(-volume.sum() * above),
            f"slice{suffix}": in_slices,
        }
    for name in ("slice", "slice_ceiling", "slice_perfect"):
        found[name] = found[name] / volume[:, None]
        found[name.replace("slice", "density")] = mass_density(found[name])

    # The k-th rarest galaxy of a slice can at best have its k-th rarest halo, whose rank is a gamma deviate.
    log_ceiling = survey.at(log10(perfect), sample.z)
    order = sample.sum_above(1, -at_masses(log_ceiling, sample.log_mstar))
    log_ranks = np.log10(special.gammaincinv(order[:, None], SHARES) / volume[sample.place, None])
    found["log_mbaryon"] = mass_of(log_ceiling, log_ranks)
    found["log_mhalo"] = np.median(found["log_mbaryon"], axis=1) - math.log10(halos.cosmo.baryon_fraction)
    if prior is not None:
        true = galaxy_counts(prior, scatter, survey.z)[0]
    found["posterior"] = true_masses.posteriors(
        true, scatter.kernel, survey, sample.z, sample.log_mstar, sample.errors
    )
    return found
