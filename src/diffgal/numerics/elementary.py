"""Elementary functions that a CPU computes on whole vectors.

In float64, XLA's power and error function, and in JAX 0.10 its logarithm, call the C library for each
element. That also keeps the rest of their loop from being vectorised.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_MANTISSA_BITS = 52


@jax.custom_jvp
@jax.jit
def ln(x: Array) -> Array:
    """The natural logarithm of a positive, finite x; NaN or infinite for any other."""
    if jnp.result_type(x) == jnp.float32:
        return jnp.log(x)
    # x = 2^exponent × mantissa, with the mantissa within a factor √2 of 1, where the series is short.
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = jax.lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    series = square * (2 / 19) + 2 / 17
    for odd in range(15, 0, -2):
        series = series * square + 2 / odd
    return jnp.where((x > 0) & (x < math.inf), exponent.astype(jnp.int32) * math.log(2) + s * series, jnp.nan)


ln.defjvps(lambda tangent, _, x: tangent / x)


def power(base: Array, exponent: Array | float) -> Array:
    """`base ** exponent`, for a positive base."""
    return jnp.exp(exponent * ln(base))


def normal_cdf(score: Array) -> Array:
    """Φ(score), with all its digits in the lower tail."""
    return jax.lax.erfc(score * -(0.5**0.5)) / 2
