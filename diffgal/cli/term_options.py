"""The options that add likelihood terms."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from diffgal.cli.common import note
from diffgal.errors import InputError

if TYPE_CHECKING:
    from diffgal.cosmology import Cosmology
    from diffgal.inference.terms import Term

SigmaRanOption = Annotated[
    Path | None,
    typer.Option("--sigma-ran-table", metavar="FILE", help="σ_ran by redshift, as values or lower limits."),
]
MassPairsOption = Annotated[
    Path | None, typer.Option("--mass-pairs", metavar="FILE", help="Two masses for each of many galaxies.")
]
LensingOption = Annotated[
    Path | None, typer.Option("--lensing", metavar="FILE", help="Mean halo mass by stellar mass.")
]
BiasOption = Annotated[
    Path | None, typer.Option("--bias", metavar="FILE", help="Galaxy bias above stellar mass thresholds.")
]
TermSetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--term-set",
        metavar="TERM.KEY=VALUE",
        help="What one of those tables leaves out, as a value or a column: lensing.z=0.15. Repeatable.",
    ),
]


def terms_from_options(
    sigma_ran: Path | None = None,
    mass_pairs: Path | None = None,
    lensing: Path | None = None,
    bias: Path | None = None,
    term_set: Sequence[str] | None = None,
    cosmo: "Cosmology | None" = None,
) -> "list[Term]":
    """Read the tables that the options name, and print what was assumed to standard error."""
    from diffgal.io.term_tables import read_terms

    settings = {}
    for text in term_set or ():
        key, _, value = text.partition("=")
        if "." not in key or not value.strip():
            raise InputError(f"can't read --term-set {text!r}; give TERM.KEY=VALUE, such as lensing.z=0.15")
        settings[key.strip()] = value.strip()

    return read_terms(sigma_ran, mass_pairs, lensing, bias, cosmo, settings=settings, note=note)
