"""Measured stellar mass functions, a panel for each range of redshift."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffgal.measurements import POPULATIONS, Measurements
from diffgal.plots.style import COLOURS, LOG_MSTAR, LOG_PHI, paper_style, plain_text

_EDGES = (0, 0.2, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 10, np.inf)
_MARKERS = "osD^<>ph*"
_FILLS = dict(zip(POPULATIONS, ("full", "none", "left"), strict=True))


def _style(survey_index: int, population: str) -> dict:
    return {
        "color": COLOURS[survey_index % len(COLOURS)],
        "marker": _MARKERS[survey_index % len(_MARKERS)],
        "fillstyle": _FILLS[population],
        "markersize": 3.5,
        "markeredgewidth": 0.6,
        "linestyle": "none",
    }


def _draw(axes: Axes, data: Measurements, style: dict, floor: float) -> None:
    points, limits = data[~data.upper_limit], data[data.upper_limit]
    # An interval that reaches zero runs off the bottom of the panel.
    below = np.minimum(points.log_phi_err_lo, points.log_phi - floor + 1)
    axes.errorbar(points.log_mstar, points.log_phi, [below, points.log_phi_err_hi], elinewidth=0.6, **style)
    if len(limits):
        axes.errorbar(limits.log_mstar, limits.log_phi, 0.4, uplims=True, elinewidth=0.6, capsize=2, **style)


def plot_measurements(data: Measurements) -> Figure:
    """Each bin, in the panel that holds the middle of its shell. Arrows are upper limits."""
    middle = (data.z_min + data.z_max) / 2
    panels = [data[(middle >= low) & (middle < high)] for low, high in pairwise(_EDGES)]
    panels = [panel for panel in panels if len(panel)]
    surveys = np.unique(data.survey).tolist()
    populations = [name for name in POPULATIONS if name in data.population]
    columns = min(len(panels), 3 if len(panels) in (5, 6, 9) else 4)
    rows = -(-len(panels) // columns)
    floor = data.log_phi.min() - 0.7
    with paper_style():
        figure = Figure(figsize=(max(2.5 * columns, 4) + 2, max(2.2 * rows, 3) + 0.5))
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
        for axes, panel in zip(grid, panels, strict=False):
            for survey, population in sorted(set(zip(panel.survey, panel.population, strict=True))):
                members = panel[(panel.survey == survey) & (panel.population == population)]
                _draw(axes, members, _style(surveys.index(survey), population), floor)
            low, high = panel.z_min.min(), panel.z_max.max()
            label = f"$z = {low:g}$" if low == high else f"${low:g} < z < {high:g}$"
            axes.text(0.95, 0.94, label, transform=axes.transAxes, ha="right", va="top")
        for index in range(len(panels), len(grid)):
            grid[index].set_visible(False)
            grid[index - columns].tick_params(labelbottom=True)
        grid[0].set_ylim(floor, data.log_phi.max() + 0.7)
        figure.supxlabel(LOG_MSTAR)
        figure.supylabel(LOG_PHI)
        entries = [(plain_text(name), _style(index, "all")) for index, name in enumerate(surveys)]
        if populations != ["all"]:
            entries += [(name.replace("_", "-"), _style(0, name) | {"color": "0.4"}) for name in populations]
        handles = [Line2D([], [], **style) for _, style in entries]
        figure.legend(handles, [name for name, _ in entries], loc="outside right upper", markerscale=1.7)
    return figure
