"""A table as it comes from any format, whole or in part. Its columns are converted only when asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
from astropy.table import Table

from diffgal.io.formats.cells import Cells, from_arrow, to_arrow, typed
from diffgal.io.formats.metadata import describe, restore

_CHUNK_CELLS = 2**21


@dataclass(frozen=True)
class Chunking:
    """How to cut a table: not at all if `whole`, else every `rows` rows (default: 2 million cells)."""

    rows: int | None = None
    whole: bool = False

    def rows_for(self, width: int) -> int:
        return 2**62 if self.whole else self.rows or max(_CHUNK_CELLS // max(width, 1), 1)

    def spans(self, length: int, width: int) -> Iterator[tuple[int, int]]:
        """The first row of each chunk and the one past its last. An empty table has one chunk."""
        step = self.rows_for(width)
        return ((start, min(start + step, length)) for start in range(0, max(length, 1), step))

    def slices(self, table: Table) -> Iterator[Table]:
        return (table[start:stop] for start, stop in self.spans(len(table), len(table.columns)))


WHOLE = Chunking(whole=True)


@dataclass
class Chunk:
    """Rows of a table, with all that its file says about them.

    Attributes:
        stored: The columns, as the format's reader gave them.
        header: The `meta`, and each column's `unit` and `description`, as `describe` gives them.
        text: A text file's cells as they were typed, null where empty.
        untyped: Whether `stored` is text whose types are still to be found.
        measured: Columns that are computed with, and so are numbers however they are spelt.
        remarks: What the file says outside the metadata: later comments, a primary header, a caption.
        notes: A line for each thing that was left aside.
    """

    stored: Table | pa.Table
    header: dict[str, Any]
    text: pa.Table | None = None
    untyped: bool = False
    decimal_comma: bool = False
    measured: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _cells: dict[str, Cells] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def names(self) -> list[str]:
        return self.stored.colnames if isinstance(self.stored, Table) else self.stored.column_names

    def cells(self, name: str) -> Cells:
        """One column, in its type."""
        if name not in self._cells:
            cells = self.stored[name]
            if self.untyped:
                cells = typed(cells, self.decimal_comma, carried=name not in self.measured)
            self._cells[name] = to_arrow(cells) if isinstance(self.stored, Table) else cells
        return self._cells[name]

    @property
    def arrow(self) -> pa.Table:
        """Every column. One that is only carried stays text if it has a word such as NA among its numbers."""
        columns = {name: self.cells(name) for name in self.names}
        for name in columns.keys() - self.measured if self.untyped else ():
            if columns[name].null_count > self.stored[name].null_count:
                columns[name] = self.stored[name]
        return pa.table(columns)

    @cached_property
    def table(self) -> Table:
        return self._as_table(None)

    @property
    def description(self) -> dict[str, Any]:
        return describe(self._as_table(0))

    def _as_table(self, rows: int | None) -> Table:
        if isinstance(self.stored, Table):
            return self.stored
        table = Table(
            [from_arrow(self.cells(name)[:rows]) for name in self.names], names=self.names, copy=False
        )
        restore(table, self.header)
        return table
