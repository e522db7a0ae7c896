"""The arguments and options of every command that reads a catalogue."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from diffgal.cli.common import check_plot, option
from diffgal.cli.reading_options import SHARED, Options, declaring
from diffgal.errors import InputError
from diffgal.io.formats.atomic import check_output
from diffgal.io.formats.suffixes import TABLE_SUFFIXES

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
    "error_columns": (str, "NAMES", "The masses' error, or lower,upper, or none; by default found by name."),
    "interval_columns": (str, "NAMES", "Instead, the ends of their 68% interval."),
}

# For a command that ends in `**options`, which it passes on to `read_catalog` or `iter_catalog`.
with_options = declaring(_OPTIONS)

Column = Annotated[str | None, option("NAME", "By default found by its name.")]
MassScale = Annotated[str | None, option("SCALE", "log or linear; by default from the values.")]
Imf = Annotated[str | None, option("NAME", "chabrier, kroupa or salpeter, if it states none.")]
Hubble = Annotated[float | None, option("H", "The catalogue's H0/100, to convert from.", "--h")]
OmegaM = Annotated[float | None, option("OM", "The catalogue's matter density, with --h.")]
Part = Annotated[str | None, option("NAME", "The FITS extension or HDF5 path, if several.")]


def part_of(part: str | None) -> int | str | None:
    """A FITS extension may be given by its number."""
    return int(part) if part and part.isdecimal() else part


def check_outputs(
    catalog: Path, output: Path | None, suffixes: Sequence[str], summary: Path | None, plot: Path | None
) -> None:
    """Refuse, before any work is done, outputs that can't be written or that would replace one another."""

    if output:
        check_output(output, suffixes)
    if summary:
        check_output(summary, TABLE_SUFFIXES)
    check_plot(plot)
    paths = [path.resolve() for path in (catalog, output, summary) if path]
    if len(set(paths)) < len(paths):
        raise InputError("the catalogue, -o and --summary must be different files, or one would be lost")
