"""A population's window of mass, over the catalogue that it selects from."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from diffgal.plots.style import COLOURS, LOG_MSTAR, REDSHIFT, paper_style, plain_text
from diffgal.populations.membership import Target
from diffgal.populations.select import Selection
from diffgal.populations.slice_summary import QUANTILES, population_cdf


def _window(target: Target, z: np.ndarray) -> np.ndarray:
    """The population's 16th, 50th and 84th percentiles of log10 mass, of shape (3, len(z))."""
    log_m = np.linspace(3.0, 13.0, 400)
    ends = np.full((len(z), 3), np.nan)
    for row, cdf in enumerate(population_cdf(target, log_m, z[:, None])):
        if (known := ~np.isnan(cdf)).any():
            ends[row] = np.interp(list(QUANTILES.values()), cdf[known], log_m[known], np.nan, np.nan)
    return ends.T


def plot_selection(selection: Selection) -> Figure:
    """The weighed galaxies, or a random 20,000 of them, with the population's median and central 68%."""
    (z, log_mstar), slices, meta = selection.sample, selection.slices, selection.slices.meta
    low_z, high_z = slices["z_min"][0], slices["z_max"][-1]
    # A snapshot's slice has next to no width.
    margin = max(0.05 - (high_z - low_z) / 2, 0)
    grid = np.linspace(max(low_z - margin, 0), high_z + margin, 150)
    low, median, high = _window(selection.target, grid)
    inside = (log_mstar >= np.interp(z, grid, low)) & (log_mstar <= np.interp(z, grid, high))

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
        if "log_mstar_limit" in slices.colnames:
            limit, start, end = (np.asarray(slices[name]) for name in ("log_mstar_limit", "z_min", "z_max"))
            axes.hlines(limit, start, end, color=COLOURS[1], linestyle="--", label="completeness limit")
        title = rf"from $10^{{{meta['log_mstar0']:g}}}\,\mathrm{{M}}_\odot$ at $z = {meta['z0']:g}$"
        mark = "" if meta.get("converged", True) else " (model not converged)"
        axes.set(xlabel=REDSHIFT, ylabel=LOG_MSTAR, xlim=grid[[0, -1]])
        axes.set_title(f"{plain_text(meta['catalog'])}: {title}{mark}", fontsize=10)
        figure.legend(loc="outside lower center", ncols=4, markerscale=2)
    return figure
