"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for draws (chains, draws, ...)."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy import special, stats


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    pooled = draws.reshape(-1, *draws.shape[2:])
    return special.ndtri((stats.rankdata(pooled, axis=0) - 3 / 8) / (len(pooled) + 1 / 4)).reshape(
        draws.shape
    )


def _ess(draws: np.ndarray) -> np.ndarray:
    total = draws.shape[0] * draws.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        ess = effective_sample_size(draws)
    # Anticorrelated draws can make the estimate huge or negative; a stuck chain makes it NaN.
    return np.where(np.isnan(ess), 0.0, np.where(ess > 0, ess, np.inf).clip(max=total * np.log10(total)))


def r_hat(draws: np.ndarray) -> np.ndarray:
    """The larger of the split R-hat of the ranks and that of the ranks of the distances from the median."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    with np.errstate(invalid="ignore", divide="ignore"):
        worst = np.maximum(gelman_rubin(_normal_scores(halves)), gelman_rubin(_normal_scores(folded)))
    return np.where(np.isnan(worst), np.inf, worst)


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    """How many independent draws would locate the distribution as well."""
    return _ess(_normal_scores(_split(draws)))


def tail_ess(draws: np.ndarray) -> np.ndarray:
    """The same for its 5% and 95% quantiles."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return np.minimum(_ess(_split(draws <= low).astype(float)), _ess(_split(draws <= high).astype(float)))
