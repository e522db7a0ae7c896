"""`diffgal fit`: one intrinsic stellar mass function from measured ones."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from diffgal.cli import model_options as modelling
from diffgal.cli import table_options as reading
from diffgal.cli.common import PlotOption, check_plot, draw, say
from diffgal.io.formats.atomic import check_output, put_in_place
from diffgal.io.formats.suffixes import FIT_SUFFIXES


@reading.with_options
def command(
    sources: reading.Sources = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the fit to .json.")
    ] = None,
    plot: PlotOption = None,
    form: modelling.FormOption = "rp25",
    kernel: modelling.KernelOption = "gaussian",
    priors: modelling.PriorsOption = None,
    prior: modelling.PriorOption = None,
    floor: modelling.FloorOption = 0.05,
    growth_prior: modelling.GrowthPriorOption = True,
    starts: Annotated[int, typer.Option(help="How many starting points to descend from.")] = 8,
    seed: Annotated[int, typer.Option(help="Of the starting points.")] = 0,
    **options: Any,
) -> None:
    """Fit one intrinsic stellar mass function, free of Eddington bias, to measured ones."""
    from diffgal.inference.fit.job import fit
    from diffgal.inference.fit.result import FitError
    from diffgal.inference.likelihood.noise import ErrorModel

    if output:
        check_output(output, FIT_SUFFIXES)
    check_plot(plot)
    given, errors = modelling.gather_priors(priors, prior), ErrorModel(floor=floor)
    data = reading.read_sources(sources, **options)
    say(f"fitting {len(data)} bins of {len(set(data.survey))} survey(s)")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="diffgal fit: ")  # They are printed below, as notes.
            result = fit(
                data,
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
        say(f"wrote {output}")
    modelling.note_unused_rows(data, result)
    for warning in result.verdict.warnings:
        say(f"warning: {warning}")
    print(result.summary(), file=sys.stdout if result.converged else sys.stderr)
    if plot:
        draw(result.plot(), plot)
    if not result.converged:
        put_in_place()
        say(f"error: {FitError(result)}")
        raise typer.Exit(1)
