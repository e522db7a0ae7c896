"""The model row by row, for many draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.inference.likelihood.likelihood import Model

_CHUNK = 100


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
def _evaluate_chunk(model: Model, positions: jax.Array) -> Pointwise:
    def one(position: jax.Array) -> Pointwise:
        values = model.space.values(position)
        predicted = model.predict(values)
        rows = {"gsmf": model.noise.pointwise(predicted), **model.term_rows(values)}
        return Pointwise(*jax.tree.map(jnp.float32, (rows, predicted, model.noise.chi_square(predicted))))

    return jax.lax.map(one, positions)


def evaluate(model: Model, positions: np.ndarray) -> Pointwise:
    """At positions of shape (..., free), in chunks of one size so as to compile once."""
    flat = positions.reshape(-1, positions.shape[-1])
    padded = np.pad(flat, [(0, -len(flat) % _CHUNK), (0, 0)]).reshape(-1, _CHUNK, flat.shape[1])
    with jax.enable_x64():
        chunks = [jax.device_get(_evaluate_chunk(model, chunk)) for chunk in padded]
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[: len(flat)].reshape(positions.shape[:-1] + parts[0].shape[1:]),
        *chunks,
    )
