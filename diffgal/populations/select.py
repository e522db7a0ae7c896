"""Weigh every galaxy of a catalogue as a progenitor or descendant: the work of `diffgal select`."""

import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from astropy.table import Column, Table

import diffgal
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, keyword
from diffgal.io.catalogs import PROBLEMS, Catalog, iter_catalog
from diffgal.io.formats.atomic import all_or_nothing, check_outputs
from diffgal.io.formats.spool import Spool
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES, TABLE_SUFFIXES
from diffgal.io.formats.whole_tables import write_table
from diffgal.io.table_stream import TableWriter, spooled_table, table_writer
from diffgal.links import Link
from diffgal.model import resolve
from diffgal.model.resolver import Resolved, Source
from diffgal.numerics.arrays import Numeric
from diffgal.populations.membership import Membership, Target
from diffgal.populations.slice_summary import SliceSummary
from diffgal.populations.slices import Redshifts, Slices, Survey, check_counts, slice_index
from diffgal.progress import Show, progress_bar
from diffgal.scatter import Scatter

_OWN_FLAGS = ("filtered out", "outside slices", "below limit", "outside model")
FLAGS = ("ok", *PROBLEMS[1:], *_OWN_FLAGS)

_FILTERED_OUT, _OUTSIDE_SLICES, _BELOW_LIMIT, _OUTSIDE_MODEL = map(FLAGS.index, _OWN_FLAGS)
_SAMPLED = 20_000
_MOSTLY = 0.7
_ADDED = {
    "probability": (float, "of being the progenitor or descendant; sums to 1 over a complete slice"),
    "population_cdf": (float, "share of the population at this redshift that is less massive"),
    "in_window": (bool, "within the population's central 68% in mass"),
    "valid": (bool, "whether the row has a probability"),
    "extrapolated": (bool, "outside an ingredient's calibrated range"),
    "flag": (str, "ok, or why the row has no probability"),
}


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select` found.

    Attributes:
        rows: Every input row and column, with `probability` and the rest; None unless they were kept.
        slices: One row for each slice of redshift. Its `meta` holds the settings.
        flagged: How many rows have each flag that occurs.
        sample: Redshift and log10 mass of up to about 20,000 weighed galaxies; shape (2, galaxies).
        notes: One line for each thing that was found or derived.
    """

    rows: Table | None
    slices: Table
    flagged: dict[str, int]
    target: Target
    sample: np.ndarray
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        weighed = f"{self.flagged['ok']} of {sum(self.flagged.values())} rows weighed"
        span = f"z = {self.slices['z_min'][0]:g} to {self.slices['z_max'][-1]:g}"
        return f"Selection({weighed}, in {len(self.slices)} slice(s) from {span})"


def select(
    catalog: Any,
    log_mstar0: float,
    z0: float = 0.0,
    *,
    area_arcmin2: float | None = None,
    area_deg2: float | None = None,
    volume: Numeric | None = None,
    volume_column: str | None = None,
    z_edges: Numeric | None = None,
    completeness: Numeric | None = None,
    where: str | Sequence[str] | None = None,
    properties: str | Sequence[str] | None = None,
    model: Source = None,
    gsmf: Source = None,
    link: Link | str | None = None,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
    sigma_ran: Any = None,
    force: bool = False,
    output: str | Path | None = None,
    summary: str | Path | None = None,
    keep_rows: bool | None = None,
    progress: bool | None = None,
    **reading: Any,
) -> Selection:
    """Weigh each galaxy as a progenitor or descendant of those observed at 10^log_mstar0 Msun at z0.

    Args:
        catalog, reading: A path or a table, and the options of `iter_catalog`.
        area_arcmin2, area_deg2: A light cone's area.
        volume: Instead, comoving Mpc^3: one for each slice, or the whole catalogue's.
        volume_column: Instead, the column of each galaxy's own volume within its slice.
        z_edges: The slices. By default, those that the galaxies fill; where that is unclear, it asks.
        completeness: log10 Msun below which no galaxy is weighed: one limit, or one for each slice.
        where: Tests that a row must pass, such as "use & z > 2".
        properties: Columns to summarise in each slice, beside the mass.
        model, gsmf, link, scatter, cosmo, sigma_ran: As for `population`.
        force: Go on although the counts are far from the mass function's.
        output, summary: Where to write the rows, which may exceed memory, and the slices.
        keep_rows: Whether to return the rows; by default, unless there is an `output`.
        progress: Whether to show a bar on standard error; by default, if that is a terminal.
    """
    survey = Survey.of(area_arcmin2, area_deg2, volume, volume_column is not None, z_edges, completeness)
    for name in ("error_columns", "interval_columns"):
        if reading.pop(name, None) not in (None, "none"):
            raise InputError(
                f"{keyword(name)} would not be used: give the masses' error as {keyword('sigma_ran')}"
            )
    names = properties.split(",") if isinstance(properties, str) else properties or ()
    names = list(dict.fromkeys(filter(None, map(str.strip, names))))
    keep_rows = output is None if keep_rows is None else keep_rows

    with all_or_nothing(), ExitStack() as stack:
        check_outputs((output, CATALOG_SUFFIXES), (summary, TABLE_SUFFIXES))
        found = resolve(model, gsmf=gsmf, scatter=scatter, cosmo=cosmo, sigma_ran=sigma_ran, link=link)
        target = _target(log_mstar0, z0, found)
        rows = table_writer(output) if output else spooled_table() if keep_rows else None
        writer = stack.enter_context(rows) if rows else None
        folder = Path(output).expanduser().parent if output else None
        job = _Job(target, Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder))), writer, names)
        show = stack.enter_context(progress_bar("rows", None, progress))

        options = {
            "volume_column": volume_column,
            "cosmo": found.model.cosmo,
            "error_columns": "none",
            **reading,
        }
        job.read(iter_catalog(catalog, **options), where, show)
        slices = survey.slices(job.redshifts, found.model.cosmo)
        totals, sample = job.weigh(slices, show)
        if not force:
            check_counts(target.galaxies.gsmf, *totals.upper_halves())

        table = totals.table(target, found.model.cosmo, force)
        table.meta = job.settings | _settings(found, link, sigma_ran) | {"log_mstar0": log_mstar0, "z0": z0}
        table.meta |= {"area_arcmin2": survey.area, "z_edges": slices.edges.tolist(), "force": force}
        table.meta |= {"where": where or [], "completeness": completeness}
        if writer:
            writer.meta["diffgal_select"] = table.meta
        if summary:
            write_table(table, summary)
        notes = (*job.notes, *slices.notes, *_caveats(table, job.flagged, found.link))
        return Selection(
            writer.table() if writer and keep_rows else None, table, job.flagged, target, sample, notes
        )


def _target(log_mstar0: float, z0: float, found: Resolved) -> Target:
    mass = keyword("log_mstar0", flag="--log-mstar")
    if np.ndim(log_mstar0) or np.ndim(z0) or not 3 <= log_mstar0 <= 13:
        raise InputError(f"{mass} must be one log10 mass in Msun, such as 10.7, at one {keyword('z0')}")
    found.model.require_redshifts(z0)
    target = Target(log_mstar0, z0, link=found.link, model=found.model, mass="observed")
    log_n0 = float(target.galaxies.gsmf.log_n(log_mstar0, z0))
    if not np.isfinite(log_n0) or np.isnan(found.link.survival(log_n0, z0, z0)):
        raise InputError(
            f"log M* = {log_mstar0:g} at z = {z0:g} has log n = {log_n0:.2f}, and this link covers "
            f"{found.link.domain}; change {mass}, {keyword('z0')} or {keyword('link')}"
        )
    return target


def _settings(found: Resolved, link: Link | str | None, sigma_ran: Any) -> dict[str, Any]:
    """The model, as it is recorded with the results."""
    return {
        "model": found.label,
        **({"converged": bool(found.fitted.converged)} if found.fitted else {}),
        "link": type(link).__name__ if isinstance(link, Link) else link or "halo",
        "kind": "observed",
        "sigma_ran": "the model's" if sigma_ran is None else sigma_ran,
        "cosmology": {name: float(getattr(found.model.cosmo, name)) for name in COSMOLOGICAL},
        "version": diffgal.__version__,
    }


class _Job:
    """Two passes: the catalogue is read, since its redshifts may settle the slices, and then weighed."""

    def __init__(
        self, target: Target, numbers: Spool, writer: TableWriter | None, properties: list[str]
    ) -> None:
        self._target, self._numbers, self._writer, self._properties = target, numbers, writer, properties
        self._counts = np.zeros(len(FLAGS), int)
        self._added: list[str] = []
        self.redshifts = Redshifts()
        self.notes: list[str] = []
        self.settings: dict[str, Any] = {}

    @property
    def flagged(self) -> dict[str, int]:
        return {flag: count for flag, count in zip(FLAGS, self._counts.tolist(), strict=True) if count}

    def read(self, chunks: Iterable[Catalog], where: str | Sequence[str] | None, show: Show) -> None:
        for chunk in chunks:
            flag = np.where(chunk.valid & ~chunk.passing(where), _FILTERED_OUT, chunk.problem).astype(np.int8)
            numbers = {"flag": flag, "z": chunk.z, "log_mstar": chunk.log_mstar}
            numbers |= {} if chunk.volume is None else {"volume": chunk.volume}
            self._numbers.add(
                pa.table(numbers | {f"={name}": chunk.numbers(name) for name in self._properties})
            )
            self.redshifts.add(chunk.z[flag == 0])
            self._counts += np.bincount(flag, minlength=len(FLAGS))
            self.notes += chunk.notes
            self.settings = {"catalog": Path(chunk.name).name, "read_as": chunk.settings}
            if self._writer:
                self._carry(chunk, self._writer)
            show(self._counts.sum(), None, "reading")
        self._require_rows()

    def _carry(self, chunk: Catalog, writer: TableWriter) -> None:
        """The new columns are renamed where the catalogue has their names."""
        cells = chunk.arrow
        if not self._added:
            added, taken = Table(), {name.lower() for name in cells.column_names}
            for name, (dtype, description) in _ADDED.items():
                while name in taken:
                    name = f"diffgal_{name}"
                added[name] = Column(np.empty(0, dtype), description=description)
            self._added, self._description = added.colnames, chunk.description
            writer.reserve(added)
        writer.write_arrow(cells, self._description, chunk.text)

    def weigh(self, slices: Slices, show: Show) -> tuple[SliceSummary, np.ndarray]:
        """The slices' totals, and a random sample of the weighed galaxies."""
        summary = SliceSummary(slices, self._properties)
        rows, share, self._counts = self._counts.sum(), _SAMPLED / self._counts[0], 0 * self._counts
        random, sample = np.random.default_rng(0), []

        def record(numbers: dict[str, np.ndarray], index: np.ndarray, members: Membership) -> None:
            flag, z, log_mstar = numbers["flag"], numbers["z"], numbers["log_mstar"]
            flag[(flag == 0) & ~members.valid] = _OUTSIDE_MODEL
            self._counts += np.bincount(flag, minlength=len(FLAGS))
            properties = {name: numbers[f"={name}"] for name in self._properties}
            summary.add(index, members, z, log_mstar, numbers["volume"], properties)
            drawn = np.flatnonzero(members.valid & (random.random(len(z)) < share))
            sample.append([z[drawn], log_mstar[drawn]])
            if self._writer:
                added = (members.probability.astype(float), members.cdf.astype(float), members.in_window)
                flags = (members.valid, members.extrapolated, pa.array(FLAGS).take(flag))
                self._writer.fill(pa.table([*added, *flags], self._added))
            show(self._counts.sum(), rows, "weighing")

        # One chunk is recorded on another thread while the next is weighed.
        with ThreadPoolExecutor(1) as recorder:
            recorded: Future[None] = recorder.submit(show, 0, rows, "weighing")
            for columns, _ in self._numbers.replay():
                numbers = {name: np.asarray(cells) for name, cells in columns.items()}
                flag, z, log_mstar = numbers["flag"], numbers["z"], numbers["log_mstar"]
                index = slice_index(z, slices.edges)
                left_out = [flag != 0, (index < 0) | ~slices.filled[index], log_mstar < slices.limits[index]]
                numbers["flag"] = flag = np.select(left_out, [flag, _OUTSIDE_SLICES, _BELOW_LIMIT], 0)
                numbers |= {} if slices.volumes is None else {"volume": slices.volumes[index]}
                members = self._target.membership(np.where(flag, np.nan, log_mstar), z, numbers["volume"])
                recorded.result()
                recorded = recorder.submit(record, numbers, index, jax.tree.map(np.asarray, members))
            recorded.result()
        self._require_rows()
        return summary, np.concatenate(sample, axis=1)

    def _require_rows(self) -> None:
        if not self._counts[0]:
            causes = ", ".join(f"{count} {flag}" for flag, count in self.flagged.items()) or "it has none"
            raise InputError(f"no row of {self.settings['catalog']} can be weighed: {causes}")


def _caveats(slices: Table, flagged: dict[str, int], link: Link) -> list[str]:
    notes = [f"this link covers {link.domain}, wherever there is any spread"] * ("outside model" in flagged)
    held, unknown = slices["galaxies"] > 0, np.isnan(slices["log_mstar_mean"])
    for chosen, verdict in (
        (held & unknown, "hold almost none of the population, so they have no statistics"),
        (
            ~unknown & (slices["sum_probability"] < _MOSTLY),
            f"hold under {_MOSTLY:.0%} of the population, and their statistics describe that part alone",
        ),
    ):
        if starts := [f"{z:g}" for z in slices["z_min"][chosen]]:
            notes.append(
                f"the slices from z = {', '.join(starts[:12])}{', ...' * (len(starts) > 12)} {verdict}"
            )
    if (slices["extrapolated_share"] > 0.05).any():
        notes.append("extrapolated_share is the share of the probability outside a calibrated range")
    return notes
