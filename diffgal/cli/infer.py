"""`diffgal infer`: the posterior of the intrinsic mass function and of its scatter."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from diffgal.cli import model_options as modelling
from diffgal.cli import table_options as reading
from diffgal.cli import term_options as adding
from diffgal.cli.common import draw, note, say, wrote
from diffgal.io.formats.atomic import check_outputs, output_path, put_in_place, when_in_place
from diffgal.io.formats.suffixes import FIGURE_SUFFIXES, POSTERIOR_SUFFIXES

_FIGURES = ".png, .pdf or .svg"


@reading.with_options
@adding.with_options
def command(
    sources: reading.Sources = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the draws to .nc. If the run is stopped, the same command resumes it.",
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Draw the predicted mass functions to {_FIGURES}.")
    ] = None,
    plot_corner: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a corner plot.")] = None,
    plot_scatter: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw both widths against redshift.")
    ] = None,
    model: modelling.ModelOption = None,
    form: modelling.FormOption = None,
    kernel: modelling.KernelOption = None,
    priors: modelling.PriorsOption = None,
    prior: modelling.PriorOption = None,
    floor: modelling.FloorOption = 0.05,
    growth_prior: modelling.GrowthPriorOption = True,
    chains: Annotated[int, typer.Option(help="How many chains.")] = 4,
    warmup: Annotated[int, typer.Option(help="Transitions of each chain that tune the sampler.")] = 300,
    draws: Annotated[
        int | None, typer.Option(help="Kept from each chain; by default, until the run has converged.")
    ] = None,
    target_accept: Annotated[float, typer.Option(help="Nearer 1 gives fewer divergences.")] = 0.9,
    sensitivity: Annotated[bool, typer.Option(help="Sample again under a wider prior on the shape.")] = True,
    seed: Annotated[int, typer.Option(help="The same seed gives the same draws.")] = 0,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
    vectorised: Annotated[
        bool | None, typer.Option(help="Shard the chains over the devices as one program; a GPU's default.")
    ] = None,
    distributed: Annotated[
        bool,
        typer.Option("--distributed", help="Share the chains among the processes of a SLURM or MPI job."),
    ] = False,
    **options: Any,
) -> None:
    """Sample the intrinsic mass function and its scatter, and say what the data constrain."""
    import jax

    from diffgal.devices import join_cluster, wait_for_all

    if distributed:
        join_cluster()
    from diffgal.inference.likelihood.noise import ErrorModel
    from diffgal.inference.result_files import unused_path
    from diffgal.inference.sampling.job import infer
    from diffgal.inference.sampling.posterior import Posterior

    wanted = (
        (plot, Posterior.plot),
        (plot_corner, Posterior.plot_corner),
        (plot_scatter, Posterior.plot_scatter),
    )
    figures = [(path, make) for path, make in wanted if path]
    check_outputs((output, POSTERIOR_SUFFIXES), *((path, FIGURE_SUFFIXES) for path, _ in figures))
    given, errors = modelling.gather_priors(priors, prior), ErrorModel(floor=floor)
    terms = adding.pop_terms(options, model)
    data = reading.read_sources(sources, **options)
    leads = jax.process_index() == 0
    checkpoint = output and output_path(f"{output}.checkpoint.npz")
    if checkpoint is None:
        note("without -o the draws are not kept, and the run can't be resumed")
    elif checkpoint.exists():
        note(f"found the checkpoint {checkpoint}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="diffgal infer: ")  # The report says the same.
        posterior = infer(
            data,
            terms=terms,
            model=model,
            form=form,
            scatter=kernel,
            priors=given,
            errors=errors,
            growth_prior=growth_prior,
            checkpoint=checkpoint,
            progress=leads and not quiet,
            chains=chains,
            warmup=warmup,
            draws=draws,
            target_accept=target_accept,
            sensitivity=sensitivity,
            seed=seed,
            vectorised=vectorised,
        )
    if leads:
        if output and checkpoint:
            wrote(f"wrote {posterior.save(output if posterior.converged else unused_path(output))}")
            when_in_place(checkpoint.unlink)
        print(posterior.summary())
        for path, make in figures:
            draw(make(posterior), path if posterior.converged else unused_path(path))
    put_in_place()
    wait_for_all("saved")  # A process that ended early with an error would take the job down.
    if not posterior.converged:
        say(f"error: the run has not converged: {'; '.join(posterior.report.problems)}")
        raise typer.Exit(1)
