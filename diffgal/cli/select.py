"""`diffgal select`: find a galaxy's progenitors or descendants in a catalogue."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from diffgal import __version__
from diffgal.cli import catalog_options as reading
from diffgal.cli.common import PlotOption, draw, note, option, say
from diffgal.cli.number_lists import check_log_masses, number_list
from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES
from diffgal.progress import progress_bar
from diffgal.text import aligned, printable

if TYPE_CHECKING:
    from astropy.table import Table

    from diffgal.populations.membership import Target
    from diffgal.populations.select import CatalogSelection

_DEFAULT_EDGES = (0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12, 15)
_MAX_SLICES = 200
_MOSTLY = 0.7
# A factor beyond any cosmic variance.
_IMPLAUSIBLE = 10


def command(
    catalog: reading.Catalog,
    log_mstar: Annotated[float, option("MASS", "log10 Msun of the galaxies at z0, such as 10.7.")],
    z0: Annotated[float, option("Z", "Their redshift; rows at lower z are weighed as descendants.")] = 0.0,
    area_arcmin2: reading.AreaArcmin2 = None,
    area_deg2: reading.AreaDeg2 = None,
    volume: Annotated[str | None, option("LIST", "Instead, comoving Mpc^3: one for each slice.")] = None,
    volume_column: Annotated[str | None, option("NAME", "Instead, each row's volume in its slice.")] = None,
    z_edges: Annotated[str | None, option("LIST", "Edges of the slices: a,b,c or start:stop:count.")] = None,
    where: reading.Where = None,
    properties: Annotated[str | None, option("NAMES", "Columns to summarise by slice: a,b,c.")] = None,
    completeness: Annotated[str | None, option("LIST", "Limit in log10 Msun: one, or one a slice.")] = None,
    gsmf: Annotated[str, option("NAME|FILE", "The stellar mass function.")] = "rp25-observed",
    link: Annotated[str, option("NAME", "halo, illustris, millennium, slope or constant.")] = "halo",
    sigma_ran: Annotated[
        float | None, option("DEX", "Error of the masses; by default the fit's, or RP25's.")
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Write every row: .ecsv, .csv, .fits, .h5, .parquet.", "--output", "-o")
    ] = None,
    summary: Annotated[Path | None, option("FILE", "Write the slices too: .ecsv, .csv or .fits.")] = None,
    plot: PlotOption = None,
    z_column: reading.Column = None,
    mass_column: reading.Column = None,
    mass_scale: reading.MassScale = None,
    imf: reading.Imf = None,
    h: reading.Hubble = None,
    omega_m: reading.OmegaM = None,
    part: reading.Part = None,
) -> None:
    """Weigh each galaxy in a catalogue as a progenitor or descendant, and summarise them by redshift."""
    from diffgal.io.catalogs import iter_catalog
    from diffgal.io.formats.whole_tables import write_table
    from diffgal.io.row_filter import parse_conditions
    from diffgal.io.table_stream import table_writer
    from diffgal.model import load_result, names_a_file
    from diffgal.populations.select import CatalogSelection

    reading.check_outputs(catalog, output, CATALOG_SUFFIXES, summary, plot)
    if sum(given is not None for given in (area_arcmin2, area_deg2, volume, volume_column)) != 1:
        raise InputError("give exactly one of --area-arcmin2, --area-deg2, --volume and --volume-column")
    area = area_arcmin2 if area_deg2 is None else 3600 * area_deg2
    saved = load_result(gsmf) if names_a_file(gsmf) else None
    cosmo = saved.cosmo if saved else None
    edges, volumes = _slices(z_edges, area, volume, cosmo)
    if hasattr(saved, "model_draws"):
        saved.model.require_redshifts(z0, edges)
    limits = None if completeness is None else _limits(completeness, edges)
    names = [name.strip() for name in properties.split(",")] if properties else []
    target = _target(log_mstar, z0, gsmf, saved, link, sigma_ran)
    selection = CatalogSelection(target, edges, volumes, parse_conditions(where or ()), names, catalog.name)
    chunks = iter_catalog(
        catalog,
        part=reading.part_of(part),
        z_column=z_column,
        mass_column=mass_column,
        mass_scale=mass_scale,
        imf=imf,
        h=h,
        omega_m=omega_m,
        volume_column=volume_column,
        cosmo=cosmo,
    )
    stated = {"catalog": catalog.name, "log_mstar0": log_mstar, "z0": z0, "gsmf": gsmf, "link": link}
    stated |= {
        "kind": "observed",
        "sigma_ran": (gsmf if saved else "RP25") if sigma_ran is None else sigma_ran,
    }
    stated |= {"area_arcmin2": area, "z_edges": edges.tolist(), "where": where or [], "version": __version__}

    with (
        progress_bar("rows", None, None) as show,
        table_writer(output) if output else contextlib.nullcontext() as writer,
    ):
        for chunk in chunks:
            for line in chunk.notes:
                note(line)
            rows = selection.add(chunk)
            stated["read_as"] = chunk.settings
            if writer:
                writer.write(rows)
                writer.meta["diffgal_select"] = stated
            show(selection.flagged.total(), None, "rows")
    slices = selection.summary(limits)
    if z_edges is None and (filled := np.flatnonzero(slices["galaxies"])).size:
        slices = slices[filled[0] : filled[-1] + 1]
    slices.meta.update(stated)

    _report(selection, slices)
    print(
        f"# Observed masses in log10 Msun, Chabrier; {printable(gsmf)}, {link} link.",
        *_lines(slices),
        sep="\n",
    )
    if output:
        say(f"wrote {selection.flagged.total()} rows to {output}")
    if summary:
        write_table(slices, summary)
        say(f"wrote {len(slices)} slices to {summary}")
    if plot:
        from diffgal.plots.selection import plot_selection

        draw(plot_selection(selection, (slices["z_min"][0], slices["z_max"][-1]), limits), plot)


def _slices(
    z_edges: str | None, area: float | None, volume: str | None, cosmo: Cosmology | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The slices' edges and volumes. One volume with no edges is that of the whole catalogue."""
    from diffgal.populations.slices import slice_index, slice_volumes

    default = _DEFAULT_EDGES if area is not None else (_DEFAULT_EDGES[0], _DEFAULT_EDGES[-1])
    edges = (
        np.array(default, float) if z_edges is None else number_list(z_edges, "--z-edges", _MAX_SLICES + 1)
    )
    slice_index(0.0, edges)
    if area is not None:
        return edges, slice_volumes(edges[:-1], edges, area, cosmo)
    if volume is None:
        return edges, None
    volumes = number_list(volume, "--volume", _MAX_SLICES)
    if len(volumes) != len(edges) - 1 or (volumes <= 0).any():
        raise InputError(
            f"--volume needs {len(edges) - 1} positive numbers, one for each slice of --z-edges; for a light "
            "cone, --area-arcmin2 finds them"
        )
    return edges, volumes


def _limits(completeness: str, edges: np.ndarray) -> np.ndarray:
    limits = number_list(completeness, "--completeness", _MAX_SLICES)
    if len(limits) not in (1, len(edges) - 1) or not ((limits >= 3) & (limits <= 13)).all():
        raise InputError(
            f"--completeness takes log10 Msun, such as 9.5: one value, or {len(edges) - 1}, one for each "
            "slice of --z-edges"
        )
    return np.broadcast_to(limits, len(edges) - 1)


def _target(log_mstar: float, z0: float, gsmf: str, saved: Any, link: str, sigma_ran: Any) -> "Target":
    """A catalogue's masses are observed ones, so a function of true masses gets their errors first."""
    from diffgal.links import HaloLink, named_link
    from diffgal.links.halo import checked_scatter
    from diffgal.model import load_gsmf
    from diffgal.populations.membership import Target
    from diffgal.scatter import Scatter

    check_log_masses(np.array([log_mstar]), "--log-mstar", 3, 13)
    function, rule = saved.gsmf if saved else load_gsmf(gsmf), named_link(link)
    if saved and not saved.converged:
        note(f"{gsmf} did not converge, so these weights can't be trusted")
    if saved and isinstance(rule, HaloLink):
        rule = HaloLink(saved.cosmo, function, saved.scatter.sigma_shmr)
    if function.kind != "observed":
        note(f"{gsmf} is of {function.kind} masses, so it is convolved to observed ones")
        # A fit is only right together with the scatter that it was fitted with.
        scatter = saved.scatter if saved else Scatter()
        if sigma_ran is not None:
            scatter = Scatter(scatter.sigma_shmr, checked_scatter(sigma_ran, "--sigma-ran"))
        function, sigma_ran = scatter.apply(function), scatter.ran
    target = Target(log_mstar, z0, function, rule, sigma_ran=sigma_ran)
    log_n0 = float(target.model.gsmf.log_n(log_mstar, z0))
    if not np.isfinite(log_n0) or np.isnan(rule.survival(log_n0, z0, z0)):
        raise InputError(
            f"--log-mstar {log_mstar:g} at --z0 {z0:g} has log n = {log_n0:.2f}, and the {link} link covers "
            f"{rule.domain}; change them, or --link"
        )
    return target


def _report(selection: "CatalogSelection", slices: "Table") -> None:
    flagged = selection.flagged
    others = ", ".join(f"{count} {flag}" for flag, count in flagged.items() if count and flag != "ok")
    say(f"weighed {flagged['ok']} of {flagged.total()} rows" + (f"; {others}" if others else ""))
    if flagged["outside model"]:
        note(f"this link covers {selection.target.model.link.domain}, wherever there is any spread")
    partial = slices[(slices["galaxies"] > 0) & (slices["sum_probability"] < _MOSTLY)]
    if len(partial):
        starts = ", ".join(f"{z:g}" for z in partial["z_min"][:12]) + (", ..." if len(partial) > 12 else "")
        note(
            f"the slices from z = {starts} hold under {_MOSTLY:.0%} of the population "
            "(sum_probability), and their weighted properties describe that part alone"
        )
    fullest = slices["sum_probability"].max(initial=0) if flagged["ok"] else 1
    if not 1 / _IMPLAUSIBLE < fullest < _IMPLAUSIBLE:
        say(
            f"warning: the fullest slice has a sum_probability of {fullest:.3g}, where a complete one has "
            "about 1; check the area or volume, and its unit"
        )
    if (slices["extrapolated_share"] > 0.05).any():
        note("extrapolated_share is the share of the probability outside a calibrated range")


def _lines(slices: "Table") -> list[str]:
    """Aligned text that can be read back."""
    styles = {"z_min": "g", "z_max": "g", "galaxies": "d", "in_window": "d", "effective": ".1f"}
    shown = []
    for name, column in slices.columns.items():
        style = styles.get(
            name,
            ".3f" if name.startswith(("log_mstar_", "sum_prob", "share_below", "extrapolated_")) else ".4g",
        )
        shown.append(["_".join(name.split()), *(format(value, style) for value in column.tolist())])
    return aligned(zip(*shown, strict=True), left=0)
