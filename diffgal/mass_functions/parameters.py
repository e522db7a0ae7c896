"""Parameters that are either a constant or a function of redshift."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import LN10, Numeric, as_float

# A number, or any function of z that JAX can trace.
Parameter = Any


class Evolving(eqx.Module):
    """p1 + p2 (1 - a) + p3 log10 a + p4 z, with a = 1 / (1 + z) (Rodríguez-Puebla et al. 2025, eq. 5).

    >>> float(Evolving(1.0, p4=0.5)(2.0))
    2.0
    """

    p1: Array
    p2: Array
    p3: Array
    p4: Array

    def __init__(self, p1: Numeric, p2: Numeric = 0.0, p3: Numeric = 0.0, p4: Numeric = 0.0) -> None:
        self.p1, self.p2, self.p3, self.p4 = map(as_float, (p1, p2, p3, p4))

    def __call__(self, z: Numeric) -> Array:
        z = as_float(z)
        return self.p1 + self.p2 * z / (1 + z) - self.p3 / LN10 * jnp.log(1 + z) + self.p4 * z


class _PlainFunction(eqx.Module):
    """A Python function, kept out of the leaves so that its owner stays a pytree of arrays."""

    function: Callable[..., Array] = eqx.field(static=True)

    def __call__(self, *args: Any) -> Array:
        return self.function(*args)


def as_parameter(value: Parameter) -> Parameter:
    """A number as an array, or a function as a module."""
    if not callable(value):
        return as_float(value)
    return value if isinstance(value, eqx.Module) else _PlainFunction(value)


def value_at(parameter: Parameter, z: Numeric) -> Array:
    """The parameter at each redshift, in the shape of z."""
    z = jnp.asarray(as_float(z))
    return (parameter(z) if callable(parameter) else parameter) + jnp.zeros_like(z)
