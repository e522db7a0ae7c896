"""Random numbers for catalogues of any length, with few compilations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from diffgal.numerics.arrays import on_host
from diffgal.numerics.padding import is_being_compiled, standard_length


def random_numbers(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...]) -> Any:
    """`sampler(key, shape)`, such as `jax.random.normal`. A longer draw begins with the same numbers."""
    if is_being_compiled() or not on_host(key):
        return sampler(key, shape)
    size = math.prod(shape)
    return np.asarray(sampler(key, (standard_length(size),)))[:size].reshape(shape)
