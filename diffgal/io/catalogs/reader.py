"""Read a galaxy catalogue, whole or in chunks, into a Chabrier IMF and the model's cosmology."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, keyword, known_name
from diffgal.io.catalogs.catalog import Catalog
from diffgal.io.catalogs.key_columns import mass_column, redshift_column, require_redshifts
from diffgal.io.catalogs.mass_errors import KEYWORDS, MassErrors, mass_errors, naming
from diffgal.io.columns.errors import ErrorColumns, find_errors, note_unused
from diffgal.io.columns.finder import MASS_NAMES, MASS_STEMS, Columns
from diffgal.io.columns.masses import MassRemedies, MassScale, mass_scale
from diffgal.io.columns.missing import MissingValues
from diffgal.io.columns.statements import FACTS, OMEGA_M_IF_UNKNOWN, agree, checked, items
from diffgal.io.columns.units import stated_factor
from diffgal.io.formats.chunks import WHOLE, Chunk, Chunking
from diffgal.io.formats.raw_tables import read_chunks, source_name
from diffgal.io.formats.units import parse_heading
from diffgal.mass_functions.conventions import cosmology_shifts, imf_name, imf_shift

MAX_CATALOG_BYTES = 2_000_000_000
MAX_REDSHIFT = 30.0

_LOG_MASS_RANGE = (1.0, 14.0)
_EXAMPLES = {"imf": "chabrier", "h": 0.7, "omega_m": 0.3, "missing": -1, "mass_unit": "1e10 Msun"}


def read_catalog(source: Any, *, part: str | int | None = None, **options: Any) -> Catalog:
    """Read a whole catalogue, of up to 2 GB; `iter_catalog` takes any size.

    Args:
        source: Whatever `read_table` reads, FAST's .fout included.
        part: The FITS extension or HDF5 path, where a file holds several tables.

    Keyword Args:
        z_column, mass_column: Found by name unless given. Two candidates are refused.
        mass_scale: "log" or "linear"; by default the one reading that gives galaxies' masses.
        mass_unit: Such as "1e10 Msun" or "Msun/h"; by default the file's, or Msun.
        imf: The masses' IMF, if the file states none. With neither, it is refused or is `default_imf`.
        h, omega_m, cosmo: With an h, from the file or given, masses and volumes are converted from
            (h, omega_m), where omega_m is 0.3 by default, to `cosmo`. Without one they stand as they are.
        error_columns: One column, or the lower and upper, of offsets from the mass; or "none".
        interval_columns: The lower and upper ends of the mass's 68% interval instead. With neither, columns
            named after the mass's (mass_err, e_ and E_, _16 and _84, l68_ and u68_, ...) are used.
        volume_column: Each galaxy's own comoving volume, Mpc^3 unless the column has a unit.
        missing: Numbers that mean no value, besides -99, -999 and their like.
    """
    reader = _Reader(source_name(source), **options)
    (chunk,) = read_chunks(source, part, WHOLE, MAX_CATALOG_BYTES)
    return reader.read(chunk)


def iter_catalog(
    source: Any, *, rows: int | None = None, part: str | int | None = None, **options: Any
) -> Iterator[Catalog]:
    """As `read_catalog`, in one or more chunks of up to `rows` rows (by default 2 million cells).

    A note comes once, with the chunk that gave rise to it. `chunk.arrow` and `chunk.text` are the quick way
    to carry its columns: `chunk.table` is made from them only when it is asked for.
    """
    return map(_Reader(source_name(source), **options).read, read_chunks(source, part, Chunking(rows)))


@dataclass
class _Reader:
    """The options, and the choices made from the first chunks, which hold for the rest."""

    where: str
    z_column: str | None = None
    mass_column: str | None = None
    mass_scale: str | None = None
    mass_unit: str | None = None
    imf: str | None = None
    default_imf: str | None = None
    h: float | None = None
    omega_m: float | None = None
    cosmo: Cosmology | None = None
    error_columns: str | Sequence[str] | None = None
    interval_columns: str | Sequence[str] | None = None
    volume_column: str | None = None
    missing: Any = None
    settings: dict[str, Any] = field(init=False, default_factory=dict)
    scale: MassScale | None = field(init=False, default=None)
    error_names: ErrorColumns | None = field(init=False, default=None)
    errors: MassErrors | None = field(init=False, default=None)
    told: set[str] = field(init=False, default_factory=set)
    rows_read: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self.given = checked({key: getattr(self, key) for key in FACTS}, FACTS)
        self.markers, self.wanted = MissingValues(), as_cosmology(self.cosmo)
        self.mass_scale = self.mass_scale and known_name(self.mass_scale, ("log", "linear"), "mass scale")
        self.offsets, self.ends = items(self.error_columns or []), items(self.interval_columns or [])
        if (self.offsets and self.ends) or len(self.offsets) > 2 or len(self.ends) not in (0, 2):
            raise InputError(
                f"give one or two names as {keyword('error_columns')}, or two as "
                f"{keyword('interval_columns')}, the lower first"
            )

    def read(self, chunk: Chunk) -> Catalog:
        table = Columns(chunk, self.where, self.markers, self.rows_read + 1)
        for line in chunk.notes:
            self.note(table, line, line)
        if not self.settings:
            self.choose(table)
        elif chunk.remarks and (facts := self.facts(table)) != {key: self.settings.get(key) for key in facts}:
            raise InputError(f"{self.where} states its IMF, h or unit below its first rows; move that above")
        z_name, mass_name = self.settings["z_column"], self.settings["mass_column"]
        z = self.markers.without_zeros(z_name, self.numbers(table, z_name), table.notes)
        masses = self.numbers(table, mass_name)
        self.scale = self.scale or self.choose_scale(table, z)
        log_mass = self.scale.log_mass(masses) if self.scale else masses * np.nan
        volume = self.volumes(table)
        lacking = [
            ~((z >= 0) & (z <= MAX_REDSHIFT)),
            ~((log_mass >= _LOG_MASS_RANGE[0]) & (log_mass <= _LOG_MASS_RANGE[1])),
            np.zeros(len(z), bool) if volume is None else ~((volume > 0) & np.isfinite(volume)),
        ]
        problem = np.select(lacking, list(np.arange(1, 4, dtype=np.int8)), np.int8(0))
        z, log_mass = np.where(problem, np.nan, z), np.where(problem, np.nan, log_mass)
        below, above = self.mass_errors(table, log_mass)
        mass_shift, phi_shift = self.shifts(z)
        log_mass += imf_shift(self.settings["imf"]) + mass_shift
        volume = None if volume is None else np.where(problem, np.nan, volume * 10**-phi_shift)
        self.rows_read += len(chunk)
        return Catalog(table, z, log_mass, below, above, volume, problem, dict(self.settings))

    def note(self, table: Columns, topic: str, line: str) -> None:
        if topic not in self.told:
            self.told.add(topic)
            table.notes.append(line)

    def numbers(self, table: Columns, name: str) -> np.ndarray:
        table.chunk.measured.add(name)
        for row in np.flatnonzero(table.words(name))[:1]:
            self.note(table, name, f"{table.cell(name, row)} is not a number; such cells count as missing")
        return table.numbers(name)

    def facts(self, table: Columns) -> dict[str, Any]:
        """The IMF, cosmology and so on, from the file and the user, who must agree."""
        facts = dict(self.given)
        for key, read in FACTS.items():
            remedy = None if key in facts else f"give it, as in {keyword(key, _EXAMPLES[key])}"
            if (stated := table.statements.value(key, read, remedy)) is None:
                continue
            if key == "missing":
                stated = sorted({*stated, *facts.get(key, ())})
            elif key in facts and not agree(stated, facts[key]):
                raise InputError(
                    f"{self.where} states its own {key} ({stated}), which {keyword(key)} contradicts; drop "
                    "that, or correct the file"
                )
            facts[key] = stated
        return facts

    def choose(self, table: Columns) -> None:
        facts = self.facts(table)
        self.markers.given = facts.get("missing", [])
        if "h" in facts:
            facts.setdefault("omega_m", OMEGA_M_IF_UNKNOWN)
        elif "omega_m" in facts:
            raise InputError(f"{self.where}: omega_m needs the Hubble constant too; give {keyword('h', 0.7)}")
        z, mass = redshift_column(table, self.z_column), mass_column(table, self.mass_column)
        if "imf" not in facts:
            if self.default_imf is None:
                choices = f"{keyword('imf', 'chabrier')}, kroupa or salpeter"
                raise InputError(f"{self.where} does not state its IMF; give {choices}")
            facts["imf"] = imf_name(self.default_imf)
            table.notes.append(f"no IMF is stated, so {facts['imf']} is assumed ({keyword('imf')} sets it)")
        self.settings = {"z_column": z, "mass_column": mass} | facts
        self.choose_errors(table, mass)

    def choose_scale(self, table: Columns, z: np.ndarray) -> MassScale | None:
        z_name, mass, stated = self.settings["z_column"], self.settings["mass_column"], self.settings.get
        remedies = MassRemedies(
            f"{keyword('mass_unit', '1e10 Msun')}, Msun/h or Msun",
            keyword("mass_scale", "log"),
            keyword("mass_scale", "linear"),
        )
        log = self.mass_scale == "log" if self.mass_scale else None
        if (scale := mass_scale(table, mass, log, stated("mass_unit"), stated("h"), remedies)) is None:
            return None
        if self.z_column is None:
            require_redshifts(table, z_name, z)
        self.settings["mass_scale"] = "log" if scale.log else "linear"
        unit = "log10 " * scale.log + f"{scale.factor:.4g} " * (scale.factor != 1) + "Msun"
        cosmology = f", converted from h = {stated('h'):g}" if stated("h") else ""
        table.notes.append(
            f"redshifts are from {z_name!r}, and masses from {mass!r} ({unit}, {stated('imf')}{cosmology})"
        )
        return scale

    def choose_errors(self, table: Columns, mass: str) -> None:
        if given := self.offsets or self.ends:
            if given != ["none"]:
                kind = "bounds" if self.ends else "offsets"
                self.error_names = ErrorColumns(table.named(given[0]), table.named(given[-1]), kind)
            return
        # Errors that are named after another mass are that one's.
        aliases = MASS_STEMS if set(table.matching(MASS_NAMES)) <= {mass} else []
        found = find_errors(table, mass, aliases, naming)
        self.error_names, used = found, (mass, found.low, found.high) if found else (mass,)
        remedy = f"{keyword('error_columns')} or {keyword('interval_columns')}"
        note_unused(table, [parse_heading(mass).stem, *MASS_STEMS], used, remedy)

    def mass_errors(self, table: Columns, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.error_names and self.scale and not self.errors:
            self.errors = mass_errors(table, self.error_names, log_mass, self.scale, self.settings.get("h"))
            if self.errors:
                names = [self.error_names.low, self.error_names.high]
                self.settings[KEYWORDS[self.errors.columns.kind]] = names
                table.notes.append(f"the masses' errors are from {' and '.join(dict.fromkeys(names))}")
        if not self.errors:
            return np.full(len(log_mass), np.nan), np.full(len(log_mass), np.nan)
        return self.errors.offsets(table, log_mass)

    def volumes(self, table: Columns) -> np.ndarray | None:
        if self.volume_column is None:
            return None
        name = self.settings["volume_column"] = table.named(self.volume_column)
        return table.numbers(name, piles=False) * stated_factor(table, name, "Mpc3", self.settings.get("h"))

    def shifts(self, z: np.ndarray) -> tuple[Any, Any]:
        """What the change of cosmology adds to log mass and to log density, in dex."""
        if "h" not in self.settings:
            return 0.0, 0.0
        nodes = np.expm1(np.linspace(0, np.log1p(MAX_REDSHIFT), 500))
        published = (self.settings["h"], self.settings["omega_m"])
        mass, phi = cosmology_shifts(
            nodes, nodes, published, (float(self.wanted.h), float(self.wanted.omega_m))
        )
        return np.interp(z, nodes, mass), 0.0 if self.volume_column is None else np.interp(z, nodes, phi)
