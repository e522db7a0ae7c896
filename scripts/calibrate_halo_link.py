"""Fit the defaults of `HistorySpread`, and print them.

    python scripts/calibrate_halo_link.py [FOLDER OF TREES]

Ten numbers come from haloes: the width and skewness from TNG100's histories back from z0 = 0, 1 and 2, the
width's trend with mass from Bolshoi-Planck and MDPL2, and the merger rate from the median histories of all
three. Three more are set on the progenitors of Illustris's galaxies of today. None of those three varies with
mass: Illustris's mass aperture does, and a number that follows it predicts other redshifts worse.
"""

import dataclasses
import sys
from pathlib import Path

import jax
import numpy as np
from scipy.optimize import least_squares, minimize

import diffgal as dg
from diffgal.halos.spread import HistorySpread

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
import trees

jax.config.update("jax_enable_x64", True)

# pace, width (3), steepening, skew (2), merging (3)
START = (1.0, 0.4, 0.5, 0.8, 1.5, 0.8, 1.5, 1.0, -3.0, 1.5)
# Two bounds are reached. Beyond a lopsidedness of 0.85 the short tail collapses to a point. The trees see
# only the foot of the merger rate's rise with rank, so its ceiling is set, at about twice the Milky Way's.
BOUNDS = ((0, 0.01, 0.1, 0.1, 0.5, 0, 0.1, 0, -8, 0.3), (1.5, 1, 20, 2, 2, 0.85, 50, 1.25, 0, 3))
# A quantile's sampling error, over the width and the root of the count, at each of trees.SCORES.
QUANTILE_ERRORS = np.array([2.8, 1.5, 1.25, 1.5, 2.8])


def spread_of(numbers):
    return HistorySpread(
        numbers[0], numbers[1:4], numbers[4], numbers[5:7], numbers[7:], merger_boost=1.0, merger_delay=1.0
    )


def fit_halos(folder):
    bins = trees.HaloBins((0.0, 1.0, 2.0), folder)
    widths = (bins.growth[:, 1] - bins.growth[:, 3])[:, None] / 2
    # The floors stand for how far simulations and halo finders differ.
    errors = np.hypot(widths * np.hypot(QUANTILE_ERRORS / np.sqrt(bins.count[:, None]), 0.05), 0.01)
    smooth_mass, smooth_z, deviation = (array[:, ::3] for array in trees.smoothed_histories("nbody", folder))
    mass, z = (axis.ravel() for axis in np.meshgrid(np.arange(11.0, 15.1, 0.5), [0.3, 0.6, 1, 2, 3, 4, 6, 8]))
    median = np.asarray(dg.HaloLink().halo_mass(mass, z)) - mass
    centre_errors = np.hypot(0.01, 0.05 * np.concatenate([bins.growth[:, 2], median]))

    def residuals(numbers):
        tng = dg.HaloLink(bins.cosmo, sigma_shmr=0.0, spread=spread_of(numbers))
        nbody = dg.HaloLink(sigma_shmr=0.0, spread=spread_of(numbers))
        misses = trees.halo_growth(tng, bins.log_mhalo0, bins.z, bins.z0) - bins.growth
        trend = np.log(trees.halo_deviation(nbody, smooth_mass, smooth_z) / deviation)
        centres = np.concatenate([misses[:, 2], trees.halo_growth(nbody, mass, z, 0.0)[:, 2] - median])
        shape = (misses - misses[:, 2:3]) / errors
        return np.concatenate(
            [shape.ravel(), (trend - trend.mean(axis=0)).ravel() / 0.05, centres / centre_errors]
        )

    fit = least_squares(residuals, START, bounds=BOUNDS, x_scale="jac", ftol=1e-4)
    print(f"haloes: rms residual {np.sqrt(np.mean(fit.fun**2)):.2f} errors", file=sys.stderr)
    return spread_of(fit.x)


def fit_galaxies(spread, folder):
    """The K-S distance ignores the far tails, where the mass aperture has its artefacts."""
    illustris = trees.Illustris(folder)
    samples = illustris.samples(trees.FROM_TODAY)

    def with_stars(numbers):
        return dataclasses.replace(
            spread, merger_boost=numbers[0], merger_delay=numbers[1], smoothing=numbers[2]
        )

    def distance(numbers):
        return trees.distances(dg.HaloLink(illustris.cosmo, spread=with_stars(numbers)), samples).mean()

    start = np.array([1.1, 1.3, 0.15])
    options = {
        "xatol": 0.003,
        "fatol": 1e-5,
        "initial_simplex": [start, *(start + np.diag([0.2, 0.2, -0.05]))],
    }
    fit = minimize(
        distance, start, method="Nelder-Mead", bounds=[(0.5, 2), (1, 2), (0.02, 1)], options=options
    )
    print(f"galaxies: mean K-S distance {fit.fun:.4f}", file=sys.stderr)
    return with_stars(fit.x)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else trees.DEFAULT_FOLDER
    if not folder.is_dir():
        sys.exit(f"there are no merger trees in {folder}; give their folder")
    spread = fit_galaxies(fit_halos(folder), folder)
    for field in dataclasses.fields(spread):
        print(field.name, "=", np.round(getattr(spread, field.name), 3).tolist())
