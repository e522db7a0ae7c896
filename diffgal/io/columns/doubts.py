"""Words in a header that could change a table's numbers. They are never acted on: the user is asked."""

import re
from typing import NamedTuple

from diffgal.errors import InputError
from diffgal.io.columns.finder import Columns
from diffgal.io.formats.units import POWER_OF_TEN, SUN, plain_text

POPULATION_WORDS = {"quiescent": "quiescent|passive|quenched", "star_forming": "star.?forming"}
_Z = r"(\d+\.?\d*)"
REDSHIFT_WORDS = (
    rf"(?i:{_Z} ?[<≤]=? ?z ?[<≤]=? ?{_Z}"
    rf"|\b(?:z ?[=:~≈]|redshifts?(?: range| bin)? ?[=:~≈]?) ?[\[(]?{_Z}(?: ?(?:,|-|to) ?{_Z})?[\])]?)"
)

_H = r"(?<![a-zA-Z])h(?:_?100)?"
_NO_LIMIT = "".join(f"(?<!{word})(?<!{word} )" for word in "[<>≥≤] above below than over under".split())  # noqa: SIM905
_OF_NO_STARS = "^(?!.*(stellar|mstar)).*(halo|lumin|sfr|gas)"


class _Doubt(NamedTuple):
    """A clause counts if it has the `words`, is `about` this, and has nothing of `unless`."""

    words: str
    about: str = ""
    unless: str = _OF_NO_STARS


_DOUBTS = {
    "solMass factor": _Doubt(
        rf"{_NO_LIMIT}({POWER_OF_TEN}\+?|\bE)0?([3-9]|1[0-3])(?!\.?\d)|(?i:mass|star|^M)_?e?(9|1[0-2])$"
        rf"|[x×*] ?{POWER_OF_TEN}-(9|1[0-2])\b|\b[MG]{SUN}|[bm]illions|UnitMass"
    ),
    "solMass h": _Doubt(
        rf"((?<!pc)/ ?{_H}(?!\w| ?=)|{_H} ?(\^|\*\*)?\(?-?[12]\b|hinv)(?!\)? ?c?[Mk]pc)"
        r"|(?<!5)(?<!5 )log(_?10)? ?\(?h\b|little h units|(over|per)_h2?$",
        rf"mass|mstar|M_?\*|{SUN}",
    ),
    "Mpc-3 factor": _Doubt(
        rf"{POWER_OF_TEN}(-\d|\+?0?[1-6]\b)|(units of|[x×*]|\bby|\bper|factor ?[=:]) ?(0\.0*1|10+)\b"
        r"|\b10+ ?[x×*] ?(?i:phi)|_e-?\d$"
        # Not per dex, or not per comoving Mpc³.
        r"|d ?ln|\bln ?\(?M|natural log|(?i:phi|densit\w+)( is| are)? per ([\d.]+ dex|(mass )?bin)"
        r"|(mag|Gpc)\^?\(?-[13]|(/|per )(mag|Gpc)|(proper|physical)\W+Mpc",
        "phi|φ|densit|Mpc|unit|value|scale|factor|multipl",
    ),
    "Mpc-3 h": _Doubt(
        rf"Mpc ?/ ?{_H}\) ?\^?-?3|{_H} ?(\^|\*\*)?\(?-?3|\({_H}\^?-1 ?Mpc\)", "phi|φ|densit|unit|volume"
    ),
    "not per dex": _Doubt(
        r"(?i)cumulative (number|densit|stellar|mass|g?smf)|(\bn|phi) ?\(>"
        rf"|= ?dn ?/ ?dM|Mpc\S* ?({SUN}\^?-1|/{SUN})|per unit (stellar )?mass"
    ),
    "bin edges": _Doubt(r"(?i)\b(lower|left|upper|right) (bin )?edge", "mass|mstar|logM", "cent(re|er)"),
    "not 1σ": _Doubt(
        r"(?i)(?<![\d.])([23][ -]?(sigma|σ)|9[059] ?(%|per))"
        r"|(fractional|relative|percentage) (err|unc)|are (fractional|relative(?! to)|in per ?cent)",
        "error|uncertaint|interval",
        "limit|68|^(?!.*(mass|phi)).*(redshift|photo-?z|flux)",
    ),
    "deconvolved": _Doubt("(?i)correct|deconvol|remov", "eddington", r"\b(not?|without|un\w+ed|before)\b"),
}
_BLOCK_TITLES = {
    "redshift": rf"{REDSHIFT_WORDS}|\bz_?(low?|min|hi(gh)?|max) ?[:=]|\bz ?\d|snap\w*\W*\d",
    "population": "|".join(POPULATION_WORDS.values()),
}


def require_no_doubt(table: Columns, name: str, topic: str, remedy: str) -> None:
    """Refuse a table whose header, or this column's name or description, speaks of a topic of `_DOUBTS`."""
    words, about, unless = _DOUBTS[topic]
    own = [plain_text(text) for text in (name, table.label(name, "description"))]
    general = (line for line in table.statements.clauses() if re.search(about, line, re.IGNORECASE))
    for line in (*own, *general):
        if re.search(words, line) and not re.search(unless, line, re.IGNORECASE):
            raise InputError(f"{table.where} says {line[:90]!r}; {remedy}")


def require_one_block(table: Columns, key: str, remedy: str) -> None:
    """Refuse a table in which a comment among the rows starts another "redshift" or "population"."""
    for line in table.chunk.remarks if table.chunk.untyped else ():
        if re.search(_BLOCK_TITLES[key], line, re.IGNORECASE):
            raise InputError(f"{table.where} changes its {key} among its rows ({line[:60]!r}); {remedy}")
