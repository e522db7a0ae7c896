"""Elementary functions that a CPU computes on whole vectors.

In float64, XLA's power and error function, and in JAX 0.10 its logarithm, call the C library for each
element. That also keeps the rest of their loop from being vectorised.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_MANTISSA_BITS = 52


@functools.cache
def _pade_coefficients(order: int) -> tuple[list[Any], list[Any]]:
    """Of the polynomials whose ratio is ln(1 + x) / x = ∫ dt / (1 + t x) by Gauss's rule, highest first."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    factors = [np.poly1d([(node + 1) / 2, 1]) for node in nodes]
    above = sum(math.prod(factors[:i] + factors[i + 1 :]) * (weights[i] / 2) for i in range(order))
    return np.array(above).tolist(), np.array(math.prod(factors)).tolist()


@jax.custom_jvp
@jax.jit
def ln(x: Array) -> Array:
    """The natural logarithm of a positive, finite x; NaN or infinite for any other."""
    if jnp.result_type(x) == jnp.float32:
        return jnp.log(x)
    # x = 2^exponent (1 + excess), with 1 + excess within a factor √2 of 1.
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    excess = jax.lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64) - 1
    above, below = (
        functools.reduce(lambda total, term: total * excess + term, terms) for terms in _pade_coefficients(7)
    )
    whole = jnp.where((x > 0) & (x < math.inf), exponent.astype(jnp.int32) * math.log(2), jnp.nan)
    # The division comes last, since XLA would copy all that follows it into each reader.
    return (whole * below + excess * above) / below


ln.defjvps(lambda tangent, _, x: tangent / x)


def power(base: Array, exponent: Array | float) -> Array:
    """`base ** exponent`, for a positive base."""
    return jnp.exp(exponent * ln(base))


def normal_cdf(score: Array) -> Array:
    """Φ(score), with all its digits in the lower tail."""
    return jax.lax.erfc(score * -(0.5**0.5)) / 2
