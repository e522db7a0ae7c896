"""Weighted properties by slice of redshift, gathered from a catalogue of any size in bounded memory."""

from collections.abc import Mapping, Sequence

import numpy as np
from astropy.table import Column, Table

from diffgal.cosmology import Cosmology
from diffgal.numerics.quadrature import gauss_legendre
from diffgal.populations import weighted
from diffgal.populations.membership import Target
from diffgal.populations.slices import Slices

QUANTILES = {"p16": 0.158655, "p50": 0.5, "p84": 0.841345}

_MOST_POINTS, _FEWER_POINTS = 200_000, 50_000
# A slice that holds less of the population than this has no statistics.
_ALMOST_NONE = 0.1
# Galaxies are counted in bins of mass from log M* = 0.
_BIN, _BINS = 0.01, 1500
_USED = ("probability", "cdf", "in_window", "extrapolated", "z", "log_mstar", "volume")
_SUMS = ("count", "window", "weight", "square", "outside", "z")


class _RunningSample:
    """Values and weights. A long sample merges neighbours, which keeps its mean, and nearly its shape."""

    def __init__(self) -> None:
        self.values: np.ndarray = np.empty(0)
        self.weights: np.ndarray = np.empty(0)

    def add(self, values: np.ndarray, weights: np.ndarray) -> None:
        useful = np.isfinite(values) & (weights > 0)
        self.values = np.concatenate([self.values, values[useful]])
        self.weights = np.concatenate([self.weights, weights[useful]])
        if len(self.values) > _MOST_POINTS:
            order = np.argsort(self.values)
            values, weights = self.values[order], self.weights[order]
            groups = (np.cumsum(weights) / weights.sum() * _FEWER_POINTS).astype(int)
            totals, moments = np.bincount(groups, weights), np.bincount(groups, weights * values)
            self.values, self.weights = moments[totals > 0] / totals[totals > 0], totals[totals > 0]

    def statistics(self) -> list[float]:
        levels = list(QUANTILES.values())
        return [
            weighted.mean(self.values, self.weights),
            *weighted.quantile(self.values, self.weights, levels),
        ]


class SliceSummary:
    """Takes a catalogue a chunk at a time, and gives a table with one row for each slice."""

    def __init__(self, slices: Slices, properties: Sequence[str]) -> None:
        self._slices, count = slices, len(slices.edges) - 1
        self._sums = np.zeros((count, len(_SUMS)))
        self._samples = {
            name: [_RunningSample() for _ in range(count)] for name in ("log_mstar", *properties)
        }
        self._counts, self._densities = np.zeros((2, count, _BINS))
        self._lowest_cdf, self._highest_cdf = np.ones(count), np.zeros(count)

    def add(self, rows: Mapping[str, np.ndarray], properties: Mapping[str, np.ndarray]) -> None:
        """Count a chunk in. `rows` has each galaxy's slice, z, log_mstar and volume, and its `Membership`."""
        # Sorted by slice, each slice's rows are read once; short integers sort in linear time.
        place = np.where(rows["valid"], rows["slice"] + 1, 0).astype(np.int16)
        groups = np.split(np.argsort(place, kind="stable"), np.cumsum(np.bincount(place))[:-1])
        for each, chosen in enumerate(groups[1:]):
            weights, cdf, window, outside, z, log_mstar, volume = (rows[name][chosen] for name in _USED)
            terms = (window, weights, weights**2, weights[outside], z)
            self._sums[each] += (len(chosen), *map(np.sum, terms))
            self._lowest_cdf[each] = cdf.min(initial=self._lowest_cdf[each])
            self._highest_cdf[each] = cdf.max(initial=self._highest_cdf[each])
            bins = (log_mstar / _BIN).astype(int).clip(0, _BINS - 1)
            self._counts[each] += np.bincount(bins, minlength=_BINS)
            self._densities[each] += np.bincount(bins, 1 / volume, _BINS)
            for name, values in {**properties, "log_mstar": rows["log_mstar"]}.items():
                self._samples[name][each].add(values[chosen], weights)

    def upper_halves(self) -> tuple[np.ndarray, ...]:
        """For `check_counts`: the galaxies above each slice's median mass, that mass, z, and their volume."""
        held = self._sums[:, 0] > 0
        (total, *_, z), counts = self._sums[held].T, self._counts[held]
        upper = np.cumsum(counts, axis=1) >= total[:, None] / 2
        number, density = (np.sum(each, axis=1, where=upper) for each in (counts, self._densities[held]))
        return number, _BIN * upper.argmax(axis=1), z / total, number / density

    @np.errstate(invalid="ignore", divide="ignore")
    def table(self, target: Target, cosmo: Cosmology, force: bool) -> Table:
        """Counts, sums, and each property's weighted mean and percentiles.

        With `force` the probabilities' sum is in doubt, so only the range of mass says what a slice holds.
        """
        sums, slices = dict(zip(_SUMS, self._sums.T, strict=True)), self._slices
        table = Table({"z_min": slices.edges[:-1], "z_max": slices.edges[1:]})
        if slices.volumes is not None:
            table["volume"] = Column(slices.volumes, unit="Mpc3")
        table["galaxies"], table["in_window"] = sums["count"].astype(int), sums["window"].astype(int)
        table["effective"] = np.where(sums["square"] > 0, sums["weight"] ** 2 / sums["square"], 0)
        table["sum_probability"] = sums["weight"]
        if np.isfinite(slices.limits).all():
            table["log_mstar_limit"] = Column(slices.limits, unit="dex(solMass)")
            table["share_below_limit"] = _share_below(slices, target, cosmo)
        table["extrapolated_share"] = sums["outside"] / sums["weight"]
        held = (
            np.minimum(self._highest_cdf - self._lowest_cdf, 1 if force else sums["weight"]) >= _ALMOST_NONE
        )
        for name, samples in self._samples.items():
            statistics = np.where(held, np.transpose([sample.statistics() for sample in samples]), np.nan)
            for label, cells in zip(("mean", *QUANTILES), statistics, strict=True):
                table[f"{name}_{label}"] = Column(cells, unit="dex(solMass)" if name == "log_mstar" else None)
        return table[slices.filled]


def population_cdf(target: Target, log_mstar: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The share of the population below each mass, at each redshift; the two broadcast."""
    log_mstar, z = np.broadcast_arrays(log_mstar, z)
    return np.asarray(target.membership(log_mstar.ravel(), z.ravel(), np.ones(z.size)).cdf).reshape(z.shape)


def _share_below(slices: Slices, target: Target, cosmo: Cosmology) -> np.ndarray:
    """The share of the population below each slice's mass limit, averaged over the slice's volume."""
    nodes, weights = gauss_legendre(12)
    z = slices.edges[:-1, None] + np.diff(slices.edges)[:, None] * nodes
    weights = weights * np.asarray(cosmo.differential_volume(z))
    return np.average(population_cdf(target, slices.limits[:, None], z), axis=1, weights=weights)
