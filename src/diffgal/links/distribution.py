"""A distribution of rank, held as its quantiles at fixed normal scores."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from diffgal.links.curves import hold, invert, read
from diffgal.numerics.arrays import Numeric, as_float, finite, is_traced, nan_unless, stored
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice

# The quantile at score s has the cumulative probability Φ(s).
SCORES = Lattice(-6.0, 6.0, 33)
MIDDLE = SCORES.count // 2

# Dex. Widths have this floor, so that their gradients are finite as a distribution closes up.
NARROWEST = 1e-6

_ANCHORS = Lattice(-4.5, 4.5, 7)
_BATCH = 32
_TRACED_AT_ONCE = 2048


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
        return cls(jnp.broadcast_to(origin, good.shape), stored(offsets), good)

    @property
    def width(self) -> Array:
        """About a standard deviation, dex."""
        return (self.offsets[..., MIDDLE + 2] - self.offsets[..., MIDDLE - 2]) / (4 * SCORES.step)

    @property
    def has_spread(self) -> Array:
        """False where every galaxy has the same rank."""
        return self.width > 3 * NARROWEST

    @compiled
    def rank(self, score: Array) -> Array:
        """The quantile at a normal score."""
        score, known = finite(score)
        return nan_unless(known & self.valid, self.origin + read(self.offsets, SCORES, score))

    def score(self, log_n: Array) -> Array:
        """The normal score of a rank. With no spread it is infinite, and positive from the median up."""
        log_n, known = finite(hold(log_n, -1e3, 1e3))
        score = invert(self.offsets, SCORES, log_n - self.origin)
        reached = log_n - self.origin >= self.offsets[..., MIDDLE] - NARROWEST
        step = jnp.where(reached, jnp.inf, -jnp.inf)
        return nan_unless(known & self.valid, jnp.where(self.has_spread, score, step))

    @compiled
    def cdf(self, log_n: Array) -> Array:
        """The probability of a rank of at most `log_n`."""
        return probability_below(self.score(log_n))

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


@functools.cache
def normal_quadrature(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a mean over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / math.sqrt(2 * math.pi)


def probability_below(score: Array) -> Array:
    """Φ(score), with finite gradients even where the score is infinite or NaN."""
    score, known = finite(hold(score, -40.0, 40.0))
    return nan_unless(known, ndtr(score))


@compiled
def _distribution(source: Any, log_n0: Array, z: Array, z0: Array) -> RankDistribution:
    return source.distribution(log_n0, z, z0)


def distributions(source: Any, log_n0: Numeric, z: Numeric, z0: Numeric) -> RankDistribution:
    """`source.distribution` for arguments of any size, in bounded memory.

    Its program is slow to compile, so outside `jit` every shape is served by one, a batch at a time.
    """
    arrays = [as_float(array) for array in (log_n0, z, z0)]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    count, traced = math.prod(shape), is_traced(source, arrays, jnp.zeros(()))
    if traced and 0 < count <= _TRACED_AT_ONCE:
        return _distribution(source, *arrays)
    xp: Any = jnp if traced else np
    padding = (0, -count % _BATCH if count else _BATCH)
    batches = [
        xp.pad(xp.broadcast_to(xp.asarray(a), shape).ravel(), padding).reshape(-1, _BATCH) for a in arrays
    ]
    if traced:
        found = jax.lax.map(jax.checkpoint(lambda batch: _distribution(source, *batch)), batches)
    else:
        each = [_distribution(source, *batch) for batch in zip(*batches, strict=True)]
        found = jax.tree.map(lambda *parts: np.stack(parts), *each)
    found = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count].reshape(shape + a.shape[2:]), found)
    return found if traced else jax.device_put(found)
