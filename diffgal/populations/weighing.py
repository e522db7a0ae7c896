"""A catalogue's rows, weighed as they are read, and given their slices once all their redshifts are known."""

import contextvars
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from astropy.table import Column, Table

from diffgal.errors import InputError, keyword
from diffgal.io.catalogs import PROBLEMS, Catalog
from diffgal.io.formats.spool import Spool
from diffgal.populations.membership import Target
from diffgal.populations.slice_summary import SliceSummary
from diffgal.populations.slices import Redshifts, Slices, slice_index

T = TypeVar("T")

_OWN_FLAGS = ("filtered out", "outside slices", "below limit", "outside model")
FLAGS = ("ok", *PROBLEMS[1:], *_OWN_FLAGS)

_FILTERED_OUT, _OUTSIDE_SLICES, _BELOW_LIMIT, _OUTSIDE_MODEL = map(FLAGS.index, _OWN_FLAGS)
_SAMPLED = 20_000
_FROM_MEMBERSHIP = ("probability", "cdf", "in_window", "valid", "extrapolated")
_ADDED: dict[str, tuple[Any, str]] = {
    "probability": (float, "of being the progenitor or descendant; sums to 1 over a complete slice"),
    "population_cdf": (float, "share of the population at this redshift that is less massive"),
    "in_window": (bool, "within the population's central 68% in mass"),
    "valid": (bool, "whether the row has a probability"),
    "extrapolated": (bool, "outside an ingredient's calibrated range"),
    "flag": (np.array(FLAGS).dtype, "ok, or why the row has no probability"),
}


def added_columns(taken: Iterable[str]) -> Table:
    """The new columns, with no rows. They are renamed where the catalogue has their names."""
    added, taken = Table(), {name.lower() for name in taken}
    for name, (dtype, description) in _ADDED.items():
        while name in taken:
            name = f"diffgal_{name}"
        added[name] = Column(np.empty(0, dtype), description=description)
    return added


def _one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, of which another thread makes the next meanwhile."""
    context = contextvars.copy_context()

    def advance() -> T | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(advance)
        while (item := following.result()) is not None:
            following = pool.submit(advance)
            yield item


class Weighing:
    """Keeps each row's numbers in a spool. A probability is of 1 Mpc^3 until the slices are known."""

    def __init__(self, target: Target, spool: Spool, properties: Sequence[str]) -> None:
        self._target, self._spool, self._properties = target, spool, properties
        self._counts = np.zeros(len(FLAGS), int)
        self._name = ""
        self.redshifts = Redshifts()

    @property
    def flagged(self) -> dict[str, int]:
        """How many rows have each flag that occurs."""
        return {flag: count for flag, count in zip(FLAGS, self._counts.tolist(), strict=True) if count}

    def read(self, chunks: Iterable[Catalog], where: str | Sequence[str] | None) -> Iterator[Catalog]:
        """Hand on each chunk, and then weigh it."""

        def numbers_of(chunk: Catalog) -> tuple[Catalog, dict[str, np.ndarray]]:
            flag = np.where(chunk.valid & ~chunk.passing(where), _FILTERED_OUT, chunk.problem).astype(np.int8)
            numbers = {"flag": flag, "z": chunk.z, "log_mstar": chunk.log_mstar}
            numbers |= {} if chunk.volume is None else {"volume": chunk.volume}
            self.redshifts.add(chunk.z[flag == 0])
            self._counts += np.bincount(flag, minlength=len(FLAGS))
            return chunk, numbers | {f"={name}": chunk.numbers(name) for name in self._properties}

        empty = list(self._properties)
        for chunk, numbers in _one_ahead(map(numbers_of, chunks)):
            yield chunk
            members, self._name = self._target.membership(chunk.log_mstar, chunk.z, 1.0), chunk.name
            numbers |= {name: np.asarray(getattr(members, name)) for name in _FROM_MEMBERSHIP}
            self._spool.add(pa.table(numbers))
            empty = [name for name in empty if np.isnan(numbers[f"={name}"]).all()]
        self._require_rows()
        if empty:
            raise InputError(
                f"{self._name}: column {empty[0]!r} holds no number; drop it from {keyword('properties')}"
            )

    def _in_slices(self, slices: Slices) -> Iterator[dict[str, np.ndarray]]:
        for columns, _ in self._spool.replay():
            rows = {name: np.asarray(cells) for name, cells in columns.items()}
            index = rows["slice"] = slice_index(rows["z"], slices.edges)
            rows |= {} if slices.volumes is None else {"volume": slices.volumes[index]}
            left_out = [(index < 0) | ~slices.filled[index], rows["log_mstar"] < slices.limits[index]]
            flags: list[Any] = [rows["flag"], _OUTSIDE_SLICES, _BELOW_LIMIT, _OUTSIDE_MODEL]
            rows["flag"] = np.select([rows["flag"] != 0, *left_out, ~rows["valid"]], flags, 0)
            valid = rows["flag"] == 0
            rows["probability"] = np.where(valid, rows["probability"] / rows["volume"], np.nan)
            rows["cdf"] = np.where(valid, rows["cdf"].astype(float, copy=False), np.nan)
            yield rows | {name: rows[name] & valid for name in ("in_window", "valid", "extrapolated")}

    def added(self, slices: Slices) -> Iterator[list[pa.Array]]:
        """Each chunk's cells of `added_columns`."""
        for rows in self._in_slices(slices):
            yield [*(pa.array(rows[name]) for name in _FROM_MEMBERSHIP), pa.array(FLAGS).take(rows["flag"])]

    def summarise(self, slices: Slices) -> tuple[SliceSummary, np.ndarray]:
        """The slices' totals, and the redshift and mass of a random sample of the weighed galaxies."""
        summary, random, sample = SliceSummary(slices, self._properties), np.random.default_rng(0), []
        share, self._counts = _SAMPLED / self._counts[0], 0 * self._counts
        for rows in self._in_slices(slices):
            self._counts += np.bincount(rows["flag"], minlength=len(FLAGS))
            summary.add(rows, {name: rows[f"={name}"] for name in self._properties})
            drawn = np.flatnonzero(rows["valid"] & (random.random(len(rows["z"])) < share))
            sample.append([rows["z"][drawn], rows["log_mstar"][drawn]])
        self._require_rows()
        return summary, np.concatenate(sample, axis=1)

    def _require_rows(self) -> None:
        if not self._counts[0]:
            causes = ", ".join(f"{count} {flag}" for flag, count in self.flagged.items()) or "it has none"
            raise InputError(f"no row of {self._name} can be weighed: {causes}")
