"""Find the header, separator and decimal mark of a text table, and split its rows in blocks."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from diffgal.errors import InputError
from diffgal.io.formats.cells import BLANKS, COMMA_NUMBER, NUMBER

# In order of preference. The comma comes last because it may be a decimal mark.
_SEPARATORS = (";", "|", "\t", " ", ",")
_BLANK_LINE = r'^[\s,;|"]*$|^[\s|+:]*[-=]{3,}[-=\s|+:]*$'
_COMMENT_LINE = r"^\s*#"
# A row may start with one of Excel's errors, which are cells.
_ERROR_CELL = r"^\s*#(?:N/A|VALUE!|DIV/0!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)"
_SCALED_UNIT = r"(?<!log)10(\^|\*\*|[-+−])|\d[eE][-+]?\d|\bh(\b|\d)|Gpc|kpc"
_ANY_NUMBER = re.compile(f"{NUMBER}|{COMMA_NUMBER}", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """How a text table is written. `separator` " " means any run of white space."""

    separator: str
    names: list[str]
    start: int  # Lines before the first row.
    decimal_comma: bool = False
    comments: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)


def is_content(line: str) -> bool:
    """Whether a line is neither blank, nor a rule, nor a comment."""
    return bool(re.match(_ERROR_CELL, line)) or not re.match(f"{_BLANK_LINE}|{_COMMENT_LINE}", line)


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == " ":
        quoted_or_bare = re.findall(r'"((?:[^"]|"")*)"(?!\S)|(\S+)', line)
        return [quoted.replace('""', '"') or bare for quoted, bare in quoted_or_bare]
    cells = next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_ANY_NUMBER.fullmatch(cell.replace("−", "-"))) for cell in cells)


def _count_names(cells: Sequence[str]) -> int:
    """How much a row looks like a header: its distinct words, leaving out units in brackets."""
    words = {cell for cell in cells if cell.lower() not in BLANKS and not re.fullmatch(r"[(\[].*[)\]]", cell)}
    return 0 if _count_numbers(cells) else len(words)


def _uncommented(line: str) -> str:
    return re.sub(r'^\s*("?)#+ *', r"\1", line.rstrip("\n"))


def _is_units_row(cells: Sequence[str], first_row: Sequence[str]) -> bool:
    """Whether a row has no number, and a dash or a word where the next has one."""
    if len(cells) != len(first_row) or _count_numbers(cells):
        return False
    over_numbers = [
        cell.lower() for cell, below in zip(cells, first_row, strict=True) if _count_numbers([below])
    ]
    return any(cell == "-" or cell not in BLANKS for cell in over_numbers)


def _try_separator(lines: Sequence[str], separator: str) -> tuple[tuple[int, bool, int], Dialect]:
    """How well a separator explains the lines, and the dialect that it implies."""
    rows = {index: split(line, separator) for index, line in enumerate(lines) if is_content(line)}
    # A spreadsheet quotes the comments above a table; below its top, quoted text is a cell.
    rows = dict(dropwhile(lambda row: row[1][0].startswith("# "), rows.items()))
    counts = {index: _count_numbers(cells) for index, cells in rows.items()}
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
        last = [*rows] or [index for index, line in enumerate(lines) if _uncommented(line).strip()]
        width = len(split(_uncommented(lines[last[-1]]), separator))

    above = {index: split(_uncommented(lines[index]), separator) for index in range(first)}
    fitting = {index: _count_names(cells) for index, cells in above.items() if len(cells) == width}
    headers = [(count, i) for i, count in fitting.items() if i in rows and 2 * count >= max(width, 2)]
    # A commented header has no blank or repeated name, and comes first or nearly last, unlike most prose.
    worded = [index for index, cells in above.items() if any(cells)]
    commented = [(width, index) for index in worded[:1] + worded[-3:] if fitting.get(index) == width]
    header = max(headers or commented)[1] if headers or commented else None
    units = {}
    if header in rows:
        start = header + 1
        if first in rows and header + 2 <= first and _is_units_row(above[start], rows[first]):
            # Only a unit with a factor or an h in it changes what the numbers mean.
            pairs = zip(above[header], above[start], strict=True)
            units = {name: unit.strip("[]") for name, unit in pairs if re.search(_SCALED_UNIT, unit)}
            start += 1
    else:
        # Without a header line, any earlier line of numbers is a row, even a ragged one, and not a title.
        start = min([first, *(index for index in rows if 2 * counts[index] > len(rows[index]) > 1)])
    body = [cells for index, cells in rows.items() if index >= start and len(cells) == width]
    names = [""] * width if header is None else above[header]
    used = [any(column) for column in zip(names, *body, strict=True)]
    if separator == "\t" and not all(used if header is None else used[1:-1]):
        score -= 1  # Tabs that only align the columns: let white space win a tie.

    cells = [cell.replace("−", "-") for row in body for cell in row]
    commas = [cell for cell in cells if re.fullmatch(COMMA_NUMBER, cell)]
    points = any("." in cell and _ANY_NUMBER.fullmatch(cell) for cell in cells)
    may_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    decimal_comma = not points and (separator == ";" or not may_be_thousands)

    notes = (_uncommented(line).strip(' \t",;|') for i, line in enumerate(lines[:start]) if i != header)
    dialect = Dialect(
        separator,
        [name or f"col{position}" for position, name in enumerate(names, 1)],
        start,
        decimal_comma,
        tuple(filter(None, notes)),
        units,
    )
    # Every other separator leaves a line whole, and "9,5" whole looks like a number.
    return (score if width > 1 else 0, header is not None and width > 1, 0 if score else width), dialect


def find_dialect(lines: Sequence[str]) -> Dialect:
    """The dialect that finds the most numbers in rows of equal length, given a table's first lines."""
    return max((_try_separator(lines, separator) for separator in _SEPARATORS), key=lambda pair: pair[0])[1]


def _join_quoted(block: list[str], lines: Iterator[str], separator: str, where: str) -> list[str]:
    """Move the lines that continue a quoted cell onto the row's first, leaving empty ones in their place."""
    mark = {" ": r"\s", "\t": r"\t"}.get(separator, separator)
    opened = r'"(?:[^"]|"")*'
    unfinished = rf'^(?:(?:{opened}"|[^"{mark}][^{mark}]*)?[{mark}])*{opened}\z'
    for index in np.flatnonzero(pc.match_substring_regex(pa.array(block), unfinished)):
        following = index + 1
        while block[index].count('"') % 2 and is_content(block[index]):
            if following == len(block):
                block.extend(islice(lines, 1))
            if following == len(block) or following > index + 1000:
                raise InputError(f"{where}: the quote in {block[index][:60]!r} is never closed; close it")
            block[index], block[following] = block[index] + block[following], ""
            following += 1
    return block


def _split_quickly(rows: pa.Array, dialect: Dialect, quoted: bool) -> list[pa.Array] | None:
    """Columns of text, or None unless every row has the header's length."""
    width = len(dialect.names)
    if dialect.separator == " " and not quoted:
        cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(rows))
        if (np.asarray(cells.value_lengths()) != width).any():
            return None
        return [pc.list_element(cells, position) for position in range(width)]
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")[0].as_buffer()
    try:
        table = pyarrow.csv.read_csv(
            text,
            pyarrow.csv.ReadOptions(column_names=dialect.names),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(dialect.names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]


def _split_slowly(rows: pa.Array, line_numbers: np.ndarray, dialect: Dialect, where: str) -> list[pa.Array]:
    width, kept = len(dialect.names), []
    for line, number in zip(rows.to_pylist(), line_numbers, strict=True):
        cells = split(line, dialect.separator)
        comment = next((i for i, cell in enumerate(cells) if i >= width and cell.startswith("#")), None)
        if len(cells) >= width and not any(cells[width:comment]):
            kept.append(cells[:width])
        elif _count_numbers(cells):
            # A line of words alone, such as a footer, is passed over.
            raise InputError(
                f"{where}, line {number}: {len(cells)} values where the table has {width} columns; give "
                "every row one value a column (nan for none), quote text that holds the separator, and "
                "start notes with #"
            )
    return [pa.array([cells[position] for cells in kept], pa.string()) for position in range(width)]


def text_blocks(lines: Iterator[str], dialect: Dialect, rows: int, where: str) -> Iterator[list[pa.Array]]:
    """Columns of text, null where empty, for up to `rows` lines at a time; always at least one block."""
    done = len(list(islice(lines, dialect.start)))
    block = list(islice(lines, rows))
    if not block:
        yield [pa.array([], pa.string()) for _ in dialect.names]
    while block:
        text = pa.array(block, pa.string())
        quoted = pc.any(pc.match_substring(text, '"')).as_py()
        if quoted:
            text = pa.array(_join_quoted(block, lines, dialect.separator, where), pa.string())
        skipped = pc.match_substring_regex(text, f"^(?:{_BLANK_LINE}|{_COMMENT_LINE})")
        kept = np.flatnonzero(~np.asarray(skipped) | np.asarray(pc.match_substring_regex(text, _ERROR_CELL)))
        content = text.take(kept)
        columns = _split_quickly(content, dialect, quoted) or _split_slowly(
            content, done + 1 + kept, dialect, where
        )
        # Tables joined end to end repeat their header.
        repeated = pc.and_(pc.equal(columns[0], dialect.names[0]), pc.equal(columns[-1], dialect.names[-1]))
        if pc.any(repeated).as_py():
            columns = [column.filter(pc.invert(repeated)) for column in columns]
        empty = [pc.equal(column, "") for column in columns]
        yield [
            pc.if_else(e, None, c) if pc.any(e).as_py() else c for c, e in zip(columns, empty, strict=True)
        ]
        done += len(text)
        block = list(islice(lines, rows))
