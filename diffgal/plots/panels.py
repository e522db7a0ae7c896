"""What the figures of measured bins share: panels by redshift, a marker for each survey, and the legend."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions.base import POPULATIONS
from diffgal.plots.style import COLOURS, plain_text

_EDGES = (0, 0.2, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 10, np.inf)
_MARKERS = "osD^<>ph*"
_FILLS = dict(zip(POPULATIONS, ("full", "none", "left"), strict=True))


def panel_rows(data: Measurements) -> list[np.ndarray]:
    """For each range of redshift that has any, the bins whose shell has its middle there."""
    middle = (data.z_min + data.z_max) / 2
    return [rows for low, high in pairwise(_EDGES) if (rows := (middle >= low) & (middle < high)).any()]


def panel_grid(panels: int) -> tuple[int, int]:
    """The lines and columns that hold this many."""
    columns = min(panels, 3 if panels in (5, 6, 9) else 4)
    return -(-panels // columns), columns


def _style(survey_index: int, population: str) -> dict:
    return {
        "color": COLOURS[survey_index % len(COLOURS)],
        "marker": _MARKERS[survey_index % len(_MARKERS)],
        "fillstyle": _FILLS[population],
        "markersize": 3.5,
        "markeredgewidth": 0.6,
        "linestyle": "none",
    }


def draw_bins(axes: Axes, data: Measurements, surveys: list[str], floor: float, **changes: float) -> None:
    """Points with their errors, and arrows for upper limits. `floor` is the bottom of the panel."""
    for survey, population in sorted(set(zip(data.survey, data.population, strict=True))):
        members = data[(data.survey == survey) & (data.population == population)]
        points, limits = members[~members.upper_limit], members[members.upper_limit]
        style: dict = _style(surveys.index(survey), population) | {"elinewidth": 0.6, **changes}
        # An interval that reaches zero runs off the bottom of the panel.
        below = np.minimum(points.log_phi_err_lo, points.log_phi - floor + 1)
        axes.errorbar(points.log_mstar, points.log_phi, [below, points.log_phi_err_hi], **style)
        if len(limits):
            axes.errorbar(limits.log_mstar, limits.log_phi, 0.4, uplims=True, capsize=2, **style)


def add_legend(figure: Figure, surveys: list[str], populations: list[str], *others: tuple[str, dict]) -> None:
    """Beside the panels: the surveys, the populations, and any other labels with their lines' styles."""
    entries = [(plain_text(name), _style(index, "all")) for index, name in enumerate(surveys)]
    entries += [(name.replace("_", "-"), _style(0, name) | {"color": "0.4"}) for name in populations]
    entries += others
    handles = [Line2D([], [], **style) for _, style in entries]
    figure.legend(handles, [name for name, _ in entries], loc="outside right upper", markerscale=1.7)
