"""Apply a `Target` to a catalogue, a chunk at a time: the work of `diffgal select`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from astropy.table import Column, Table

from diffgal.cosmology import Cosmology
from diffgal.io.catalogs import PROBLEMS, Catalog
from diffgal.io.formats.cells import SENTINELS, column_named, numbers
from diffgal.io.row_filter import Condition, rows_where
from diffgal.numerics.quadrature import gauss_legendre
from diffgal.populations.membership import Membership, Target
from diffgal.populations.slice_summary import SliceSummary
from diffgal.populations.slices import slice_index

FLAGS = ("ok", *PROBLEMS[1:], "filtered out", "outside slices", "outside model")

_MASS = "log_mstar"
# In a float32 column, -99.9 is another number.
_MISSING = np.union1d(SENTINELS, np.array(SENTINELS, np.float32))
_PLOTTED = 20_000
_FEWEST_ROWS = 65_536
_DESCRIPTIONS = {
    "probability": "of being the progenitor or descendant; sums to 1 over a complete slice",
    "population_cdf": "share of the population at this redshift that is less massive",
    "in_window": "within the population's central 68% in mass",
    "valid": "whether the row has a probability",
    "extrapolated": "outside an ingredient's calibrated range",
    "flag": "ok, or why the row has no probability",
}


@dataclass
class CatalogSelection:
    """What has been learnt from the chunks so far.

    Attributes:
        z_edges: The slices' edges.
        volumes: Each slice's comoving volume, Mpc^3; None where each galaxy has its own.
        where: The catalogue's name, for messages.
        flagged: How many rows have had each of `FLAGS`.
        plotted: Redshift, log10 mass and probability of a random sample of the valid rows; shape (3, rows).
    """

    target: Target
    z_edges: np.ndarray
    volumes: np.ndarray | None
    conditions: Sequence[Condition] = ()
    properties: Sequence[str] = ()
    where: str = "the catalogue"
    flagged: Counter = field(init=False, default_factory=Counter)
    plotted: np.ndarray = field(init=False, default_factory=lambda: np.empty((3, 0)))

    def __post_init__(self) -> None:
        self.properties = [name for name in dict.fromkeys(self.properties) if name != _MASS]
        self._summary = SliceSummary(len(self.z_edges) - 1, [_MASS, *self.properties])
        self._random, self._lots = np.random.default_rng(0), np.empty(0)

    def add(self, chunk: Catalog) -> Table:
        """Count a chunk in, and return its rows with the new columns, renamed if it has their names."""
        kept = rows_where(chunk.table, self.conditions, self.where)
        index = slice_index(chunk.z, self.z_edges)
        volume = chunk.volume if self.volumes is None else self.volumes[index]
        members = self._members(np.where(kept & (index >= 0), chunk.log_mstar, np.nan), chunk.z, volume)
        valid, probability = np.asarray(members.valid), np.asarray(members.probability)
        own = [FLAGS.index(name) for name in ("filtered out", "outside slices", "outside model")]
        flag = np.select([~chunk.valid, ~kept, index < 0, ~valid], [chunk.problem, *own], 0)

        self.flagged.update(dict(zip(FLAGS, np.bincount(flag, minlength=len(FLAGS)).tolist(), strict=True)))
        values = {name: self._property(chunk.table, name) for name in self.properties}
        self._summary.add(index, members, {_MASS: chunk.log_mstar, **values})
        self._keep_for_plot(np.stack([chunk.z, chunk.log_mstar, probability])[:, valid])

        table = Table(chunk.table, copy=False)
        added = (
            probability,
            members.cdf,
            members.in_window,
            valid,
            members.extrapolated,
            np.array(FLAGS)[flag],
        )
        taken = {name.lower() for name in table.colnames}
        for (name, description), cells in zip(_DESCRIPTIONS.items(), added, strict=True):
            while name in taken:
                name = f"diffgal_{name}"
            table[name] = Column(np.asarray(cells), description=description)
        return table

    def _property(self, table: Table, name: str) -> np.ndarray:
        values = numbers(table[column_named(table, name, self.where)], self.where)
        return np.where(np.isin(values, _MISSING), np.nan, values)

    def _keep_for_plot(self, points: np.ndarray) -> None:
        lots = np.concatenate([self._lots, self._random.random(points.shape[1])])
        drawn = np.argpartition(lots, _PLOTTED)[:_PLOTTED] if len(lots) > _PLOTTED else slice(None)
        self._lots, self.plotted = lots[drawn], np.concatenate([self.plotted, points], axis=1)[:, drawn]

    def share_below(self, log_limits: np.ndarray) -> np.ndarray:
        """The share of the population below each slice's mass limit, averaged over the slice's volume."""
        nodes, weights = gauss_legendre(12)
        z = self.z_edges[:-1, None] + np.diff(self.z_edges)[:, None] * nodes
        weights = weights * np.asarray(Cosmology().differential_volume(z))
        shares = self._cdf(log_limits[:, None], z)
        return np.sum(shares * weights, axis=1) / np.sum(weights, axis=1)

    def window(self, z: np.ndarray) -> np.ndarray:
        """The population's 16th, 50th and 84th percentiles of log10 mass, of shape (3, len(z))."""
        log_m = np.linspace(3.0, 13.0, 400)
        ends = np.full((len(z), 3), np.nan)
        for row, cdf in enumerate(self._cdf(log_m, z[:, None])):
            if (known := ~np.isnan(cdf)).any():
                ends[row] = np.interp([0.158655, 0.5, 0.841345], cdf[known], log_m[known], np.nan, np.nan)
        return ends.T

    def _cdf(self, log_m: np.ndarray, z: np.ndarray) -> np.ndarray:
        log_m, z = np.broadcast_arrays(log_m, z)
        return np.asarray(self._members(log_m.ravel(), z.ravel(), np.ones(z.size)).cdf).reshape(z.shape)

    def _members(self, *columns: Any) -> Membership:
        """Short columns are padded, so that the rows, the limits and the plot share one compiled program."""
        rows = len(columns[0])
        padded = (np.pad(column, (0, max(_FEWEST_ROWS - rows, 0))) for column in columns)
        return jax.tree.map(lambda result: np.asarray(result)[:rows], self.target.membership(*padded))

    def summary(self, log_limits: np.ndarray | None = None) -> Table:
        """One row for each slice; with completeness limits, the share of the population below them too."""
        table = Table({"z_min": self.z_edges[:-1], "z_max": self.z_edges[1:]})
        if self.volumes is not None:
            table["volume"] = Column(self.volumes, unit="Mpc3")
        for name, cells in self._summary.columns().items():
            if name == "extrapolated_share" and log_limits is not None:
                table["log_mstar_limit"] = Column(log_limits, unit="dex(solMass)")
                table["share_below_limit"] = self.share_below(log_limits)
            is_mass = name.rpartition("_")[0] == _MASS
            table[name] = Column(cells, unit="dex(solMass)" if is_mass else None)
        return table
