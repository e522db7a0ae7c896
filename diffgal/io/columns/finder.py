"""The one column finder: a table's columns by name, as numbers, flags or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diffgal.errors import InputError, known_name
from diffgal.io.columns.missing import MissingValues
from diffgal.io.columns.statements import Statements
from diffgal.io.formats.cells import NUMBER, Cells, as_text, matches, respelt
from diffgal.io.formats.chunks import Chunk
from diffgal.io.formats.units import parse_heading

# Names are matched without their units, punctuation or letter case.
_CODE = "(lp|lephare|ez|eazy|fast|bayes|best|cigale|bagpipes|prospector)?"
CENTRAL = "(best|med|median|mean|(p|q|perc|percentile)?50(th|0)?)"
_MASS = "(stellarmstar|stellarmass|massstellar|mstellar|mstars?|starmass|mass)"
_SHORT_MASS = "(log10|log|lg)(m|ms|sm|mtot(?=p50))|m(?=med)"
MASS_NAMES = f"{_CODE}((log10|log|lg|l)?{_CODE}{_MASS}|{_SHORT_MASS}){CENTRAL}?"
REDSHIFT_NAMES = (
    f"{_CODE}(universe|input|photo?|spec)?(z|redshift|zred)"
    f"(phot|photo|spec|peak|obs|pdf|final|ml|fit|sed|grism)?{CENTRAL}?"
)
MASS_STEMS = [
    log + name for log in ("log", "log10", "l", "lg", "") for name in ("mstar", "mass", "stellarmass")
]

_FLAGS = {"true|t|yes|y|1(\\.0*)?": 1.0, "false|f|no|n|0(\\.0*)?": 0.0}


@dataclass
class Columns:
    """A chunk's columns by name. `first_row` is its first row's number in the file."""

    chunk: Chunk
    where: str
    missing: MissingValues
    first_row: int = 1
    notes: list[str] = field(default_factory=list)

    @cached_property
    def statements(self) -> Statements:
        """A column of IMFs or of one cosmology says as much as a key would."""
        meta = dict(self.chunk.header["meta"])
        for name in self.matching("imf|h0?|omegam"):
            cells = pc.unique(self.texts(name))[:3].to_pylist()
            if name not in "hH" or (len(cells) == 1 and re.fullmatch(r"0?\.[4-9]\d*|1(\.0*)?", cells[0])):
                meta |= {f"column {name} {number}": {name: cell} for number, cell in enumerate(cells)}
        among_rows = self.chunk.untyped or self.chunk.text is not None
        return Statements(meta, self.chunk.remarks, among_rows, self.where, self.notes)

    def named(self, column: str | int) -> str:
        """The name that one in any letter case, or a position from 1, stands for. `name[1]` is an element."""
        names, column = self.chunk.names, str(column)
        if column in names or re.sub(r"\[\d+]$", "", column) in names:
            return column
        if column.isdecimal():
            if not 1 <= int(column) <= len(names):
                raise InputError(f"{self.where} has {len(names)} columns, so no column {column}")
            return names[int(column) - 1]
        if len(alike := self.alike(column)) == 1:
            return alike[0]
        return known_name(column, self.likely(parse_heading(column).stem[:3]), f"column in {self.where}:")

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.chunk.names if re.fullmatch(pattern, parse_heading(name).stem)]

    def alike(self, name: str) -> list[str]:
        """The columns of this name, whatever their units, punctuation and letter case."""
        return self.matching(re.escape(parse_heading(name).stem))

    def likely(self, pattern: str) -> list[str]:
        """Up to 30 names to offer, with those that hold the pattern first."""
        return sorted(self.chunk.names, key=lambda name: not re.search(pattern, parse_heading(name).stem))[
            :30
        ]

    def only(self, found: Sequence[str], what: str, remedy: str) -> str | None:
        """The one candidate, if there is any. `remedy` chooses between several."""
        if len(found) > 1:
            raise InputError(
                f"{self.where}: {' and '.join(found)} could each be {what}; choose, as by {remedy}"
            )
        return found[0] if found else None

    def cells(self, name: str) -> Cells:
        if name not in self.chunk.names:
            holder, _, index = name.removesuffix("]").rpartition("[")
            if int(index) >= self.length(holder):
                raise InputError(f"{self.where}: column {holder!r} has no element {index}, counting from 0")
            return pc.list_element(self.chunk.cells(holder), int(index))
        if pa.types.is_nested((cells := self.chunk.cells(name)).type):
            raise InputError(f"{self.where}: column {name!r} holds arrays; name one element, as in {name}[0]")
        return cells

    def length(self, name: str) -> int:
        """That of a column's shortest array; 0 if it holds none."""
        cells = self.chunk.cells(name)
        return pc.min(pc.list_value_length(cells)).as_py() or 0 if pa.types.is_nested(cells.type) else 0

    def texts(self, name: str) -> Cells:
        """The cells as they were typed, without spaces around them, and empty where there is none."""
        cells = self.chunk.stored[name] if self.chunk.untyped else self.cells(name)
        return pc.utf8_trim_whitespace(as_text(cells)).fill_null("")

    def upper_limits(self, name: str) -> np.ndarray:
        """The number in each cell such as `<-4.2`, and NaN elsewhere."""
        cells = respelt(self.texts(name), self.chunk.decimal_comma)
        found = pc.extract_regex(cells, r"^[<≤]=? ?(?P<limit>-?\d*\.?\d+(?:e[+-]?\d+)?)$")
        return np.asarray(pc.struct_field(found, "limit").cast(pa.float64()))

    def stored_numbers(self, name: str) -> np.ndarray:
        """As float64, NaN where blank or a word, but with -99 and its like. An ambiguous one is refused."""
        cells = self.cells(name)
        if pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type):
            return np.asarray(cells.cast(pa.float64(), safe=False))
        # Fortran writes its exponents with a D.
        cells = respelt(pc.utf8_normalize(as_text(cells), "NFKC"), self.chunk.decimal_comma)
        cells = pc.replace_substring_regex(cells, r"([\d.])d([+-]?\d)", r"\1e\2")
        readable = matches(cells, NUMBER)
        unclear = pc.and_not(matches(cells, r"[+-]?\d[\d.,' ]*\d(e[+-]?\d+)?"), readable)
        if (row := pc.index(unclear, True).as_py()) >= 0:
            raise InputError(
                f"{self.cell(name, row)} is ambiguous; use one decimal mark, and no thousands separators"
            )
        return np.asarray(pc.if_else(readable, cells, None).cast(pa.float64()))

    def numbers(self, name: str, *, piles: bool = True) -> np.ndarray:
        """As float64, NaN wherever a value is missing. Without `piles`, -1 and 99 are always values."""
        return self.missing.removed(name, self.stored_numbers(name), self.notes, piles)

    def words(self, name: str) -> np.ndarray:
        """Where a cell that is no number holds some word, and is not merely blank."""
        if pa.types.is_primitive((cells := self.cells(name)).type):
            return np.zeros(len(cells), bool)
        blank = pc.equal(respelt(as_text(cells)).fill_null("nan"), "nan")
        return np.isnan(self.stored_numbers(name)) & ~np.asarray(blank)

    def flags(self, name: str) -> np.ndarray:
        """1 for true, 0 for false, and NaN for none. Anything else is refused."""
        values, words = self.numbers(name), self.words(name)
        if words.any():
            cells = pc.utf8_lower(self.texts(name))
            values = np.select(
                [np.asarray(matches(cells, word)) for word in _FLAGS], [*_FLAGS.values()], values
            )
        for row in np.flatnonzero(np.where(np.isnan(values), words, (values != 0) & (values != 1)))[:1]:
            raise InputError(f"{self.cell(name, row)} is not true or false")
        return values

    def cell(self, name: str, row: int) -> str:
        """A cell's place and content, for a message."""
        return f"{self.where}, row {row + self.first_row}: {name} = {self.texts(name)[int(row)].as_py()!r}"

    def label(self, name: str, key: str) -> str:
        """A column's "unit" or "description", or nothing."""
        return str(self.chunk.header["columns"].get(name, {}).get(key) or "")
