"""Checks on the columns that a term is built from."""

from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.numerics.arrays import as_float, require_within

MAX_ROWS = 1000

REDSHIFTS = (0.0, 20.0)
STELLAR_MASSES = (6.0, 12.5)


def columns(name: str, **given: tuple[Any, tuple[float, float]]) -> list[np.ndarray]:
    """Each (values, (lowest, highest)) as float64 of one shape (rows,). Refuses any value out of range."""
    arrays = [np.atleast_1d(np.asarray(as_float(values), float)) for values, _ in given.values()]
    lengths = {len(array) for array in arrays}
    if any(array.ndim > 1 for array in arrays) or len(lengths - {1}) > 1:
        shapes = ", ".join(f"{key} {array.shape}" for key, array in zip(given, arrays, strict=True))
        raise InputError(f"{name}: give single numbers, or lists of one length, not {shapes}")
    if 0 in lengths or max(lengths) > MAX_ROWS:
        raise InputError(f"{name} takes 1 to {MAX_ROWS} rows, not {max(lengths) if min(lengths) else 0}")
    for (key, (_, limits)), array in zip(given.items(), arrays, strict=True):
        require_within(array, limits, name, key)
    return [np.array(array) for array in np.broadcast_arrays(*arrays)]
