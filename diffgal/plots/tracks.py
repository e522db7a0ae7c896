"""Stellar mass against redshift, a line a track."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from diffgal.plots.style import COLOURS, LOG_MSTAR, REDSHIFT, paper_style
from diffgal.tracks.grids.rows import TrackRows, quantile_name

_MAX_LEGEND = 12
_GREY = "0.35"


def plot_tracks(rows: TrackRows) -> Figure:
    """One model's tracks are coloured by mass, and several models' by model. Flag is dashed."""
    order = np.argsort(rows.columns["z"][: rows.redshifts])
    tracks = {name: values.reshape(-1, rows.redshifts)[:, order] for name, values in rows.columns.items()}
    labels = [_model_label(rows, tracks, index) for index in range(len(tracks["z"]))]
    by_mass = len(set(labels)) == 1
    kinds = " or ".join(dict.fromkeys(tracks["kind"][:, 0]))
    title = labels[0] if by_mass else None
    if by_mass:
        title = f"{labels[0]}\n" + rf"$\log_{{10}} M_*$ at $z = {rows.settings['z0']:g}$"
        labels = [f"{mass:g}" for mass in tracks["log_mstar0"][:, 0]]
    names = list(dict.fromkeys(labels))
    many = len(names) > len(COLOURS)
    colours = dict(
        zip(
            names,
            mpl.colormaps["viridis"](np.linspace(0, 0.9, len(names))) if many else COLOURS,
            strict=False,
        )
    )
    # The innermost pair of quantiles.
    below, above = (
        [level for level in sorted(rows.levels) if (level < 0.5) == side and level != 0.5]
        for side in (True, False)
    )
    band = (below[-1], above[0]) if below and above else None

    with paper_style():
        merging = "survival" in tracks and bool((tracks["survival"] < 1).any())
        figure = Figure(figsize=(6.0, 5.4 if merging else 4.4))
        panels = figure.subplots(1 + merging, sharex=True, squeeze=False, height_ratios=[4, 1][: 1 + merging])
        axes, below_axes = panels[0, 0], panels[-1, 0]
        for index, label in enumerate(labels):
            z, mass, outside = (tracks[name][index] for name in ("z", "log_mstar", "extrapolated"))
            draw_track(axes, z, mass, outside, color=colours[label])
            if "log_mstar_lo" in tracks and "log_mstar_hi" in tracks:
                edges = (tracks[name][index] for name in ("log_mstar_lo", "log_mstar_hi"))
                axes.fill_between(z, *edges, color=colours[label], alpha=0.12, linewidth=0)
            if merging:
                below_axes.plot(
                    z, tracks["survival"][index], color=colours[label], marker="o" if len(z) == 1 else None
                )
            if band:
                edges = (tracks[quantile_name(level)][index] for level in band)
                axes.fill_between(z, *edges, color=colours[label], alpha=0.2, linewidth=0)
        listed = names[:: -(-len(names) // _MAX_LEGEND)]
        keys: list[Line2D | Patch] = [
            Line2D([], [], color=colours[name], label=name) for name in listed[:: -1 if by_mass else 1]
        ]
        if tracks["extrapolated"].any():
            keys.append(Line2D([], [], color=_GREY, linestyle="--", label="extrapolated"))
        if "log_mstar_lo" in tracks:
            keys.append(Patch(color=_GREY, alpha=0.12, linewidth=0, label="68% of galaxies"))
        if band:
            keys.append(
                Patch(color=_GREY, alpha=0.2, linewidth=0, label=f"{100 * (band[1] - band[0]):g}% of draws")
            )
        axes.legend(handles=keys, title=title, title_fontsize=8.5, loc="best", ncols=2 if by_mass else 1)
        axes.set(ylabel=f"{LOG_MSTAR} ({kinds})")
        below_axes.set(xlabel=REDSHIFT, **({"ylabel": "Survival", "ylim": (0, 1.05)} if merging else {}))
        axes.margins(x=0 if rows.redshifts > 1 else 0.05)
    return figure


def draw_track(axes: Axes, z: np.ndarray, values: np.ndarray, extrapolated: np.ndarray, **style: Any) -> None:
    """A line over rising z, solid where it is calibrated and dashed where it is extrapolated."""
    inside = np.where(extrapolated, np.nan, values)
    # The dashes reach to the neighbouring points, or there would be a gap.
    joined = np.convolve(extrapolated, np.ones(3))[1:-1] > 0
    axes.plot(z, inside, marker="o" if len(z) == 1 else None, **style)
    axes.plot(
        z, np.where(joined, values, np.nan), linestyle="--", marker="x" if len(z) == 1 else None, **style
    )


def _model_label(rows: TrackRows, tracks: dict[str, np.ndarray], index: int) -> str:
    swept = [
        f"{name} = {tracks[name][index, 0]:g}" for name in rows.swept if not np.isnan(tracks[name][index, 0])
    ]
    link = f"{tracks['link'][index, 0]} link"
    return ", ".join(
        [f"{link} ({tracks['kind'][index, 0]})", *swept] if "links" in rows.settings else swept or [link]
    )
