"""Find the columns that hold a quantity's errors, by the names that the field gives them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diffgal.io.columns.doubts import require_no_doubt
from diffgal.io.columns.finder import CENTRAL, Columns
from diffgal.io.formats.units import parse_heading

_ERROR = "(err|errors?|unc|uncertainty|sigma|sig|std|stddev|sd|rms|e|d|del|delta)"
_LOW, _HIGH = "lo|low|lower|minus|down|min", "hi|high|up|upp|upper|plus|max"
# What is left of a name without the value's own, for the lower and upper of each kind of error.
_ERROR_NAMES = {
    "offsets": [f"{_ERROR}({side})|({side}){_ERROR}" for side in (f"{_LOW}|l|m|neg", f"{_HIGH}|u|p|pos")],
    "bounds": [
        f"({_LOW}|l)(68|bound)|68(00)?({_LOW})|([pq]|perc|percentile)?16(0|th)?|inf",
        f"({_HIGH}|u)(68|bound)|68(00)?({_HIGH})|([pq]|perc|percentile)?84(0|th)?|sup",
    ],
    "either": [f"{_LOW}|l", f"{_HIGH}|u"],
}
_LOOKS_LIKE_AN_ERROR = rf"err|unc|sig|std|var$|^[ed]$|(16|84|68|95|{_LOW}|{_HIGH}|inf|sup)$|^[lu](\d+|$)"


@dataclass(frozen=True)
class ErrorColumns:
    """A value's errors. `kind` is "offsets", "bounds", or "either" where the names don't say."""

    low: str
    high: str
    kind: str


def find_errors(
    table: Columns, name: str, aliases: Sequence[str], remedy: Callable[[ErrorColumns], str]
) -> ErrorColumns | None:
    """The error columns named after this one, or else after one of the `aliases` of its quantity.

    `remedy` gives the argument that would choose such columns.
    """
    stems = {other: parse_heading(other).stem for other in table.chunk.names if other != name}
    own = parse_heading(name).stem
    others = [re.sub(f"{CENTRAL}$", "", own), *aliases]
    for base in dict.fromkeys([own, *(each for each in others if each not in stems.values())]):
        rest = {other: stem.replace(base, "", 1) for other, stem in stems.items() if base in stem}
        if found := _error_sets(table, rest):
            pairs = [",".join(dict.fromkeys([each.low, each.high])) for each in found]
            table.only(pairs, f"the errors of {name}", remedy(found[0]))
            require_one_sigma(table, found[0].high, remedy(found[0]))
            return found[0]
    return None


def _error_sets(table: Columns, rest: dict[str, str]) -> list[ErrorColumns]:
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
    found += [ErrorColumns(f"{n}[1]", f"{n}[3]", "bounds") for n in having("p") if table.length(n) == 5]
    return found or [ErrorColumns(name, name, "offsets") for name in having(_ERROR)]


def note_unused(table: Columns, aliases: Sequence[str], used: Sequence[str | None], remedy: str) -> None:
    """Name the other columns that look like errors of a quantity that goes by these names."""
    pattern = "|".join(map(re.escape, sorted(filter(None, aliases), key=len, reverse=True)))
    parts = {name: re.subn(pattern, "", parse_heading(name).stem, count=1) for name in table.chunk.names}
    alike = (
        name
        for name, (rest, hits) in parts.items()
        if (re.search(_LOOKS_LIKE_AN_ERROR, rest) if hits else re.match(f"({_LOW}|{_HIGH})?err", rest))
    )
    if unused := ", ".join([name for name in alike if name not in used][:12]):
        table.notes.append(
            f"columns that look like errors but are not used: {unused} ({remedy} chooses them)"
        )


def require_one_sigma(table: Columns, name: str, remedy: str) -> None:
    """Refuse a column of errors that the header calls wider than 1σ, or relative."""
    require_no_doubt(table, name, "not 1σ", f"errors must be 1σ and absolute; if they are, give {remedy}")
