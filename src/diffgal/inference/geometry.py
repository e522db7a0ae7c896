"""The coordinates in which chains move."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Geometry(NamedTuple):
    """A bijection from the sampler's points, which should be nearly unit normal, to positions."""

    centre: np.ndarray
    steps: np.ndarray

    def position(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The position of a point of shape (free,), and the log Jacobian up to a constant."""
        return self.centre + self.steps @ point, jnp.zeros(())
