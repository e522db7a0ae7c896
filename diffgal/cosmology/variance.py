"""σ(M) on the lattice of halo masses, as one product with a fixed matrix."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology.transfer import eisenstein_hu
from diffgal.numerics.arrays import LN10, new_view
from diffgal.numerics.interpolation import Lattice, interpolate

HALO_MASSES = Lattice(3.0, 17.0, 141)

# Wavenumbers are in units of the inverse radius of this mass, so the window is the same in every cosmology.
_PIVOT_LOG_MASS = 13.0
_LN_WAVENUMBERS = np.arange(-8.0, 11.5, 0.025)


class Variance(NamedTuple):
    """The linear density field today, at each of `HALO_MASSES`.

    Attributes:
        ln_sigma, slope: ln σ, and -dln σ/dln M.
        default_ln_sigma: ln σ in the default cosmology, in which the fits to haloes were made.
    """

    ln_sigma: Array
    slope: Array
    default_ln_sigma: Array


@functools.cache
def _windows() -> np.ndarray:
    """The squared top-hat and its derivative in ln M, shape (2, masses, wavenumbers)."""
    log_m = np.linspace(HALO_MASSES.low, HALO_MASSES.high, HALO_MASSES.count)
    x = np.exp(_LN_WAVENUMBERS + LN10 * (log_m[:, None] - _PIVOT_LOG_MASS) / 3)
    window = np.where(x < 1e-2, 1 - x**2 / 10, 3 * (np.sin(x) - x * np.cos(x)) / x**3)
    slope = np.where(x < 1e-2, -(x**2) / 15, np.sin(x) / x - window)
    # The lattice can't resolve the fast oscillations, which average to these values.
    fade = np.exp(-((x / 40) ** 4))
    mean = 4.5 / np.maximum(x, 1) ** 4
    return np.stack(
        [fade * window**2 + (1 - fade) * mean, fade * 2 * window * slope - (1 - fade) * 4 / 3 * mean]
    )


def sigma_on_lattice(
    omega_m: Array, omega_b: Array, h: Array, n_s: Array, sigma8: Array, matter_density: Array
) -> tuple[Array, Array]:
    """ln σ today and -dln σ/dln M at `HALO_MASSES`, for a mean density in Msun Mpc^-3."""
    pivot_radius = jnp.cbrt(10**_PIVOT_LOG_MASS / (4 / 3 * math.pi * matter_density))
    transfer = eisenstein_hu(np.exp(_LN_WAVENUMBERS) / pivot_radius, omega_m, omega_b, h)
    power = (jnp.exp((3 + n_s) / 2 * new_view(_LN_WAVENUMBERS)) * transfer) ** 2
    # GPUs would otherwise multiply float32 with ten bits of precision.
    variance, slope = jnp.matmul(new_view(_windows()), power, precision=jax.lax.Precision.HIGHEST)
    ln_sigma = jnp.log(variance) / 2
    log_m8 = _PIVOT_LOG_MASS + 3 * jnp.log10(8 / h / pivot_radius)
    return ln_sigma - interpolate(ln_sigma, HALO_MASSES, log_m8) + jnp.log(sigma8), -slope / variance / 2
