"""`diffgal select`: find a galaxy's progenitors or descendants in a catalogue."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from diffgal.cli import catalog_options as reading
from diffgal.cli.common import PlotOption, check_plot, draw, note, option, say, wrote
from diffgal.cli.number_lists import check_log_masses, number_list
from diffgal.populations.slices import MAX_SLICES
from diffgal.text import aligned, printable

if TYPE_CHECKING:
    from astropy.table import Table


@reading.with_options_but_errors
def command(
    catalog: reading.Catalog,
    log_mstar: Annotated[float, option("MASS", "Observed log10 Msun of the galaxies at z0, such as 10.7.")],
    z0: Annotated[float, option("Z", "Their redshift; rows at lower z are weighed as descendants.")] = 0.0,
    area_arcmin2: reading.AreaArcmin2 = None,
    area_deg2: reading.AreaDeg2 = None,
    volume: Annotated[
        str | None, option("LIST", "Instead, comoving Mpc^3: each slice's, or the total.")
    ] = None,
    volume_column: Annotated[str | None, option("NAME", "Instead, each row's volume in its slice.")] = None,
    z_edges: Annotated[
        str | None, option("LIST", "Slices: a,b,c or start:stop:count; by default those that the rows fill.")
    ] = None,
    where: reading.Where = None,
    properties: Annotated[str | None, option("NAMES", "Columns to summarise by slice: a,b,c.")] = None,
    completeness: Annotated[
        str | None, option("LIST", "Cut at this log10 Msun: one, or one a slice.")
    ] = None,
    model: Annotated[
        str | None, option("NAME|FILE", "default, rp25, a mass function, a fit or a posterior.")
    ] = None,
    gsmf: Annotated[
        str | None, option("NAME|FILE", "A stellar mass function in place of the model's.")
    ] = None,
    link: Annotated[str, option("NAME", "halo, illustris, millennium, slope or constant.")] = "halo",
    sigma_ran: Annotated[float | None, option("DEX", "Error of the masses; by default the model's.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on although the counts are implausible.")
    ] = False,
    output: Annotated[
        Path | None, option("FILE", "Write every row: .ecsv, .csv, .fits, .h5, .parquet.", "--output", "-o")
    ] = None,
    summary: Annotated[Path | None, option("FILE", "Write the slices too: .ecsv, .csv or .fits.")] = None,
    plot: PlotOption = None,
    **options: Any,
) -> None:
    """Weigh each galaxy in a catalogue as a progenitor or descendant, and summarise them by redshift."""
    from diffgal.populations.select import select

    check_plot(plot)
    check_log_masses(np.array([log_mstar]), "--log-mstar", 3, 13)
    for name, text in {"volume": volume, "z_edges": z_edges, "completeness": completeness}.items():
        if text is not None:
            options[name] = number_list(text, f"--{name.replace('_', '-')}", MAX_SLICES + 1)
    result = select(
        catalog,
        log_mstar,
        z0,
        area_arcmin2=area_arcmin2,
        area_deg2=area_deg2,
        volume_column=volume_column,
        where=where,
        properties=properties,
        model=model,
        gsmf=gsmf,
        link=link,
        sigma_ran=sigma_ran,
        force=force,
        output=output,
        summary=summary,
        keep_rows=False,
        **options,
    )
    rows = sum(result.flagged.values())
    others = ", ".join(f"{count} {flag}" for flag, count in result.flagged.items() if flag != "ok")
    say(f"weighed {result.flagged['ok']} of {rows} rows" + (f"; {others}" if others else ""))
    for line in result.notes:
        note(line)
    if output:
        wrote(f"wrote {rows} rows to {output}")
    if summary:
        wrote(f"wrote {len(result.slices)} slices to {summary}")
    if plot:
        from diffgal.plots.selection import plot_selection

        draw(plot_selection(result), plot)
    print(*_lines(result.slices), sep="\n")


def _lines(slices: "Table") -> list[str]:
    """Aligned text that can be read back."""
    styles = {"z_min": "g", "z_max": "g", "galaxies": "d", "in_window": "d", "effective": ".1f"}
    shown = []
    for name, column in slices.columns.items():
        fixed = name.startswith(("log_mstar_", "sum_prob", "share_below", "extrapolated_"))
        style = styles.get(name, ".3f" if fixed else ".4g")
        shown.append(["_".join(name.split()), *(format(value, style) for value in column.tolist())])
    model = printable(slices.meta["model"]) + (
        "" if slices.meta.get("converged", True) else " (not converged)"
    )
    title = f"# Observed masses in log10 Msun, Chabrier; model {model}, {slices.meta['link']} link."
    return [title, *aligned(zip(*shown, strict=True), left=0)]
