"""Find the header, separator and decimal mark of a text table, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from statistics import median

from diffgal.io.formats.cells import BLANKS, COMMA_NUMBER, NUMBER
from diffgal.io.formats.units import UNIT_WORDS, plain_text

# Empty, a rule, a fence, or a paper's numbering of its columns.
BLANK_LINE = (
    r'^[\s,;|"]*$|^[-=\s|+:;]*[-=]{3}[-=\s|+:;]*$|^```\w*\s*$|^[#\s|]*\(1\)([\s,;|]+\(\d+\))+[\s,;|]*$'
)
COMMENT_LINE = r"^\s*#"
# A row may start with one of Excel's errors, which are cells.
ERROR_CELL = r"^\s*#(?:N/A|VALUE!|DIV/0!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)"

# In order of preference. The comma comes last because it may be a decimal mark.
_SEPARATORS = (";", "|", "\t", " ", ",")
_ANY_NUMBER = re.compile(f"{NUMBER}|{COMMA_NUMBER}", re.IGNORECASE)
_BRACKETED = r"\[[^]]*]|\((?:[^()]|\([^()]*\))*\)"


@dataclass(frozen=True)
class Dialect:
    """How a text table is written.

    Attributes:
        separator: " " means any run of white space.
        start: Lines before the first row.
        numbered_rows: Whether the first column holds names, so that `#12` there is one, and no comment.
    """

    separator: str
    names: list[str]
    start: int
    decimal_comma: bool = False
    numbered_rows: bool = False
    comments: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)


def is_content(line: str) -> bool:
    """Whether a line is neither blank, nor a rule, nor a comment."""
    return bool(re.match(ERROR_CELL, line)) or not re.match(f"{BLANK_LINE}|{COMMENT_LINE}", line)


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == " ":
        quoted_or_bare = re.findall(r'"((?:[^"]|"")*)"(?!\S)|(\S+)', line)
        return [quoted.replace('""', '"') or bare for quoted, bare in quoted_or_bare]
    cells = next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_ANY_NUMBER.fullmatch(cell.replace("−", "-"))) for cell in cells)


def uncommented(line: str) -> str:
    return re.sub(r'^\s*("?)#+ *', r"\1", line.rstrip("\n"))


def distinct(names: Sequence[str]) -> list[str]:
    """Names with a number after each repeat, as joined tables have them, and `colN` for none."""
    seen: Counter[str] = Counter()
    unique = []
    for position, name in enumerate(names, 1):
        seen[name] += 1
        unique.append(f"col{position}" if not name else f"{name}.{seen[name]}" if seen[name] > 1 else name)
    return unique


def _labels(line: str, separator: str, width: int) -> list[str]:
    """The cells of a line above the rows, where a unit in brackets may hold spaces or follow one."""
    cells = split(line, separator)
    if separator == " " and '"' not in line:
        for gap in ("", r"\s*"):
            if len(cells := re.findall(rf"(?:{gap}(?:{_BRACKETED})|\S)+", line)) == width:
                break
    return [cell.strip() for cell in cells] if separator == " " else cells


def _count_names(cells: Sequence[str]) -> int:
    """How much a row looks like a header: its distinct words, leaving out units in brackets."""
    words = {cell for cell in cells if cell.lower() not in BLANKS and not re.fullmatch(_BRACKETED, cell)}
    return 0 if count_numbers(cells) or "#" in cells[1:] else len(words)


def _are_units(cells: Sequence[str], ruled: bool) -> bool:
    """Whether a line below the names gives their units. VizieR's, which has a rule under it, may hold any."""
    others = rf"{_BRACKETED}|-?|mag|deg|arc(sec|min)|\w?Jy|\w?yr|km/s|log(10)?"
    known = [bool(re.fullmatch(others, cell) or UNIT_WORDS.search(plain_text(cell))) for cell in cells]
    return any(known) if ruled else known[0] and 2 * sum(known) > len(known)


def _numbered_names(comments: Sequence[str], width: int) -> tuple[list[str], list[str]]:
    """The names and units of a header that numbers them: SExtractor's `1 NAME`, or LePhare's `NAME 1 ,`."""
    text = "\n".join(comments)
    found = {int(n): (name, "") for name, n in re.findall(r"([A-Z]\S*) +(\d+) *,", text)}
    if 1 not in found:
        lines = re.findall(r"(?m)^(\d+) +([A-Za-z]\S*)(?:.*\[(.*)])?", text)
        found = {int(n): (name, unit) for n, name, unit in lines}
    if 1 not in found or not 2 <= max(found) <= width:
        return [], []
    names, units = zip(*(found.get(n, ("", "")) for n in range(1, width + 1)), strict=True)
    return list(names), list(units)


def _header(
    lines: Sequence[str], rows: dict[int, list[str]], separator: str, width: int
) -> tuple[list[int], list[str], list[str]]:
    """Among the lines above the numbers, those that give the names and units; and the names, and units."""
    above = {i: _labels(uncommented(line), separator, width) for i, line in enumerate(lines)}
    worded = [i for i, cells in above.items() if any(cells) and not re.match(BLANK_LINE, lines[i])]
    scores = {i: _count_names(above[i]) for i in worded if len(above[i]) == width}
    ruled = {i - 1 for i, line in enumerate(lines) if i not in worded and "--" in line}
    unit_rows = [i for i in scores if scores.get(i - 1) and _are_units(above[i], i in ruled)]
    worded = [i for i in worded if i not in unit_rows]
    plain = [(scores[i], i) for i in worded if i in rows and 2 * scores.get(i, 0) >= max(width, 2)]
    # A commented header has no blank or repeated name, and comes first or nearly last, unlike most prose.
    commented = [(width, i) for i in worded[:1] + worded[-3:] if scores.get(i) == width]
    index = max(plain or commented, default=(0, None))[1]
    names, units = (
        ([], []) if plain else _numbered_names([uncommented(line).strip() for line in lines], width)
    )
    if index is None or (names and not set(names) & set(above[index])):
        return [], names, units
    if index + 1 not in unit_rows:
        return [index], above[index], []
    # To VizieR square brackets mean a logarithm; to anyone else, a unit.
    brackets = r"^\((.*)\)$" if index + 1 in ruled else r"^[(\[](.*)[)\]]$"
    return [index, index + 1], above[index], [re.sub(brackets, r"\1", unit) for unit in above[index + 1]]


def _try_separator(lines: Sequence[str], separator: str) -> tuple[tuple[int, bool, int], Dialect]:
    """How well a separator explains the lines, and the dialect that it implies."""
    rows = {index: split(line, separator) for index, line in enumerate(lines) if is_content(line)}
    # A spreadsheet quotes the comments above a table; below its top, quoted text is a cell.
    rows = dict(dropwhile(lambda row: row[1][0].startswith("# "), rows.items()))
    # A row such as ",,1e-3,1e-3" gives units.
    factors = [i for i, cells in rows.items() if re.fullmatch(r"( (1e[-+]?\d+)?)+", " ".join(cells))]
    counts = {index: count_numbers(cells) * (index not in factors) for index, cells in rows.items()}
    widths: Counter[int] = Counter()
    for index, count in counts.items():
        widths[len(rows[index])] += count
    score = max(widths.values(), default=0)
    if score:
        width = widths.most_common(1)[0][0]
        typical = median(count for index, count in counts.items() if count and len(rows[index]) == width)
        first = next(i for i, count in counts.items() if len(rows[i]) == width and 2 * count >= typical)
    else:
        # With no rows, the last line is the header.
        first = len(lines)
        last = [*rows] or [index for index, line in enumerate(lines) if uncommented(line).strip()]
        width = len(split(uncommented(lines[last[-1]]), separator))

    header, names, units = _header(lines[:first], rows, separator, width)
    # Without a header line, any earlier line of numbers is a row, even a ragged one, and not a title.
    start = min([first, *(index for index in rows if 2 * counts[index] > len(rows[index]) > 1)])
    if header and (header[0] in rows or header[-1] + 1 in rows):
        header += takewhile(lambda i: re.match(BLANK_LINE, lines[i]), range(header[-1] + 1, len(lines)))
        start = header[-1] + 1
    body = [cells for index, cells in rows.items() if index >= start and len(cells) == width]
    used = [any(column) for column in zip(names or [""] * width, *body, strict=True)]
    if separator == "\t" and not all(used[1:-1] if names else used):
        score -= 1  # Tabs that only align the columns: let white space win a tie.

    cells = [cell.replace("−", "-") for row in body for cell in row]
    commas = [cell for cell in cells if re.fullmatch(COMMA_NUMBER, cell)]
    points = any("." in cell and _ANY_NUMBER.fullmatch(cell) for cell in cells)
    may_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    notes = (uncommented(line).strip(' \t",;|') for i, line in enumerate(lines[:start]) if i not in header)
    unique = distinct(names or [""] * width)
    dialect = Dialect(
        separator,
        unique,
        start,
        decimal_comma=bool(commas) and not points and (separator == ";" or not may_be_thousands),
        numbered_rows=not count_numbers([row[0] for row in body]),
        comments=tuple(filter(None, notes)),
        units={name: unit for name, unit in zip(unique, units, strict=False) if unit.strip("-")},
    )
    # Every other separator leaves a line whole, and "9,5" whole looks like a number.
    return (score if width > 1 else 0, bool(names) and width > 1, 0 if score else width), dialect


def find_dialect(lines: Sequence[str]) -> Dialect:
    """The dialect that finds the most numbers in rows of equal length, given a table's first lines."""
    return max((_try_separator(lines, separator) for separator in _SEPARATORS), key=lambda pair: pair[0])[1]
