"""From a sampler's final state to named draws and a report."""

from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.inference.likelihood.likelihood import Likelihood
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.sampling import diagnostics
from diffgal.inference.sampling.identification import identify
from diffgal.inference.sampling.pointwise import evaluate
from diffgal.inference.sampling.posterior import Posterior
from diffgal.inference.sampling.report import QUANTILES, Estimate, Report
from diffgal.inference.sampling.sampler import STATISTICS, State
from diffgal.io.measurements.bins import Measurements


def summarise(
    likelihood: Likelihood,
    rows: Measurements,
    state: State,
    errors: ErrorModel,
    term_data: dict[str, dict[str, np.ndarray]],
    settings: dict[str, Any],
) -> Posterior:
    """The draws of a state of `sample`, with their report. `rows` is the second result of `build_model`."""
    positions, space = state["positions"], likelihood.space
    if not positions.size:
        raise InputError("the run has no draws yet; resume it")
    values = space.at(positions)
    draws = {name: values[..., index] for index, name in enumerate(space.names)}
    log_likelihood, predicted, chi_square = evaluate(likelihood, positions)
    columns = (
        map(tuple, np.quantile(values, QUANTILES, axis=(0, 1)).T.tolist()),
        *(
            test(positions).tolist()
            for test in (diagnostics.r_hat, diagnostics.bulk_ess, diagnostics.tail_ess)
        ),
    )
    pooled = (state[name].reshape(-1, len(draws)) for name in ("positions", "wide_positions"))
    report = Report(
        estimates=tuple(map(Estimate, space.names, *columns)),
        widths=identify(likelihood, rows.z_max.max(), *pooled),
        chains=positions.shape[0],
        draws=positions.shape[1],
        divergences=int(state["diverging"].sum()),
        restarts=int(state["restarts"]),
        modes=int(state["modes"]),
        chi_square=float(np.median(chi_square)),
        bins=len(rows),
    )
    statistics = {"lp": -state["potential"]} | {
        name: state[name] for name in STATISTICS if name != "potential"
    }
    calibrated = likelihood.parametrisation.calibrated(rows, {name: np.median(draws[name]) for name in draws})
    central = np.median(predicted, axis=(0, 1)).astype(float)
    return Posterior(
        calibrated, draws, statistics, log_likelihood, rows, central, errors, term_data, settings, report
    )
