"""Find each quantity of a small table: in a column, in its header, or in the user's settings."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Column

from diffgal.errors import InputError, known_name
from diffgal.inference.terms.checks import require_within
from diffgal.io.formats.cells import BLANKS, bare_header, flags, numbers, simplified, texts
from diffgal.io.formats.metadata import stated_values
from diffgal.io.formats.raw_tables import read_table, source_name

MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class KnownLayout:
    """A published table, recognised by its columns.

    Attributes:
        columns: The column that holds each quantity.
        assumed: Values for what the table leaves out, or states only in prose.
    """

    title: str
    columns: Mapping[str, str]
    assumed: Mapping[str, Any]


class Fields:
    """A table's quantities. Each is a setting (a value or a column's name), a column, or a header's entry."""

    def __init__(
        self,
        source: Any,
        term: str,
        keys: Sequence[str],
        settings: Mapping[str, Any],
        layouts: Sequence[KnownLayout],
        note: Callable[[str], None],
    ) -> None:
        self.table, self.where = read_table(source, max_bytes=MAX_BYTES), source_name(source)
        self.term, self.note = term, lambda line: note(f"{self.where}: {line}")
        if not len(self.table):
            raise InputError(f"{self.where} has no rows; a {term} table needs at least one")
        self._names: dict[str, list[str]] = {}
        for name in self.table.colnames:
            self._names.setdefault(bare_header(name), []).append(name)
        header = stated_values(self.table)
        layout = next((each for each in layouts if all(map(self._named, each.columns.values()))), None)
        stated = {key: header[simplified(key)] for key in keys if simplified(key) in header}
        self._given = dict(layout.columns) if layout else {}
        self._given |= {key: value for key, value in stated.items() if key not in self._given}
        self._given |= {key: key for key in keys if self._named(key)}
        self._given |= {known_name(key, keys, f"{term} setting"): value for key, value in settings.items()}
        if layout:
            assumed = {key: value for key, value in layout.assumed.items() if key not in self._given}
            listed = ", ".join(f"{key} = {value}" for key, value in assumed.items())
            self.note(f"read as {layout.title}" + (f", assuming {listed}" if listed else ""))
            self._given |= assumed

    def _named(self, name: Any) -> str | None:
        found = self._names.get(bare_header(str(name)), [])
        if len(found) > 1:
            raise InputError(f"{self.where}: the columns {' and '.join(found)} have one name; rename one")
        return found[0] if found else None

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def _column(self, key: str, default: Any = None) -> Column:
        value = self._given.get(key, default)
        if value is None:
            raise InputError(
                f"{self.where} does not give {key}; add that column, a header line '# {key}: VALUE', or "
                f"--term-set {self.term}.{key}=VALUE|COLUMN (columns: {', '.join(self.table.colnames[:30])})"
            )
        if isinstance(value, str) and (name := self._named(value)):
            return self.table[name]
        return Column(np.full(len(self.table), str(value)), name=key)

    def numbers(self, key: str, limits: tuple[float, float] | None, default: Any = None) -> np.ndarray:
        """Shape (rows,). With `limits`, a cell that is missing or outside them is refused by its row."""
        column = self._column(key, default)
        unit = simplified(str(column.unit or ""))
        if not re.fullmatch("(dex|log|log10)?(solmass|msun)?", unit):
            raise InputError(
                f"{self.where}: column {column.name!r} is in {column.unit}; convert it, or remove its unit"
            )
        values = numbers(column, self.where)
        if limits:
            require_within(values, limits, self.where, str(column.name))
        return values

    def flags(self, key: str) -> np.ndarray:
        """Shape (rows,)."""
        column = self._column(key)
        for row in np.flatnonzero(np.isin(np.strings.lower(texts(column)), [*BLANKS, "nan"]))[:1]:
            raise InputError(f"{self.where}, row {row + 1}: {column.name} is blank; give true or false")
        return flags(column, self.where)

    def texts(self, key: str, default: Any = None) -> np.ndarray:
        """Shape (rows,)."""
        return texts(self._column(key, default))

    def word(self, key: str, parse: Callable[[str], Any], default: Any = None) -> Any:
        """One value for the whole table, as `parse` reads it."""
        cells = set(self.texts(key, default).tolist())
        try:
            (value,) = {parse(cell) for cell in cells}
        except InputError as error:
            raise InputError(f"{self.where}: {key}: {error}") from None
        except ValueError:
            raise InputError(f"{self.where}: {key} differs from row to row; give one value") from None
        return value

    def number(self, key: str, limits: tuple[float, float], default: Any = None) -> float:
        """One number for the whole table. In a header, a sentence may follow it."""
        if isinstance(self._given.get(key), str):
            self._given[key] = re.sub(r"(?<=\d)[.;] +[A-Za-z].*", "", self._given[key])
        values = self.numbers(key, limits, default)
        if np.ptp(values):
            raise InputError(f"{self.where}: {key} differs from row to row; give one value")
        return float(values[0])

    def setting(self, key: str) -> str | None:
        """Text as it was given, even if it names a column."""
        return str(self._given[key]) if key in self else None
