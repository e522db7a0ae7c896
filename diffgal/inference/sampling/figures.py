"""A posterior's figures: the mass functions that it predicts, its corner plot, and its widths."""

from functools import partial

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from diffgal.errors import InputError, known_name
from diffgal.inference.result import Result
from diffgal.inference.result_figure import Curves, plot_fit
from diffgal.inference.sampling.report import QUANTILES, Report
from diffgal.inference.simulation import observe, survey_layout
from diffgal.plots.style import COLOURS, REDSHIFT, paper_style, plain_text

MAX_CORNER = 12

_CURVE_DRAWS, _WIDTH_DRAWS = 200, 2000
_TRADED = (
    "sigma_shmr",
    "sigma_ran_0",
    "sigma_ran_slope",
    "sigma_ran_cap",
    "cutoff_blur",
    "beta",
    "log_mc_z0",
)
_PRIOR_STYLE: dict = {"color": "0.4", "linestyle": "--", "linewidth": 0.9}


def _marked(figure: Figure, posterior: Result) -> Figure:
    if not posterior.converged:
        figure.suptitle("NOT CONVERGED", color=COLOURS[1], fontweight="bold")
    return figure


def _predictive_bands(
    posterior: Result, observed: Curves, log_m: np.ndarray, z: np.ndarray
) -> dict[str, np.ndarray]:
    draws = posterior.model_draws(_CURVE_DRAWS)
    leaves, structure = jax.tree.flatten((draws.gsmf, draws.scatter))
    curves = np.array(
        [observed(*jax.tree.unflatten(structure, draw))["all"] for draw in zip(*leaves, strict=True)]
    )
    values, random = posterior.values | posterior.sample(_CURVE_DRAWS), np.random.default_rng(0)
    labels = [name.removeprefix("mass_offset") for name in values if name.startswith("mass_offset_")]
    layout = survey_layout(list(zip(z, z, strict=True)), log_m, error=1e-3)
    measured = []
    for index in np.arange(5 * _CURVE_DRAWS) % _CURVE_DRAWS:
        label = random.choice(labels)
        mass, phi = (
            np.broadcast_to(values[f"{kind}_offset{label}"], _CURVE_DRAWS)[index] for kind in ("mass", "phi")
        )
        expected = np.concatenate([np.interp(log_m - mass, log_m, curve) + phi for curve in curves[index]])
        measured.append(observe(layout, expected, posterior.error_model, random).log_phi.reshape(len(z), -1))
    return {
        "95%, a survey's total": ndimage.uniform_filter1d(np.quantile(measured, [0.025, 0.975], axis=0), 3),
        "95%, model": np.quantile(curves, [0.025, 0.975], axis=0),
    }


def plot_predictive(posterior: Result) -> Figure:
    """The observed function's band, and that of a survey: with offsets and the errors that tables omit."""
    return _marked(plot_fit(posterior, partial(_predictive_bands, posterior)), posterior)


def plot_scatter(posterior: Result, report: Report) -> Figure:
    """Each width's median, its 68% and 95% bands, and its prior's 95% band."""
    z, parametrisation = np.linspace(0, max(posterior.data.z_max.max(), 1.0), 101), posterior.parametrisation
    deviates = np.random.default_rng(0).standard_normal((_WIDTH_DRAWS, len(posterior.names)))
    prior = dict(zip(posterior.names, parametrisation.space.at(deviates).T, strict=True))
    before, after = (
        np.quantile(parametrisation.widths(values, z), QUANTILES, axis=-1)
        for values in (prior, posterior.sample(_WIDTH_DRAWS))
    )
    with paper_style():
        figure = Figure(figsize=(7.2, 3.2))
        panels = figure.subplots(1, 2, sharey=True)
        for index, (name, symbol) in enumerate((("sigma_shmr", "SHMR"), ("sigma_ran", "ran"))):
            axes, bands = panels[index], after[:, index]
            axes.plot(z, bands[2], label="median")
            for edges, alpha, label in (([1, 3], 0.4, "68%"), ([0, 4], 0.2, "95%")):
                axes.fill_between(z, *bands[edges], color=COLOURS[0], alpha=alpha, linewidth=0, label=label)
            axes.plot(z, before[[0, 4], index].T, label=["prior, 95%", "_"], **_PRIOR_STYLE)
            axes.set(xlabel=REDSHIFT, ylabel=rf"$\sigma_\mathrm{{{symbol}}}$ [dex]", xlim=z[[0, -1]])
            axes.set_title(_verdict(report, name), fontsize=9)
        panels[0].set_ylim(bottom=0)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        return _marked(figure, posterior)


def _verdict(report: Report, name: str) -> str:
    widths = [width for width in report.widths if width.name.startswith(name)]
    known = [width.name.removeprefix(name).strip("(z=)") for width in widths if width.identified]
    if not known:
        return "not identified by these data" if widths else "fixed"
    return "identified" if len(known) == len(widths) else f"identified at z = {', '.join(known)} only"


def plot_corner(posterior: Result, samples: dict[str, np.ndarray], names: list[str] | None) -> Figure:
    """Contours hold 68% and 95% of the draws, and the dashed curves are the priors."""
    if names is None:
        names = [name for name in _TRADED if name in posterior.names]
        names = names if len(names) > 3 else list(dict.fromkeys([*names, *posterior.names]))[:7]
    names = [known_name(name, posterior.names, "free parameter") for name in names]
    if not 1 <= len(names) <= MAX_CORNER:
        raise InputError(f"a corner plot can't show {len(names)} parameters; name 1 to {MAX_CORNER}")
    draws = [samples[name].ravel() for name in names]
    edges = [_bin_edges(column) for column in draws]
    with paper_style():
        figure = Figure(figsize=(1.3 * len(names) + 1.2,) * 2)
        grid = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            if column > row:
                axes.set_visible(False)
                continue
            axes.tick_params(labelsize=8, labelleft=column == 0 < row)
            axes.xaxis.set_major_locator(MaxNLocator(3, prune="both"))
            axes.yaxis.set_major_locator(MaxNLocator(3, prune="both"))
            if column == row:
                axes.hist(draws[row], edges[row], density=True, alpha=0.6)
                probability = np.linspace(0, 1, 2001)[1:-1]
                value = posterior.parametrisation.space.priors[names[row]].quantile(probability)
                axes.plot(value, np.gradient(probability, value), scaley=False, **_PRIOR_STYLE)
                axes.set(xlim=edges[row][[0, -1]], yticks=[])
            else:
                _contours(axes, draws[column], draws[row], edges[column], edges[row])
        for index, name in enumerate(names):
            grid[-1, index].set_xlabel(plain_text(name), fontsize=9)
            if index:
                grid[index, 0].set_ylabel(plain_text(name), fontsize=9)
        return _marked(figure, posterior)


def _bin_edges(draws: np.ndarray) -> np.ndarray:
    low, high = np.quantile(draws, [0.002, 0.998])
    margin = 0.1 * (high - low) + 1e-6
    return np.linspace(low - margin, high + margin, 31)


def _contours(axes: Axes, x: np.ndarray, y: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray) -> None:
    density = ndimage.gaussian_filter(np.histogram2d(x, y, (x_edges, y_edges))[0], 1.0)
    falling = np.sort(density, axis=None)[::-1]
    outer, inner = np.interp([0.95, 0.68], np.cumsum(falling) / falling.sum(), falling)
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
    for level in (outer, inner):
        axes.contourf(*centres, density.T, [level, falling[0] + 1], colors=COLOURS[0], alpha=0.35)
    axes.set_ylim(y_edges[0], y_edges[-1])
