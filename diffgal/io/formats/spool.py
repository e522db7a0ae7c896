"""Keep a table's chunks on disk until the last has come, and its columns' types are known."""

import mmap
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diffgal.io.formats.cells import Cells, as_text, list_size

Columns = dict[str, Cells]

_EXACT_IN_FLOAT = 2**53


def contiguous(cells: Cells) -> pa.Array:
    """A column in one piece."""
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def flattened(cells: Cells) -> tuple[pa.Array, tuple[int, ...]]:
    """A column of equally shaped arrays as their elements in a row, and that shape; () for single values."""
    shape: tuple[int, ...] = ()
    cells = contiguous(cells)
    while pa.types.is_fixed_size_list(cells.type):
        size = cells.type.list_size
        cells, shape = cells.values.slice(cells.offset * size, len(cells) * size), (*shape, size)
    return cells, shape


def numpy_type(kind: pa.DataType) -> np.dtype | None:
    """That of numbers and booleans; None for whatever a format without such a type holds as text."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(np.float32 if kind == pa.float16() else pa.array([], kind).to_numpy(False).dtype)
    return None


def with_arrays(table: pa.Table) -> pa.Table:
    """Lists of one length as arrays, which is how formats other than Parquet hold them."""
    fields = [
        field.with_type(pa.list_(field.type.value_type, size))
        if pa.types.is_list(field.type) and (size := list_size(table[field.name]))
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    try:
        schemas = [pa.schema({"": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _holds_long_integers(cells: pa.ChunkedArray) -> bool:
    if cells.type not in (pa.int64(), pa.uint64()):
        return False
    return any(abs(end or 0) > _EXACT_IN_FLOAT for end in pc.min_max(cells).as_py().values())


class Spool:
    """Takes chunks with the same columns, and gives them back as often as asked, each column in one type.

    A chunk may come with its cells as they were typed, which a column takes if it turns out to be text.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunks: list[tuple[int, int]] = []
        self._first_types: dict[str, pa.DataType] = {}
        self._types: dict[str, pa.DataType] = {}
        self._long: set[str] = set()

    def add(self, cells: pa.Table, typed_as: pa.Table | None = None) -> None:
        self._first_types = self._first_types or dict(
            zip(cells.column_names, cells.schema.types, strict=True)
        )
        if cells.column_names != list(self._first_types):
            raise ValueError(
                f"a chunk has the columns {cells.column_names}, but the first had {list(self._first_types)}"
            )
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            # Cells that are all blank say nothing of their column's type.
            if column.null_count < len(column):
                self._long |= {name} if _holds_long_integers(column) else set()
                kind = _common_type(self._types.get(name, column.type), column.type)
                self._types[name] = pa.string() if pa.types.is_floating(kind) and name in self._long else kind
        columns = [*cells.columns, *(typed_as.columns if typed_as is not None else ())]
        both = pa.table(columns, [str(index) for index in range(len(columns))])
        start = self._file.seek(0, 2)
        with pa.ipc.new_stream(self._file, both.schema) as stream:
            stream.write_table(both)
        self._file.flush()
        self._chunks.append((start, self._file.tell() - start))

    def __len__(self) -> int:
        return len(self._chunks)

    def replay(self) -> Iterator[tuple[Columns, Columns]]:
        """Each chunk's columns, and those same columns as they were typed, if that was given."""
        types = self._first_types | self._types
        for start, size in self._chunks:
            # Mapped, so that only the columns that are used are read; and anew, so that none stays in memory.
            mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
            stored = pa.ipc.open_stream(mapped.slice(start, size)).read_all().columns
            typed_as, columns = dict(zip(types, stored[len(types) :], strict=False)), {}
            for (name, kind), cells in zip(types.items(), stored, strict=False):
                if cells.type != kind and kind == pa.string():
                    cells = typed_as[name] if typed_as else as_text(cells)
                columns[name] = (
                    cells.cast(kind) if cells.null_count < len(cells) else pa.nulls(len(cells), kind)
                )
            yield columns, typed_as
