"""The arguments and options of every command that reads measured mass functions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diffgal.cli.common import note, say
from diffgal.cli.reading_options import SHARED, Options, declaring

if TYPE_CHECKING:
    from diffgal.io.measurements.bins import Measurements

_SKIPPED_SHOWN = 20

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE|SURVEY]...",
        help="Tables, TOML layouts that name their tables, or surveys: COSMOS2020, COSMOS-Web, Weibel+24, "
        "Harvey+25, Navarro-Carrera+24, ZFOURGE, UltraVISTA. "
        "With none, or 'default', the bundled compilation.",
        show_default=False,
    ),
]

_OPTIONS: Options = SHARED | {
    "layout": (Path, "FILE", "A TOML file that describes the tables."),
    "columns": (
        str,
        "ROLES",
        "What the columns are: in order, with - to pass one (log_mstar,-,phi,phi_err), or as ROLE=NAME.",
    ),
    "redshift": (str, "LOW,HIGH", "The shell, or one redshift, of tables that give none."),
    "population": (str, "NAME", "all (the default), star_forming or quiescent."),
    "survey": (str, "NAME", "Make the files one survey; by default each is its own."),
    "bin_width": (float, "DEX", "Full width of the mass bins; by default their spacing."),
    "phi_scale": (float, "FACTOR", "The densities' unit in Mpc^-3 dex^-1, such as 1e-4."),
    "phi_unit": (str, "UNIT", "Instead, their whole unit, such as '1e-4 h3 Mpc-3'."),
    "log_phi_err": (float, "DEX", "One error for all the bins, of tables that give none."),
    "volume": (float, "MPC3", "Instead, the volume that gives their Poisson errors."),
    "zero_errors": (str, "HOW", "Rows with a zero error: skip, unbounded (below) or limit (an upper one)."),
}


with_options = declaring(_OPTIONS)


def read_sources(sources: Sequence[str] | None, **options: Any) -> "Measurements":
    """Read a command line's sources under its reading options, and print the notes to standard error."""
    from diffgal.io.measurements.tables import read_gsmf

    data = read_gsmf(list(sources or ()), **options)
    for line in data.notes:
        note(line)
    if count := len(data.skipped):
        note(f"skipped {count} of {count + len(data)} rows:")
        for line in data.skipped[:_SKIPPED_SHOWN]:
            say(f"  {line}")
        if count > _SKIPPED_SHOWN:
            say(f"  and {count - _SKIPPED_SHOWN} more; `diffgal table -o` lists all in its metadata")
    return data
