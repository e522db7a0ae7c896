"""A distribution of rank, held as its quantiles at fixed normal scores."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.links.curves import read
from diffgal.numerics.arrays import finite, hold, nan_unless, normal_cdf
from diffgal.numerics.interpolation import Lattice

# The quantile at score s has the cumulative probability Φ(s).
SCORES = Lattice(-6.0, 6.0, 33)
MIDDLE = SCORES.count // 2

# Dex. Widths have this floor, so that their gradients are finite as a distribution closes up.
NARROWEST = 1e-6

_ANCHORS = Lattice(-4.5, 4.5, 7)


class RankDistribution(eqx.Module):
    """Distributions of log10 n(>M), one for each element of `origin`.

    Attributes:
        origin: The rank that they started from. Finite.
        offsets: Quantiles minus `origin`, of shape (*origin.shape, SCORES.count). Finite.
        valid: False where there is no distribution, and the other two are stand-ins.
    """

    origin: Array
    offsets: Array
    valid: Array

    @classmethod
    def of(cls, origin: Array, offsets: Array, valid: Array | bool = True) -> "RankDistribution":
        """Broadcast the three, and mark as invalid whatever is not finite."""
        (origin, known), (offsets, whole) = finite(origin, -3.0), finite(offsets)
        good = known & jnp.all(whole, axis=-1) & valid
        offsets = jnp.where(good[..., None], offsets, SCORES.nodes)
        return cls(jnp.broadcast_to(origin, good.shape), offsets, good)

    @property
    def width(self) -> Array:
        """About a standard deviation, dex."""
        return (self.offsets[..., MIDDLE + 2] - self.offsets[..., MIDDLE - 2]) / (4 * SCORES.step)

    def then(self, step: Callable[[Array], "RankDistribution"]) -> "RankDistribution":
        """The distribution after a further, independent step.

        `step` takes ranks with one more trailing axis than `origin`. In the plane of the two scores, a
        quantile is taken as the mean along the line across the gradient. That is exact if either step has
        no spread, or both are normal, and the error is of second order in the skewness.
        """
        after = step(self.origin[..., None] + read(self.offsets[..., None, :], SCORES, _ANCHORS.nodes))
        centre = _ANCHORS.count // 2
        # A far tail that leaves the step's domain moves as the centre does.
        moves = jnp.where(after.valid[..., None], after.offsets, after.offsets[..., centre, None, :])
        drift = (moves[..., centre + 1, MIDDLE] - moves[..., centre - 1, MIDDLE]) / (2 * _ANCHORS.step)
        first, second = self.width + drift, after.width[..., centre]
        length = jnp.sqrt(first**2 + second**2 + NARROWEST**4)
        cos, sin = ((side / length)[..., None, None] for side in (first, second))
        across, weights = normal_quadrature(4)
        along = SCORES.nodes[:, None]
        score, next_score = cos * along - sin * across, sin * along + cos * across

        by_anchor = read(moves[..., None, None, :, :], SCORES, next_score[..., None])
        moved = read(by_anchor, _ANCHORS, hold(score, _ANCHORS.low, _ANCHORS.high))
        offsets = jnp.sum(weights * (read(self.offsets[..., None, None, :], SCORES, score) + moved), axis=-1)
        return RankDistribution.of(self.origin, offsets, self.valid & after.valid[..., centre])


class Transition(NamedTuple):
    """How ranks spread between some redshifts z0 and z.

    Attributes:
        step: A module that gives the `RankDistribution` for (log_n0, z, z0, state, state0). It holds as
            little as it can, since it is slow to compile and one program should serve every model.
        state, state0: What the step needs to know of each z and each z0, along a leading axis.
    """

    step: Callable[..., RankDistribution]
    state: Any = None
    state0: Any = None


def normal_quadrature(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a mean over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / math.sqrt(2 * math.pi)


def probability_below(score: Array) -> Array:
    """Φ(score), with finite gradients even where the score is infinite or NaN."""
    score, known = finite(hold(score, -40.0, 40.0))
    return nan_unless(known, normal_cdf(score))
