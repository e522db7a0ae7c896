"""`diffgal tracks`: the median growth histories of galaxies."""

import math
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from diffgal.cli.common import PlotOption, check_plot, draw, note, option, say
from diffgal.cli.number_lists import check_log_masses, number_list
from diffgal.cli.track_models import Settings, build_ensembles
from diffgal.cosmology import COSMOLOGICAL
from diffgal.devices import join_cluster
from diffgal.errors import InputError
from diffgal.io.formats.atomic import check_output
from diffgal.io.formats.suffixes import GRID_SUFFIXES, TABLE_SUFFIXES
from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.model import names_a_file
from diffgal.numerics.tables import MAX_REDSHIFT
from diffgal.tracks.grids.compute import TRACK_VARIABLES, VARIABLES
from diffgal.tracks.grids.ensemble import Ensemble
from diffgal.tracks.grids.grid import Grid
from diffgal.tracks.grids.layout import BLOCK_POINTS
from diffgal.tracks.grids.rows import BAND, TrackRows
from diffgal.tracks.grids.store import size_in_words

MAX_AXIS = 10**8
MAX_ROWS_PRINTED = 10**5
MAX_ROWS_WRITTEN = 10**7
MAX_TRACKS_DRAWN = 200

_BAND_DRAWS = 200
_STEP = 0.1
_LAST_REDSHIFT = 10.0


def command(
    log_mstar: Annotated[
        str,
        typer.Option(metavar="LIST", help="Masses at z0, log10 Msun. A list is a,b,c or start:stop:count."),
    ] = "9:11.5:6",
    z: Annotated[
        str | None, option("LIST", "Redshifts; below z0 they give descendants. By default from z0 to 10.")
    ] = None,
    z0: Annotated[str, typer.Option(metavar="LIST", help="Where the masses are given.")] = "0",
    gsmf: Annotated[
        str | None,
        option("NAME|FILE", "A published mass function, a fit or a posterior. By default the link's."),
    ] = None,
    link: Annotated[
        str, typer.Option(metavar="NAMES", help="halo, constant, slope, illustris or millennium; or several.")
    ] = "halo",
    output: Annotated[
        Path | None, option("FILE", "A table (.ecsv, .csv, .fits) or a grid (.zarr, .nc).", "--output", "-o")
    ] = None,
    plot: PlotOption = None,
    omega_m: Annotated[
        str | None, option("LIST", "Matter density, 0.307. A list sweeps any such option.")
    ] = None,
    omega_b: Annotated[str | None, option("LIST", "Baryon density, 0.048.")] = None,
    h: Annotated[str | None, option("LIST", "H0 over 100 km/s/Mpc, 0.678.")] = None,
    n_s: Annotated[str | None, option("LIST", "Primordial slope, 0.96.")] = None,
    sigma8: Annotated[str | None, option("LIST", "Amplitude of fluctuations, 0.823.")] = None,
    sigma_shmr: Annotated[
        str | None, option("LIST", "Scatter at fixed halo mass to deconvolve, 0.15 dex.")
    ] = None,
    sigma_ran: Annotated[
        str | None, option("LIST", "Random error to deconvolve, dex; RP25's σ_ran(z).")
    ] = None,
    slope: Annotated[str | None, option("LIST", "Of the slope link, 0.16 dex for each unit of z.")] = None,
    halo_fit: Annotated[
        str, typer.Option(metavar="NAME", help="tinker-behroozi, rodriguez-puebla16 or yung25.")
    ] = "tinker-behroozi",
    draws: Annotated[
        int | None, option("N", "Draws of a fit or a posterior: 200 for a table's bands, none for a grid.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the draws.")] = 0,
    quantiles: Annotated[
        str | None, option("LIST", "Keep only these quantiles of the draws, from 0 to 1.")
    ] = None,
    variables: Annotated[
        str | None, option("NAMES", "Beside log_mstar: log_n, log_mhalo, growth_rate, efficiency.")
    ] = None,
    block_points: Annotated[
        int, typer.Option(min=1, metavar="N", help="Points of a grid that one device computes at a time.")
    ] = BLOCK_POINTS,
    distributed: Annotated[
        bool,
        typer.Option("--distributed", help="Share a .zarr grid among the processes of a SLURM or MPI job."),
    ] = False,
) -> None:
    """Follow galaxies of given masses through time: their median stellar mass, rank and halo mass."""
    if output and output.suffix.lower() != ".zarr":
        check_output(output, (*TABLE_SUFFIXES, *GRID_SUFFIXES))
    as_grid = output is not None and output.suffix.lower() in GRID_SUFFIXES
    check_plot(plot)
    if as_grid and plot:
        raise InputError("--plot draws a table's few tracks; run it apart from the grid")
    if distributed:
        if not as_grid:
            raise InputError("--distributed writes a grid; add -o grid.zarr")
        join_cluster()

    masses = number_list(log_mstar, "--log-mstar", MAX_AXIS)
    check_log_masses(masses, "--log-mstar", STELLAR_MASSES.low, STELLAR_MASSES.high)
    given = dict(zip(COSMOLOGICAL, (omega_m, omega_b, h, n_s, sigma8), strict=True))
    given |= {"sigma_shmr": sigma_shmr, "sigma_ran": sigma_ran, "z0": z0, "slope": slope}
    values = {
        name: number_list(text, f"--{name.replace('_', '-')}", 10**6)
        for name, text in given.items()
        if text is not None
    }
    _check_redshifts(values["z0"], "--z0")
    redshifts = _default_redshifts(values["z0"]) if z is None else number_list(z, "--z", MAX_AXIS)
    _check_redshifts(redshifts, "--z")
    levels = () if quantiles is None else number_list(quantiles, "--quantiles", 101).tolist()
    names = None if variables is None else variables.replace(",", " ").split()

    banded = _BAND_DRAWS if levels or not as_grid else 0
    ensembles = build_ensembles(Settings(redshifts, gsmf, link, halo_fit, values, draws, banded, seed))
    settings = {"halo_fit": halo_fit.lower()} | ({"seed": seed} if gsmf and names_a_file(gsmf) else {})
    if output and as_grid:
        if len(ensembles) > 1:
            raise InputError("a grid holds one link; write a grid for each")
        [((link, gsmf), ensemble)] = ensembles.items()
        grid = Grid.of(ensemble, masses, redshifts, names or TRACK_VARIABLES, levels, block_points)
        resumed = grid.write(output, settings | {"link": link, "gsmf": gsmf})
        shape = " x ".join(f"{len(axis)} {name}" for name, axis in grid.layout.axes.items())
        taken_up = f", taking up {resumed} finished block(s)" if resumed else ""
        if jax.process_index() == 0:
            say(f"wrote {output}: {shape}, {size_in_words(grid.schema().bytes)}{taken_up}")
        return

    _check_size(ensembles, len(masses), len(redshifts), bool(output), bool(plot))
    rows = TrackRows.of(ensembles, masses, redshifts, names or list(VARIABLES), levels or BAND, settings)
    rows.explain_gaps(note)
    if output:
        rows.write(output)
        say(f"wrote {output}: {len(rows)} rows")
    else:
        print(rows.text(None if z else lambda z: (z % 1 == 0) | (z == 0.5) | np.isin(z, values["z0"])))
    if plot:
        from diffgal.plots.tracks import plot_tracks

        draw(plot_tracks(rows), plot)


def _check_redshifts(values: np.ndarray, option: str) -> None:
    for value in values[(values < 0) | (values > MAX_REDSHIFT)][:1]:
        raise InputError(f"{option} {value:g} is not a usable redshift; give 0 to {MAX_REDSHIFT:g}")


def _default_redshifts(z0: np.ndarray) -> np.ndarray:
    start = z0.min()
    stop = min(max(_LAST_REDSHIFT, math.ceil(z0.max()) + 5), MAX_REDSHIFT)
    steps = np.arange(0, stop + _STEP / 2, _STEP).round(12)
    return np.union1d(steps[steps > start], z0)


def _check_size(
    ensembles: dict[Any, Ensemble], masses: int, redshifts: int, written: bool, drawn: bool
) -> None:
    tracks = masses * sum(math.prod(ensemble.sweep_shape) for ensemble in ensembles.values())
    rows, most = tracks * redshifts, MAX_ROWS_WRITTEN if written else MAX_ROWS_PRINTED
    if rows > most:
        remedy = "-o grid.zarr" if rows > MAX_ROWS_WRITTEN else "-o tracks.fits or -o grid.zarr"
        raise InputError(
            f"{rows:.3g} rows (about {size_in_words(100 * rows)}) are over the limit of {most:.0e} for "
            f"{'a table' if written else 'printing'}; use {remedy}"
        )
    if drawn and tracks > MAX_TRACKS_DRAWN:
        raise InputError(f"{tracks} tracks are too many for one plot; give at most {MAX_TRACKS_DRAWN}")
