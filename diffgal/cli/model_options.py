"""The options that set up the model, which `diffgal fit` and `diffgal infer` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from diffgal.cli.common import note
from diffgal.errors import InputError

if TYPE_CHECKING:
    from diffgal.inference.parameters.priors import Prior
    from diffgal.inference.result import Result
    from diffgal.io.measurements.bins import Measurements

FormOption = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="rp25, schechter, modified-schechter, double-schechter or double-power-law."
    ),
]
KernelOption = Annotated[
    str, typer.Option(metavar="NAME", help="Of the random error: gaussian, student-t or gaussian-lorentzian.")
]
PriorsOption = Annotated[
    Path | None, typer.Option("--priors", metavar="FILE", help="A TOML file of priors by parameter name.")
]
PriorOption = Annotated[
    list[str] | None,
    typer.Option(
        "--prior",
        metavar="NAME=PRIOR",
        help="A number fixes a parameter, and 'normal(1, 0.2)' or the like frees it. May be repeated.",
    ),
]
FloorOption = Annotated[float, typer.Option(metavar="DEX", help="The error added to every bin.")]
GrowthPriorOption = Annotated[bool, typer.Option(help="Keep the form rp25 from shrinking galaxies.")]


def gather_priors(path: Path | None, assignments: list[str] | None) -> dict[str, "Prior | float"]:
    """The priors of `--priors`, and over them those of `--prior`."""
    from diffgal.inference.parameters.priors import read_priors

    given = {}
    for assignment in assignments or ():
        name, equals, prior = assignment.partition("=")
        if not equals:
            raise InputError(f"--prior {assignment!r} has no '='; write it like sigma_shmr=0.2")
        given[name.strip()] = prior
    return read_priors(path) | read_priors(given)


def note_unused_rows(data: "Measurements", result: "Result") -> None:
    """Say on standard error how many of the rows that were read the model left out, and why."""
    if unused := len(data) - len(result.data):
        split = hasattr(result.gsmf, "quiescent")
        reason = "so as to count no galaxy twice" if split else "as this form fits totals"
        note(f"{unused} bins were left out, {reason}")
