"""`diffgal tension`: test a catalogue's massive galaxies against a mass function and against the haloes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from diffgal.cli import catalog_options as reading
from diffgal.cli.common import PlotOption, check_plot, draw, note, option, wrote
from diffgal.cli.number_lists import number_list
from diffgal.text import aligned, printable

if TYPE_CHECKING:
    from astropy.table import Table

    from diffgal.extremes.report import Tension

_SHOWN = 30
_GALAXY_COLUMNS = (
    "row id z log_mstar log_mstar_true log_mhalo efficiency expected probability n_sigma error_needed "
    "expected_ceiling n_sigma_ceiling verdict"
)
_SAMPLE_COLUMNS = (
    "z_min z_max log_mstar count count_as_rare expected p_count expected_ceiling p_count_ceiling log_rho "
    "log_rho_ceiling log_rho_ceiling_perfect"
)


@reading.with_options
def command(
    catalog: reading.Catalog,
    area_arcmin2: reading.AreaArcmin2 = None,
    area_deg2: reading.AreaDeg2 = None,
    z_edges: Annotated[
        str | None, option("LIST", "The redshifts searched, in slices: a,b,c or start:stop:count. Required.")
    ] = None,
    where: reading.Where = None,
    log_mstar_min: Annotated[float | None, option("MASS", "Use only galaxies above this log10 Msun.")] = None,
    own_errors: Annotated[
        bool, typer.Option(help="Use the catalogue's mass errors, where it has them.")
    ] = True,
    model: Annotated[
        str | None,
        option("NAME|FILE", "default, rp25, a mass function, or a fit or posterior to average over."),
    ] = None,
    gsmf: Annotated[
        str | None, option("NAME|FILE", "A stellar mass function in place of the model's.")
    ] = None,
    sigma_shmr: Annotated[float | None, option("DEX", "By default the model's.")] = None,
    sigma_ran: Annotated[
        float | None, option("DEX", "The error of masses that have none; by default the model's.")
    ] = None,
    kernel: Annotated[
        str | None, option("NAME", "Its shape: gaussian, student-t or gaussian-lorentzian.")
    ] = None,
    halo_fit: Annotated[str | None, option("NAME", "tinker-behroozi, rodriguez-puebla16 or yung25.")] = None,
    draws: Annotated[int | None, option("COUNT", "Draws of a fit or posterior; by default 100.")] = None,
    seed: Annotated[int | None, option("SEED", "Picks those draws.")] = None,
    sensitivity: Annotated[bool, typer.Option(help="Try other errors and halo counts too.")] = True,
    force: Annotated[
        bool, typer.Option("--force", help="Go on although the counts are implausible.")
    ] = False,
    tables: Annotated[bool, typer.Option("--tables", help="Print the tables after the answer.")] = False,
    output: Annotated[
        Path | None, option("FILE", "Write the galaxies: .ecsv, .csv or .fits.", "--output", "-o")
    ] = None,
    summary: Annotated[Path | None, option("FILE", "Write the cumulative densities likewise.")] = None,
    plot: PlotOption = None,
    **options: Any,
) -> None:
    """Test massive galaxies: are they rare for a mass function, or beyond what ΛCDM's haloes allow?"""
    from diffgal.extremes.sample import MAX_SLICES
    from diffgal.extremes.tension import tension

    check_plot(plot)
    result = tension(
        catalog,
        area_arcmin2=area_arcmin2,
        area_deg2=area_deg2,
        z_edges=None if z_edges is None else number_list(z_edges, "--z-edges", MAX_SLICES + 1),
        where=where,
        log_mstar_min=log_mstar_min,
        own_errors=own_errors,
        model=model,
        gsmf=gsmf,
        sigma_shmr=sigma_shmr,
        sigma_ran=sigma_ran,
        kernel=kernel,
        halo_fit=halo_fit,
        draws=draws,
        seed=seed,
        sensitivity=sensitivity,
        force=force,
        output=output,
        summary=summary,
        **options,
    )
    print(*map(printable, result.answer), sep="\n", flush=True)
    if tables:
        _print_tables(result)
    for line in result.notes:
        note(line)
    for path in filter(None, (output, summary)):
        wrote(f"wrote {len(result.galaxies)} rows to {path}")
    if plot:
        from diffgal.plots.tension import plot_tension

        stated = result.galaxies.meta
        title = f"{catalog.name}: {stated['area_arcmin2']:g} arcmin², model {Path(stated['model']).name}"
        draw(plot_tension(result, title), plot)


def _print_tables(result: "Tension") -> None:
    shown = result.galaxies[np.argsort(result.galaxies["p_survey"], kind="stable")[:_SHOWN]]
    print(f"\n# The {len(shown)} rarest of {len(result.galaxies)}, each by itself; log10 Msun, Chabrier.")
    print(
        "# expected, probability: at least this massive, in its slice. n_sigma: as rare, in the whole survey."
    )
    print("# _ceiling: if every halo turned all its baryons into stars, and the masses had the same errors.")
    _print(shown, _GALAXY_COLUMNS.split())
    print("\n# Each slice's galaxies from the most massive down. Each p_count is one try of many.")
    _print(result.sample[result.sample["count"] <= 5], _SAMPLE_COLUMNS.split())
    print("\n# The rarest galaxy, the counts and the highest efficiency, under other assumptions.")
    _print(result.sensitivity, result.sensitivity.colnames)


def _print(table: "Table", names: list[str]) -> None:
    columns = []
    for name in (name for name in names if name in table.colnames):
        fixed = name.startswith(("log_", "z", "n_sigma", "error"))
        style = "" if table[name].dtype.kind != "f" or name == "id" else ".2f" if fixed else ".3g"
        columns.append([name, *("_".join(format(cell, style).split()) for cell in table[name].tolist())])
    print(*aligned(zip(*columns, strict=True), left=0), sep="\n")
