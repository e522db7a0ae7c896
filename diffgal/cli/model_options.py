"""The options that set up the model, which `diffgal fit` and `diffgal infer` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from diffgal.cli.common import option
from diffgal.errors import InputError
from diffgal.inference.parameters.forms import ANALYTIC_FORMS
from diffgal.inference.parameters.priors import read_priors

ModelOption = Annotated[
    str | None,
    option(
        "NAME|FILE",
        "default, rp25 (its haloes as printed), a published function, or a saved fit or posterior. Its "
        "scatter, cosmology and haloes are used, and the priors are centred on its mass function.",
    ),
]
FormOption = Annotated[
    str | None, option("NAME", f"rp25, {', '.join(ANALYTIC_FORMS)}; by default the model's.")
]
KernelOption = Annotated[
    str | None, option("NAME", "Of the random error: gaussian, student-t or gaussian-lorentzian.")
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


def gather_priors(path: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    """The priors of `--priors`, and over them those of `--prior`."""
    given = {}
    for assignment in assignments or ():
        name, equals, prior = assignment.partition("=")
        if not equals:
            raise InputError(f"--prior {assignment!r} has no '='; write it like sigma_shmr=0.2")
        given[name.strip()] = prior
    return read_priors(path) | read_priors(given)
