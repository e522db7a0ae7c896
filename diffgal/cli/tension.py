"""`diffgal tension`: test a catalogue's massive galaxies against a mass function and against the haloes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from diffgal import __version__
from diffgal.cli import catalog_options as reading
from diffgal.cli.common import PlotOption, draw, note, option, say
from diffgal.cli.number_lists import check_log_masses, number_list
from diffgal.errors import InputError, known_name
from diffgal.io.formats.suffixes import TABLE_SUFFIXES
from diffgal.text import aligned, printable

if TYPE_CHECKING:
    from astropy.table import Table

    from diffgal.extremes.tension import Tension
    from diffgal.io.catalogs import Catalog

_SHOWN = 30
_GALAXY_COLUMNS = (
    "row id z log_mstar log_mstar_true log_mhalo efficiency expected probability n_sigma expected_ceiling "
    "n_sigma_ceiling verdict"
)
_SAMPLE_COLUMNS = (
    "z_min z_max log_mstar count expected p_count expected_ceiling p_count_ceiling log_rho log_rho_ceiling "
    "log_rho_ceiling_perfect"
)


def command(
    catalog: reading.Catalog,
    area_arcmin2: reading.AreaArcmin2 = None,
    area_deg2: reading.AreaDeg2 = None,
    z_edges: Annotated[
        str | None, option("LIST", "The redshifts searched, in slices: a,b,c or start:stop:count.")
    ] = None,
    where: reading.Where = None,
    log_mstar_min: Annotated[float, option("MASS", "Use only galaxies above this log10 Msun.")] = 6.0,
    gsmf: Annotated[
        str, option("NAME|FILE", "The stellar mass function, or a fit or posterior to average over.")
    ] = "rp25-intrinsic",
    sigma_shmr: Annotated[float | None, option("DEX", "By default the posterior's, or 0.15.")] = None,
    sigma_ran: Annotated[
        float | None, option("DEX", "The survey's mass error; by default the posterior's, or RP25's σ(z).")
    ] = None,
    kernel: Annotated[
        str | None, option("NAME", "The error's shape: gaussian, student-t or gaussian-lorentzian.")
    ] = None,
    halo_fit: Annotated[
        str, option("NAME", "tinker-behroozi, rodriguez-puebla16 or yung25.")
    ] = "tinker-behroozi",
    draws: Annotated[int, option("COUNT", "Draws of a fit or posterior.")] = 100,
    seed: Annotated[int, option("SEED", "Picks those draws.")] = 0,
    sensitivity: Annotated[bool, typer.Option(help="Try other errors and halo counts too.")] = True,
    output: Annotated[
        Path | None, option("FILE", "Write the galaxies: .ecsv, .csv or .fits.", "--output", "-o")
    ] = None,
    summary: Annotated[Path | None, option("FILE", "Write the cumulative densities likewise.")] = None,
    plot: PlotOption = None,
    z_column: reading.Column = None,
    mass_column: reading.Column = None,
    mass_scale: reading.MassScale = None,
    error_columns: Annotated[str | None, option("NAMES", "The masses' error, or lower,upper.")] = None,
    interval_columns: Annotated[str | None, option("NAMES", "Instead, their 68% interval's ends.")] = None,
    own_errors: Annotated[bool, typer.Option(help="Find true masses by those errors, not by σ_ran.")] = True,
    imf: reading.Imf = None,
    h: reading.Hubble = None,
    omega_m: reading.OmegaM = None,
    part: reading.Part = None,
) -> None:
    """Test massive galaxies: are they rare for a mass function, or beyond what ΛCDM's haloes allow?"""
    from diffgal.extremes.tension import MAX_SLICES, tension
    from diffgal.io.catalogs import read_catalog
    from diffgal.io.formats.whole_tables import write_table
    from diffgal.model import load_result, names_a_file

    reading.check_outputs(catalog, output, TABLE_SUFFIXES, summary, plot)
    if (area_arcmin2 is None) == (area_deg2 is None):
        raise InputError("give the survey's area, by one of --area-arcmin2 and --area-deg2")
    area = area_arcmin2 or 3600 * (area_deg2 or 0.0)
    edges = None if z_edges is None else number_list(z_edges, "--z-edges", MAX_SLICES + 1)
    check_log_masses(np.array([log_mstar_min]), "--log-mstar-min", 6, 13)
    saved = load_result(gsmf) if names_a_file(gsmf) else None
    read = read_catalog(
        catalog,
        part=reading.part_of(part),
        z_column=z_column,
        mass_column=mass_column,
        mass_scale=mass_scale,
        error_columns=error_columns,
        interval_columns=interval_columns,
        imf=imf,
        h=h,
        omega_m=omega_m,
        cosmo=saved.cosmo if saved else None,
    )
    for line in read.notes:
        note(line)
    rows = _chosen_rows(read, catalog.name, where or [], edges, log_mstar_min)
    err_lo, err_hi = _errors(read, rows, own_errors)
    result = tension(
        read.log_mstar[rows],
        read.z[rows],
        area_arcmin2=area,
        z_edges=edges,
        err_lo=err_lo,
        err_hi=err_hi,
        gsmf=saved or gsmf,
        sigma_shmr=sigma_shmr,
        sigma_ran=_kernel(kernel, sigma_ran),
        halo_fit=halo_fit,
        draws=draws,
        seed=seed,
        sensitivity=sensitivity,
    )
    result.galaxies.add_column(rows + 1, 0, "row")
    for name in [name for name in read.table.colnames if name.lower() in ("id", "name")][:1]:
        result.galaxies.add_column(read.table[name][rows], 1, "id")

    stated = {"catalog": catalog.name, "read_as": read.settings, "area_arcmin2": area, "where": where or []}
    stated |= {"gsmf": gsmf, "sigma_shmr": sigma_shmr, "sigma_ran": sigma_ran, "kernel": kernel}
    stated |= {"halo_fit": halo_fit, "z_edges": np.union1d(result.curves["z_min"], result.curves["z_max"])}
    stated |= {"draws": draws, "seed": seed} if saved else {}
    stated |= {"sensitivity": [dict(row) for row in result.sensitivity], "version": __version__}
    for table, path in ((result.galaxies, output), (result.sample, summary)):
        if path:
            table.meta.update(stated, notes=result.notes)
            write_table(table, path)
            say(f"wrote {len(table)} rows to {path}")
    if plot:
        from diffgal.plots.tension import plot_tension

        draw(plot_tension(result, f"{catalog.name}: {area:g} arcmin², against {Path(gsmf).name}"), plot)
    _report(result, gsmf)


def _chosen_rows(
    read: "Catalog", name: str, where: list[str], edges: np.ndarray | None, log_mstar_min: float
) -> np.ndarray:
    from diffgal.extremes.tension import MAX_GALAXIES
    from diffgal.populations.slices import slice_index

    kept = np.ones(len(read), bool)
    cuts = {
        "have no usable redshift or mass": read.valid,
        "fail --where": read.passing(where),
        "are outside --z-edges": kept.copy() if edges is None else slice_index(read.z, edges) >= 0,
        "are below --log-mstar-min": read.log_mstar >= log_mstar_min,
    }
    for reason, passed in cuts.items():
        if (dropped := np.flatnonzero(kept & ~passed) + 1).size:
            listed = ", ".join(map(str, dropped[:8])) + (", ..." if len(dropped) > 8 else "")
            note(f"{len(dropped)} of {len(read)} rows {reason}: {listed}")
        kept &= passed
    if not kept.any():
        raise InputError(f"{name} has no galaxy left to test")
    if kept.sum() > MAX_GALAXIES:
        enough = np.sort(read.log_mstar[kept])[-MAX_GALAXIES - 1] + 0.01
        raise InputError(
            f"{kept.sum()} galaxies are over the limit of {MAX_GALAXIES}; keep the massive ones, with "
            f"--log-mstar-min {enough:.2f}, or the distant ones, with --z-edges"
        )
    return np.flatnonzero(kept)


def _errors(read: "Catalog", rows: np.ndarray, own: bool) -> np.ndarray:
    errors = np.array([read.log_mstar_err_lo[rows], read.log_mstar_err_hi[rows]])
    # An error of zero is a way to write none.
    quoted = own & (errors.sum(axis=0) > 0)
    columns = read.settings.get("interval_columns") or read.settings.get("error_columns") or ()
    sources = [f"{' and '.join(dict.fromkeys(columns))} for {quoted.sum()} galaxies"] if quoted.any() else []
    sources += [] if quoted.all() else [f"σ_ran for {np.sum(~quoted)} galaxies"]
    note(f"true masses use {', and '.join(sources)}; the expected numbers use σ_ran")
    return np.where(quoted, errors, np.nan)


def _kernel(name: str | None, width: float | None) -> Any:
    from diffgal.scatter import Gaussian, GaussianLorentzian, StudentT
    from diffgal.scatter.scatters import KERNELS

    if name is None or width is None:
        return name or width
    if not 0 < width <= 1.5:
        raise InputError(f"--sigma-ran {width:g} must be above 0 and at most 1.5 dex, with --kernel")
    shapes = {"gaussian": Gaussian, "student-t": StudentT, "gaussian-lorentzian": GaussianLorentzian}
    return shapes[known_name(name, KERNELS, "kernel")](width)


def _report(result: "Tension", gsmf: str) -> None:
    galaxies, rarest = result.galaxies, result.sensitivity[0]
    shown = galaxies[np.argsort(galaxies["p_survey"], kind="stable")[:_SHOWN]]
    print(f"# The {len(shown)} rarest of {len(galaxies)} galaxies; masses in log10 Msun, Chabrier.")
    print(
        "# expected, probability: at least this massive, in its slice. n_sigma: as rare, in the whole survey."
    )
    print("# _ceiling: if every halo turned all its baryons into stars, and the masses had the same errors.")
    _print(shown, _GALAXY_COLUMNS.split())
    print("\n# Each slice's galaxies from the most massive down; log_rho is in log10 Msun Mpc^-3.")
    _print(result.sample[result.sample["count"] <= 5], _SAMPLE_COLUMNS.split())
    print(
        "\n# The rarest galaxy, the least likely count and the highest efficiency, under other assumptions."
    )
    _print(result.sensitivity, result.sensitivity.colnames)

    for line in result.notes:
        note(line)
    for column, what in (("extrapolated", gsmf), ("extrapolated_ceiling", "the halo mass function")):
        if count := galaxies[column].sum():
            note(f"{what} is extrapolated for {count} of the galaxies")
    if count := np.isnan(galaxies["log_mstar_true"]).sum():
        note(f"{count} galaxies have no true mass, since with errors so wide they could be any dwarf")
    conclusions = [
        f"Rare for {gsmf}? {_answer(rarest['p_survey'], rarest['n_sigma'])}",
        f"Beyond what the haloes allow? {_answer(rarest['p_survey_ceiling'], rarest['n_sigma_ceiling'])}",
        f"Too many? The least likely of {len(galaxies)} counts has a chance of {rarest['p_count']:.2g}, and "
        f"of {rarest['p_count_ceiling']:.2g} at the ceiling.",
        "A function fitted to such galaxies can't show that they are ordinary. The ceiling needs no fit.",
    ]
    if len(set(result.sensitivity["verdict"])) > 1:
        conclusions.append("The verdict changes with the assumptions: see the last table.")
    print("", *(f"# {printable(line)}" for line in conclusions), sep="\n")


def _answer(probability: float, n_sigma: float) -> str:
    word = "Undefined" if np.isnan(n_sigma) else "Yes" if n_sigma > 3 else "Not at 3σ"
    return f"{word}: the chance of a galaxy as extreme is {probability:.2g} ({n_sigma:.1f}σ)."


def _print(table: "Table", names: list[str]) -> None:
    columns = []
    for name in (name for name in names if name in table.colnames):
        fixed = name.startswith(("log_", "z", "n_sigma"))
        style = "" if table[name].dtype.kind != "f" or name == "id" else ".2f" if fixed else ".3g"
        columns.append([name, *("_".join(format(cell, style).split()) for cell in table[name].tolist())])
    print(*aligned(zip(*columns, strict=True), left=0), sep="\n")
