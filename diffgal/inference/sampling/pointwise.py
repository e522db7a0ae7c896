"""The model row by row, for many draws."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.inference.likelihood.likelihood import Likelihood
from diffgal.numerics.batching import in_batches

_BATCH = 100


class Pointwise(NamedTuple):
    """In single precision, since these are the largest arrays of a run.

    Attributes:
        log_likelihood: Of each row, for "gsmf" and each term; shapes (..., rows).
        predicted: Each bin's model log10 φ, shape (..., rows).
    """

    log_likelihood: dict[str, np.ndarray]
    predicted: np.ndarray
    chi_square: np.ndarray


@jax.jit
def _evaluate_batch(likelihood: Likelihood, positions: jax.Array) -> Pointwise:
    def one(position: jax.Array) -> Pointwise:
        values = likelihood.space.values(position)
        predicted = likelihood.predict(values)
        rows = {"gsmf": likelihood.noise.pointwise(predicted), **likelihood.term_rows(values)}
        return Pointwise(
            *jax.tree.map(jnp.float32, (rows, predicted, likelihood.noise.chi_square(predicted)))
        )

    return jax.lax.map(one, positions)


def evaluate(likelihood: Likelihood, positions: np.ndarray) -> Pointwise:
    """At positions of shape (..., free)."""
    with jax.enable_x64():
        rows = in_batches(
            partial(_evaluate_batch, likelihood), positions.reshape(-1, positions.shape[-1]), _BATCH
        )
    return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(positions.shape[:-1] + leaf.shape[1:]), rows)
