"""Find each quantity of a likelihood term's table: in the user's settings, a column, or the header."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, keyword, known_name
from diffgal.io.columns.doubts import require_one_block
from diffgal.io.columns.errors import find_errors, note_unused, require_one_sigma
from diffgal.io.columns.finder import MASS_NAMES, REDSHIFT_NAMES, Columns
from diffgal.io.columns.masses import MassRemedies, mass_scale
from diffgal.io.columns.missing import MissingValues
from diffgal.io.columns.row_filter import rows_where
from diffgal.io.columns.statements import FACTS, OMEGA_M_IF_UNKNOWN
from diffgal.io.columns.units import own_unit, unit_of
from diffgal.io.formats.cells import simplified
from diffgal.io.formats.chunks import WHOLE, Chunk
from diffgal.io.formats.raw_tables import read_chunks, source_name
from diffgal.io.formats.units import Unit, parse_heading
from diffgal.mass_functions.conventions import cosmology_shifts, imf_shift
from diffgal.numerics.arrays import require_within

MAX_BYTES = 500_000_000

Limits = tuple[float, float]

_OTHER_NAMES = {
    "z": REDSHIFT_NAMES,
    "log_mstar": MASS_NAMES,
    "z_min": "zlow?",
    "z_max": "zhi(gh)?",
    "colour": "color",
}


class Fields:
    """A table's quantities. Each is a setting (a value or a column's name), a column, or a header's entry."""

    def __init__(self, source: Any, term: str, settings: Mapping[str, Any], missing: list[float]) -> None:
        (chunk,) = read_chunks(source, settings.get("part"), WHOLE, MAX_BYTES)
        self.where, self.term, self.rows = source_name(source), term, len(chunk)
        if not self.rows:
            raise InputError(f"{self.where} has no rows; a {term} table needs at least one")
        self.notes = chunk.notes
        self.table = Columns(chunk, self.where, MissingValues(missing), notes=self.notes)
        self._settings = {key.lower().replace("color", "colour"): value for key, value in settings.items()}
        self._columns: dict[str, str] = {}
        self._assumed: dict[str, Any] = {}
        self._asked = {"part"}
        self.table.missing.given += FACTS["missing"](self._value("missing") or [])

    def recognise(self, title: str, columns: Mapping[str, str], **assumed: Any) -> None:
        """If the table has these columns it is this published one, which leaves out what is `assumed`."""
        if all(self.table.alike(name) for name in columns.values()):
            self._columns = {key: self.table.named(name) for key, name in columns.items()}
            self._assumed = {key: value for key, value in assumed.items() if not self._gives(key)}
            listed = ", ".join(f"{key} = {value}" for key, value in self._assumed.items())
            self.notes.append(f"read as {title}" + (f", assuming {listed}" if listed else ""))

    def setting(self, key: str, value: Any) -> str:
        """The argument that sets one of this term's quantities, for a message."""
        return keyword("settings", {f"{self.term}.{key}": value}, flag="--term-set")

    def require_all_used(self) -> None:
        for key in self._settings:
            known_name(key, sorted(self._asked), f"{self.term} setting for this table:")

    def _column(self, key: str) -> str | None:
        self._asked.add(key)
        if key in self._settings:
            return self._column_called(self._settings[key])
        found = self.table.alike(key) or self.table.alike(self._columns.get(key, key))
        found = found or self.table.matching(_OTHER_NAMES.get(key, simplified(key)))
        return self.table.only(found, key, self.setting(key, found[0])) if found else None

    def _column_called(self, value: Any) -> str | None:
        is_name = isinstance(value, str) and re.search(r"[^\W\d]", value)
        found = is_name and (value in self.table.chunk.names or self.table.alike(value))
        return self.table.named(value) if found else None

    def _value(self, key: str, remedy: bool = True) -> Any:
        """What the settings or the header give for the whole table; None if neither does."""
        self._asked.add(key)
        if key in self._settings:
            return self._settings[key]
        advice = f"give {self.setting(key, 'VALUE')}" if remedy and key not in self._assumed else None
        stated = self.table.statements.value(key, FACTS.get(key, lambda value: value), advice)
        return self._assumed.get(key) if stated is None else stated

    def _gives(self, key: str) -> bool:
        return self._column(key) is not None or self._value(key, remedy=False) is not None

    def __contains__(self, key: str) -> bool:
        return self._column(key) is not None or self._value(key) is not None

    def _source(self, key: str, default: Any = None) -> tuple[Columns, str]:
        """The table and name of a quantity's column. A single value is made into one."""
        if name := self._column(key):
            return self.table, name
        value = default if (value := self._value(key)) is None else value
        if name := self._column_called(value):
            return self.table, name
        if key in ("z", "z_min"):
            require_one_block(self.table, "redshift", f"give each row its own {key}, in a column")
        if value is None:
            raise InputError(
                f"{self.where} does not give {key}; add that column, a header line '# {key}: VALUE', or "
                f"{self.setting(key, 'VALUE')}, which may name a column "
                f"({', '.join(self.table.likely(simplified(key)[-4:]))})"
            )
        # In a header, a sentence may follow a number.
        cells = pa.table({key: pa.repeat(re.sub(r"(?<=\d)[.;] +[A-Za-z].*", "", str(value)), self.rows)})
        chunk = Chunk(cells, {"meta": {}, "columns": {}}, untyped=True)
        return Columns(chunk, self.where, MissingValues()), key

    def numbers(self, key: str, limits: Limits | None, default: Any = None) -> np.ndarray:
        """Shape (rows,). With `limits`, a cell that is missing or outside them is refused by its row."""
        table, name = self._source(key, default)
        unit = own_unit(table, name)
        # Errors in dex are often given their value's unit.
        if "mhalo" not in key and (unit is None or unit.base.bases or unit.base.scale != 1):
            raise InputError(f"{self.where}: column {name!r} must have no unit but dex; convert it")
        values = table.numbers(name, piles=limits is None)
        if limits:
            require_within(values, limits, self.where, name)
        return values

    def number(self, key: str, limits: Limits, default: Any = None) -> float:
        """One number for the whole table."""
        if np.ptp(values := self.numbers(key, limits, default)):
            raise InputError(f"{self.where}: {key} differs from row to row; give one value")
        return float(values[0])

    def optional(self, limits: Limits, *keys: str) -> dict[str, Any]:
        """Those of these numbers that are given, as keyword arguments."""
        return {key: self.number(key, limits) for key in keys if key in self}

    def errors(self, key: str, most: float) -> tuple[np.ndarray, np.ndarray]:
        """A quantity's lower and upper errors, as offsets."""
        sides = (f"{key}_err_lo", f"{key}_err_hi")
        (table, name), limits = self._source(key), (1e-4, most)
        aliases, remedy = [parse_heading(name).stem], self.setting(f"{key}_err", "NAME")
        if not any(map(self.__contains__, (*sides, f"{key}_err"))) and (
            found := find_errors(
                table, name, [simplified(key), ""], lambda each: self.setting(sides[1], each.high)
            )
        ):
            low, high, values = (table.numbers(each, piles=False) for each in (found.low, found.high, name))
            if found.kind == "bounds" or (
                found.kind == "either" and (low < values).all() and (high > values).all()
            ):
                low, high = values - low, high - values
            note_unused(table, aliases, (found.low, found.high), remedy)
            require_within(np.abs(low), limits, self.where, found.low)
            require_within(high, limits, self.where, found.high)
            return np.abs(low), high
        low_key, high_key = sides if any(map(self.__contains__, sides)) else (f"{key}_err",) * 2
        if (column := self._column(high_key)) and high_key not in self._settings:
            require_one_sigma(table, column, self.setting(high_key, column))
        note_unused(table, aliases, (self._column(low_key), column), remedy)
        return self.numbers(low_key, limits), self.numbers(high_key, limits)

    def flags(self, key: str) -> np.ndarray:
        """Shape (rows,)."""
        table, name = self._source(key)
        for row in np.flatnonzero(np.isnan(values := table.flags(name)))[:1]:
            raise InputError(f"{self.where}, row {row + 1}: {name} is blank; give true or false")
        return values == 1

    def words(self, key: str, read: Callable[[str], Any], default: Any = None) -> list[Any]:
        """Each row's text, as `read` reads it."""
        table, name = self._source(key, default)
        try:
            return [read(cell) for cell in table.texts(name).to_pylist()]
        except InputError as error:
            raise InputError(f"{self.where}: {key}: {error}") from None

    def word(self, key: str, read: Callable[[str], Any], default: Any = None) -> Any:
        """One value for the whole table, likewise."""
        if len(values := set(self.words(key, read, default))) > 1:
            raise InputError(f"{self.where}: {key} differs from row to row; give one value")
        return values.pop()

    def redshifts(self) -> np.ndarray:
        """Those of single galaxies, NaN where missing."""
        table, name = self._source("z")
        return table.missing.without_zeros(name, self.numbers("z", None), self.notes)

    def passing(self) -> np.ndarray:
        """The rows that meet the test `where`, or all."""
        return rows_where(self.table, self._value("where"))

    def unit(self, key: str, unit_key: str) -> Unit:
        """The unit of a column of masses, which `unit_key` must give unless the column's own has an h."""
        table, name = self._source(key)
        own = own_unit(table, name)
        given = self.word(unit_key, str) if unit_key in self or not (own and own.h) else None
        return unit_of(table, name, "solMass", given, self.setting(unit_key, "Msun/h"))

    def log_masses(self, key: str, limits: Limits | None, default: Any = None) -> np.ndarray:
        """Stellar masses as log10 Msun, in the table's own IMF and cosmology; limited as in `numbers`."""
        table, name = self._source(key, default)
        remedy = f"{self.setting('mass_unit', '1e10 Msun')}, Msun/h2 or Msun"
        h = self.number("h", (0.4, 1.0)) if self._gives("h") else None
        scale = mass_scale(
            table, name, None, self._value("mass_unit"), h, MassRemedies(remedy, remedy, remedy)
        )
        values = scale.log_mass(table.numbers(name)) if scale else np.full(self.rows, np.nan)
        if limits:
            require_within(values, limits, self.where, name)
        return values

    def converted_log_mstar(self, limits: Limits, z: np.ndarray, cosmo: Cosmology) -> np.ndarray:
        """`log_mstar` in a Chabrier IMF and this cosmology."""
        published = (self.number("h", (0.4, 1.0)), self.number("omega_m", (0.1, 1.0), OMEGA_M_IF_UNKNOWN))
        shift = cosmology_shifts(z, z, published, (float(cosmo.h), float(cosmo.omega_m)))[0]
        return self.log_masses("log_mstar", limits) + self.word("imf", imf_shift) + shift
