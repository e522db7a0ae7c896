"""Analytic forms. Each parameter is a number or a function of z; x is the mass over 10^log_mc Msun."""

import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.errors import InputError
from diffgal.mass_functions.base import MassFunction
from diffgal.mass_functions.parameters import Parameter, as_parameter, value_at
from diffgal.numerics.arrays import LN10, Numeric, log10_sum

# Beyond a cut-off of exp(-e^25) the exponent grows linearly, so that it never overflows float32.
_MAX_EXPONENT = 25.0


def log_schechter(log_x: Array, log_phi_star: Numeric, alpha: Numeric, beta: Numeric = 1.0) -> Array:
    """log10 of ln10 φ* x^(α+1) exp(-x^β), Mpc^-3 dex^-1."""
    exponent = LN10 * beta * log_x
    held = jnp.minimum(exponent, _MAX_EXPONENT)
    return (
        math.log10(LN10) + log_phi_star + (alpha + 1) * log_x - jnp.exp(held) * (1 + (exponent - held)) / LN10
    )


class Schechter(MassFunction):
    """φ = ln10 φ* x^(α+1) exp(-x), with φ* in Mpc^-3.

    >>> round(float(Schechter(log_phi_star=-3.0, log_mc=11.0, alpha=0.0).log_n(0.0, 0.0)), 4)
    -3.0
    """

    log_phi_star: Parameter = eqx.field(converter=as_parameter)
    log_mc: Parameter = eqx.field(converter=as_parameter)
    alpha: Parameter = eqx.field(converter=as_parameter)
    safe_gradients: ClassVar[bool] = True

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        log_x = log_m - value_at(self.log_mc, z)
        return log_schechter(log_x, value_at(self.log_phi_star, z), value_at(self.alpha, z))


class ModifiedSchechter(MassFunction):
    """φ = ln10 φ* x^(α+1) exp(-x^β)."""

    log_phi_star: Parameter = eqx.field(converter=as_parameter)
    log_mc: Parameter = eqx.field(converter=as_parameter)
    alpha: Parameter = eqx.field(converter=as_parameter)
    beta: Parameter = eqx.field(converter=as_parameter)
    safe_gradients: ClassVar[bool] = True

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        shape = (value_at(parameter, z) for parameter in (self.log_phi_star, self.alpha, self.beta))
        return log_schechter(log_m - value_at(self.log_mc, z), *shape)


class DoubleSchechter(MassFunction):
    """Two Schechter functions that share their cut-off mass."""

    log_mc: Parameter = eqx.field(converter=as_parameter)
    log_phi_star1: Parameter = eqx.field(converter=as_parameter)
    alpha1: Parameter = eqx.field(converter=as_parameter)
    log_phi_star2: Parameter = eqx.field(converter=as_parameter)
    alpha2: Parameter = eqx.field(converter=as_parameter)
    safe_gradients: ClassVar[bool] = True

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        log_x = log_m - value_at(self.log_mc, z)
        return log10_sum(
            log_schechter(log_x, value_at(self.log_phi_star1, z), value_at(self.alpha1, z)),
            log_schechter(log_x, value_at(self.log_phi_star2, z), value_at(self.alpha2, z)),
        )


class DoublePowerLaw(MassFunction):
    """φ = φ* / (x^-(α1+1) + x^-(α2+1)), with φ* in Mpc^-3 dex^-1 and no factor of ln10."""

    log_phi_star: Parameter = eqx.field(converter=as_parameter)
    log_mc: Parameter = eqx.field(converter=as_parameter)
    alpha1: Parameter = eqx.field(converter=as_parameter)
    alpha2: Parameter = eqx.field(converter=as_parameter)
    safe_gradients: ClassVar[bool] = True

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        log_x = log_m - value_at(self.log_mc, z)
        terms = (-(value_at(alpha, z) + 1) * log_x for alpha in (self.alpha1, self.alpha2))
        return value_at(self.log_phi_star, z) - log10_sum(*terms)


class Sum(MassFunction):
    """Several populations counted together. They must hold one kind of mass."""

    parts: tuple[MassFunction, ...]
    safe_gradients: ClassVar[bool] = True

    def __init__(self, *parts: MassFunction, calibration: Calibration | None = None) -> None:
        kinds = {part.kind for part in parts}
        if len(kinds) != 1:
            raise InputError(f"a sum needs parts of one kind of mass, not {sorted(kinds)}")
        self.parts = parts
        self.kind = parts[0].kind
        self.calibration = calibration or parts[0].calibration

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        return log10_sum(*(part.log_phi(log_m, z) for part in self.parts))
