"""Weighted properties by slice of redshift, gathered from a catalogue of any size in bounded memory."""

from collections.abc import Mapping, Sequence

import numpy as np

from diffgal.populations import weighted
from diffgal.populations.membership import Membership

_MOST_POINTS, _FEWER_POINTS = 200_000, 50_000
_QUANTILES = {"p16": 0.158655, "p50": 0.5, "p84": 0.841345}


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


class SliceSummary:
    """Takes a catalogue a chunk at a time, and gives the columns of a table with one row for each slice."""

    def __init__(self, slices: int, properties: Sequence[str]) -> None:
        self._slices = slices
        self._sums = {name: np.zeros(slices) for name in ("count", "window", "weight", "square", "outside")}
        self._samples = {name: [_RunningSample() for _ in range(slices)] for name in properties}

    def add(self, index: np.ndarray, members: Membership, properties: Mapping[str, np.ndarray]) -> None:
        """Count the valid galaxies of a chunk, each in the slice of its `index`."""
        valid = np.asarray(members.valid) & (index >= 0)
        index, weights = index[valid], np.asarray(members.probability, float)[valid]
        window, outside = np.asarray(members.in_window)[valid], np.asarray(members.extrapolated)[valid]
        for name, terms in zip(
            self._sums, (None, window, weights, weights**2, weights * outside), strict=True
        ):
            self._sums[name] += np.bincount(index, terms, self._slices)
        for each in np.unique(index):
            inside = index == each
            for name, samples in self._samples.items():
                samples[each].add(properties[name][valid][inside], weights[inside])

    @np.errstate(invalid="ignore", divide="ignore")
    def columns(self) -> dict[str, np.ndarray]:
        """Counts, sums, and each property's weighted mean and percentiles; NaN in a slice with no weight."""
        sums = self._sums
        columns = {
            "galaxies": sums["count"].astype(int),
            "in_window": sums["window"].astype(int),
            "effective": np.where(sums["square"] > 0, sums["weight"] ** 2 / sums["square"], 0),
            "sum_probability": sums["weight"],
            "extrapolated_share": sums["outside"] / sums["weight"],
        }
        for name, samples in self._samples.items():
            columns[f"{name}_mean"] = np.array([weighted.mean(s.values, s.weights) for s in samples])
            ends = np.array(
                [weighted.quantile(s.values, s.weights, list(_QUANTILES.values())) for s in samples]
            )
            columns |= {f"{name}_{label}": end for label, end in zip(_QUANTILES, ends.T, strict=True)}
        return columns
