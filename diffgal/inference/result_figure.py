"""A fit against its data, a panel for each range of redshift, with residuals."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from matplotlib.figure import Figure

from diffgal.inference.likelihood.forward_model import ForwardModel
from diffgal.inference.result import Result
from diffgal.inference.simulation import join, survey_layout
from diffgal.mass_functions import MassFunction
from diffgal.mass_functions.base import POPULATIONS
from diffgal.numerics.compilation import compiled
from diffgal.plots.panels import add_legend, draw_bins, panel_grid, panel_rows
from diffgal.plots.style import LOG_MSTAR, LOG_PHI, paper_style
from diffgal.scatter import Scatter

_CURVES = {
    "all": {"color": "black", "linewidth": 1.1},
    "star_forming": {"color": "#0072B2", "linewidth": 0.9, "linestyle": "-."},
    "quiescent": {"color": "#D55E00", "linewidth": 0.9, "linestyle": "-."},
    "intrinsic": {"color": "0.45", "linewidth": 0.9, "linestyle": "--"},
}
_LABELS = {
    "all": "model, observed",
    "star_forming": "model, star-forming",
    "quiescent": "model, quiescent",
    "intrinsic": "model, intrinsic",
}
_RESIDUAL_RANGE = 0.8  # dex
_SHADES = ("0.9", "0.68")

Curves = Callable[[MassFunction, Scatter], dict[str, np.ndarray]]
"""From an intrinsic function and its scatter to the observed log φ of shape (z, masses), by population."""
Bands = Callable[[Curves, np.ndarray, np.ndarray], dict[str, np.ndarray]]
"""From those, the masses and the redshifts to two labelled ranges, the wider first; shapes (2, z, masses)."""

_on_lattice = compiled(ForwardModel.log_phi)


def _observed_curves(fit: Result, log_m: np.ndarray, z: np.ndarray) -> Curves:
    """By the likelihood's own forward model, which is quick enough to run for every draw."""
    split = hasattr(fit.gsmf, "quiescent")
    names = [name for name in POPULATIONS if name == "all" or (split and name in fit.data.population)]
    shells = list(zip(z, z, strict=True))
    points = join(*(survey_layout(shells, log_m, bin_width=0.0, population=name) for name in names))
    with jax.enable_x64():
        lattice = ForwardModel(points, fit.scatter, fit.cosmo)

    def curves(gsmf: MassFunction, scatter: Scatter) -> dict[str, np.ndarray]:
        with jax.enable_x64():
            log_phi = np.asarray(_on_lattice(lattice, gsmf, scatter))
        return dict(zip(names, log_phi.reshape(len(names), len(z), -1), strict=True))

    return curves


def plot_fit(fit: Result, bands: Bands | None = None) -> Figure:
    """Curves are at the stated redshift. Each residual is from its own bin's and survey's prediction."""
    data = fit.data
    # A residual past the strip is drawn at its edge.
    residuals = replace(data, log_phi=(data.log_phi - fit.predicted).clip(-_RESIDUAL_RANGE, _RESIDUAL_RANGE))
    panels = panel_rows(data)
    z = np.array([np.median(data.z_min[rows] + data.z_max[rows]) / 2 for rows in panels])
    log_m = np.linspace(data.log_mstar.min() - 0.3, data.log_mstar.max() + 0.3, 80)
    observed = _observed_curves(fit, log_m, z)
    curves = {"intrinsic": np.asarray(fit.gsmf.log_phi(log_m, z[:, None])), **observed(fit.gsmf, fit.scatter)}
    surveys = np.unique(data.survey).tolist()
    shaded = list(zip(bands(observed, log_m, z).items(), _SHADES, strict=True)) if bands else []
    (lines, columns), floor = panel_grid(len(panels)), data.log_phi.min() - 0.5

    with paper_style():
        figure = Figure(figsize=(max(2.7 * columns, 4.5) + 2.2, max(3.0 * lines, 4) + 0.4))
        grid = figure.subplots(
            2 * lines, columns, sharex=True, sharey="row", squeeze=False, height_ratios=[3, 1] * lines
        )
        tops, strips = grid[::2].ravel(), grid[1::2].ravel()
        for index, rows in enumerate(panels):
            top, strip = tops[index], strips[index]
            for axes, shown, bottom in ((top, data, floor), (strip, residuals, -_RESIDUAL_RANGE)):
                draw_bins(axes, shown[rows], surveys, bottom, markersize=2.8, alpha=0.8)
            for (_, edges), shade in shaded:
                top.fill_between(log_m, *edges[:, index], color=shade, linewidth=0, zorder=0)
            for name, log_phi in curves.items():
                if name in ("all", "intrinsic") or name in data.population[rows]:
                    top.plot(log_m, log_phi[index], zorder=5, **_CURVES[name])
            top.text(0.95, 0.94, f"$z = {z[index]:.2f}$", transform=top.transAxes, ha="right", va="top")
            top.set(xlim=log_m[[0, -1]], ylim=(floor, data.log_phi.max() + 0.9))
            strip.axhline(0, color="black", linewidth=0.6)
            strip.set_ylim(-1.08 * _RESIDUAL_RANGE, 1.08 * _RESIDUAL_RANGE)
        for index in range(len(panels), len(tops)):
            tops[index].set_visible(False)
            strips[index].set_visible(False)
            strips[index - columns].tick_params(labelbottom=True)
        for top, strip in zip(grid[::2, 0], grid[1::2, 0], strict=True):
            top.set_ylabel(LOG_PHI)
            strip.set_ylabel("data − model")
        figure.supxlabel(LOG_MSTAR)
        entries = [(_LABELS[name], _CURVES[name]) for name in curves]
        entries += [(label, {"color": shade, "linewidth": 7}) for (label, _), shade in shaded]
        add_legend(figure, surveys, [name for name in POPULATIONS[1:] if name in data.population], *entries)
    return figure
