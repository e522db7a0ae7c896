"""Measured stellar mass functions, a panel for each range of redshift."""

import numpy as np
from matplotlib.figure import Figure

from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions.base import POPULATIONS
from diffgal.plots.panels import add_legend, draw_bins, panel_grid, panel_rows
from diffgal.plots.style import LOG_MSTAR, LOG_PHI, paper_style


def plot_measurements(data: Measurements) -> Figure:
    """Each bin, in the panel that holds the middle of its shell. Arrows are upper limits."""
    panels = [data[rows] for rows in panel_rows(data)]
    surveys = np.unique(data.survey).tolist()
    populations = [name for name in POPULATIONS if name in data.population]
    rows, columns = panel_grid(len(panels))
    floor = data.log_phi.min() - 0.7
    with paper_style():
        figure = Figure(figsize=(max(2.5 * columns, 4) + 2, max(2.2 * rows, 3) + 0.5))
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
        for axes, panel in zip(grid, panels, strict=False):
            draw_bins(axes, panel, surveys, floor)
            low, high = panel.z_min.min(), panel.z_max.max()
            label = f"$z = {low:g}$" if low == high else f"${low:g} < z < {high:g}$"
            axes.text(0.95, 0.94, label, transform=axes.transAxes, ha="right", va="top")
        for index in range(len(panels), len(grid)):
            grid[index].set_visible(False)
            grid[index - columns].tick_params(labelbottom=True)
        grid[0].set_ylim(floor, data.log_phi.max() + 0.7)
        figure.supxlabel(LOG_MSTAR)
        figure.supylabel(LOG_PHI)
        add_legend(figure, surveys, [] if populations == ["all"] else populations)
    return figure
