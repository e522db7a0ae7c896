"""The arguments and options of every command that reads measured mass functions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diffgal.cli.common import option, say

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


ImfOption = Annotated[
    str | None, option("NAME", "chabrier, kroupa or salpeter, for tables that don't state theirs.", "--imf")
]
HubbleOption = Annotated[float | None, option("H", "H0/100, for tables that don't state theirs.", "--h")]
OmegaMOption = Annotated[
    float | None, option("OM", "Matter density, for tables that don't state theirs.", "--omega-m")
]
LayoutOption = Annotated[Path | None, option("FILE", "A TOML file that describes the tables.", "--layout")]
ColumnsOption = Annotated[
    str | None,
    option(
        "ROLES",
        "What the columns are: in order, with - to pass one (log_mstar,-,phi,phi_err), or as ROLE=NAME.",
        "--columns",
    ),
]
RedshiftOption = Annotated[
    str | None, option("LOW,HIGH", "The shell, or one redshift, of tables that give none.", "--redshift")
]
PopulationOption = Annotated[
    str | None, option("NAME", "all (the default), star_forming or quiescent.", "--population")
]
SurveyOption = Annotated[
    str | None, option("NAME", "Make the files one survey; by default each is its own.", "--survey")
]
BinWidthOption = Annotated[
    float | None, option("DEX", "Full width of the mass bins; by default their spacing.", "--bin-width")
]
PhiScaleOption = Annotated[
    float | None, option("FACTOR", "The densities' unit in Mpc^-3 dex^-1, such as 1e-4.", "--phi-scale")
]
PartOption = Annotated[
    str | None, option("NAME", "The FITS extension or HDF5 path, in a file of several tables.", "--part")
]
ZeroErrorsOption = Annotated[
    str | None,
    option("HOW", "skip rows with a zero error, or take a zero lower error as unbounded.", "--zero-errors"),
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
        say(line)
    return data
