"""The one rule for numbers that mean no value."""

from collections.abc import Sequence

import numpy as np

_NINES = [round(10**whole - 10**-decimals, decimals) for whole in range(2, 10) for decimals in range(6)]
# These are never values.
_ALWAYS = [-nines for nines in _NINES] + [-1e30, -1e38, -1e99]
# These may be, so they are missing only where they pile up, or lie far from the rest.
_SOMETIMES = [-1.0, -9.0, -9.9, -9.99, -9.999, -100.0, -1000.0, *_NINES[:18], 1e30, 1e38, 1e99]


def _with_float32(values: Sequence[float]) -> np.ndarray:
    """In a float32 column, -99.9 is another number."""
    with np.errstate(over="ignore"):
        narrowed = np.array(values, np.float32)
    return np.union1d(values, narrowed[np.isfinite(narrowed)])


_CANDIDATES = _with_float32(_SOMETIMES)


def _among(values: np.ndarray, markers: np.ndarray) -> np.ndarray:
    return markers[np.searchsorted(markers, values).clip(max=len(markers) - 1)] == values


def _stands_apart(marker: float, values: np.ndarray) -> bool:
    count, others = np.sum(values == marker), values[np.isfinite(values) & ~_among(values, _CANDIDATES)]
    if not len(others) or np.abs(others).max() < abs(marker) / 2:
        return abs(marker) >= 99 or (count >= 3 and len(others) > 0)
    if marker < 0 <= others.min() and count >= 3 and np.ptp(others):
        return True
    distinct, counts = np.unique(others, return_counts=True)
    return bool(len(distinct) > 2 and count > 5 * counts[np.argsort(np.abs(distinct - marker))[:10]].max())


class MissingValues:
    """-99, -999.9 and all such nines; whatever is `given`; and a pile of -1, 99 or their like.

    Whether one of the last is a value is settled by the first chunk that holds it, and then kept.
    """

    def __init__(self, given: Sequence[float] = ()) -> None:
        self.given = list(given)
        self._settled: dict[tuple[str, float], bool] = {}

    def removed(self, name: str, values: np.ndarray, notes: list[str], piles: bool) -> np.ndarray:
        """A column with NaN for its missing values. A pile is told in `notes`, once."""
        always = _with_float32(_ALWAYS + self.given)
        # Most values are too small to be any marker, and comparing is quicker than searching.
        rows = np.flatnonzero((values <= -1) | (values >= 99) | np.isin(values, _with_float32(self.given)))
        rows = rows[_among(values[rows], np.union1d(always, _CANDIDATES))]
        if not len(rows):
            return values
        values = values.copy()
        values[rows[_among(values[rows], always)]] = np.nan
        for marker in np.unique(values[rows][~np.isnan(values[rows])]).tolist() if piles else ():
            if (name, marker) not in self._settled:
                self._settled[name, marker] = _stands_apart(marker, values)
                if self._settled[name, marker]:
                    notes.append(f"{name} = {marker:g} stands apart from its other values, so it means none")
            if self._settled[name, marker]:
                values[values == marker] = np.nan
        return values

    def without_zeros(self, name: str, z: np.ndarray, notes: list[str]) -> np.ndarray:
        """Galaxies' redshifts with NaN for a pile at 0, which only a simulation's snapshots truly have."""
        if (name, 0) not in self._settled and np.sum(z == 0) > 1:
            _, counts = np.unique(z[z > 0], return_counts=True)
            self._settled[name, 0] = len(counts) > 30 or (len(counts) > 0 and bool(np.median(counts) == 1))
            notes += [f"several rows have {name} = 0 exactly, so that means none"] * self._settled[name, 0]
        return np.where(z == 0, np.nan, z) if self._settled.get((name, 0)) else z
