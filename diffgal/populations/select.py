"""Weigh every galaxy of a catalogue as a progenitor or descendant: the work of `diffgal select`."""

import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

import diffgal
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, keyword
from diffgal.io.catalogs import Catalog, iter_catalog
from diffgal.io.formats.atomic import all_or_nothing, check_outputs, output_path
from diffgal.io.formats.metadata import plain
from diffgal.io.formats.spool import Spool
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES, TABLE_SUFFIXES
from diffgal.io.table_stream import TableWriter, spooled_table, table_writer, write_table
from diffgal.links import Link
from diffgal.model import resolve
from diffgal.model.resolver import Resolved, Source
from diffgal.numerics.arrays import Numeric
from diffgal.populations.membership import Target
from diffgal.populations.slices import Survey, check_counts
from diffgal.populations.weighing import Weighing, added_columns
from diffgal.progress import Show, progress_bar
from diffgal.scatter import Scatter

_MOSTLY = 0.7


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
        target, cosmo = _target(log_mstar0, z0, found), found.model.cosmo
        spool = stack.enter_context(
            tempfile.TemporaryFile(dir=output_path(output).parent if output else None)
        )
        weighing, aside = Weighing(target, Spool(spool), names), stack.enter_context(ThreadPoolExecutor(1))
        chunks = iter_catalog(
            catalog, volume_column=volume_column, cosmo=cosmo, error_columns="none", **reading
        )
        with (
            progress_bar("rows", None, progress) as show,
            table_writer(output) if output else spooled_table() if keep_rows else nullcontext() as writer,
        ):
            notes, settings = _read(weighing.read(chunks, where), writer, show)
            slices = survey.slices(weighing.redshifts, cosmo)
            settings |= {"log_mstar0": log_mstar0, "z0": z0, **_settings(found, link, sigma_ran)}
            settings |= {"area_arcmin2": survey.area, "z_edges": slices.edges.tolist(), "force": force}
            settings |= {"where": where or [], "completeness": completeness}
            # The slices are summed while the rows are written.
            summed = aside.submit(weighing.summarise, slices)
            if writer:
                writer.meta["diffgal_select"] = settings
                writer.fill(lambda: weighing.added(slices))
            rows = writer.table() if writer and keep_rows else None
        totals, sample = summed.result()
        if not force:
            check_counts(target.galaxies.gsmf, *totals.upper_halves())
        table = totals.table(target, cosmo, force)
        table.meta = plain(settings)
        if summary:
            write_table(table, summary)
    notes += [*slices.notes, *_caveats(table, weighing.flagged, found.link)]
    return Selection(rows, table, weighing.flagged, target, sample, tuple(notes))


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


def _read(
    chunks: Iterable[Catalog], writer: TableWriter | None, show: Show
) -> tuple[list[str], dict[str, Any]]:
    """Carry the chunks' columns to the writer. Returns the reader's notes and settings."""
    notes: list[str] = []
    rows = 0
    for index, chunk in enumerate(chunks):
        if writer and not index:
            description = chunk.description
            writer.reserve(added_columns(description["columns"]))
        if writer:
            writer.write_arrow(chunk.arrow, description, chunk.text)
        notes += chunk.notes
        show(rows := rows + len(chunk), None, "rows")
    return notes, {"catalog": Path(chunk.name).name, "read_as": chunk.settings}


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
