"""A population's window of mass, over the catalogue that it selects from."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from diffgal.plots.style import COLOURS, LOG_MSTAR, REDSHIFT, paper_style, plain_text
from diffgal.populations.select import CatalogSelection


def plot_selection(
    selection: CatalogSelection, z_range: tuple[float, float], log_limits: np.ndarray | None = None
) -> Figure:
    """The galaxies, or a random 20,000 of them, with the population's median and central 68%."""
    z, log_mstar, _ = selection.plotted
    grid = np.linspace(*z_range, 150)
    low, median, high = selection.window(grid)
    inside = (log_mstar >= np.interp(z, grid, low)) & (log_mstar <= np.interp(z, grid, high))
    log_mstar0, z0 = float(selection.target.log_mstar0), float(selection.target.z0)

    with paper_style():
        figure = Figure(figsize=(6.4, 4.2))
        axes = figure.subplots()
        dots: dict[str, Any] = {"s": 3 if len(z) > 500 else 12, "linewidths": 0, "rasterized": True}
        shown = selection.flagged["ok"]
        label = f"{shown:,} galaxies" if shown == len(z) else f"{len(z):,} of {shown:,} galaxies"
        axes.scatter(z[~inside], log_mstar[~inside], color="0.65", label=label, **dots)
        axes.scatter(z[inside], log_mstar[inside], color=COLOURS[0], **dots)
        axes.fill_between(grid, low, high, color=COLOURS[5], alpha=0.25, linewidth=0, label="central 68%")
        axes.plot(grid, median, color=COLOURS[6], linewidth=1.2, label="median")
        if log_limits is not None:
            style: dict[str, Any] = {"color": COLOURS[1], "linestyle": "--", "label": "completeness limit"}
            axes.stairs(log_limits, selection.z_edges, baseline=None, **style)
        title = rf"from $10^{{{log_mstar0:g}}}\,\mathrm{{M}}_\odot$ at $z = {z0:g}$"
        axes.set(xlabel=REDSHIFT, ylabel=LOG_MSTAR, xlim=z_range)
        axes.set_title(f"{plain_text(selection.where)}: {title}", fontsize=10)
        figure.legend(loc="outside lower center", ncols=4, markerscale=2)
    return figure
