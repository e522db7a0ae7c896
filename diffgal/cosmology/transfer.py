"""Eisenstein & Hu's (1998) matter transfer function, with baryon wiggles and their equation numbers."""

import math

import jax.numpy as jnp
from jax import Array

CMB_TEMPERATURE = 2.7255  # K


def eisenstein_hu(k: Array, omega_m: Array, omega_b: Array, h: Array) -> Array:
    """T(k), for k in Mpc^-1."""
    theta2 = (CMB_TEMPERATURE / 2.7) ** 2
    matter, baryons = omega_m * h**2, omega_b * h**2
    f_b = omega_b / omega_m
    f_c = 1 - f_b

    # Equality, the drag epoch, the sound horizon and Silk damping: eqs. 2-7.
    z_eq = 2.5e4 * matter / theta2**2
    k_eq = 7.46e-2 * matter / theta2
    b1 = 0.313 * matter**-0.419 * (1 + 0.607 * matter**0.674)
    z_drag = (
        1291 * matter**0.251 / (1 + 0.659 * matter**0.828) * (1 + b1 * baryons ** (0.238 * matter**0.223))
    )
    r_drag, r_eq = (31.5e3 * baryons / theta2**2 / z for z in (z_drag, z_eq))
    growth = jnp.log((jnp.sqrt(1 + r_drag) + jnp.sqrt(r_drag + r_eq)) / (1 + jnp.sqrt(r_eq)))
    horizon = 2 / (3 * k_eq) * jnp.sqrt(6 / r_eq) * growth
    k_silk = 1.6 * baryons**0.52 * matter**0.73 * (1 + (10.4 * matter) ** -0.95)

    q, ks = k / (13.41 * k_eq), k * horizon
    shape = 386 / (1 + 69.9 * q**1.08)

    def pressureless(alpha: Array | float, beta: Array | float) -> Array:  # eqs. 19-20
        log = jnp.log(math.e + 1.8 * beta * q)
        return log / (log + (14.2 / alpha + shape) * q**2)

    # Cold dark matter: eqs. 11-12 and 17-18.
    a1 = (46.9 * matter) ** 0.670 * (1 + (32.1 * matter) ** -0.532)
    a2 = (12.0 * matter) ** 0.424 * (1 + (45.0 * matter) ** -0.582)
    alpha_c = a1**-f_b * a2 ** -(f_b**3)
    beta_c = 1 / (1 + 0.944 / (1 + (458 * matter) ** -0.708) * (f_c ** ((0.395 * matter) ** -0.0266) - 1))
    blend = 1 / (1 + (ks / 5.4) ** 4)
    cold = blend * pressureless(1.0, beta_c) + (1 - blend) * pressureless(alpha_c, beta_c)

    # Baryons: eqs. 14-15 and 21-24.
    y = z_eq / (1 + z_drag)
    root = jnp.sqrt(1 + y)
    suppression = y * (-6 * root + (2 + 3 * y) * jnp.log((root + 1) / (root - 1)))
    alpha_b = 2.07 * k_eq * horizon * (1 + r_drag) ** -0.75 * suppression
    beta_b = 0.5 + f_b + (3 - 2 * f_b) * jnp.sqrt((17.2 * matter) ** 2 + 1)
    phase = ks / jnp.cbrt(1 + (8.41 * matter**0.435 / ks) ** 3)
    damped = alpha_b / (1 + (beta_b / ks) ** 3) * jnp.exp(-((k / k_silk) ** 1.4))
    baryonic = (pressureless(1.0, 1.0) / (1 + (ks / 5.2) ** 2) + damped) * jnp.sin(phase) / phase
    return f_b * baryonic + f_c * cold
