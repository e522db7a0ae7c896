"""Statistics of any property of a sample, under the weights of a selection.

Values and weights broadcast, and are flattened. A row where either is masked or not finite is left out,
and the rest are normalised; with no weight left, the result is NaN.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffgal.errors import InputError
from diffgal.numerics.arrays import Numeric, as_float, is_traced


def _normalised(values: Numeric, weights: Numeric) -> tuple[Any, Any]:
    """Flat values, and weights that sum to 1 or are all NaN; in NumPy, unless JAX is tracing them."""
    xp: Any = jnp if is_traced(values, weights) else np
    values, weights = (xp.asarray(as_float(array), dtype=float) for array in (values, weights))
    try:
        values, weights = (array.ravel() for array in xp.broadcast_arrays(values, weights))
    except ValueError:
        raise InputError(f"values of shape {values.shape} need a weight each, not {weights.shape}") from None
    if xp is np and (weights < 0).any():
        raise InputError("weights can't be negative; set those of missing rows to NaN")
    known = xp.isfinite(values) & xp.isfinite(weights)
    weights = xp.where(known, weights, 0)
    return xp.where(known, values, 0), weights / xp.where(weights.sum() > 0, weights.sum(), np.nan)


def _sorted(values: Numeric, weights: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have weight, by rising value."""
    values, weights = _normalised(values, weights)
    values, weights = values[weights > 0], weights[weights > 0]
    order = np.argsort(values)
    return values[order], weights[order]


def mean(values: Numeric, weights: Numeric) -> Any:
    """The weighted mean. It can be differentiated.

    >>> float(mean([1.0, 3.0, float("nan")], [3.0, 1.0, 5.0]))
    1.5
    """
    values, weights = _normalised(values, weights)
    return values @ weights if values.size else np.float64(np.nan)


def exceedance(values: Numeric, weights: Numeric, threshold: Numeric) -> Any:
    """The probability of a value above each threshold. It can be differentiated in the weights."""
    values, weights = _normalised(values, weights)
    threshold = np.asarray(as_float(threshold))
    unknown = np.where(np.isnan(threshold) | (values.size == 0), np.nan, 0)
    return (values > threshold[..., None]) @ weights + unknown


def quantile(values: Numeric, weights: Numeric, q: Numeric) -> np.ndarray:
    """The smallest value at or below which lies a share q of the weight."""
    q = np.asarray(q, dtype=float)
    if not np.all((q >= 0) & (q <= 1)):
        raise InputError(f"q = {q} must be from 0 to 1; divide a percentile by 100")
    values, weights = _sorted(values, weights)
    if not values.size:
        return np.full(q.shape, np.nan)
    return np.quantile(values, q, weights=weights, method="inverted_cdf")


def histogram(values: Numeric, weights: Numeric, bins: Numeric = 20) -> tuple[np.ndarray, np.ndarray]:
    """The probability in each bin, and the edges. `bins` is a number of equal bins, or their edges."""
    values, weights = _sorted(values, weights)
    shares, edges = np.histogram(values, bins, weights=weights)
    return shares if values.size else np.full(shares.shape, np.nan), edges


def effective_count(weights: Numeric) -> Any:
    """How many equally weighted galaxies would give a mean as precise (Kish's sample size)."""
    shares = _sorted(0.0, weights)[1]
    return 1 / np.sum(shares**2) if shares.size else np.float64(0)


def ks_distance(
    values: Numeric,
    other: Numeric | Callable[[np.ndarray], Numeric],
    weights: Numeric = 1.0,
    other_weights: Numeric = 1.0,
) -> float:
    """The Kolmogorov-Smirnov statistic of a sample, against another sample or a continuous cdf.

    >>> ks_distance([1.0, 2.0], [2.0, 3.0])
    0.5
    """
    values, weights = _sorted(values, weights)
    if not values.size:
        return np.nan
    steps = np.concatenate([[0], np.cumsum(weights)])
    if callable(other):
        expected = np.asarray(other(values))
        return float(np.max(np.maximum(steps[1:] - expected, expected - steps[:-1])))
    other, other_weights = _sorted(other, other_weights)
    if not other.size:
        return np.nan
    other_steps, points = np.concatenate([[0], np.cumsum(other_weights)]), np.concatenate([values, other])
    gaps = (
        steps[np.searchsorted(values, points, "right")] - other_steps[np.searchsorted(other, points, "right")]
    )
    return float(np.max(np.abs(gaps)))


def recovery_fraction(weights: Numeric, is_true: Numeric) -> Any:
    """The share of a selection's weight that falls on the true progenitors, or descendants.

    For a bin that holds as many galaxies as are true, it is the fraction of those that were selected.
    """
    return mean(is_true, weights)
