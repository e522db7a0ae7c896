"""Merger trees, and a link's distance from them. Shared by the scores, the calibration and the tests."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtr

import diffgal as dg
from diffgal.populations import weighted

DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "trees"

# The trees' stellar masses are this much lighter than those of the published mass function, in dex.
APERTURE = 0.065
MASS_EDGES = (10.3, 10.5, 10.8, 11.1, 11.4)
FROM_TODAY = ((0.0, 0.5), (0.0, 1.0), (0.0, 2.0), (0.0, 2.9))
SCORES = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])

# A pooled prediction averages over this many equally likely starting ranks, and is read at these ranks.
_STARTS = 32
_RANK_GRID = np.linspace(-7.0, 0.0, 701)


def cosmology_of(archive):
    stated = json.loads(str(archive["meta"]))["cosmology"]
    return dg.Cosmology(stated["Om0"], stated["Ob0"], stated["H0"] / 100, stated["ns"], stated["sigma8"])


@dataclass
class Sample:
    """The galaxies of one bin of mass at z0, and their true ranks at z."""

    z0: float
    z: float
    log_n0: np.ndarray
    log_n: np.ndarray
    weight: np.ndarray
    rows: np.ndarray

    @property
    def starts(self):
        return weighted.quantile(self.log_n0, self.weight, (np.arange(_STARTS) + 0.5) / _STARTS)


class Illustris:
    """Illustris-1's main branches, ranked by the simulation's published mass function."""

    def __init__(self, folder=DEFAULT_FOLDER):
        with np.load(Path(folder) / "illustris1_main_branches.npz") as archive:
            self.cosmo = cosmology_of(archive)
            self.branches = dict(archive)
        self.gsmf = dg.load_gsmf("illustris")
        self.z, self.log_mstar = self.branches["z"], self.branches["logmstar_tree"].astype(float)
        self.log_n = np.asarray(self.gsmf.log_n(self.log_mstar + APERTURE, self.z))

    def samples(self, pairs, edges=MASS_EDGES, fewest=30):
        """One for each (z0, z) and each bin of mass at z0 that holds enough galaxies."""
        found = []
        for pair, (low, high) in itertools.product(pairs, itertools.pairwise(edges)):
            start, end = (np.abs(self.z - z).argmin() for z in pair)
            mass = self.log_mstar[:, start]
            rows = np.flatnonzero((mass >= low) & (mass < high) & np.isfinite(self.log_n[:, end]))
            if len(rows) >= fewest:
                ranks = self.log_n[rows, start], self.log_n[rows, end]
                found.append(Sample(self.z[start], self.z[end], *ranks, self.branches["weight"][rows], rows))
        return found


def pooled_cdfs(link, samples):
    """For each sample, the link's cdf of rank, averaged over the sample's own ranks at z0."""
    starts = np.array([sample.starts for sample in samples])[..., None]
    z, z0 = (np.array([getattr(sample, name) for sample in samples])[:, None, None] for name in ("z", "z0"))
    curves = np.asarray(link.cdf(_RANK_GRID, starts, z, z0)).mean(axis=1)
    return [lambda log_n, curve=curve: np.interp(log_n, _RANK_GRID, curve) for curve in curves]


def distances(link, samples):
    """Each sample's K-S distance from the link's distribution."""
    pairs = zip(samples, pooled_cdfs(link, samples), strict=True)
    return np.array([weighted.ks_distance(sample.log_n, cdf, sample.weight) for sample, cdf in pairs])


def distances_of_median(link, samples):
    """The same, with every galaxy moved as the median is."""
    moved = [link.median(sample.log_n0, sample.z, sample.z0) for sample in samples]
    return np.array(
        [weighted.ks_distance(s.log_n, m, s.weight, s.weight) for s, m in zip(samples, moved, strict=True)]
    )


class HaloBins:
    """TNG100's haloes in bins of mass at z0, and the quantiles of their growth since z.

    Attributes:
        log_mhalo0, z, z0, count: One value for each bin and pair of redshifts.
        growth: log10 M(z) / M(z0) at the normal scores -`SCORES`, so by rising rank; shape (bins, 5).
    """

    def __init__(self, late_redshifts, folder=DEFAULT_FOLDER):
        with np.load(Path(folder) / "tng100_halo_mah.npz") as archive:
            self.cosmo, redshifts = cosmology_of(archive), archive["z"]
            masses = archive["logmpeak_preinfall"][:, None] + archive["log_mpeak_over_mpeak0"].astype(float)
        rows = []
        for z0, stretch in itertools.product(late_redshifts, (1.1, 1.25, 1.5, 2, 3, 4, 5, 7, 9)):
            start, end = (np.abs(redshifts - z).argmin() for z in (z0, stretch * (1 + z0) - 1))
            # The sample is cut in today's mass, so bins start where nearly all will grow past the cut.
            for low, high in itertools.pairwise(np.array([11.8, 12.1, 12.5, 13.3]) - 0.1 * z0):
                inside = (masses[:, start] >= low) & (masses[:, start] < high) & np.isfinite(masses[:, end])
                if inside.sum() >= 100 and stretch * (1 + z0) <= 9:
                    late = masses[inside, start]
                    growth = np.quantile(masses[inside, end] - late, ndtr(-SCORES))
                    rows.append([np.median(late), redshifts[end], redshifts[start], inside.sum(), *growth])
        table = np.array(rows)
        self.log_mhalo0, self.z, self.z0, self.count = table.T[:4]
        self.growth = table[:, 4:]


def halo_growth(link, log_mhalo0, z, z0, scores=SCORES):
    """A halo link's quantiles of log10 M(z) / M(z0), by rising rank; shape (points, scores)."""
    log_mhalo0, z, z0 = (array[:, None] for array in np.broadcast_arrays(log_mhalo0, z, z0))
    log_n = link.quantile(ndtr(scores), link.halos.log_n(log_mhalo0, z0), z, z0)
    return np.asarray(link.halos.log_mass(log_n, z)) - log_mhalo0


def smoothed_histories(simulation, folder=DEFAULT_FOLDER):
    """Mass today, z, and the deviation of log10 M(z) among diffmah's fits to "nbody" or "tng" haloes.

    Each has shape (masses, redshifts). Only z > 1.5 is kept, since smoothing erases recent mergers.
    """
    lines = (Path(folder) / "diffmah_mean_mah.ecsv").read_text().splitlines()
    table = np.genfromtxt(
        [line for line in lines if line[0] != "#"], names=True, dtype=None, encoding="utf-8"
    )
    table = table[(table["sim"] == simulation) & (table["z"] > 1.5)]
    return [
        table[name].reshape(len(np.unique(table["logm0"])), -1) for name in ("logm0", "z", "std_log_ratio")
    ]


def halo_deviation(link, log_mhalo0, z):
    """A halo link's standard deviation of log10 M(z), for haloes of these masses today."""
    scores, weights = np.polynomial.hermite_e.hermegauss(5)
    growth, weights = halo_growth(link, log_mhalo0.ravel(), z.ravel(), 0.0, scores), weights / weights.sum()
    return np.sqrt(growth**2 @ weights - (growth @ weights) ** 2).reshape(z.shape)


def implied_survival(link, z_late, z_early, log_n_early, step=0.05):
    """Survival by counting pairs: the link's progenitor distribution, summed over every late rank."""
    log_n_late = np.arange(-10.0, 3.0, step)[:, None]
    below, above = (
        np.asarray(link.cdf(log_n_early + side * step / 2, log_n_late, z_early, z_late)) for side in (-1, 1)
    )
    density_ratio = (
        10 ** (log_n_late - log_n_early) * np.log(10) * step / (2 * np.sinh(np.log(10) * step / 2))
    )
    return np.sum((above - below) * density_ratio, axis=0)
