"""`diffgal tracks`: the median growth histories of galaxies."""

import math
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from diffgal.cli.common import PlotOption, check_plot, draw, note, option, say, wrote
from diffgal.cli.number_lists import check_log_masses, list_length, number_list
from diffgal.cosmology import COSMOLOGICAL
from diffgal.devices import join_cluster
from diffgal.errors import InputError, known_name
from diffgal.io.formats.atomic import check_output
from diffgal.io.formats.suffixes import GRID_SUFFIXES, TABLE_SUFFIXES
from diffgal.links import LINKS
from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.model import resolve
from diffgal.numerics.redshifts import MAX_REDSHIFT
from diffgal.tracks.grids.ensemble import BAND_DRAWS, SCATTERS, make_ensemble, with_parameters
from diffgal.tracks.grids.grid import Grid
from diffgal.tracks.grids.layout import BLOCK_POINTS
from diffgal.tracks.grids.rows import BAND, MAX_ROWS, track_table
from diffgal.tracks.grids.store import check_disk, size_in_words
from diffgal.tracks.mass_kinds import require_kind_of_mass

MAX_AXIS = 10**8
MAX_ROWS_PRINTED = 10**5
MAX_TRACKS_DRAWN = 200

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
    mass: Annotated[
        str | None,
        option(
            "KIND", "intrinsic (the median galaxy of a halo; the default), true, or observed (as measured)."
        ),
    ] = None,
    model: Annotated[
        str | None,
        option("NAME|FILE", "A fit or a posterior; rp25, the paper as printed; or a mass function's name."),
    ] = None,
    gsmf: Annotated[
        str | None, option("NAME|FILE", "A published mass function, in place of the model's.")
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
    sigma_shmr: Annotated[str | None, option("LIST", "Scatter at fixed halo mass, 0.15 dex.")] = None,
    sigma_ran: Annotated[
        str | None, option("LIST", "Error of observed masses, dex; RP25's σ_ran(z).")
    ] = None,
    slope: Annotated[str | None, option("LIST", "Of the slope link, 0.16 dex for each unit of z.")] = None,
    halo_fit: Annotated[
        str | None, option("NAME", "tinker-behroozi (the default), rodriguez-puebla16 or yung25.")
    ] = None,
    draws: Annotated[
        int | None, option("N", "Draws of a fit or a posterior: 200 for a table's bands, none for a grid.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the draws.")] = 0,
    quantiles: Annotated[
        str | None, option("LIST", "Keep only these quantiles of the draws, from 0 to 1.")
    ] = None,
    variables: Annotated[
        str | None, option("NAMES", "Beside log_mstar: log_n, log_mhalo, growth_rate, efficiency and others.")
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

    given = dict(zip(COSMOLOGICAL, (omega_m, omega_b, h, n_s, sigma8), strict=True))
    given |= {"sigma_shmr": sigma_shmr, "sigma_ran": sigma_ran, "z0": z0, "slope": slope}
    values = {
        name: number_list(text, f"--{name.replace('_', '-')}", 10**6)
        for name, text in given.items()
        if text is not None
    }
    _check_redshifts(values["z0"], "--z0")
    links = [known_name(name, LINKS, "link") for name in link.replace(",", " ").split() or [""]]
    # The two long axes are counted before they are made.
    length = list_length(log_mstar, "--log-mstar", MAX_AXIS)
    tracks = length * len(set(links)) * math.prod(map(len, values.values()))
    steps = len(_default_redshifts(values["z0"])) if z is None else list_length(z, "--z", MAX_AXIS)
    if not (output and as_grid):
        _check_size(tracks, steps, bool(output), bool(plot))
    elif max(length, steps) > MAX_AXIS // 10:  # Shorter ones cost little, and can wait for the exact size.
        check_disk(output, tracks * steps)
    masses = number_list(log_mstar, "--log-mstar", MAX_AXIS)
    check_log_masses(masses, "--log-mstar", STELLAR_MASSES.low, STELLAR_MASSES.high)
    redshifts = _default_redshifts(values["z0"]) if z is None else number_list(z, "--z", MAX_AXIS)
    _check_redshifts(redshifts, "--z")
    levels = () if quantiles is None else number_list(quantiles, "--quantiles", 101).tolist()
    names = None if variables is None else variables.replace(",", " ").split()

    sweep = {name: each if len(each) > 1 else each[0] for name, each in values.items()}
    parts: dict[str, Any] = {"model": model, "gsmf": gsmf, "halo_fit": halo_fit}
    if mass is None and "halo" in links and (values["z0"] > 0).any():
        widest = with_parameters(
            resolve(**parts).model, {name: max(values[name]) for name in SCATTERS if name in values}
        )
        require_kind_of_mass(widest, masses, values["z0"])

    if output and as_grid:
        if len(set(links)) > 1:
            raise InputError("a grid holds one link; write a grid for each")
        count = draws if draws is not None else BAND_DRAWS if levels else 0
        ensemble, settings = make_ensemble(redshifts, 0.0, mass, sweep, count, seed, link=links[0], **parts)
        grid = Grid.of(ensemble, masses, redshifts, names, levels, block_points)
        resumed = grid.write(output, settings | {"link": links[0]})
        shape = " x ".join(f"{len(axis)} {name}" for name, axis in grid.layout.axes.items())
        taken_up = f", taking up {resumed} finished block(s)" if resumed else ""
        if jax.process_index() == 0:
            say(f"wrote {output}: {shape}, {size_in_words(grid.schema().bytes)}{taken_up}")
        return

    rows = track_table(
        masses,
        redshifts,
        links=links,
        mass=mass,
        sweep=sweep,
        draws=draws,
        seed=seed,
        quantiles=levels or BAND,
        variables=names,
        **parts,
    )
    rows.explain_gaps(note)
    if output:
        rows.write(output)
        wrote(f"wrote {output}: {len(rows)} rows")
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


def _check_size(tracks: int, redshifts: int, written: bool, drawn: bool) -> None:
    rows, most = tracks * redshifts, MAX_ROWS if written else MAX_ROWS_PRINTED
    if rows > most:
        remedy = "-o grid.zarr" if rows > MAX_ROWS else "-o tracks.fits or -o grid.zarr"
        raise InputError(
            f"{rows:.3g} rows (about {size_in_words(100 * rows)}) are over the limit of {most:.0e} for "
            f"{'a table' if written else 'printing'}; use {remedy}"
        )
    if drawn and tracks > MAX_TRACKS_DRAWN:
        raise InputError(f"{tracks} tracks are too many for one plot; give at most {MAX_TRACKS_DRAWN}")
