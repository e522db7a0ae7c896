"""The arguments and options of every command that reads a catalogue."""

from pathlib import Path
from typing import Annotated

import typer

from diffgal.cli.common import option
from diffgal.cli.reading_options import SHARED, Options, declaring

Catalog = Annotated[Path, typer.Argument(help="FITS, ECSV, CSV, HDF5, Parquet or FAST's .fout.")]
AreaArcmin2 = Annotated[float | None, option("AREA", "The survey's area.")]
AreaDeg2 = Annotated[float | None, option("AREA", "The same in square degrees.")]
Where = Annotated[
    list[str] | None, option("TEST", "Use only rows that pass, as in 'use & z > 2'. Repeatable.")
]

_OPTIONS: Options = SHARED | {
    "z_column": (str, "NAME", "The redshifts; by default found by name."),
    "mass_column": (str, "NAME", "The stellar masses; by default found by name."),
    "mass_scale": (str, "SCALE", "log or linear; by default from the name, unit and values."),
}
_ERRORS: Options = {
    "error_columns": (str, "NAMES", "The masses' error, or lower,upper, or none; by default found by name."),
    "interval_columns": (str, "NAMES", "Instead, the ends of their 68% interval."),
}

# For a command that ends in `**options`, which it passes on to `read_catalog` or `iter_catalog`.
with_options = declaring(_OPTIONS | _ERRORS)
with_options_but_errors = declaring(_OPTIONS)
