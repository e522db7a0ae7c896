"""`diffgal table`: show measured mass functions as they were understood."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diffgal.cli import table_options as reading
from diffgal.cli.common import PlotOption, check_plot, draw, option, say, wrote
from diffgal.io.formats.atomic import check_output
from diffgal.io.formats.suffixes import TABLE_SUFFIXES
from diffgal.text import printable

if TYPE_CHECKING:
    from diffgal.io.measurements.bins import Measurements

_DECIMALS = {"z_min": "g", "z_max": "g", "count": "g", "volume": ".4g"}


@reading.with_options
def command(
    sources: reading.Sources = None,
    model: Annotated[
        str | None, option("NAME|FILE", "A model, fit or posterior whose cosmology to convert to.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write .ecsv, .csv or .fits.")
    ] = None,
    plot: PlotOption = None,
    **options: Any,
) -> None:
    """Show measured stellar mass functions as they were understood, in the model's IMF and cosmology."""
    from diffgal.io.measurements.tables import as_table
    from diffgal.io.table_stream import write_table

    if output:
        check_output(output, TABLE_SUFFIXES)
    check_plot(plot)
    data = reading.read_sources(sources, model=model, **options)
    for line in _summary(data):
        say(line)
    if output:
        write_table(as_table(data), output)
        wrote(f"wrote {len(data)} rows to {output}")
    else:
        print(*_lines(data), sep="\n")
    if plot:
        from diffgal.plots.measurements import plot_measurements

        draw(plot_measurements(data), plot)


def _summary(data: "Measurements") -> list[str]:
    lines = []
    for name, meta in data.surveys.items():
        rows = data[data.survey == name]
        published = ", ".join(f"{key} {meta[key]}" for key in ("imf", "h", "omega_m") if meta.get(key))
        line = f"{name}: {len(rows)} bins, z = {rows.z_min.min():g} to {rows.z_max.max():g}; from {published}"
        lines.append(line + (f"; {meta['citation']}" if meta.get("citation") else ""))
    return lines


def _lines(data: "Measurements") -> list[str]:
    """Aligned text that can be read back, without the optional columns that are empty."""
    import numpy as np

    shown = []
    for name, values in data.columns.items():
        if (name in ("count", "volume") and np.isnan(values).all()) or (
            name == "eddington_corrected" and not values.any()
        ):
            continue
        if values.dtype.kind == "f":
            cells = [format(value, _DECIMALS.get(name, ".4f")) for value in values.tolist()]
        else:
            cells = [_quoted(printable(str(value))) for value in values.tolist()]
        width = max(map(len, [name, *cells]))
        shown.append(
            [cell.ljust(width) if values.dtype.kind == "U" else cell.rjust(width) for cell in [name, *cells]]
        )
    cosmology = "".join(f", {key}: {value:g}" for key, value in (data.cosmology or {}).items())
    units = "# Masses are log10 Msun, densities log10 Mpc^-3 dex^-1, and widths and errors dex."
    return [f"# imf: Chabrier{cosmology}", units, *map("  ".join, zip(*shown, strict=True))]


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if set(text) & set(' "#') else text
