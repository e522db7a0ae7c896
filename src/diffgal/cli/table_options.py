"""The arguments and options of every command that reads measured mass functions."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from diffgal.measurements import Measurements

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


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


ImfOption = Annotated[
    str | None, _option("--imf", "NAME", "chabrier, kroupa or salpeter, for tables that don't state theirs.")
]
HubbleOption = Annotated[float | None, _option("--h", "H", "H0/100, for tables that don't state theirs.")]
OmegaMOption = Annotated[
    float | None, _option("--omega-m", "OM", "Matter density, for tables that don't state theirs.")
]
LayoutOption = Annotated[Path | None, _option("--layout", "FILE", "A TOML file that describes the tables.")]
ColumnsOption = Annotated[
    str | None,
    _option(
        "--columns",
        "ROLES",
        "What the columns are: in order, with - to pass one (log_mstar,-,phi,phi_err), or as ROLE=NAME.",
    ),
]
RedshiftOption = Annotated[
    str | None, _option("--redshift", "LOW,HIGH", "The shell, or one redshift, of tables that give none.")
]
PopulationOption = Annotated[
    str | None, _option("--population", "NAME", "all (the default), star_forming or quiescent.")
]
SurveyOption = Annotated[
    str | None, _option("--survey", "NAME", "Make the files one survey; by default each is its own.")
]
BinWidthOption = Annotated[
    float | None, _option("--bin-width", "DEX", "Full width of the mass bins; by default their spacing.")
]
PhiScaleOption = Annotated[
    float | None, _option("--phi-scale", "FACTOR", "The densities' unit in Mpc^-3 dex^-1, such as 1e-4.")
]
PartOption = Annotated[
    str | None, _option("--part", "NAME", "The FITS extension or HDF5 path, in a file of several tables.")
]
ZeroErrorsOption = Annotated[
    str | None,
    _option("--zero-errors", "HOW", "skip rows with a zero error, or take a zero lower error as unbounded."),
]


def read_sources(sources: Sequence[str | Path] | None, **options: Any) -> "Measurements":
    """Read a command line's sources with `read_gsmf`'s keywords, and print its notes to standard error."""
    from diffgal.io.gsmf_tables import read_gsmf

    data = read_gsmf(list(sources or ()), **options)
    lines = [f"note: {note}" for note in data.notes]
    if count := len(data.skipped):
        lines.append(f"note: skipped {count} of {count + len(data)} rows:")
        lines += [f"  {line}" for line in data.skipped[:_SKIPPED_SHOWN]]
        if count > _SKIPPED_SHOWN:
            lines.append(f"  and {count - _SKIPPED_SHOWN} more; `diffgal table -o` lists all in its metadata")
    for line in lines:
        print(printable(line), file=sys.stderr)
    return data


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
