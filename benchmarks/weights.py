"""Weights for ten million galaxies, each at its own redshift: speed and memory.

The baselines start from the same tables, which they are given for nothing, and do the same sums for each
galaxy: its rank, the median and width at its redshift, its normal score, and that score's derivative.
"""

import math
import resource
import sys

import numpy as np
from harness import finish, report, seconds, side_by_side
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import ndtr

import diffgal as dg

GALAXIES, BASELINE_GALAXIES = 10_000_000, 1_000_000
LOG_MSTAR0, VOLUME = 10.7, 1e6
# Small enough for NumPy's temporaries to stay in the cache.
CHUNK = 16384


def catalogue(count):
    random = np.random.default_rng(0)
    return random.uniform(8.0, 11.5, count), random.uniform(0.1, 6.0, count)


class Tables:
    """Ranks on a grid of mass, and scores on one of deviations from the median, at each of many redshifts."""

    def __init__(self):
        self.z, self.log_m = np.linspace(0.05, 6.05, 121), np.linspace(7.8, 11.7, 99)
        self.deviations = np.linspace(-12, 12, 193)
        population, gsmf = dg.population(LOG_MSTAR0, self.z[:, None]), dg.load_gsmf("rp25-observed")
        self.log_n = np.asarray(gsmf.log_n(self.log_m, self.z[:, None]))
        scores = np.linspace(-6, 6, 97)
        ranks = np.asarray(gsmf.log_n(population.quantile(ndtr(-scores)), self.z[:, None]))
        self.median, self.width = ranks[:, 48], (ranks[:, 56] - ranks[:, 40]) / 2
        rows = zip(ranks, self.median, self.width, strict=True)
        self.scores = np.array([continued((r - m) / w, scores, self.deviations) for r, m, w in rows])


def continued(x, y, at):
    """A spline through the finite points, and straight lines beyond them."""
    known = np.isfinite(x)
    spline, inner = CubicSpline(x[known], y[known]), np.clip(at, *x[known][[0, -1]])
    return spline(inner) + (at - inner) * spline(inner, 1)


def from_score(log_n, score, slope):
    return (
        np.exp(-(score**2) / 2 - math.log(10) * log_n)
        * slope
        / (VOLUME * math.log(10) * math.sqrt(2 * math.pi))
    )


def with_scipy(tables):
    """SciPy's cubic splines."""
    rank = RectBivariateSpline(tables.z, tables.log_m, tables.log_n)
    score = RectBivariateSpline(tables.z, tables.deviations, tables.scores)
    slope = score.partial_derivative(0, 1)
    centre = CubicSpline(tables.z, np.stack([tables.median, tables.width], axis=1))

    def weights(log_m, z):
        log_n, (median, width) = rank.ev(z, log_m), centre(z).T
        deviation = np.clip((log_n - median) / width, -12, 12)
        return from_score(log_n, score.ev(z, deviation), slope(z, deviation, grid=False) / width)

    return weights


def with_numpy(tables):
    """Local cubics on uniform grids, as in diffgal, tuned by hand and run a cache-sized chunk at a time."""

    def stencil(x, nodes):
        position = (x - nodes[0]) / (nodes[1] - nodes[0])
        first = np.clip(position.astype(np.intp) - 1, 0, len(nodes) - 4)
        t = position - first
        low, high = t * (t - 1), (t - 2) * (t - 3)
        return first, t, (high * (1 - t) / 6, high * t / 2, low * (3 - t) / 2, low * (t - 2) / 6)

    def chunk(log_m, z):
        row, _, by_row = stencil(z, tables.z)

        def at_redshift(table, column=0):
            step = table.size // len(table)
            corner = row * step + column
            return sum(weight * table.ravel()[i * step :].take(corner) for i, weight in enumerate(by_row))

        column, _, by_column = stencil(log_m, tables.log_m)
        log_n = sum(weight * at_redshift(tables.log_n, column + i) for i, weight in enumerate(by_column))
        width = at_redshift(tables.width)
        deviation = np.clip((log_n - at_redshift(tables.median)) / width, -12, 12)
        column, t, _ = stencil(deviation, tables.deviations)
        a, b, c, d = (at_redshift(tables.scores, column + i) for i in range(4))
        third = (d - a) / 6 + (b - c) / 2
        second = (a + c) / 2 - b - 3 * third
        first = b - a - second - third
        slope = (first + t * (2 * second + 3 * t * third)) / (tables.deviations[1] - tables.deviations[0])
        return from_score(log_n, a + t * (first + t * (second + t * third)), slope / width)

    def weights(log_m, z):
        return np.concatenate(
            [chunk(log_m[i : i + CHUNK], z[i : i + CHUNK]) for i in range(0, len(z), CHUNK)]
        )

    return weights


def main():
    log_m, z = catalogue(GALAXIES)

    def ours():
        return dg.weights(log_m, z, LOG_MSTAR0, volume=VOLUME)

    report("first call, with compilation, s", seconds(ours))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    report("peak memory of the process, GiB", peak, at_most=2)

    tables, part = Tables(), slice(BASELINE_GALAXIES)
    scipy_weights, numpy_weights = with_scipy(tables), with_numpy(tables)
    expected = np.asarray(ours())[part]
    for name, baseline in (("SciPy", scipy_weights), ("NumPy", numpy_weights)):
        error = np.abs(baseline(log_m[part], z[part]) - expected).sum() / expected.sum()
        report(f"share of the weight on which {name} differs", error, at_most=0.003)

    own, by_scipy, by_numpy = side_by_side(
        ours,
        lambda: scipy_weights(log_m[part], z[part]),
        lambda: numpy_weights(log_m[part], z[part]),
        repeats=3,
    )
    scale = GALAXIES / BASELINE_GALAXIES
    report("million galaxies a second, building the table too", GALAXIES / own / 1e6)
    report("times faster than SciPy's splines", scale * by_scipy / own, at_least=10)
    report("times faster than the same method in NumPy", scale * by_numpy / own)


if __name__ == "__main__":
    main()
    finish()
