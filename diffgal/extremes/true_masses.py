"""The posterior of a galaxy's true mass: its error, weighted by how common each mass is."""

import numpy as np

from diffgal.extremes.abundances import CELLS, Survey, in_cells, kernel_arrays, log10
from diffgal.mass_functions import Kernel
from diffgal.numerics.arrays import LN10

_STEP = 0.01
_GRID = np.arange(4.0, 14.0, _STEP)
# A posterior with more than this share below 10^5 Msun is set by where the grid ends.
_RUNAWAY = 0.02


def posteriors(
    true: np.ndarray, kernel: Kernel, survey: Survey, z: np.ndarray, log_mstar: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Probabilities on a grid of true mass, shape (galaxies, grid).

    Args:
        true: n(>M) by true mass at the survey's nodes.
        errors: Each galaxy's lower and upper error in dex, shape (2, galaxies); NaN to use the kernel.
    """
    log_prior = survey.at(np.array([np.interp(_GRID, CELLS, row) for row in log10(in_cells(true))]), z)
    excess = _GRID - log_mstar[:, None]
    own = np.maximum(np.where(excess < 0, *errors[..., None]), _STEP)
    ln_posterior = -((excess / own) ** 2) / 2
    if (lacking := np.isnan(errors).any(axis=0)).any():
        weights, widths, stretch = kernel_arrays(kernel, z, _GRID)
        ln_likelihood = np.full((lacking.sum(), len(_GRID)), -np.inf)
        for weight, width in zip(weights[:, lacking, None], widths[:, lacking, None], strict=True):
            sigma = np.maximum(width * stretch, _STEP / 2)
            ln_term = LN10 * log10(weight / sigma) - (excess[lacking] / sigma) ** 2 / 2
            ln_likelihood = np.logaddexp(ln_likelihood, ln_term)
        ln_posterior[lacking] = ln_likelihood
    ln_posterior += LN10 * log_prior
    posterior = np.exp(ln_posterior - ln_posterior.max(axis=1, keepdims=True))
    return posterior / posterior.sum(axis=1, keepdims=True)


def quantiles(posterior: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """log10 Msun, shape (galaxies, shares). NaN where the error is too wide to hold the mass up at all."""
    below = np.cumsum(posterior, axis=1)
    found = np.array([np.interp(shares, row, _GRID + _STEP / 2) for row in below])
    return np.where(below[:, [np.searchsorted(_GRID, 5.0)]] <= _RUNAWAY, found, np.nan)
