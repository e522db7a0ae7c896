"""Read units as astronomers write them, in a unit's own place or in a column's name."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

import astropy.units as u

from diffgal.io.formats.cells import simplified

SUN = r"(?i:M[_ ]?(?:sun|sol(?:ar)?|odot)|sol(?:ar[ _]?)?mass(?:es)?|M_?[☉⊙]|(?-i:\bM_?o\b))"
POWER_OF_TEN = r"(?:(?<![\d.a-zA-Z])|(?<=x))(?:10 ?(?:\^|\*\*) ?\(?|10(?=[+-])|1(?:\.0*)?[eE])"
LITTLE_H = r"(?<![a-zA-Z])h(?:_?(?:70|100))?"
UNIT_WORDS = re.compile(rf"{SUN}|(?i:[MGk]pc|dex)|{POWER_OF_TEN}|{LITTLE_H}(?:inv|(?![a-zA-Z]))")

_LOG = r"(?i:log_?10|log|lg)"
_KEYBOARD = {
    r"\\times": "x",
    r"\\ast": "*",
    r"(?<=z) ?~|\\(simeq|sim|approx)": "≈",
    r"\\(leqslant|leq|lesssim|le(?![a-y]))": "≤",
    r"\\[,;! ]|~": " ",
    r"\\": "",
    "[−–]": "-",
    r"h\^(-?\d)_(70|100)": r"h_\2^\1",
}
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"


@dataclass(frozen=True)
class Unit:
    """`base` times the table's h = H0/100 to the power `h`. With `log`, the values are log10 in that unit."""

    base: u.UnitBase = u.one
    h: float = 0
    log: bool = False


def plain_text(text: str) -> str:
    """Without TeX's marks, and with superscripts and minus signs as a keyboard has them."""
    text = unicodedata.normalize("NFKC", re.sub(f"[{_SUPERSCRIPTS}]+", r"^\g<0>", text))
    text = re.sub(r"\\(?:math|text)?(?:rm|bf|it|sc|text|colhead|left|right)\b ?|[${}]", "", text)
    for old, new in _KEYBOARD.items():
        text = re.sub(old, new, text)
    return text.strip()


@cache
def parse_unit(text: str) -> Unit | None:
    """The unit, by astropy's parser once it is spelt astropy's way; None if it can't be read."""
    text = re.sub(SUN, " solMass ", plain_text(text)).strip()
    # Square brackets are how CDS writes a logarithm.
    logarithm = re.fullmatch(rf"(?:{_LOG}|dex) ?[(\[](.*)[)\]]|\[(.*)]|{_LOG}(.*)|dex", text)
    text = "".join(filter(None, logarithm.groups())) if logarithm else text
    for old, new in (
        (r"^\s*(?:M_?(?:\*|star)?\s*/|[x×]|-+$)", ""),
        (r"^\s*(?:N|#|number|galaxies)?\s*(?=/|per )", "1 "),
        (r"_(?=\D|1e)|(?<=[a-zA-Z\d])\.(?=[a-zA-Z])|[×·]|(?<!\*)\*(?!\*)|\bc(?=[MGk]pc)", " "),
        (r"\bper\b", "/"),
        (r"(?i)mpc", "Mpc"),
        (r"(?i)dex", "dex"),
        (r"hinv", "h-1"),
        (r"h_?100", "h"),
        (r"h_?70", "min"),
        (r"\((\w+)/(h|min)\)(?:\^|\*\*)?(-?\d)", lambda m: f"({m[1]}{m[3]} {m[2]}{-int(m[3])})"),
        (r"\((h|min)\^?-1 (\w+)\)\^?(-?\d)", lambda m: f"({m[2]}{m[3]} {m[1]}{-int(m[3])})"),
    ):
        text = re.sub(old, new, text)
    try:
        # The parser takes one slash only. It reads h as the hour, and the minute stands in for h70.
        unit, *divisors = (u.Unit(part.strip()) for part in text.split("/"))
        for divisor in divisors:
            unit = unit / divisor
        powers = dict(zip(unit.bases, unit.powers, strict=True))
    except (ValueError, TypeError, AttributeError, ArithmeticError):
        return None
    h, h70, _ = (powers.pop(base, 0) for base in (u.hour, u.minute, u.dex))
    base = u.CompositeUnit(unit.scale / 0.7**h70, list(powers), list(powers.values()))
    return Unit(base, h + h70, bool(logarithm))


@dataclass(frozen=True)
class Heading:
    """A column's name in parts: `stem` is simplified, and `log` is whether it is named as a logarithm."""

    stem: str
    unit: str
    log: bool


@cache
def parse_heading(name: str) -> Heading:
    """Take the unit, if any, from a name such as `Mstar (1e10 Msun)`, `log(M/Msun)` or `mass_in_1e9_Msun`."""
    # A repeated name has a number added, and Rockstar numbers them all.
    text = (
        re.sub(r"\.\d+$|(?<!log)(?<!log10)\(\d\d?\)$", "", plain_text(name))
        .replace("φ", "phi")
        .replace("Φ", "phi")
    )
    text = re.sub(rf"({_LOG}) ?\(((?:[^()]|\([^()]*\))*)\)", r"\1_\2", text, count=1)
    before_unit = rf" ?/|[ _]in[ _]|[ _](?={POWER_OF_TEN}|{SUN}|hinv|dex$)| ?[x×] ?(?=10)"
    parts = re.fullmatch(rf"(.+?)(?: ?[\[(](.*)[\])]|(?:{before_unit})(.+))", text)
    unit = (parts[2] or parts[3] or "") if parts else ""
    text, unit = (parts[1], unit.strip()) if parts and UNIT_WORDS.search(unit) else (text, "")
    # Under a slash, a unit's own parentheses are only for grouping.
    unit = re.sub(r"^\(([^()]*)\)$", r"\1", unit)
    text = re.sub(r"[*⋆★∗]", "star", re.sub(r"\+$|^\+", "plus", re.sub(r"-$|^-", "minus", text)))
    log = re.search(rf"(?i)(?<![a-z])(?:d|del|delta|e|err|sigma)?(?:{_LOG}|lm(?:ass|star)|lphi)", text)
    return Heading(simplified(text), unit, bool(log))
