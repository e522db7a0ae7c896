"""The galaxies that `tension` tests, and the survey in which they were found."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, keyword
from diffgal.io.catalogs import Catalog
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.populations.slices import slice_index, slice_volumes

MAX_GALAXIES, MAX_SLICES = 1000, 20
LOG_MASS_RANGE, MAX_REDSHIFT = (6.0, 13.5), 25.0

_REDSHIFT_STEP = 0.125


@dataclass(frozen=True)
class SearchedVolume:
    """Slices of redshift over an area.

    Attributes:
        z: Nodes, with an even number of equal steps across each slice.
        weights: Simpson's rule for each slice, shape (slices, nodes).
    """

    edges: np.ndarray
    area_arcmin2: float
    z: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, z_edges: Numeric, area_arcmin2: float | None) -> "SearchedVolume":
        if area_arcmin2 is None:
            raise InputError(
                f"give the survey's area, as {keyword('area_arcmin2')} or {keyword('area_deg2')}"
            )
        if z_edges is None:
            raise InputError(
                f"give the redshifts that were searched, as in {keyword('z_edges', [6, 8, 10])}: how rare a "
                "galaxy is depends on that volume, and the galaxies' own redshifts don't settle it"
            )
        edges = np.asarray(z_edges, float)
        if slice_index(edges, edges).size > MAX_SLICES + 1 or edges[-1] > MAX_REDSHIFT + 0.5:
            raise InputError(f"{keyword('z_edges')} may give {MAX_SLICES} slices, up to z = {MAX_REDSHIFT:g}")
        steps = 2 * np.maximum(np.ceil(np.diff(edges) / (2 * _REDSHIFT_STEP)), 2).astype(int)
        starts = np.append(0, np.cumsum(steps))
        weights = np.zeros((len(steps), starts[-1] + 1))
        for row, (first, last) in zip(weights, pairwise(starts), strict=True):
            row[first : last + 1] = [1, *[4, 2] * ((last - first) // 2 - 1), 4, 1]
        return cls(edges, area_arcmin2, np.interp(np.arange(starts[-1] + 1), starts, edges), weights)

    def volumes(self, cosmo: Cosmology) -> np.ndarray:
        """Each node's share of each slice, Mpc^3, shape (slices, nodes)."""
        shares = self.weights * np.asarray(cosmo.differential_volume(self.z))
        whole = slice_volumes((self.edges[1:] + self.edges[:-1]) / 2, self.edges, self.area_arcmin2, cosmo)
        return shares * (whole / shares.sum(axis=1))[:, None]


@dataclass(frozen=True)
class Sample:
    """Galaxies inside a survey. Arrays have shape (galaxies,).

    Attributes:
        errors: Lower and upper, dex, shape (2, galaxies); NaN where there are none.
        labels: Columns that name the galaxies: their rows in a catalogue, and its own names.
    """

    survey: SearchedVolume
    z: np.ndarray
    log_mstar: np.ndarray
    errors: np.ndarray
    labels: dict[str, Any]

    @functools.cached_property
    def place(self) -> np.ndarray:
        """The index of each one's slice."""
        return slice_index(self.z, self.survey.edges)

    @functools.cached_property
    def from_nodes(self) -> np.ndarray:
        """The matrix that interpolates from the survey's nodes to the galaxies: (galaxies, nodes)."""
        return np.transpose([np.interp(self.z, self.survey.z, unit) for unit in np.eye(len(self.survey.z))])

    @property
    def quoted(self) -> np.ndarray:
        """Whether each has errors of its own."""
        return ~np.isnan(self.errors[0])

    def sum_above(self, values: np.ndarray | float, order: np.ndarray) -> np.ndarray:
        """For each galaxy, the sum over those of its slice whose `order` is at least its own."""
        return np.sum(values * ((self.place == self.place[:, None]) & (order >= order[:, None])), axis=1)


def from_arrays(
    survey: SearchedVolume, log_mstar: Numeric, z: Numeric, err_lo: Numeric, err_hi: Numeric, **labels: Any
) -> Sample:
    """An error that is None is the other one. NaN, or zero on both sides, is none."""
    errors = [
        next(x for x in (*pair, np.nan) if x is not None) for pair in ((err_lo, err_hi), (err_hi, err_lo))
    ]
    given = [np.atleast_1d(np.asarray(as_float(values), float)) for values in (log_mstar, z, *errors)]
    if any(values.ndim > 1 for values in given) or len({len(values) for values in given} - {1}) > 1:
        raise InputError(f"give masses, redshifts and errors of one length, not {[x.shape for x in given]}")
    log_mstar, z, below, above = np.broadcast_arrays(*given)
    if not 1 <= len(z) <= MAX_GALAXIES:
        raise InputError(f"the test takes 1 to {MAX_GALAXIES} galaxies, not {len(z)}; keep the most massive")
    for name, values, (low, high) in (("log_mstar", log_mstar, LOG_MASS_RANGE), ("z", z, (0, MAX_REDSHIFT))):
        for value in values[~((values >= low) & (values <= high))][:1]:
            raise InputError(
                f"a galaxy has {name} = {value:g}, not {low:g} to {high:g}; correct or remove it"
            )
    if (below < 0).any() or (above < 0).any():
        raise InputError("a mass error is negative; give both as positive offsets in dex")
    for outside in z[slice_index(z, survey.edges) < 0][:1]:
        raise InputError(f"a galaxy at z = {outside:g} is outside the z edges; widen them or remove it")
    return Sample(survey, z, log_mstar, np.where(below + above > 0, [below, above], np.nan), labels)


def from_catalog(
    survey: SearchedVolume,
    read: Catalog,
    where: str | Sequence[str] | None,
    log_mstar_min: float,
    notes: list[str],
) -> Sample:
    """The rows that pass every cut. The others are counted in `notes`."""
    if not LOG_MASS_RANGE[0] <= log_mstar_min <= LOG_MASS_RANGE[1]:
        raise InputError(f"{keyword('log_mstar_min', log_mstar_min)} is not a log10 mass from 6 to 13.5")
    kept = np.ones(len(read), bool)
    cuts = {
        "have no usable redshift or mass": read.valid,
        f"fail {keyword('where')}": read.passing(where),
        f"are outside {keyword('z_edges')}": slice_index(read.z, survey.edges) >= 0,
        f"are below {keyword('log_mstar_min', log_mstar_min)}": read.log_mstar >= log_mstar_min,
    }
    dropped = []
    for reason, passed in cuts.items():
        if (rows := np.flatnonzero(kept & ~passed) + 1).size:
            listed = ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
            dropped.append(f"{len(rows)} of {len(read)} rows {reason}: {listed}")
        kept &= passed
    if not kept.any():
        raise InputError("; ".join([f"{read.name} has no galaxy left to test", *dropped]))
    if kept.sum() > MAX_GALAXIES:
        enough = round(float(np.sort(read.log_mstar[kept])[-MAX_GALAXIES - 1]) + 0.01, 2)
        raise InputError(
            f"{kept.sum()} galaxies are over the limit of {MAX_GALAXIES}; keep the massive ones, with "
            f"{keyword('log_mstar_min', enough)}, or the distant ones, with {keyword('z_edges')}"
        )
    notes += [*read.notes, *dropped]
    names = [name for name in read.table.colnames if name.lower() in ("id", "name")]
    labels = {"row": np.flatnonzero(kept) + 1} | ({"id": read.table[names[0]][kept]} if names else {})
    columns = read.log_mstar, read.z, read.log_mstar_err_lo, read.log_mstar_err_hi
    return from_arrays(survey, *(column[kept] for column in columns), **labels)
