"""The one column finder: which column holds what, in which unit, with which errors and missing values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diffgal.errors import InputError, keyword, known_name
from diffgal.io.formats.cells import NUMBER, Cells, as_text, matches, respelt
from diffgal.io.formats.chunks import Chunk
from diffgal.io.formats.units import POWER_OF_TEN, SUN, Unit, parse_heading, parse_unit, plain_text
from diffgal.io.missing import MissingValues
from diffgal.io.statements import Statements

# Names are matched without their units, punctuation or letter case.
_CODE = "(lp|lephare|ez|eazy|fast|bayes|best|cigale|bagpipes|prospector)?"
_CENTRAL = "(best|med|median|mean|[pq]?50(th|0)?)"
_MASS = "(stellarmstar|stellarmass|massstellar|mstellar|mstars?|starmass|mass)"
MASS_NAMES = f"{_CODE}((log10|log|lg|l)?{_MASS}|(log10|log|lg)(m|ms|sm)){_CENTRAL}?"
REDSHIFT_NAMES = (
    f"{_CODE}(universe|input|photo?|spec)?(z|redshift|zred)"
    f"(phot|photo|spec|peak|obs|pdf|final|ml|fit|sed|grism)?{_CENTRAL}?"
)
MASS_STEMS = [
    log + name for log in ("log", "log10", "l", "lg", "") for name in ("mstar", "mass", "stellarmass")
]

_ERROR = "(err|errors?|unc|uncertainty|sigma|sig|std|stddev|sd|e|d|delta)"
_LOW, _HIGH = "lo|low|lower|minus|down|min", "hi|high|up|upp|upper|plus|max"
# What is left of a name without the value's own, for the lower and upper of each kind of error.
_ERROR_NAMES = {
    "offsets": [f"{_ERROR}({side})|({side}){_ERROR}" for side in (f"{_LOW}|l|m|neg", f"{_HIGH}|u|p|pos")],
    "bounds": [
        f"({_LOW}|l)(68|bound)|68({_LOW})|([pq]|perc|percentile)?16(0|th)?|inf",
        f"({_HIGH}|u)(68|bound)|68({_HIGH})|([pq]|perc|percentile)?84(0|th)?|sup",
    ],
    "either": [f"{_LOW}|l", f"{_HIGH}|u"],
}
_LOOKS_LIKE_AN_ERROR = rf"err|unc|sig|std|^[ed]$|(16|84|68|95|{_LOW}|{_HIGH}|inf|sup)$|^[lu](\d+|$)"
_FLAGS = {"true|t|yes|y|1(\\.0*)?": 1.0, "false|f|no|n|0(\\.0*)?": 0.0}

_H = r"(?<![a-zA-Z])h(?:_?100)?"
_NO_LIMIT = "".join(f"(?<!{word})(?<!{word} )" for word in "[<>≥≤] above below than over under".split())  # noqa: SIM905
# Words that may give a quantity's unit a factor or an h, and what the sentence must be about.
_HINTS = {
    ("solMass", "factor"): (
        rf"{_NO_LIMIT}{POWER_OF_TEN}\+?0?([3-9]|1[0-3])(?![\d.]\d)|[bm]illions|UnitMass",
        "",
    ),
    ("solMass", "h"): (
        rf"((?<!pc)/ ?{_H}(?!\w| ?=)|{_H} ?(\^|\*\*)?\(?-?[12]\b|hinv)(?!\)? ?c?[Mk]pc)",
        rf"mass|mstar|M_?\*|{SUN}",
    ),
    ("Mpc-3", "factor"): (
        rf"{POWER_OF_TEN}(-\d|\+?0?[1-6]\b)|(units of|[x×*]) ?(0\.0*1|10+)\b|d ?ln",
        "phi|φ|densit|Mpc|unit|value|scale|factor|multipl",
    ),
    ("Mpc-3", "h"): (
        rf"Mpc ?/ ?{_H}\) ?\^?-?3|{_H} ?(\^|\*\*)?\(?-?3|\({_H}\^?-1 ?Mpc\)",
        "phi|φ|densit|unit|volume",
    ),
}


@dataclass(frozen=True)
class ErrorColumns:
    """A value's errors. `kind` is "offsets", "bounds", or "either" where the names don't say."""

    low: str
    high: str
    kind: str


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
            if int(index) >= self._length(holder):
                raise InputError(f"{self.where}: column {holder!r} has no element {index}, counting from 0")
            return pc.list_element(self.chunk.cells(holder), int(index))
        if pa.types.is_nested((cells := self.chunk.cells(name)).type):
            raise InputError(f"{self.where}: column {name!r} holds arrays; name one element, as in {name}[0]")
        return cells

    def _length(self, name: str) -> int:
        cells = self.chunk.cells(name)
        return pc.min(pc.list_value_length(cells)).as_py() or 0 if pa.types.is_nested(cells.type) else 0

    def texts(self, name: str) -> Cells:
        """The cells as they were typed, without spaces around them, and empty where there is none."""
        cells = self.chunk.stored[name] if self.chunk.untyped else self.cells(name)
        return pc.utf8_trim_whitespace(as_text(cells)).fill_null("")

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

    def _label(self, name: str, key: str) -> str:
        return str(self.chunk.header["columns"].get(name, {}).get(key) or "")

    def own_unit(self, name: str) -> Unit | None:
        """What the column's unit and name give; None if it can't be read, or the two disagree."""
        heading = parse_heading(name)
        units = [parse_unit(text) for text in (self._label(name, "unit"), heading.unit)]
        if units[0] is None or units[1] is None:
            return None
        stated = {(unit.base, unit.h) for unit in units if unit and (unit.base != u.one or unit.h)}
        log = heading.log or units[0].log or units[1].log
        base, h = next(iter(stated), (u.one, 0))
        return None if len(stated) > 1 else Unit(base, h, log)

    def is_log(self, name: str) -> bool:
        """Whether the column's name or unit says that it holds logarithms, or dex."""
        return (self.own_unit(name) or parse_heading(name)).log

    def unit(self, name: str, wanted: str, given: str | None, remedy: str) -> Unit:
        """A column's unit, as a pure number times `wanted`. `given` settles what the file leaves open."""
        own, told = self.own_unit(name), None if given is None else parse_unit(str(given))
        stated = " ".join(filter(None, [parse_heading(name).unit, self._label(name, "unit")]))
        factor, told_factor = _factor(own, wanted), _factor(told, wanted)
        if given is not None and told_factor is None:
            raise InputError(f"{given!r} is no unit of {wanted}; give it as in {remedy}")
        if own is None or factor is None:
            if told is None:
                raise InputError(
                    f"{self.where}: can't take {name!r} from {stated} to {wanted}; give {remedy}"
                )
            own, factor = Unit(log=parse_heading(name).log), 1
        if told is None or told_factor is None:
            return replace(own, base=u.Unit(factor))
        # A number alone gives the factor, and leaves the rest of the unit as it is.
        h = told.h if told.base.bases else own.h
        # "phi x 10^3" is in units of 1e-3.
        if not np.isclose(factor, [1, told_factor, 1 / told_factor], atol=0).any() or own.h not in (0, h):
            raise InputError(f"{self.where}: column {name!r} is in {stated}, which {given} contradicts")
        return Unit(u.Unit(told_factor), h, own.log or told.log)

    def hint(self, name: str, wanted: str, about: str) -> str | None:
        """Any words in the header that give this quantity's unit a "factor", or an "h"."""
        pattern, topic = _HINTS[wanted, about]
        lines = [plain_text(text) for text in (name, self._label(name, "description"))]
        for line in self.statements.clauses():
            elsewhere = re.search("(?i)halo|lumin|sfr|gas", line) and not re.search("(?i)stellar|mstar", line)
            lines += [line] if re.search(topic, line, re.IGNORECASE) and not elsewhere else []
        return next((line[:90] for line in lines if re.search(pattern, line)), None)

    def to_physical(
        self, name: str, wanted: str, unit: Unit, given: str | None, h: float | None, remedy: str
    ) -> float:
        """The factor that takes a column to `wanted`, with no h. An h that is only hinted at is refused."""
        if unit.h and (h is None or (h == 1 and unit.h == -1)):
            raise InputError(
                f"{self.where}: column {name!r} has an h in its unit; give the h that it was made with, as "
                f"in {keyword('h', 0.7)}"
            )
        settled = unit.h or h == 1 or (given is not None and re.search("[a-df-zA-Z]", str(given)))
        if not settled and (hint := self.hint(name, wanted, "h")):
            raise InputError(f"{self.where} says {hint!r}; give the unit of {name!r}, as in {remedy}")
        return float(unit.base.scale * (h or 1) ** unit.h)

    def factor(self, name: str, wanted: str, h: float | None) -> float:
        """As `to_physical`, for a column whose unit only the file can give."""
        remedy = f"it in {wanted or 'no unit'}"
        return self.to_physical(name, wanted, self.unit(name, wanted, None, remedy), "settled", h, remedy)

    def errors(
        self, name: str, aliases: Sequence[str], remedy: Callable[[ErrorColumns], str]
    ) -> ErrorColumns | None:
        """The error columns named after this one, or else after one of the `aliases` of its quantity.

        `remedy` gives the argument that would choose such columns.
        """
        stems = {other: parse_heading(other).stem for other in self.chunk.names if other != name}
        own = parse_heading(name).stem
        others = [re.sub(f"{_CENTRAL}$", "", own), *aliases]
        for base in dict.fromkeys([own, *(each for each in others if each not in stems.values())]):
            rest = {other: stem.replace(base, "", 1) for other, stem in stems.items() if base in stem}
            if found := self._error_sets(rest):
                pairs = [",".join(dict.fromkeys([each.low, each.high])) for each in found]
                self.only(pairs, f"the errors of {name}", remedy(found[0]))
                self._require_one_sigma(found[0], remedy(found[0]))
                return found[0]
        return None

    def _error_sets(self, rest: dict[str, str]) -> list[ErrorColumns]:
        """The errors among columns that hold a value's name, given what is left of each name."""

        def having(pattern: str) -> list[str]:
            return [name for name, affix in rest.items() if re.fullmatch(pattern, affix)]

        found = [
            ErrorColumns(low, high, kind)
            for kind, (lower, upper) in _ERROR_NAMES.items()
            for low in having(lower)
            for high in having(upper)
        ]
        # CDS tells the lower from the upper by letter case, and EAZY gives five percentiles in one column.
        for letter, kind in (("e", "offsets"), ("b", "bounds")):
            found += [
                ErrorColumns(n, upper, kind)
                for n in having(letter)
                if (upper := n[0].upper() + n[1:]) != n and upper in rest
            ]
        found += [ErrorColumns(f"{n}[1]", f"{n}[3]", "bounds") for n in having("p") if self._length(n) == 5]
        return found or [ErrorColumns(name, name, "offsets") for name in having(_ERROR)]

    def error_like(self, aliases: Sequence[str]) -> list[str]:
        """The columns that look like errors of a quantity that goes by these names."""
        pattern = "|".join(map(re.escape, sorted(filter(None, aliases), key=len, reverse=True)))
        parts = {name: re.subn(pattern, "", parse_heading(name).stem, count=1) for name in self.chunk.names}
        return [
            name
            for name, (rest, hits) in parts.items()
            if (re.search(_LOOKS_LIKE_AN_ERROR, rest) if hits else re.match(f"({_LOW}|{_HIGH})?err", rest))
        ]

    def _require_one_sigma(self, errors: ErrorColumns, remedy: str) -> None:
        """Refuse errors that the header calls wider than 1σ."""
        for line in (*self.statements.clauses(), self._label(errors.high, "description")):
            wider = re.search(r"(?i)(?<![\d.])([23][ -]?(sigma|σ)|9[059] ?(%|per))", line)
            if wider and re.search("(?i)error|uncertaint|interval", line) and not re.search("limit|68", line):
                raise InputError(
                    f"{self.where} says {line[:90]!r}, but errors must be 1σ; if they are, give {remedy}"
                )


def _factor(unit: Unit | None, wanted: str) -> float | None:
    """How many of `wanted` a unit is, leaving out its h. A pure number is a multiple of `wanted`."""
    if unit and not unit.base.bases:
        return float(unit.base.scale)
    return float(unit.base.to(wanted)) if unit and unit.base.is_equivalent(wanted) else None
