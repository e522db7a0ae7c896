"""Write a table that is in memory."""

from pathlib import Path

from astropy.table import Table

from diffgal.io.table_stream import table_writer


def write_table(table: Table, path: str | Path) -> None:
    """Write it as `table_writer` does. `read_table` gets the units and all the metadata back."""
    with table_writer(path) as writer:
        writer.write(table)
