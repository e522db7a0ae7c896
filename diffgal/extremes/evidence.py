"""What one model says of a sample of galaxies. Every entry can be averaged over a posterior's draws.

A galaxy is ranked among galaxies with its own error: by the number that would be observed above its mass if
all had that error. Whatever share of a survey has each error, those ranks are a Poisson process of unit rate,
so the probabilities are uniform. A name that ends in _ceiling is for the haloes.
"""

import functools
import math

import numpy as np
from scipy import special

from diffgal.errors import InputError, keyword
from diffgal.extremes import true_masses
from diffgal.extremes.abundances import (
    MASSES,
    at_masses,
    ceiling_counts,
    counts_of,
    log10,
    mass_density,
    mass_of,
    scattered,
)
from diffgal.extremes.sample import Sample
from diffgal.model import Model, load_gsmf
from diffgal.scatter import Gaussian

Evidence = dict[str, np.ndarray]

SUFFIXES = ("", "_ceiling")
# Equally probable values stand for a distribution.
SHARES = (np.arange(64) + 0.5) / 64
# Beyond so many galaxies, cosmic variance and the mass function's own errors outweigh Poisson's.
COUNTED = 10
TRIED_ERRORS = np.geomspace(0.04, 1.5, 24)

# No mass function is taken to exceed the known ones by more than this, or a density that is too low to have
# been measured well (Mpc^-3). A list of candidates may be incomplete, so it is allowed a greater deficit.
_MOST_EXCESS, _UNMEASURED, _MOST_DEFICIT = 30.0, 1e-6, 100.0


class Evaluation:
    """One model's tables for a survey.

    Args:
        true: n(>M) by true mass at the survey's nodes.
        as_given: Whether σ_ran is the model's own, so that an observed function is counted as it stands.
    """

    def __init__(self, sample: Sample, model: Model, true: np.ndarray, as_given: bool = True) -> None:
        z, self.sample, self.model = sample.survey.z, sample, model
        self.volumes = sample.survey.volumes(model.cosmo)
        self.perfect = true, ceiling_counts(model, z)
        self.observed = [scattered(above, model.scatter.kernel, z) for above in self.perfect]
        if as_given and model.given.kind == "observed":
            self.observed[0] = counts_of(model.given, z)

    @functools.cached_property
    def galaxies(self) -> Evidence:
        """By galaxy, but for the chance of the counts."""
        sample, volume = self.sample, self.volumes.sum(axis=1)
        own = true_masses.normalised(true_masses.ln_quoted(sample.log_mstar, sample.errors)[sample.quoted])
        found = {"volume": volume}
        for suffix, perfect, observed in zip(SUFFIXES, self.perfect, self.observed, strict=True):
            # At every node, the density of galaxies that have each one's error and are observed above it.
            above = 10 ** at_masses(log10(observed), sample.log_mstar)
            above[sample.quoted] = own @ 10 ** at_masses(log10(perfect), true_masses.GRID)
            expected = np.sum(above * self.volumes[sample.place], axis=1)
            as_rare = volume.sum() * 10 ** np.sum(log10(above) * sample.from_nodes, axis=1)
            found |= {
                f"expected{suffix}": expected,
                f"probability{suffix}": -np.expm1(-expected),
                f"p_count{suffix}": special.gammainc(sample.sum_above(1, -expected), expected),
                f"as_rare{suffix}": as_rare,
                f"p_survey{suffix}": -np.expm1(-as_rare),
            }
            found[f"least_count{suffix}"], found[f"p_counts{suffix}"] = chance_of_counts(sample, expected)
        # A slice's k-th rarest galaxy can at best have its k-th rarest halo, whose rank is a gamma deviate.
        log_ceiling = log10(self.perfect[1])
        order = sample.sum_above(
            1, -np.sum(at_masses(log_ceiling, sample.log_mstar) * sample.from_nodes, axis=1)
        )
        log_ranks = np.log10(special.gammaincinv(order[:, None], SHARES) / volume[sample.place, None])
        found["log_mbaryon"] = mass_of(sample.from_nodes @ log_ceiling, log_ranks)
        found["log_mhalo"] = np.median(found["log_mbaryon"], axis=1) - math.log10(
            self.model.cosmo.baryon_fraction
        )
        found["posterior"] = true_masses.posteriors(sample, self.perfect[0], self.model.scatter.kernel)
        return found

    def with_other_errors(self, weights: np.ndarray) -> Evidence:
        """The probabilities again by `TRIED_ERRORS`, whose `tried_weights` are given."""
        sample, found = self.sample, {}
        for suffix, perfect in zip(SUFFIXES, self.perfect, strict=True):
            above = self.volumes.sum() * 10 ** (sample.from_nodes @ log10(perfect))
            as_rare, expected = np.einsum(
                "egm,kgm->keg", weights, [above, (self.volumes @ perfect)[sample.place]]
            )
            found[f"tried{suffix}"] = -np.expm1(-as_rare)
            found[f"tried_counts{suffix}"] = chance_of_counts(sample, expected)[1]
        return found

    def curves(self) -> Evidence:
        """By (slice, mass) and by (node, mass), for the errors that most of the galaxies have."""
        sample, observed, volume = self.sample, self.observed, self.volumes.sum(axis=1)
        if (error := typical_error(sample)) is not None:
            observed = [scattered(above, Gaussian(error), sample.survey.z) for above in self.perfect]
        found: Evidence = {}
        for name, above in zip(
            ("model", "ceiling", "ceiling_perfect"), (*observed, self.perfect[1]), strict=True
        ):
            by_slice = self.volumes @ above / volume[:, None]
            found |= {f"n_{name}": by_slice, f"rho_{name}": mass_density(by_slice)}
            found[f"p_{name}"] = -np.expm1(-volume.sum() * above)
        return found

    def require_plausible_counts(self) -> None:
        """Refuse galaxies that are far more, or far fewer, than any mass function has in that volume."""
        sample, volume = self.sample, self.volumes.sum()
        known = at_masses(log10(counts_of(load_gsmf("rp25-observed"), sample.survey.z)), sample.log_mstar)
        both = self.galaxies["as_rare"], volume * 10 ** np.sum(known * sample.from_nodes, axis=1)
        most, fewest, count = np.sort(np.fmax(*both)), np.sort(np.fmin(*both)), np.arange(len(known)) + 1
        chance = special.gammainc(count, _MOST_EXCESS * np.maximum(most, _UNMEASURED * volume))
        if chance.min() < 1e-3:
            at, expected = int(np.argmin(chance)), most
        elif len(count) >= COUNTED and np.median(fewest / count) > _MOST_DEFICIT:
            at, expected = len(count) // 2, fewest
        else:
            return
        raise InputError(
            f"{count[at]} of these galaxies are of a kind of which {sample.survey.area_arcmin2:g} arcmin^2 "
            f"should hold {expected[at]:.2g}, and no mass function is that far off; check the area and its "
            f"unit, {keyword('z_edges')}, the masses' unit and the cuts, or insist with "
            f"{keyword('force', True)}"
        )


def typical_error(sample: Sample) -> float | None:
    """The median lower error, which is what scatters masses up; None if most galaxies have none."""
    return min(float(np.nanmedian(sample.errors[0])), 9.0) if sample.quoted.mean() >= 0.5 else None


def tried_weights(sample: Sample) -> np.ndarray:
    """Each galaxy's likelihood for each of `TRIED_ERRORS`, shape (errors, galaxies, masses)."""
    each = (true_masses.ln_quoted(sample.log_mstar, np.full((2, 1), error), MASSES) for error in TRIED_ERRORS)
    return np.array([true_masses.normalised(ln_weights) for ln_weights in each])


def chance_of_counts(sample: Sample, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least likely count among each slice's `COUNTED` rarest, and the chance that any is so unlikely.

    Args:
        expected: For each galaxy, along the last axis, the number as rare in its slice.
    """
    in_slice = sample.place == np.arange(len(sample.survey.weights))[:, None]
    rarest = np.sort(np.where(in_slice, expected[..., None, :], np.inf))[..., :COUNTED]
    counts = np.arange(1, rarest.shape[-1] + 1)
    least = special.gammainc(counts, rarest).min(axis=(-2, -1))
    # A slice does worse if, for any k, its k-th galaxy comes before the k-th bound. Follow those that don't.
    steps = np.diff(special.gammaincinv(counts, np.clip(least, 1e-300, 1 - 1e-12)[..., None]), prepend=0)
    chance, so_far = np.zeros_like(least), [1.0]
    for count, step in zip(counts, np.moveaxis(steps, -1, 0), strict=True):
        chance += sum(share * special.gammainc(count - held, step) for held, share in enumerate(so_far))
        more = [np.exp(-step) * step**added / math.factorial(added) for added in range(count)]
        so_far = [sum(a * b for a, b in zip(so_far, more[held::-1], strict=False)) for held in range(count)]
    return least, -np.expm1(len(in_slice) * np.log1p(-np.minimum(chance, 1 - 1e-12)))
