"""What a file says of itself, in metadata, header cards and comments. It is honoured, or else refused."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffgal.errors import InputError, keyword, known_name
from diffgal.io.formats.cells import simplified
from diffgal.io.formats.metadata import plain
from diffgal.io.formats.units import plain_text
from diffgal.mass_functions.conventions import IMF_MASS_FACTORS, imf_name

# Nearly every survey uses it. Were the truth 0.27 or 0.31, masses would move by under 0.04 dex.
OMEGA_M_IF_UNKNOWN = 0.3

_SPELLINGS = {
    "imf": "stellarimf initialmassfunction imftype",
    "h": "littleh h100 h0 ho hubble hubbleparam hubbleparameter hubbleconstant",
    "omega_m": "om om0 omega0 omegam0 omegamatter",
    "missing": "missingvalue missingvalues null nullvalue nodata fillvalue sentinel",
    "z_min": "zlo zlow",
    "z_max": "zhi zhigh",
    "citation": "reference ref",
    "mass_unit": "massunits",
    "phi_unit": "phiunits",
    "phi_scale": "phifactor",
}
# What diffgal records of its own work is not about the table's numbers.
_OWN_RECORDS = re.compile(r"surveys|read_as|skipped|reading_notes|diffgal.*|__.*", re.IGNORECASE)
_NUMBER = r"(\d*\.?\d+)"
_IS = r" ?(?:[=:≈]|is|of) ?"
_IN_PROSE = {
    "h": rf"(?<![\w/^])(?:H_?[0o]|h(?:_?100)?|[Hh]ubble[ _]?[a-z]*){_IS}{_NUMBER}|(?<![a-zA-Z])h_?(70)",
    "omega_m": rf"(?i)(?:omega|Ω|\bO)[_ ]?(?:m(?:atter)?,?0?|0){_IS}{_NUMBER}",
}
_OMEGA_LAMBDA = rf"(?i)(?:omega|Ω|\bO)[_ ]?(?:l(?:am(?:bda)?)?|Λ|de),?0?{_IS}{_NUMBER}"
_ANY_IMF = "|".join([*IMF_MASS_FACTORS, "top-heavy"])
# A clause that says nothing but the IMF's name, as opposed to one that names it in passing.
_IMF_CLAUSE = re.compile(
    r"(?i)\W*(?:(?:all|the|stellar|masses|we|assum\w+|adopt\w*|us\w+|are|for|in|with|an?|imf|is|of)\W+)*"
    rf"({_ANY_IMF})(?:\W|\d|et al|imf|initial mass function|is|used|assumed|adopted|from \d.*)*"
)
_IN_PASSING = re.compile(
    r"(?i)conver[ts]|scaled|correct|shift(?<!redshift)|instead|\bnot\b|multipl|divid|origin"
)
_IMF_ABBREVIATIONS = {"Chabrier": "ch|chab?|c03", "Kroupa": "kr|kroup?|k01", "Salpeter": "sa|salp?|s55"}
# Kroupa, Tout & Gilmore's is another IMF than Kroupa's of 2001.
_OLDER_KROUPA = re.compile(r"(?i)kroupa\D{0,20}(19)?93")
# Ways to give several numbers at once: (h, Om) = (0.7, 0.3), LePhare's COSMOLOGY 70,0.3,0.7, and "737".
_SEVERAL: dict[str, Any] = {
    r"\(([^()=]+,[^()=]+)\) ?= ?\(([^()]+)\)": lambda match: ", ".join(
        f"{key} = {value}" for key, value in zip(items(match[1]), items(match[2]), strict=False)
    ),
    r"(?i)cosmology\W+([4-9]\d|100)(\.\d*)?[ ,]+(0?\.\d+)[ ,]+0?\.\d+": r"H0 = \1\2, Omega_m = \3",
    r"(?i)cosmology\W+737|737 cosmology": "H0 = 70, Omega_m = 0.3",
    rf"(?<![a-zA-Z])h_?70{_IS}{_NUMBER}": lambda match: f"h = {0.7 * float(match[1]):.4f}",
}
_NO_NUMBERS_MEANT = r"(?i)(\W|cosmology|flat|standard|(l|λ|lambda)\W?cdm|we|assum\w+|an?)*"
_NAMED_COSMOLOGY = r"(?i)\b(planck|wmap)[ _-]?(?:20)?(13|15|18|[13579])\b"


def number_within(low: float, high: float) -> Callable[[Any], float]:
    """A reader of one number, which refuses any outside this range."""

    def convert(value: Any) -> float:
        try:
            number = float(re.sub(r"^10(\^|\*\*)", "1e", str(value)).replace(",", "."))
        except ValueError:
            number = np.nan
        if not low <= number <= high:
            raise InputError(f"{value!r} is not a number from {low:g} to {high:g}")
        return number

    return convert


def items(value: Any) -> list[Any]:
    """A list, from one value, a sequence, or text with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def _imf(value: Any) -> str:
    if _OLDER_KROUPA.search(text := str(value)):
        raise InputError(f"{text!r} is not Kroupa's IMF of 2001, and can't be converted")
    full = (name for name, short in _IMF_ABBREVIATIONS.items() if re.fullmatch(short, simplified(text)))
    return next(full, None) or imf_name(text)


# How to read the facts that any table may state, and any user may give.
FACTS: dict[str, Callable[[Any], Any]] = {
    "imf": _imf,
    "h": number_within(0.4, 1),
    "omega_m": number_within(0.1, 1),
    "missing": lambda value: [number_within(-np.inf, np.inf)(item) for item in items(value)],
    "mass_unit": str,
}


def checked(entries: Mapping[str, Any], readers: Mapping[str, Callable], where: str = "") -> dict[str, Any]:
    """The entries that are not None, under their proper keys and types; a file's if `where` names one."""
    found = {}
    for spelt, value in entries.items():
        if value is not None:
            key = known_name(spelt.replace("-", "_"), readers, f"key in {where}:" if where else "option")
            try:
                found[key] = readers[key](value)
            except InputError as error:
                raise InputError(f"{f'{where}: {key}' if where else keyword(key)}: {error}") from None
    return found


def agree(first: Any, second: Any) -> bool:
    """Whether two values of a fact are the same, as far as people round them."""
    both_numbers = isinstance(first, float) and isinstance(second, float)
    return bool(np.isclose(first, second, rtol=0.005, atol=0)) if both_numbers else first == second


def _entries(meta: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Keys with their values, at any depth."""
    for key, value in meta.items():
        if _OWN_RECORDS.fullmatch(key) or (key == "notes" and "skipped" in meta):
            continue
        if isinstance(value, Mapping):
            # astropy keeps an IPAC table's keyword as {"value": ...}.
            yield from _entries({key: value["value"]} if "value" in value else value)
        else:
            yield key, value


def _pairs(comment: str) -> Iterator[tuple[str, str]]:
    """A comment's `key: value` and `key = value`, or its only two cells."""
    for pair in re.split(r"(?:[,;]|(?<=\d) )\s*(?=[^\W\d]\w*\s*[:=])", comment):
        if match := re.fullmatch(r"\s*(\w[\w -]*?)\s*[:=][\s,;]*(\S.*?)\s*", pair) or re.fullmatch(
            r"(\w+)(?:\s*[,;\t|]+\s*| +(?=[\d.]+$))([^,;\t|]+)", comment
        ):
            yield match[1], match[2]


def _cosmology_number(key: str, value: Any) -> Any:
    """The number that starts a value such as "70 km/s/Mpc", and h for H0."""
    if not (match := re.match(rf"['\"]?{_NUMBER}(?![\d.,]?\d)", str(value).replace(",", ".", 1))):
        return value
    return round(float(match[1]) / (100 if key == "h" and float(match[1]) > 30 else 1), 8)


class Statements:
    """A table's metadata and comments, by key and as lines of text.

    `among_rows` is whether the `remarks` came below the first row, and so may speak for some rows only.
    """

    def __init__(
        self, meta: Mapping[str, Any], remarks: Sequence[str], among_rows: bool, where: str, notes: list[str]
    ) -> None:
        self.where, self.notes = where, notes
        self.late = [value for line in remarks for _, value in _pairs(line)] if among_rows else []
        self.keyed: dict[str, list[Any]] = {}
        self.lines = list(remarks)
        entries = []
        for key, value in _entries(plain(meta)):
            if key.lower() in ("comments", "comment", "history"):
                self.lines += map(str, value if isinstance(value, list) else [value])
            else:
                entries.append((key, value))
        for key, value in (*entries, *(pair for line in self.lines for pair in _pairs(line))):
            # H is also a band.
            if key not in "hH" or not re.search(r"(?i)^[123]\d\b|mag|band|hour", str(value)):
                self.keyed.setdefault(re.sub("^cosmo(?=h|om)", "", simplified(key)), []).append(value)
        self.lines = [plain_text(line) for line in (*self.lines, *(f"{k}: {v}" for k, v in entries))]
        for pattern, apart in _SEVERAL.items():
            self.lines = [re.sub(pattern, apart, line) for line in self.lines]

    def spelt(self, key: str) -> list[Any]:
        """Every value that is given for a key, however that is spelt, "unknown" included."""
        spellings = (simplified(key), *_SPELLINGS.get(key, "").split())
        return [value for spelling in spellings for value in self.keyed.get(spelling, ())]

    def value(self, key: str, read: Callable[[Any], Any], remedy: str | None) -> Any:
        """The one value that the file gives for `key`, or None if it gives none.

        Where what it says is unclear, it is refused with `remedy`; if that is None, the user has settled it.
        """
        values = [v for v in self.spelt(key) if str(v).lower() not in ("", "null", "none", "unknown", "nan")]
        try:
            found = [read(_cosmology_number(key, value) if key in _IN_PROSE else value) for value in values]
        except InputError as error:
            if remedy is None:
                self.notes.append(f"its own {key} ({values[0]}) can't be read, so the one given is used")
                return None
            raise InputError(f"{self.where}: {key}: {error}; {remedy}") from None
        if other := [value for value in found if not agree(value, found[0])]:
            raise InputError(
                f"{self.where} gives {key} as both {found[0]} and {other[0]}; correct it, or if it changes "
                "from block to block, put each block in a file of its own"
            )
        if found and remedy and len(values) <= self.late.count(values[0]):
            raise InputError(
                f"{self.where} gives {key} only among its rows; move it above them, or split the file there"
            )
        value = found[0] if found else self._from_prose(key, read, remedy)
        return self._flat(value) if key == "omega_m" else value

    def _flat(self, omega_m: float | None) -> float | None:
        """Ωm, held against any ΩΛ that the file gives, since only flat cosmologies are converted."""
        for stated in re.findall(_OMEGA_LAMBDA, "\n".join(self.lines)):
            if omega_m is None and float(stated) <= 0.9:
                omega_m = round(1 - float(stated), 8)
            elif abs((omega_m or 0) + float(stated) - 1) > 0.015:
                raise InputError(
                    f"{self.where} gives Omega_Lambda = {stated}, which is not flat with its omega_m = "
                    f"{omega_m}, and can't be converted; delete it to read the table as flat"
                )
        return omega_m

    def _from_prose(self, key: str, read: Callable[[Any], Any], remedy: str | None) -> Any:
        mentions = [(line, value) for line in self.lines for value in _mentions(key, line)]
        try:
            values = [read(value) for line, value in mentions if value and not _IN_PASSING.search(line)]
        except InputError:
            values = []
        # A bare mention is answered by a plain statement elsewhere.
        clear = values and all(value is None or agree(value, values[0]) for _, value in mentions)
        if mentions and not clear and remedy is not None:
            raise InputError(f"{self.where} leaves its {key} unclear ({mentions[0][0][:90]!r}); {remedy}")
        return values[0] if clear else None

    def clauses(self) -> list[str]:
        """The text, cut at the end of each sentence."""
        return [clause for line in self.lines for clause in re.split(r"[.;] +(?=[A-Za-z])", line)]


def _mentions(key: str, line: str) -> Iterator[Any]:
    """The values of a fact that a line of prose gives: None or False for one that is only touched on."""
    if key == "imf":
        on_topic = re.search(r"(?i)imf|mass|mstar|M_?\*", line) and not re.search("(?i)sfr", line)
        for clause in re.split(r"[,;:=]|\.(?= [A-Za-z])|\band\b", line):
            if named := re.search(f"(?i){_ANY_IMF}", clause):
                is_plain = on_topic and _IMF_CLAUSE.fullmatch(clause) and not _OLDER_KROUPA.search(line)
                yield named[0].title() if is_plain else False
    elif key in _IN_PROSE:
        numbers = [_cosmology_number(key, m[1] or m[2]) for m in re.finditer(_IN_PROSE[key], line)]
        if not numbers and (named := re.search(_NAMED_COSMOLOGY, line)) and "cosmo" in line.lower():
            from astropy.cosmology import realizations

            cosmo = getattr(realizations, named[1].upper().replace("LANCK", "lanck") + named[2], None)
            numbers = [cosmo and round(float(cosmo.h if key == "h" else cosmo.Om0), 6)]
        topic = r"(?i:cosmology)|H_?0" if key == "h" else "q_?0(?= ?=)"
        vague = re.search(rf"\b({topic})\b(?!\W*(?i:none|null|unknown|nan))", line)
        yield from numbers or [None] * bool(vague and not re.fullmatch(_NO_NUMBERS_MEANT, line))
