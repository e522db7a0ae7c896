"""A normal likelihood whose rows share errors."""

import math

import equinox as eqx
import numpy as np
from jax import Array


class CorrelatedNormal(eqx.Module):
    """Errors of each row's own, and shared ones that are integrated out, which spares the sampler.

    Attributes:
        whitening: The inverse of the covariance's Cholesky factor, shape (rows, rows).
        ln_norm: Shape (rows,).
    """

    whitening: np.ndarray
    ln_norm: np.ndarray

    def __init__(self, own: np.ndarray, shared: np.ndarray) -> None:
        """`own` has shape (rows,); `shared`, shape (rows, causes), is each cause's 1σ effect."""
        factor = np.linalg.cholesky(np.diag(own**2) + shared @ shared.T)
        self.whitening = np.linalg.inv(factor)
        self.ln_norm = -np.log(math.sqrt(2 * math.pi) * np.diag(factor))

    def log_likelihood(self, residual: Array) -> Array:
        """Of each row, given the rows before it; so they sum to the whole."""
        return self.ln_norm - (self.whitening @ residual) ** 2 / 2

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """One set of errors."""
        return np.linalg.solve(self.whitening, random.standard_normal(len(self.ln_norm)))
