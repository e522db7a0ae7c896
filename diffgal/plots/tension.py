"""Massive galaxies against the masses that their survey should reach."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffgal.extremes.report import Tension
from diffgal.plots.style import COLOURS, LOG_MSTAR, REDSHIFT, paper_style, plain_text

_MODEL, _CEILING = COLOURS[0], COLOURS[1]
_SLICE_COLOURS = (COLOURS[2], COLOURS[3], COLOURS[4], COLOURS[5])


def plot_tension(result: Tension, title: str = "") -> Figure:
    """Mass against redshift with the survey's limits, and the stellar mass density with its ceiling."""
    with paper_style():
        figure = Figure(figsize=(10, 5.2))
        left, right = figure.subplots(1, 2, width_ratios=(1.25, 1))
        _masses(left, result)
        _densities(right, result)
        mark = "" if result.galaxies.meta.get("converged", True) else " (the model did not converge)"
        figure.suptitle(plain_text(title + mark), fontsize=10)
    return figure


def _masses(axes: Axes, result: Tension) -> None:
    limits, galaxies = result.limits, {name: np.asarray(x) for name, x in result.galaxies.columns.items()}
    for name, colour, style, label in (
        ("log_mstar_ceiling_3sigma", _CEILING, "--", r"ceiling, as observed: 3$\sigma$"),
        ("log_mstar_ceiling", _CEILING, "-", "ceiling, as observed: even odds"),
        ("log_mstar_ceiling_perfect", _CEILING, ":", "ceiling, no errors: even odds"),
        ("log_mstar_3sigma", _MODEL, "--", r"mass function: 3$\sigma$"),
        ("log_mstar", _MODEL, "-", "mass function: even odds"),
    ):
        axes.plot(limits["z"], limits[name], style, color=colour, linewidth=1.4, label=label)
    z, observed, true = (galaxies[name] for name in ("z", "log_mstar", "log_mstar_true"))
    few = len(z) <= 60
    marks: dict[str, Any] = {"markersize": 5 if few else 2, "elinewidth": 0.8 if few else 0}
    quoted = np.minimum([galaxies["err_lo"], galaxies["err_hi"]], 9)
    axes.errorbar(z, observed, quoted, fmt="o", color="black", label="observed mass", zorder=4, **marks)
    interval = [true - galaxies["log_mstar_true_lo"], galaxies["log_mstar_true_hi"] - true]
    beside = z + 0.008 * np.ptp(limits["z"])
    axes.errorbar(beside, true, interval, fmt="s", color="0.5", mfc="white", label="true mass, 68%", **marks)
    if (rare := np.isin(galaxies["verdict"], ("rare", "beyond_haloes"))).any():
        label = r"over 3$\sigma$, by its own error"
        axes.plot(z[rare], observed[rare], "o", color=_MODEL, mfc="none", markersize=11, label=label)
    error = limits.meta["error"]
    errors = r"$\sigma_\mathrm{ran}$" if error is None else f"{error:.2f} dex, the median"
    axes.set_title(f"lines for mass errors of {errors}", fontsize=9, loc="right")
    axes.set(xlabel=REDSHIFT, ylabel=LOG_MSTAR, xmargin=0.02)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2)


def _densities(axes: Axes, result: Tension) -> None:
    sample, curves = result.sample, result.curves
    styles: dict[str, Any] = {
        "ceiling": ("-", "ceiling, as observed"),
        "ceiling_perfect": (":", "ceiling, no errors"),
    }
    styles["model"] = ("-.", "mass function")
    # The slices whose counts press hardest on the ceiling, if there are too many to tell apart.
    pressing = dict.fromkeys(sample["z_min"][np.argsort(sample["p_count_ceiling"])])
    starts, handles = sorted(list(pressing)[: len(_SLICE_COLOURS)]), []
    for z_min, colour, marker in zip(starts, _SLICE_COLOURS, "os^D", strict=False):
        rows, lines = sample[sample["z_min"] == z_min], curves[curves["z_min"] == z_min]
        for name, (style, _) in styles.items():
            axes.plot(lines["log_mstar"], lines[f"log_rho_{name}"], style, color=colour, linewidth=1.3)
        label = f"${z_min:.3g} < z < {rows['z_max'][0]:.3g}$"
        marks: dict[str, Any] = {"color": colour, "mec": "black", "mew": 0.5, "markersize": 5, "zorder": 4}
        handles += axes.plot(rows["log_mstar"], rows["log_rho"], marker, label=label, **marks)
    handles += [
        Line2D([], [], linestyle=style, color="black", label=label) for style, label in styles.values()
    ]
    shown = sample[np.isin(sample["z_min"], starts)]
    top = np.fmax.reduce(np.concatenate([shown["log_rho"], shown["log_rho_ceiling"]]))
    axes.set(
        xlabel=LOG_MSTAR,
        ylabel=r"$\log_{10}\,\rho_*(>M_*)\ [\mathrm{M}_\odot\,\mathrm{Mpc}^{-3}]$",
        xlim=(shown["log_mstar"].min() - 0.3, shown["log_mstar"].max() + 0.5),
        ylim=(shown["log_rho"].min() - 2, top + 0.5),
    )
    axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2)
