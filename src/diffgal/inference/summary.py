"""From a sampler's final state to named draws and a report."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from diffgal.errors import InputError
from diffgal.inference import diagnostics
from diffgal.inference.model import Model
from diffgal.inference.noise import ErrorModel
from diffgal.inference.parametrisation import Parametrisation
from diffgal.inference.posterior import Posterior
from diffgal.inference.report import QUANTILES, Estimate, Identification, Report
from diffgal.inference.sampler import STATISTICS, State
from diffgal.measurements import Measurements

_CHUNK = 200
_REPORTED_REDSHIFTS = np.array([0.0, 1.0, 3.0, 6.0])
_PRIOR_DRAWS = 20_000


def summarise(
    model: Model,
    rows: Measurements,
    state: State,
    errors: ErrorModel,
    term_data: dict[str, dict[str, np.ndarray]],
    settings: dict[str, Any],
) -> Posterior:
    """The draws of a state of `sample`, with their report. `rows` is the second result of `build_model`."""
    positions, space = state["positions"], model.space
    if not positions.size:
        raise InputError("the run has no draws yet; resume it")
    values = space.at(positions)
    draws = {name: values[..., index] for index, name in enumerate(space.names)}
    log_likelihood, predicted, chi_square = _evaluate(model, positions)
    columns = (
        map(tuple, np.quantile(values, QUANTILES, axis=(0, 1)).T.tolist()),
        *(
            test(positions).tolist()
            for test in (diagnostics.r_hat, diagnostics.bulk_ess, diagnostics.tail_ess)
        ),
    )
    report = Report(
        estimates=tuple(map(Estimate, space.names, *columns)),
        widths=_identify(model, rows, positions, state["wide_positions"]),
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
    calibrated = model.parametrisation.calibrated(rows, {name: np.median(draws[name]) for name in draws})
    central = np.median(predicted, axis=(0, 1)).astype(float)
    return Posterior(
        calibrated, draws, statistics, log_likelihood, rows, central, errors, term_data, settings, report
    )


@jax.jit
def _evaluate_chunk(model: Model, positions: jax.Array) -> tuple[dict[str, jax.Array], jax.Array, jax.Array]:
    def one(position: jax.Array) -> tuple[dict[str, jax.Array], jax.Array, jax.Array]:
        values = model.space.values(position)
        predicted = model.predict(values)
        rows = {"gsmf": model.noise.pointwise(predicted), **model.term_rows(values)}
        # Single precision halves the largest arrays of a run.
        return jax.tree.map(jnp.float32, (rows, predicted, model.noise.chi_square(predicted)))

    return jax.lax.map(one, positions)


def _evaluate(model: Model, positions: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Each row's log likelihood and prediction, and χ², in chunks of one size so as to compile once."""
    flat = positions.reshape(-1, positions.shape[-1])
    padded = np.pad(flat, [(0, -len(flat) % _CHUNK), (0, 0)]).reshape(-1, _CHUNK, flat.shape[1])
    with jax.enable_x64():
        chunks = [jax.device_get(_evaluate_chunk(model, chunk)) for chunk in padded]
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[: len(flat)].reshape(positions.shape[:-1] + parts[0].shape[1:]),
        *chunks,
    )


@partial(jax.jit, static_argnums=0)
def _widths(parametrisation: Parametrisation, positions: jax.Array) -> jax.Array:
    """σ_SHMR and the rms σ_ran at the reported redshifts, shape (2, redshifts, draws)."""

    def one(position: jax.Array) -> jax.Array:
        scatter = parametrisation.scatter.build(parametrisation.space.values(position))
        return jnp.stack([scatter.shmr(_REPORTED_REDSHIFTS), scatter.ran(_REPORTED_REDSHIFTS)])

    return jax.vmap(one, out_axes=-1)(positions)


def _identify(
    model: Model, rows: Measurements, positions: np.ndarray, wide: np.ndarray
) -> tuple[Identification, ...]:
    size = positions.shape[-1]
    sets = [
        np.random.default_rng(0).standard_normal((_PRIOR_DRAWS, size)),
        positions.reshape(-1, size),
        wide.reshape(-1, size),
    ]
    with jax.enable_x64():
        widths = np.asarray(_widths(model.parametrisation, np.concatenate(sets)))
    found = []
    for name, by_redshift in zip(("sigma_shmr", "sigma_ran"), widths, strict=True):
        if not any(free.startswith(name) for free in model.space.names):
            continue
        direct = _terms_depend_on(model, name, positions[0, 0])
        evolves = not np.allclose(by_redshift[0], by_redshift[-1])
        shown = max(1, np.sum(rows.z_max.max() >= _REPORTED_REDSHIFTS)) if evolves else 1
        for z, draws in zip(_REPORTED_REDSHIFTS[:shown], by_redshift, strict=False):
            prior, posterior, widened = np.split(draws, np.cumsum([len(sets[0]), len(sets[1])]))
            if np.ptp(prior) > 1e-6:
                label = f"{name}(z={z:g})" if evolves else name
                quantiles = [
                    tuple(np.quantile(x, QUANTILES).tolist()) if len(x) else ()
                    for x in (posterior, prior, widened)
                ]
                found.append(
                    Identification(
                        label, quantiles[0], quantiles[1], quantiles[2], _narrowing(prior, posterior), direct
                    )
                )
    return tuple(found)


def _narrowing(prior: np.ndarray, posterior: np.ndarray) -> float:
    ranks = np.searchsorted(np.sort(prior), np.quantile(posterior, [0.1587, 0.8413]))
    return float(np.ptp(special.ndtri((ranks + 0.5) / (len(prior) + 1))) / 2)


def _terms_depend_on(model: Model, prefix: str, position: np.ndarray) -> bool:
    """Whether any optional term changes with the parameters whose names start so."""
    if not model.terms:
        return False
    moved = position + 0.5 * np.char.startswith(model.space.names, prefix)
    log_likelihood = _evaluate(model, np.stack([position, moved]))[0]
    return any(not np.allclose(*log_likelihood[term.name], rtol=1e-6, atol=0) for term in model.terms)
