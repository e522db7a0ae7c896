"""Read a galaxy catalogue: each row's redshift and stellar mass, beside every column as it came."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from astropy.table import Table

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, known_name
from diffgal.io import catalog_columns as find
from diffgal.io.formats.cells import SENTINELS, column_named, numbers, words
from diffgal.io.formats.metadata import describe, plain, stated_values
from diffgal.io.formats.raw_tables import iter_table, read_table, source_name
from diffgal.io.measurements.layouts import checked
from diffgal.io.row_filter import parse_conditions, rows_where
from diffgal.mass_functions.conventions import IMF_MASS_FACTORS, cosmology_shifts, imf_name, imf_shift

MAX_CATALOG_BYTES = 2_000_000_000
MAX_REDSHIFT = 30.0

# What each value of `Catalog.problem` means.
PROBLEMS = ("usable", "no redshift", "no mass", "no volume")

_LOG_MASS_RANGE = (1.0, 14.0)


@dataclass(frozen=True)
class Catalog:
    """A catalogue, or a chunk of one. Every array is float64 of shape (rows,), except `problem`.

    Attributes:
        table: Every input row and column, in order and unconverted.
        z: Redshift; NaN where `valid` is false.
        log_mstar: Observed mass, log10 Msun, Chabrier; NaN where `valid` is false.
        log_mstar_err_lo, log_mstar_err_hi: Offsets in dex, NaN where not given. The lower one is inf where
            a linear interval reaches zero.
        volume: Each galaxy's comoving volume, Mpc^3, or None where no column was named.
        problem: An index into `PROBLEMS`, int8. Masked, NaN, -99 and impossible values count as none.
        settings: How it was read: z_column, mass_column, mass_scale, imf, and the like.
        notes: One line for each thing that was found or assumed.
        name: What messages call the source.
        files: Every file that was opened to read it, which no output may replace.
    """

    table: Table
    z: np.ndarray
    log_mstar: np.ndarray
    log_mstar_err_lo: np.ndarray
    log_mstar_err_hi: np.ndarray
    volume: np.ndarray | None
    problem: np.ndarray
    settings: dict[str, Any]
    notes: tuple[str, ...]
    name: str
    files: tuple[Path, ...]

    def __len__(self) -> int:
        return len(self.z)

    @property
    def valid(self) -> np.ndarray:
        """True for the rows that can be used."""
        return self.problem == 0

    @property
    def arrow(self) -> pa.Table:
        """Every input row and column, with blanks as nulls and arrays as fixed-size lists.

        A plain text file's columns are typed chunk by chunk, so integers may give way to floats or text.
        """
        return pa.table({name: pa.array(column.tolist()) for name, column in self.table.columns.items()})

    @property
    def text(self) -> pa.Table | None:
        """A text file's cells as they were typed, null where empty: what to write to CSV. Else None."""
        return None

    @property
    def description(self) -> dict[str, Any]:
        """The table's metadata, and its columns' types, units and descriptions, as `describe` gives them."""
        return describe(self.table)

    def numbers(self, column: str) -> np.ndarray:
        """Any column as float64, NaN where it is missing. Use this, and not `table`, to compute with one."""
        values = numbers(self.table[column_named(self.table, column, self.name)], self.name)
        return np.where(np.isin(values, SENTINELS), np.nan, values)

    def passing(self, where: str | Sequence[str] | None) -> np.ndarray:
        """True for the rows that meet every test, such as "use & z > 2". A missing value meets none."""
        tests = [where] if isinstance(where, str) else where or ()
        return rows_where(self.table, parse_conditions(tests), self.name)


def read_catalog(source: Any, *, part: str | int | None = None, **options: Any) -> Catalog:
    """Read a whole catalogue, of up to 2 GB; `iter_catalog` takes any size.

    Args:
        source: Whatever `read_table` reads, FAST's .fout included.
        part: The FITS extension or HDF5 path, where a file holds several tables.

    Keyword Args:
        z_column, mass_column: Found by name unless given. Two candidates are refused.
        mass_scale: "log" or "linear"; by default the one reading that gives galaxies' masses.
        imf: The masses' IMF. By default the file's own word; a file that states none is refused, unless
            `default_imf` is given.
        h, omega_m, cosmo: With `h`, masses and volumes are converted from (h, omega_m), where omega_m is 0.3
            by default, to `cosmo`. Without it they are taken as they stand.
        error_columns: One column, or the lower and upper, of offsets from the mass.
        interval_columns: The lower and upper ends of the mass's 68% interval instead. With neither, columns
            named after the mass's (mass_err, masslo and masshi, l68_lmass and u68_lmass, ...) are used.
        volume_column: Each galaxy's own comoving volume, Mpc^3 unless the column has a unit.
    """
    reader = _Reader(source_name(source), **options)
    return reader.read(read_table(source, part=part, max_bytes=MAX_CATALOG_BYTES))


def iter_catalog(
    source: Any, *, rows: int | None = None, part: str | int | None = None, **options: Any
) -> Iterator[Catalog]:
    """As `read_catalog`, in one or more chunks of up to `rows` rows (by default 2 million cells).

    A note comes once, with the chunk that gave rise to it. `chunk.arrow` and `chunk.text` are the quick way to
    carry its columns: `chunk.table` is made from them only when it is asked for.
    """
    reader = _Reader(source_name(source), **options)
    return map(reader.read, iter_table(source, part=part, rows=rows))


def _names(columns: str | Sequence[str] | None) -> list[str]:
    return [name.strip() for name in columns.split(",")] if isinstance(columns, str) else list(columns or ())


@dataclass
class _Reader:
    """The options, and the choices made from the first chunks, which hold for the rest."""

    where: str
    z_column: str | None = None
    mass_column: str | None = None
    mass_scale: str | None = None
    mass_unit: str | None = None
    missing: Any = None
    imf: str | None = None
    default_imf: str | None = None
    h: float | None = None
    omega_m: float | None = None
    cosmo: Cosmology | None = None
    error_columns: str | Sequence[str] | None = None
    interval_columns: str | Sequence[str] | None = None
    volume_column: str | None = None
    settings: dict[str, Any] = field(init=False, default_factory=dict)
    notes: list[str] = field(init=False, default_factory=list)
    worded: set[str] = field(init=False, default_factory=set)
    rows_read: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        checked({"imf": self.imf, "h": self.h, "omega_m": self.omega_m}, "option")
        if self.omega_m is not None and self.h is None:
            raise InputError("--omega-m needs --h: give the catalogue's Hubble constant too")
        if self.mass_scale is not None:
            self.mass_scale = known_name(self.mass_scale, ("log", "linear"), "mass scale")
        offsets, ends = _names(self.error_columns), _names(self.interval_columns)
        if (offsets and ends) or len(offsets) > 2 or len(ends) not in (0, 2):
            raise InputError(
                "give either one or two error columns, or the two ends of an interval, lower first"
            )

    def read(self, table: Table) -> Catalog:
        if not self.settings:
            self.settings = {
                "z_column": find.redshift_column(table, self.z_column, self.where),
                "mass_column": find.mass_column(table, self.mass_column, self.where),
                "imf": self.choose_imf(table),
                **({} if self.h is None else {"h": self.h, "omega_m": self.omega_m or 0.3}),
            }
        z, masses = (self.numbers(table, self.settings[key]) for key in ("z_column", "mass_column"))
        if "mass_scale" not in self.settings:
            self.choose_scale(table, z, masses)
        log_mass = self.logarithm(table, masses)
        below, above = self.errors(table, masses, log_mass)
        volume = self.volumes(table)
        lacking = [
            ~((z >= 0) & (z <= MAX_REDSHIFT)),
            ~((log_mass >= _LOG_MASS_RANGE[0]) & (log_mass <= _LOG_MASS_RANGE[1])),
            np.zeros(len(z), bool) if volume is None else ~((volume > 0) & np.isfinite(volume)),
        ]
        problem = np.select(lacking, [1, 2, 3], 0).astype(np.int8)
        z, log_mass, below, above = (np.where(problem, np.nan, x) for x in (z, log_mass, below, above))
        mass_shift, phi_shift = self.shifts(z)
        log_mass += imf_shift(self.settings["imf"]) + mass_shift
        volume = None if volume is None else np.where(problem, np.nan, volume * 10**-phi_shift)
        notes, self.notes = tuple(self.notes), []
        self.rows_read += len(table)
        return Catalog(
            table,
            z,
            log_mass,
            below,
            above,
            volume,
            problem,
            dict(self.settings),
            notes,
            self.where,
            (Path(self.where).expanduser(),),
        )

    def numbers(self, table: Table, name: str) -> np.ndarray:
        values = numbers(table[name], self.where, first_row=self.rows_read + 1)
        if name not in self.worded and (rows := np.flatnonzero(words(table[name], values))).size:
            self.worded.add(name)
            cell, row = str(table[name][rows[0]]), self.rows_read + 1 + rows[0]
            self.notes.append(f"row {row}: {name} = {cell!r} is not a number; such cells count as missing")
        return values

    def choose_imf(self, table: Table) -> str:
        values = stated_values(table)
        stated = values.get("imf") or values.get("stellarimf")
        text = json.dumps(plain(table.meta))
        mentioned = [name for name in IMF_MASS_FACTORS if re.search(name, text, re.IGNORECASE)]
        if self.imf is not None:
            if stated and imf_name(self.imf).lower() not in str(stated).lower():
                self.notes.append(f"{self.where} states the IMF {stated}, which --imf overrides")
            return imf_name(self.imf)
        if stated:
            try:
                return imf_name(stated)
            except InputError as error:
                raise InputError(f"{self.where}: {error}; give --imf") from None
        if len(mentioned) == 1:
            self.notes.append(
                f"the IMF is taken as {mentioned[0]}, which the header mentions (--imf sets it)"
            )
            return mentioned[0]
        if self.default_imf is None or mentioned:
            raise InputError(f"{self.where} does not state its IMF; give --imf chabrier, kroupa or salpeter")
        self.notes.append(f"no IMF is stated, so {imf_name(self.default_imf)} is assumed (--imf sets it)")
        return imf_name(self.default_imf)

    def choose_scale(self, table: Table, z: np.ndarray, masses: np.ndarray) -> None:
        z_name, mass = self.settings["z_column"], self.settings["mass_column"]
        is_log = find.holds_logarithms(table[mass], masses, self.mass_scale, self.where)
        if is_log is None:
            return
        # A column called z may be a magnitude or a coordinate. 99 is a way to write none.
        plausible = z[(z >= 0) & (np.abs(z - 99.5) > 0.6)]
        if self.z_column is None and len(plausible) and np.median(plausible) > 18:
            raise InputError(
                f"{self.where}: column {z_name!r} is typically {np.median(plausible):.3g}, so may be no "
                "redshift; give --z-column"
            )
        given = _names(self.error_columns) or _names(self.interval_columns)
        errors, bounds = (
            [column_named(table, name, self.where) for name in given],
            bool(self.interval_columns),
        )
        if not given:
            errors, bounds = find.error_columns(table, mass, is_log, self.where)
        self.settings["mass_scale"] = "log" if is_log else "linear"
        self.settings |= {"interval_columns" if bounds else "error_columns": errors} if errors else {}
        unit = "log10 Msun" if is_log else "Msun"
        self.notes.append(
            f"redshifts are from {z_name!r}, and masses from {mass!r} ({unit}, {self.settings['imf']})"
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def logarithm(self, table: Table, masses: np.ndarray) -> np.ndarray:
        offset = np.log10(find.mass_unit(table[self.settings["mass_column"]], self.where))
        return offset + (masses if self.settings.get("mass_scale") == "log" else np.log10(masses))

    def errors(self, table: Table, masses: np.ndarray, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        names = self.settings.get("interval_columns") or self.settings.get("error_columns")
        if not names:
            return np.full(len(table), np.nan), np.full(len(table), np.nan)
        low, high = self.numbers(table, names[0]), self.numbers(table, names[-1])
        linear = self.settings["mass_scale"] == "linear"
        if "error_columns" in self.settings:
            # Lower errors are often written with their sign; -1 and -99 beside a like upper one mean none.
            low = np.where((high > 0) & (low != -99), np.abs(low), np.nan)
            # Beside linear masses, errors of a millionth of the mass can only be in dex.
            in_dex = (high < 1e-6 * masses) | (not linear)
            ends = (np.maximum(masses - low, 0), masses + high)
        else:
            in_dex, ends = np.zeros(len(table), bool), (low, high)
        with np.errstate(invalid="ignore"):
            below = np.where(in_dex, low, log_mass - self.logarithm(table, ends[0]))
            above = np.where(in_dex, high, self.logarithm(table, ends[1]) - log_mass)
        known = (below >= 0) & (above >= 0) & (above < 9) & ((below < 9) | linear)
        return np.where(known, below, np.nan), np.where(known, above, np.nan)

    def volumes(self, table: Table) -> np.ndarray | None:
        if self.volume_column is None:
            return None
        name = self.settings["volume_column"] = column_named(table, self.volume_column, self.where)
        unit = table[name].unit
        if unit is not None and not unit.is_equivalent("Mpc3"):
            raise InputError(f"{self.where}: column {name!r} is in {unit}, not Mpc3; convert it, or its unit")
        return self.numbers(table, name) * (1 if unit is None else unit.to("Mpc3"))

    def shifts(self, z: np.ndarray) -> tuple[Any, Any]:
        """What the change of cosmology adds to log mass and to log density, in dex."""
        if self.h is None:
            return 0.0, 0.0
        cosmo = Cosmology() if self.cosmo is None else self.cosmo
        nodes = np.expm1(np.linspace(0, np.log1p(MAX_REDSHIFT), 500))
        published = (self.settings["h"], self.settings["omega_m"])
        mass, phi = cosmology_shifts(nodes, nodes, published, (float(cosmo.h), float(cosmo.omega_m)))
        return np.interp(z, nodes, mass), np.interp(z, nodes, phi)
