"""How much the data, and how much the assumptions, set σ_SHMR and σ_ran."""

import numpy as np
from scipy import special

from diffgal.inference.fit.optimise import Minimiser, one_blas_thread
from diffgal.inference.likelihood.likelihood import Likelihood, loss_and_prediction
from diffgal.inference.parameters.space import ParameterSpace
from diffgal.inference.sampling.pointwise import evaluate
from diffgal.inference.sampling.report import NARROW, QUANTILES, WIDENING, Identification

_REPORTED_REDSHIFTS = np.array([0.0, 1.0, 3.0, 6.0])
_PRIOR_DRAWS = 20_000
_EXCLUDED = 1.92  # the rise in the loss that bounds a 95% interval
_FREED = 10.0  # a factor on the widths of the shape's priors that leaves them little say
_PRIOR_EDGE = 2.576  # the normal deviate that bounds 99% of a prior


def wider_prior(space: ParameterSpace, factor: float = WIDENING) -> np.ndarray:
    """The factor on each free parameter's prior width that loosens the shape."""
    flat = np.array([family.endswith("uniform") for family in space.families])
    return np.where(space.has_role("shape") & ~flat, factor, 1.0)


def identify(
    likelihood: Likelihood, highest_z: float, positions: np.ndarray, wide: np.ndarray
) -> tuple[Identification, ...]:
    """What was learnt of each width that is free, at a few redshifts up to `highest_z`.

    Args:
        positions, wide: Draws under the prior and under the wider one, shapes (draws, free).
    """
    random = np.random.default_rng(0)
    prior = random.standard_normal((_PRIOR_DRAWS, positions.shape[1]))
    centre, root = _terms_alone(likelihood, positions)
    sets = [prior, positions, wide, centre + prior @ root.T]
    values = dict(zip(likelihood.space.names, likelihood.space.at(np.concatenate(sets)).T, strict=True))
    widths = likelihood.parametrisation.widths(values, _REPORTED_REDSHIFTS)
    found = []
    for name, by_redshift in zip(("sigma_shmr", "sigma_ran"), widths, strict=True):
        evolves = not np.allclose(by_redshift[0], by_redshift[-1])
        shown = max(1, np.sum(highest_z >= _REPORTED_REDSHIFTS)) if evolves else 1
        for z, draws in zip(_REPORTED_REDSHIFTS[:shown], by_redshift, strict=False):
            before, after, widened, from_terms = np.split(draws, np.cumsum([len(x) for x in sets[:-1]]))
            if np.ptp(before) < 1e-6:
                continue
            profiled = name == "sigma_shmr" and z == 0 and name in likelihood.space.names and len(wide)
            found.append(
                Identification(
                    f"{name}(z={z:g})" if evolves else name,
                    _quantiles(after),
                    _quantiles(before),
                    _quantiles(widened),
                    _narrowing(before, after),
                    bool(likelihood.terms) and _narrowing(before, from_terms) < NARROW,
                    _allowed(likelihood, name, wide) if profiled else (),
                )
            )
    return tuple(found)


def _quantiles(draws: np.ndarray) -> tuple[float, ...]:
    return tuple(np.quantile(draws, QUANTILES).tolist()) if len(draws) else ()


def _narrowing(prior: np.ndarray, posterior: np.ndarray) -> float:
    """Half the 68% range, in the prior's normal deviates; so it is 1 if nothing was learnt."""
    ends = np.quantile(posterior, special.ndtr([-1, 1]))
    deviates = special.ndtri((np.arange(len(prior)) + 0.5) / len(prior))
    ordered = np.sort(prior)
    if ordered[0] < ends[0] and ends[1] < ordered[-1]:
        return float(np.ptp(np.interp(ends, ordered, deviates)) / 2)
    # Beyond the prior's draws there are no ranks to compare.
    return float(np.ptp(ends) / np.ptp(np.quantile(prior, special.ndtr([-1, 1]))))


def _terms_alone(likelihood: Likelihood, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A normal approximation to what the optional terms alone leave of the prior, with the shape held.

    Returns its centre, which is the posterior's, and a root of its covariance.
    """
    centre, root = np.median(positions, axis=0), np.eye(positions.shape[1])
    moved = np.flatnonzero(~(likelihood.space.has_role("shape") | likelihood.space.has_role("survey")))
    if not likelihood.terms or not len(moved):
        return centre, root
    sizes = 0.25 * positions.std(axis=0)[moved] + 1e-3
    steps = sizes[:, None] * root[moved]
    corners = np.stack([centre + a * steps[:, None] + b * steps for a in (1, -1) for b in (1, -1)])
    rows = evaluate(likelihood, corners).log_likelihood
    totals = sum(rows[term.name].sum(axis=-1, dtype=float) for term in likelihood.terms)
    hessian = -np.tensordot([1, -1, -1, 1], totals, 1) / (4 * np.outer(sizes, sizes))
    information, directions = np.linalg.eigh(np.nan_to_num(hessian, posinf=0.0, neginf=0.0))
    root[np.ix_(moved, moved)] = directions / np.sqrt(1 + np.maximum(information, 0))
    return centre, root


def _allowed(likelihood: Likelihood, name: str, wide: np.ndarray) -> tuple[float, ...]:
    """The values at which some shape, nearly free of its prior, fits almost as well as the best (95%).

    A posterior can leave these out merely because few shapes go with them.
    """
    index, widths = likelihood.space.names.index(name), wider_prior(likelihood.space, _FREED)
    widths[index] = np.inf  # Its own prior has no say.
    centre, step = np.median(wide, axis=0), float(np.clip(wide[:, index].std(), 0.01, 0.3))
    if len(centre) == 1:
        return ()
    minimiser, start = Minimiser(loss_and_prediction, likelihood.widened(widths)), float(centre[index])
    with one_blas_thread():
        profile = {start: minimiser.minimise(centre, held=index)}
        for sign in (1, -1):
            deviate = start
            while sign * deviate < _PRIOR_EDGE:
                last, deviate = profile[deviate], sign * min(sign * deviate + step, _PRIOR_EDGE)
                position = np.where(np.arange(len(centre)) == index, deviate, last.position)
                profile[deviate] = minimiser.minimise(position, last.hessian, held=index)
                if profile[deviate].loss > min(optimum.loss for optimum in profile.values()) + _EXCLUDED:
                    break
    deviates = np.array(sorted(profile))
    losses = np.nan_to_num([profile[deviate].loss for deviate in deviates], posinf=1e12)
    fine = np.linspace(deviates[0], deviates[-1], 1001)
    inside = fine[np.interp(fine, deviates, np.sqrt(losses - losses.min())) <= np.sqrt(_EXCLUDED)]
    return tuple(likelihood.space.priors[name].quantile(special.ndtr(inside[[0, -1]])).tolist())
