"""Split the rows of a text table into cells, a block at a time. Arrow does it alone where it can."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from diffgal.errors import InputError
from diffgal.io.formats.text_tables import (
    BLANK_LINE,
    COMMENT_LINE,
    ERROR_CELL,
    Dialect,
    count_numbers,
    is_content,
    split,
)

_BLOCK_CHARACTERS = 2**23
_MOST_LINES_IN_A_CELL = 1000
_TOTALS = "(?i)(grand )?(totals?|sum|mean|average):?"


@dataclass
class TextRows:
    """The rows of an open file, of which `head` was read already. `passed` gathers the other lines."""

    file: IO[str]
    head: list[str]
    dialect: Dialect
    where: str
    passed: list[str] = field(default_factory=list)

    def chunks(self, rows: int) -> Iterator[pa.Table]:
        """Columns of text, null where empty, `rows` rows at a time; always at least one chunk."""
        held, done = self._table([]), self.dialect.start
        start = "".join(self.head[done:])
        while block := start + self.file.read(_BLOCK_CHARACTERS) + self.file.readline():
            table = self._split_plain(block)
            table, lines = self._split_lines(block, done) if table is None else (table, len(table))
            held, done, start = pa.concat_tables([held, self._without_headers(table)]), done + lines, ""
            while len(held) > rows:
                yield held[:rows]
                held = held[rows:]
        # A spreadsheet's last line may be its totals, which could pass for a galaxy.
        last = [column[-1].as_py() or "" for column in held.columns] if len(held) else [""]
        if re.fullmatch(_TOTALS, last[0]) and pc.index(held[0], last[0]).as_py() == len(held) - 1 > 0:
            held, self.passed = held[:-1], [*self.passed, self.dialect.separator.join(last)]
        yield held

    def _table(self, rows: list[list[str]]) -> pa.Table:
        columns = enumerate(self.dialect.names)
        return pa.table(
            {name: pa.array([row[i] or None for row in rows], pa.string()) for i, name in columns}
        )

    def _by_arrow(self, text: bytes | pa.Buffer, quoted: bool) -> pa.Table | None:
        """None unless every row has the header's length."""
        names = self.dialect.names
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator, newlines_in_values=quoted, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _split_plain(self, block: str) -> pa.Table | None:
        """A block that has no comment, padding, rule or empty line; else None."""
        separator, quoted = self.dialect.separator, '"' in block
        edges = (f"{separator} ", f" {separator}", "\n ", " \n")
        padded = " " in block and (block[0] == " " or any(edge in block for edge in edges))
        if (
            padded
            or "#" in block
            or (separator != "\t" and "\t" in block)
            or (quoted and block.count('"') % 2)
        ):
            return None
        if (table := self._by_arrow(block.encode(), quoted)) is None:
            return None
        first = table.column(0)
        odd = first.null_count or any(pc.any(pc.ends_with(first, mark)).as_py() for mark in "-=")
        return None if odd else table

    def _split_lines(self, block: str, done: int) -> tuple[pa.Table, int]:
        """Any block, and its number of lines. `done` lines came before it."""
        separator, quoted, lines = self.dialect.separator, '"' in block, io.StringIO(block).readlines()
        text = pa.array(self._join_quoted(lines) if quoted else lines, pa.string())
        hashed = ERROR_CELL + rf"|^\s*#\d+[{separator}\t]" * self.dialect.numbered_rows
        blank, comment, row = (
            np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})"))
            for pattern in (BLANK_LINE, COMMENT_LINE, hashed)
        )
        self.passed += text.filter(comment & ~row).to_pylist()
        kept = np.flatnonzero(~blank & (row | ~comment))
        content, table, width = text.take(kept), None, len(self.dialect.names)
        if separator == " " and not quoted:
            cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(content))
            if (np.asarray(cells.value_lengths()) == width).all():
                table = pa.table([pc.list_element(cells, i) for i in range(width)], self.dialect.names)
        elif separator != " " and len(content):
            # Spaces around a cell go, and those within its quotes stay.
            pad = " *" if separator == "\t" else r"[ \t]*"
            padding = rf'("(?:[^"]|"")*")|{pad}([{separator}\n]){pad}'
            trimmed = pc.replace_substring_regex(pc.utf8_ltrim(content, " "), padding, r"\1\2")
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(content)], trimmed), "")
            table = self._by_arrow(joined[0].as_buffer(), quoted)
        return self._split_ragged(content, done + 1 + kept) if table is None else table, len(text)

    def _join_quoted(self, lines: list[str]) -> list[str]:
        """Move the lines that continue a quoted cell onto the row's first, leaving empty ones."""
        mark = {" ": r"\s", "\t": r"\t"}.get(self.dialect.separator, self.dialect.separator)
        opened = r'"(?:[^"]|"")*'
        unfinished = rf'^(?:(?:{opened}"|[^"{mark}][^{mark}]*)?[{mark}])*{opened}\z'
        for index in np.flatnonzero(pc.match_substring_regex(pa.array(lines), unfinished)):
            following = index + 1
            while lines[index].count('"') % 2 and is_content(lines[index]):
                if following == len(lines) and (line := self.file.readline()):
                    lines.append(line)
                if following == len(lines) or following > index + _MOST_LINES_IN_A_CELL:
                    raise InputError(f"{self.where}: the quote in {lines[index][:60]!r} is never closed")
                lines[index], lines[following] = lines[index] + lines[following], ""
                following += 1
        return lines

    def _split_ragged(self, lines: pa.Array, numbers: np.ndarray) -> pa.Table:
        width, kept = len(self.dialect.names), []
        for line, number in zip(lines.to_pylist(), numbers, strict=True):
            cells = split(line, self.dialect.separator)
            comment = next((i for i, cell in enumerate(cells) if i >= width and cell.startswith("#")), None)
            if len(cells) >= width and not any(cells[width:comment]):
                kept.append(cells)
            elif count_numbers(cells) and not re.match(r"(?i)\s*notes?\b", line):
                raise InputError(
                    f"{self.where}, line {number}: {len(cells)} values where the table has {width} columns; "
                    "give every row one value a column (nan for none), quote text that holds the separator, "
                    "and start notes with #"
                )
            else:
                self.passed.append(line)
        return self._table(kept)

    def _without_headers(self, table: pa.Table) -> pa.Table:
        """Tables that are joined end to end repeat their header."""
        first, last = (self.dialect.names[i] for i in (0, -1))
        if not pc.any(named := pc.equal(table[first], first)).as_py():
            return table
        return table.filter(pc.invert(pc.and_(named, pc.equal(table[last], last)).fill_null(False)))
