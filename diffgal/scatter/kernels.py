"""Distributions of the error in log10 mass. Each is a mixture of Gaussians, so one convolution serves all."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.mass_functions.kernel import Kernel
from diffgal.mass_functions.parameters import Parameter, as_parameter, value_at
from diffgal.numerics.arrays import Numeric


class Gaussian(Kernel):
    """A Gaussian of standard deviation `sigma` dex, a number or a function of z."""

    sigma: Parameter = eqx.field(converter=as_parameter)

    def mixture(self, z: Numeric) -> tuple[Array, Array]:
        width = value_at(self.sigma, z)[None]
        return jnp.ones_like(width), width


def _tapered_student_t(scale: Array, dof: Array, taper: Array) -> tuple[Array, Array]:
    """A t distribution is a Gaussian whose precision follows a gamma distribution; a taper adds to it."""
    nodes = np.arange(-15.0, 5.0).reshape(-1, *[1] * scale.ndim)
    ln_precision = nodes * jnp.sqrt(2 / (dof + 1))
    precision = jnp.exp(ln_precision)
    narrowing = 1 / jnp.sqrt(precision + (scale / taper) ** 2)
    weights = jnp.exp(dof / 2 * (1 + ln_precision - precision) + ln_precision / 2) * narrowing
    return weights / jnp.sum(weights, axis=0), scale * narrowing


class StudentT(Kernel):
    """Student's t of scale `sigma` dex and `dof` degrees of freedom, times a Gaussian of width `taper` dex.

    Without the taper, the power-law tail would scatter up infinitely many of the ever commoner dwarfs.
    """

    sigma: Parameter = eqx.field(converter=as_parameter)
    dof: Parameter = eqx.field(converter=as_parameter, default=4.0)
    taper: Parameter = eqx.field(converter=as_parameter, default=1.0)

    def mixture(self, z: Numeric) -> tuple[Array, Array]:
        return _tapered_student_t(value_at(self.sigma, z), value_at(self.dof, z), value_at(self.taper, z))


class GaussianLorentzian(Kernel):
    """exp(-d^2 / 2 sigma^2) / (d^2 + (tau / 2)^2), normalised, as in Ilbert et al. (2013).

    `tau` is the Lorentzian's full width in dex. Ilbert's points need sigma = 0.5 and tau = 0.04 (1 + z).
    """

    tau: Parameter = eqx.field(converter=as_parameter)
    sigma: Parameter = eqx.field(converter=as_parameter, default=0.5)

    def mixture(self, z: Numeric) -> tuple[Array, Array]:
        return _tapered_student_t(value_at(self.tau, z) / 2, jnp.ones(()), value_at(self.sigma, z))


def as_kernel(width: Parameter | Kernel) -> Kernel:
    """A kernel as it is; a number or a function of z as a Gaussian of that width."""
    return width if isinstance(width, Kernel) else Gaussian(width)
