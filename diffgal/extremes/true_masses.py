"""The posterior of a galaxy's true mass: its error, weighted by how common each mass is."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.extremes.abundances import CELLS, in_cells, log10
from diffgal.extremes.sample import Sample
from diffgal.mass_functions import Kernel
from diffgal.numerics.arrays import LN10, log10_sum
from diffgal.numerics.compilation import compiled
from diffgal.scatter.banded import mixtures

_STEP = 0.01
GRID = np.arange(4.0, 14.0, _STEP)
# A posterior with more than this share below 10^5 Msun is set by where the grid ends.
_RUNAWAY = 0.02
# In dex per dex. A steeper cut-off is unmeasured, and would overrule the very galaxy that refutes it.
_STEEPEST = 15.0


def ln_quoted(log_mstar: np.ndarray, errors: np.ndarray, true: np.ndarray = GRID) -> np.ndarray:
    """Each true mass's likelihood, up to a factor, shape (galaxies, true): a half-Gaussian to each side."""
    excess = true - log_mstar[:, None]
    return -((excess / np.maximum(np.where(excess < 0, *errors[..., None]), _STEP)) ** 2) / 2


def normalised(ln_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 along the last axis."""
    weights = np.exp(ln_weights - ln_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@compiled
def _ln_by_kernel(log_mstar: Array, z: Array, kernel: Kernel) -> Array:
    terms = mixtures([kernel], z)[0].ln_terms(log_mstar[:, None], GRID, _STEP / 2)[:, :, 0]
    return LN10 * log10_sum(*jnp.unstack(terms / LN10))


def posteriors(sample: Sample, true: np.ndarray, kernel: Kernel) -> np.ndarray:
    """Probabilities on `GRID`, shape (galaxies, grid).

    Args:
        true: n(>M) by true mass at the survey's nodes.
        kernel: The error of galaxies that have none of their own.
    """
    log_prior = np.array([np.interp(GRID, CELLS, row) for row in log10(in_cells(true))])
    log_prior = np.maximum.accumulate(log_prior + _STEEPEST * GRID, axis=1) - _STEEPEST * GRID
    ln_likelihood = ln_quoted(sample.log_mstar, sample.errors)
    if (lacking := ~sample.quoted).any():
        ln_likelihood[lacking] = _ln_by_kernel(sample.log_mstar[lacking], sample.z[lacking], kernel)
    return normalised(ln_likelihood + LN10 * sample.from_nodes @ log_prior)


def quantiles(posterior: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """log10 Msun, shape (galaxies, shares). NaN where the error is too wide to hold the mass up at all."""
    below = np.cumsum(posterior, axis=1)
    found = np.array([np.interp(shares, row, GRID + _STEP / 2) for row in below])
    return np.where(below[:, [np.searchsorted(GRID, 5.0)]] <= _RUNAWAY, found, np.nan)
