"""Read measured stellar mass functions into the model's IMF and cosmology, and give them back as a table."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, keyword
from diffgal.io.columns.finder import Columns
from diffgal.io.columns.missing import MissingValues
from diffgal.io.columns.statements import checked
from diffgal.io.formats.atomic import input_path
from diffgal.io.formats.chunks import WHOLE
from diffgal.io.formats.metadata import plain
from diffgal.io.formats.raw_tables import MAX_TABLE_BYTES, read_chunks, read_table, source_name
from diffgal.io.measurements.bins import Measurements
from diffgal.io.measurements.layouts import KEYS, TableLayout, load_parts
from diffgal.io.measurements.published import settle
from diffgal.io.measurements.roles import find_roles
from diffgal.io.measurements.rows import Bins, read_bins
from diffgal.io.measurements.surveys import (
    BUNDLED_COMPILATION,
    bundled_names,
    downloadable,
    survey_name,
    survey_parts,
)
from diffgal.mass_functions.base import POPULATIONS
from diffgal.mass_functions.conventions import cosmology_shifts, imf_shift
from diffgal.model import resolve

MAX_ROWS = 100_000

_SURVEY_KEYS = ("citation", "imf", "h", "omega_m", "area_deg2")
_NATIVE_COLUMNS = {"z_min", "z_max", "log_mstar", "log_phi", "log_phi_err_lo", "log_phi_err_hi"}
_UNITS = {
    "log_mstar": "dex(solMass)",
    "bin_width": "dex",
    "log_phi": "dex(Mpc-3 dex-1)",
    "log_phi_err_lo": "dex",
    "log_phi_err_hi": "dex",
    "volume": "Mpc3",
}


def read_gsmf(
    source: Any = None,
    *,
    model: Any = None,
    cosmo: Cosmology | None = None,
    imf: str | None = None,
    h: float | None = None,
    omega_m: float | None = None,
    layout: str | os.PathLike | Mapping[str, Any] | None = None,
    **options: Any,
) -> Measurements:
    """Read binned stellar mass functions, and convert them to a Chabrier IMF and to `cosmo`.

    Args:
        source: A table's path, a survey's name, a TOML layout that names its files, an astropy Table, a
            pandas frame, `Measurements`, or a list of these. None, or "default", is the bundled compilation.
        model, cosmo: The model whose cosmology to convert to, or that cosmology; by default `Cosmology()`.
        imf, h, omega_m: What a table was published in, for the tables that don't state it.
        layout: A TOML file, or a dict, that describes the tables. It overrides their own metadata.
        **options: Any other key of a layout, such as `columns`, `redshift`, `phi_scale` or `missing`.

    Returns:
        The rows, sorted by survey, population, redshift and mass. Its `skipped` names the rows that could
        not be used, and its `notes` whatever was assumed.

    Raises:
        InputError: Something is ambiguous, or there are over 100,000 rows, or a file is over 20 MB.
    """
    cosmo = as_cosmology(cosmo) if model is None else resolve(model, cosmo=cosmo).model.cosmo
    if (part := options.pop("part", None)) is not None:
        options["extension"] = part
    # Through text, so that a float32 cosmology's 0.678 stays 0.678.
    wanted = {key: float(str(np.asarray(getattr(cosmo, key)))) for key in ("h", "omega_m")}
    reading = _Reading(wanted, checked(options | {"imf": imf, "h": h, "omega_m": omega_m}, KEYS))
    parts = load_parts(layout)
    sources = (source if isinstance(source, list | tuple) else [source]) or [None]
    for one in sources:
        reading.add(one, parts, among_others=len(sources) > 1)
    return reading.result()


def as_table(data: Measurements) -> Table:
    """The measurements as an astropy Table, which `read_gsmf` reads back as they are."""
    meta = {"imf": "Chabrier", **(data.cosmology or {}), "surveys": data.surveys}
    units = {name: u.Unit(unit) for name, unit in _UNITS.items()}
    return Table(data.columns, units=units, meta=plain(meta | {"notes": data.notes, "skipped": data.skipped}))


def _layout_files(path: Path) -> Iterator[tuple[Path, TableLayout]]:
    for part in load_parts(path):
        if "file" not in part:
            raise InputError(
                f'{path} names no table; add a line file = "NAME" to it, or pass it as {keyword("layout")}'
            )
        yield path.parent / part["file"], {"survey": path.stem} | part


@dataclass
class _Reading:
    """The sources read so far, each already converted."""

    wanted: dict[str, float]
    options: TableLayout
    bins: list[Bins] = field(default_factory=list)
    surveys: dict[str, dict[str, Any]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    earlier_notes: list[str] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=dict)  # The sources that each note is about.
    applied: set[str] = field(default_factory=set)
    overruled: dict[str, dict[str, Any]] = field(default_factory=dict)
    bundled: set[str] = field(default_factory=set)
    rows: int = 0

    def add(self, source: Any, parts: list[TableLayout], among_others: bool) -> None:
        is_path = isinstance(source, str | os.PathLike)
        is_file = is_path and os.path.isfile(os.path.expanduser(source))  # noqa: PTH111, PTH113
        if isinstance(source, Measurements):
            self.add_measurements(source)
        elif source is None or (is_path and not is_file):
            self.add_named(survey_name("default" if source is None else str(source)))
        elif is_path and Path(source).suffix.lower() == ".toml":
            for path, part in _layout_files(input_path(source)):
                self.add_table(path, part, self.options)
        elif among_others and self.is_exempt(source, parts):
            self.notes.setdefault(
                "a native table, so the layout given for the others is not applied", []
            ).append(source_name(source))
            facts = {
                key: value for key, value in self.options.items() if key in ("imf", "h", "omega_m", "missing")
            }
            self.add_table(source, {"columns": {}}, facts)
        else:
            for part in parts:
                self.add_table(source, part, self.options)

    def is_exempt(self, source: Any, parts: list[TableLayout]) -> bool:
        """Whether this is a native table, which another format's columns or scale would silently spoil."""
        layouts = [self.options, *parts]
        if not any(
            layout.get(key) for layout in layouts for key in ("columns", "phi_scale", "phi_unit", "mass_unit")
        ):
            return False
        table = read_table(source, part=(self.options | parts[0]).get("extension"))
        return {name.lower() for name in table.colnames} >= _NATIVE_COLUMNS

    def add_named(self, name: str) -> None:
        if name not in downloadable():
            self.bundled |= set(bundled_names() if name == "default" else [name])
            return
        # Only the facts that a survey leaves open can be the user's to give.
        options = {key: value for key, value in self.options.items() if key == "omega_m"}
        for path, part in survey_parts(name):
            self.add_table(path, part, options, named=True)

    def add_bundled(self) -> None:
        """Add the bundled surveys asked for, except those that the user has another copy of."""
        others = {name.casefold() for name in self.surveys}
        if replaced := sorted(name for name in self.bundled if name.casefold() in others):
            self.notes["the bundled copy is left out, since another is given"] = replaced
        if wanted := self.bundled.difference(replaced):
            compilation = _Reading(self.wanted, {})
            compilation.add_table(BUNDLED_COMPILATION, {"columns": {}}, {})
            data = compilation.result()
            self.add_measurements(data[np.isin(data.survey, list(wanted))])

    def add_measurements(self, data: Measurements) -> None:
        origins = [f"{survey}, row {row}" for row, survey in enumerate(data.survey, 1)]
        published = {"imf": "Chabrier"} | (data.cosmology or self.wanted)
        self.count(len(data), "the measurements")
        self.keep(Bins(data.columns, origins, np.full(len(data), "")), published)
        self.surveys |= data.surveys
        self.skipped += data.skipped
        self.earlier_notes += data.notes

    def add_table(self, source: Any, part: TableLayout, options: TableLayout, named: bool = False) -> None:
        where = source.name if named else source_name(source)
        (chunk,) = read_chunks(source, (options | part).get("extension"), WHOLE, MAX_TABLE_BYTES)
        if not len(chunk):
            raise InputError(f"{where} has no rows of numbers")
        self.count(len(chunk), where)
        if named and "omega_m" in part:
            options = {}
        elif named:
            chunk.header["meta"]["omega_m"] = None
        table = Columns(chunk, where, MissingValues(), notes=chunk.notes)
        layout, overruled = settle(table, part, options)
        table.missing.given = layout.get("missing", [])
        layout.setdefault("survey", Path(where).stem if isinstance(source, str | os.PathLike) else "table")
        roles = find_roles(table, layout)
        bins = read_bins(roles)
        # A column speaks for itself, as the metadata does.
        in_columns = {
            "redshift": ("z", "z_min", "z_range"),
            "bin_width": ("bin_width", "half_width", "log_mstar_min"),
            "log_phi_err": [role for role in roles.names if "phi_" in role],
        }
        for key in options:
            if any(role in roles for role in in_columns.get(key, (key,))):
                overruled[key] = "in a column"
        self.applied |= options.keys() - overruled.keys()
        for key, value in overruled.items():
            self.overruled.setdefault(key, {})[where] = value
        for note in table.notes:
            self.notes.setdefault(note, []).append(layout["survey"] if named else where)
        self.keep(bins, layout)
        listed = chunk.header["meta"].get("surveys")
        for name in np.unique(bins.columns["survey"]).tolist():
            own = listed.get(name) if isinstance(listed, Mapping) else None
            if not isinstance(own, Mapping | None):
                raise InputError(f"{where}: its surveys entry for {name} must be keys with values, or absent")
            self.surveys.setdefault(name, dict(own or {key: layout.get(key) for key in _SURVEY_KEYS}))

    def count(self, rows: int, where: str) -> None:
        self.rows += rows
        if self.rows > MAX_ROWS:
            raise InputError(f"{where} takes the rows past the limit of {MAX_ROWS:,}; give binned tables")

    def keep(self, bins: Bins, published: Mapping[str, Any]) -> None:
        """Name the rows that can't be used, and convert the rest."""
        usable = bins.causes == ""
        self.skipped += [f"{bins.origins[row]}: {bins.causes[row]}" for row in np.flatnonzero(~usable)]
        columns = {name: values[usable] for name, values in bins.columns.items()}
        mass_shift, phi_shift = cosmology_shifts(
            columns["z_min"],
            columns["z_max"],
            (published["h"], published["omega_m"]),
            (self.wanted["h"], self.wanted["omega_m"]),
        )
        columns["log_mstar"] = columns["log_mstar"] + imf_shift(published["imf"]) + mass_shift
        columns["log_phi"] = columns["log_phi"] + phi_shift
        columns["volume"] = columns["volume"] * 10**-phi_shift
        self.bins.append(
            Bins(columns, [bins.origins[row] for row in np.flatnonzero(usable)], bins.causes[usable])
        )

    def check_options(self) -> None:
        """An option that a table contradicts is noted if it served another table, and refused if not."""
        for key, tables in self.overruled.items():
            option = keyword(key)
            if key not in self.applied:
                where, value = next(iter(tables.items()))
                raise InputError(
                    f"{where} states its own {key} ({value}), which {option} contradicts; drop the option, "
                    f"or to override the file's metadata set it in a {keyword('layout')} file"
                )
            self.notes[f"its own {key} is used, not {option}"] = list(tables)
        if idle := sorted(self.options.keys() - self.applied - {"missing"}):
            self.notes["not used, since no table needed it"] = [keyword(key) for key in idle]

    def result(self) -> Measurements:
        self.add_bundled()
        self.check_options()
        columns = {
            name: np.concatenate([b.columns[name] for b in self.bins]) for name in self.bins[0].columns
        }
        origins = [origin for bins in self.bins for origin in bins.origins]
        if not origins:
            raise InputError(
                f"no row can be used; the first is {self.skipped[0]}" if self.skipped else "no rows"
            )
        # One survey in two letter cases is one survey.
        names = sorted({*columns["survey"].tolist()}, reverse=True)
        spelling = {name.casefold(): name for name in names}
        columns["survey"] = np.array([spelling[name.casefold()] for name in columns["survey"].tolist()])
        rows, repeats = _sorted_rows(columns, origins)
        notes = [f"{', '.join(dict.fromkeys(sources))}: {note}" for note, sources in self.notes.items()]
        data = Measurements(
            **columns,  # type: ignore[arg-type]
            surveys=dict(sorted(self.surveys.items())),
            skipped=(*self.skipped, *repeats),
            notes=(*self.earlier_notes, *notes),
            cosmology=self.wanted,
        )
        return data[rows]


def _sorted_rows(columns: dict[str, np.ndarray], origins: list[str]) -> tuple[np.ndarray, list[str]]:
    """The order of the distinct rows, and a line for each repeat. Two values for one bin are refused."""
    population = np.argmax(columns["population"][:, None] == np.array(POPULATIONS), axis=1)
    keys = [columns["log_mstar"].round(6), columns["z_max"], columns["z_min"], population]
    keys.append(np.strings.lower(columns["survey"]))
    order = np.lexsort(keys)
    repeated = np.flatnonzero(np.all([key[order][1:] == key[order][:-1] for key in keys], axis=0)) + 1
    pairs = list(zip(order[repeated], order[repeated - 1], strict=True))
    for row, earlier in pairs:
        if abs(columns["log_phi"][row] - columns["log_phi"][earlier]) > 1e-4:
            raise InputError(
                f"{origins[row]} and {origins[earlier]} give one bin two densities; if they differ in "
                f"survey, population or redshift, say so in a column or a {keyword('layout')} file"
            )
    return np.delete(order, repeated), [
        f"{origins[row]}: repeats {origins[earlier]}" for row, earlier in pairs
    ]
