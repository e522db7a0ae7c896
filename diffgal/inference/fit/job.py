"""Fit one intrinsic stellar mass function to measured ones."""

import warnings
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError
from diffgal.inference.fit.optimise import STRAINED, Search, search, whitening
from diffgal.inference.fit.result import Fit, FitError, Verdict
from diffgal.inference.likelihood.likelihood import Model, build_model
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.priors import Priors
from diffgal.inference.sampling.report import is_poor_fit
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.progress import progress_bar
from diffgal.scatter import Scatter

MAX_STARTS = 1000

# χ² a bin above which the model is not the data's at all.
_NO_FIT = 4.0


def fit(
    data: Any = None,
    *,
    form: str | MassFunction = "rp25",
    scatter: str | Scatter = "gaussian",
    priors: Priors = None,
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    growth_prior: bool = True,
    starts: int = 8,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Find the intrinsic function that, scattered and averaged over each bin, best meets the data.

    Args:
        data: `Measurements`, or anything that `read_gsmf` takes; by default the bundled compilation.
        form: "rp25", "schechter", "modified-schechter", "double-schechter" or "double-power-law"; or any
            mass function, whose numbers are then freed about their values.
        scatter: "gaussian", "student-t" or "gaussian-lorentzian"; or a `Scatter`. Its widths stay fixed
            unless `priors` free them.
        priors: By parameter name: a prior, its text such as "normal(1, 0.2)", or a number that fixes it.
            Or the path of a TOML file of those.
        errors: The errors that tables leave out; by default `ErrorModel()`.
        growth_prior: Whether the form rp25 is kept from shrinking galaxies.
        starts, seed: How many descents are made, and the seed of their starting points.
        progress: Whether to show a bar on standard error; by default, if that is a terminal.

    Raises:
        FitError: No minimum was reached, or it does not describe the data.
    """
    if not (1 <= starts <= MAX_STARTS and seed >= 0):
        raise InputError(
            f"starts = {starts}, seed = {seed}: give 1 to {MAX_STARTS} starts and a seed of 0 or more"
        )
    errors = errors or ErrorModel()
    with jax.enable_x64():
        model, rows = build_model(
            measurements(data, cosmo),
            form=form,
            scatter=scatter,
            priors=priors,
            errors=errors,
            cosmo=cosmo,
            free_scatter=False,
            growth_prior=growth_prior,
        )
        with progress_bar("fitting", starts, progress) as show:
            found = search(
                model.objective(),
                len(model.space.names),
                starts,
                seed,
                lambda done: show(done, starts, "fitting"),
            )
        predicted, misses, chi_square = jax.device_get(_residuals(model, found.best.position))
        values = dict(zip(model.space.names, model.space.at(found.best.position), strict=True))
        steps = whitening(found.best.hessian)
        result = Fit(
            model.parametrisation.calibrated(rows, values),
            found.best.position,
            np.linalg.inv(found.best.hessian) if found.best.converged else steps @ steps.T,
            rows,
            predicted,
            -misses,
            float(chi_square),
            errors,
            _verdict(model, found, float(chi_square), len(rows)),
        )
    if not result.converged:
        raise FitError(result)
    for warning in result.verdict.warnings:
        warnings.warn(f"diffgal fit: {warning}", stacklevel=2)
    return result


def measurements(data: Any, cosmo: Cosmology | None) -> Measurements:
    """The data as `Measurements` in this cosmology. Those that need no conversion need no astropy."""
    if isinstance(data, Measurements):
        wanted = as_cosmology(cosmo)
        stated = (data.cosmology or {}).items()
        if all(np.isclose(getattr(wanted, name), value, atol=1e-6) for name, value in stated):
            return data
    from diffgal.io.measurements.tables import read_gsmf

    return read_gsmf(data, cosmo=cosmo)


@jax.jit
def _residuals(model: Model, position: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    predicted = model.predict(model.space.values(position))
    return predicted, model.noise.misses(predicted), model.noise.chi_square(predicted)


def _verdict(model: Model, found: Search, chi_square: float, bins: int) -> Verdict:
    failures, doubts = [], []
    if not found.best.converged:
        failures.append("no start reached a minimum; fix or narrow the parameters that the data can't set")
    misfit = f"chi-square is {chi_square:.0f} for {bins} bins"
    if is_poor_fit(chi_square, bins, _NO_FIT):
        failures.append(f"{misfit}; check the tables' units with `diffgal table`, or try another form")
    elif is_poor_fit(chi_square, bins):
        doubts.append(f"{misfit}, so the stated errors are too small; look at the residuals")
    if found.agreeing == 1 < len(found.costs):
        doubts.append("only one start reached the best optimum, so there may be a better one; add starts")
    if len(found.optima) > 1 and (gap := found.optima[1].cost - found.best.cost) < 3:
        doubts.append(f"another optimum is only {gap:.2f} less probable in ln; `infer` gives safer errors")
    strained = [
        name for name, x in zip(model.space.names, found.best.position, strict=True) if abs(x) > STRAINED
    ]
    if strained:
        doubts.append(
            f"{', '.join(strained)}: far out in the prior or at a bound; widen it, or check the data"
        )
    return Verdict(tuple(failures), tuple(doubts), found.costs, found.agreeing)
