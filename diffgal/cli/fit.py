"""`diffgal fit`: one intrinsic stellar mass function from measured ones."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from diffgal.cli import model_options as modelling
from diffgal.cli import table_options as reading
from diffgal.cli.common import PlotOption, draw, say, wrote
from diffgal.io.formats.atomic import check_outputs, put_in_place
from diffgal.io.formats.suffixes import FIGURE_SUFFIXES, FIT_SUFFIXES


@reading.with_options
def command(
    sources: reading.Sources = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the fit to .json.")
    ] = None,
    plot: PlotOption = None,
    model: modelling.ModelOption = None,
    form: modelling.FormOption = None,
    kernel: modelling.KernelOption = None,
    priors: modelling.PriorsOption = None,
    prior: modelling.PriorOption = None,
    floor: modelling.FloorOption = 0.05,
    growth_prior: modelling.GrowthPriorOption = True,
    starts: Annotated[int, typer.Option(help="From how many points the optimiser starts.")] = 8,
    seed: Annotated[int, typer.Option(help="Of those points.")] = 0,
    **options: Any,
) -> None:
    """Fit one intrinsic stellar mass function, free of Eddington bias, to measured ones."""
    from diffgal.inference.fit.job import fit
    from diffgal.inference.fit.result import FitError
    from diffgal.inference.likelihood.noise import ErrorModel
    from diffgal.inference.result_files import unused_path

    check_outputs((output, FIT_SUFFIXES), (plot, FIGURE_SUFFIXES))
    given, errors = modelling.gather_priors(priors, prior), ErrorModel(floor=floor)
    data = reading.read_sources(sources, **options)
    say(f"fitting {len(data)} bins of {len(set(data.survey))} survey(s)")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="diffgal fit: ")  # They are printed below, as notes.
            result = fit(
                data,
                model=model,
                form=form,
                scatter=kernel,
                priors=given,
                errors=errors,
                growth_prior=growth_prior,
                starts=starts,
                seed=seed,
            )
    except FitError as error:
        result = error.fit
    if output and result.converged:
        result.save(output)
        wrote(f"wrote {output}")
    for warning in result.verdict.warnings:
        say(f"warning: {warning}")
    print(result.summary(), file=sys.stdout if result.converged else sys.stderr)
    if plot:
        draw(result.plot(), plot if result.converged else unused_path(plot))
    if not result.converged:
        put_in_place()
        say(f"error: {FitError(result)}")
        raise typer.Exit(1)
