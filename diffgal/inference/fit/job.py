"""Fit one intrinsic stellar mass function to measured ones."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, keyword
from diffgal.inference.fit.optimise import LBFGS, STRAINED, Minimiser, Search, starting_points, whitening
from diffgal.inference.fit.result import Fit, FitError, Verdict, value_covariance
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.likelihood import Likelihood, loss_and_prediction
from diffgal.inference.likelihood.noise import NO_FIT, ErrorModel, Noise, is_poor_fit
from diffgal.inference.parameters.priors import Priors
from diffgal.mass_functions import MassFunction
from diffgal.model import Source
from diffgal.progress import progress_bar
from diffgal.scatter import Scatter

MAX_STARTS = 1000


def fit(
    data: Any = None,
    *,
    model: Source = None,
    form: str | MassFunction | None = None,
    scatter: str | Scatter | None = None,
    priors: Priors = None,
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    growth_prior: bool = True,
    optimiser: optax.GradientTransformation = LBFGS,
    max_steps: int = 5000,
    starts: int = 8,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Find the intrinsic function that, scattered and averaged over each bin, best meets the data.

    Args:
        data: `Measurements`, or anything that `read_gsmf` takes; by default the bundled compilation.
        model: Whatever `load_model` takes. The result keeps its scatter, cosmology and haloes, and its mass
            function is the form, on which the priors are centred. `form`, `scatter` and `cosmo` each
            replace one part.
        form: "rp25", "schechter", "modified-schechter", "double-schechter" or "double-power-law"; or any
            mass function, whose numbers are then freed about their values.
        scatter: A `Scatter`; or the random error's kernel, "gaussian", "student-t" or "gaussian-lorentzian".
            Its widths stay fixed unless `priors` free them.
        priors: By parameter name: a NumPyro distribution, text such as "normal(1, 0.2)", or a number that
            fixes it. Or the path of a TOML file of those.
        errors: The errors that tables leave out; by default `ErrorModel()`.
        growth_prior: Whether the form rp25 is kept from shrinking galaxies.
        optimiser, max_steps: Any of Optax's, and the most steps of a run. A step of 1 is about one standard
            error, so `optax.adam(0.1)` suits every fit.
        starts, seed: From how many points it is run, and the seed of those.
        progress: Whether to show a bar on standard error; by default, if that is a terminal.

    Raises:
        FitError: No minimum was reached, or it does not describe the data.
    """
    if not (1 <= starts <= MAX_STARTS and seed >= 0):
        raise InputError(f"{keyword('starts')} must be 1 to {MAX_STARTS}, and {keyword('seed')} 0 or more")
    if not (isinstance(optimiser, optax.GradientTransformation) and max_steps >= 1):
        raise InputError("optimiser must be one of Optax's, such as optax.adam(0.1), and max_steps positive")
    errors = errors or ErrorModel()
    likelihood, rows = build_model(
        data,
        model=model,
        form=form,
        scatter=scatter,
        priors=priors,
        errors=errors,
        cosmo=cosmo,
        free_scatter=False,
        growth_prior=growth_prior,
    )

    def minimiser(likelihood: Likelihood) -> Minimiser:
        return Minimiser(loss_and_prediction, likelihood, optimiser, int(max_steps))

    space = likelihood.space
    with progress_bar("fitting", starts, progress) as show:
        points = starting_points(len(space.names), starts, seed)
        found = minimiser(likelihood).search(points, lambda done: show(done, starts, "fitting"))
    best = found.best
    with jax.enable_x64():
        residuals, chi_square = jax.device_get(_residuals(likelihood.noise, best.point.predicted))
    values, steps = dict(zip(space.names, space.at(best.position), strict=True)), whitening(best.hessian)
    verdict = _verdict(space.names, found, float(chi_square), len(rows))
    result = Fit(
        likelihood.parametrisation.calibrated(rows, values),
        best.position,
        np.linalg.inv(best.hessian) if best.converged else steps @ steps.T,
        rows,
        best.point.predicted,
        -residuals,
        float(chi_square),
        errors,
        verdict,
        *(({}, {}) if verdict.failures else _of_true_masses(likelihood, found, minimiser)),
    )
    if not result.converged:
        raise FitError(result)
    for warning in verdict.warnings:
        warnings.warn(f"diffgal fit: {warning}", stacklevel=2)
    return result


@jax.jit
def _residuals(noise: Noise, predicted: jax.Array) -> tuple[jax.Array, jax.Array]:
    return noise.residuals(predicted), noise.chi_square(predicted)


def _of_true_masses(
    likelihood: Likelihood, found: Search, minimiser: Callable[[Likelihood], Minimiser]
) -> tuple[dict[str, float], dict[str, float]]:
    """The form's free parameters and their errors, when it is fitted as surveys do: with σ_SHMR left in."""
    true = likelihood.parametrisation.without_shmr()
    space, kept = true.space, np.isin(likelihood.space.names, true.space.names)
    if not space.has_role("shape").any():
        return {}, {}
    refit = minimiser(replace(likelihood, parametrisation=true, prior_widths=np.ones(kept.sum())))
    best = refit.minimise(found.best.position[kept], found.best.hessian[np.ix_(kept, kept)])
    if not best.converged:
        return {}, {}
    errors = np.sqrt(np.diag(value_covariance(space, best.position, np.linalg.inv(best.hessian))))
    shape, values = np.flatnonzero(space.has_role("shape")), space.at(best.position)
    return {space.names[i]: float(values[i]) for i in shape}, {
        space.names[i]: float(errors[i]) for i in shape
    }


def _verdict(names: list[str], found: Search, chi_square: float, bins: int) -> Verdict:
    failures, doubts = [], []
    if not found.best.converged:
        failures.append("no start reached a minimum; fix or narrow the parameters that the data can't set")
    misfit = f"chi-square is {chi_square:.0f} for {bins} bins"
    if is_poor_fit(chi_square, bins, NO_FIT):
        failures.append(f"{misfit}; check the tables' units with `diffgal table`, or try another form")
    elif is_poor_fit(chi_square, bins):
        doubts.append(f"{misfit}, so the stated errors are too small; look at the residuals")
    if found.agreeing == 1 < len(found.losses):
        doubts.append("only one start reached the best optimum, so there may be a better one; add starts")
    if len(found.optima) > 1 and (gap := found.optima[1].loss - found.best.loss) < 3:
        doubts.append(f"another optimum is only {gap:.2f} less probable in ln; `infer` gives safer errors")
    if strained := [name for name, x in zip(names, found.best.position, strict=True) if abs(x) > STRAINED]:
        doubts.append(
            f"{', '.join(strained)}: far out in the prior or at a bound; widen it, or check the data"
        )
    return Verdict(tuple(failures), tuple(doubts), found.losses, found.agreeing)
