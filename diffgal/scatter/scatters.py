"""The two scatters that separate the kinds of stellar mass: intrinsic, true and observed."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.errors import InputError, known_name
from diffgal.mass_functions.base import KINDS, MassFunction
from diffgal.mass_functions.parameters import Evolving, Parameter, as_parameter, value_at
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.scatter.convolution import convolve
from diffgal.scatter.kernels import Gaussian, GaussianLorentzian, Kernel, StudentT, as_kernel


class RandomError(eqx.Module):
    """σ_ran(z) in dex: `Evolving(p1, p2, p3, p4)`, up to a cap (Rodríguez-Puebla et al. 2025, eq. 4).

    >>> round(float(RandomError()(1.0)), 3)
    0.17
    """

    trend: Evolving
    cap: Array

    def __init__(
        self,
        p1: Numeric = 0.07,
        p2: Numeric = 0.01,
        p3: Numeric = -0.05,
        p4: Numeric = 0.08,
        cap: Numeric = 0.4,
    ) -> None:
        self.trend, self.cap = Evolving(p1, p2, p3, p4), as_float(cap)

    def __call__(self, z: Numeric) -> Array:
        return jnp.minimum(self.trend(z), self.cap)


def standard_deviation(variance: Array) -> Array:
    """A square root whose gradient is finite at zero."""
    return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


class Scatter(eqx.Module):
    """intrinsic --sigma_shmr--> true --sigma_ran--> observed. The defaults are Rodríguez-Puebla et al.'s.

    Attributes:
        sigma_shmr: Scatter of stellar mass at fixed halo mass, dex; a number or a function of z.
        sigma_ran: Random error of measured masses, dex; a number, a function of z, or a `Kernel`.
    """

    sigma_shmr: Parameter = eqx.field(converter=as_parameter, default=0.15)
    sigma_ran: Parameter | Kernel = eqx.field(
        converter=lambda width: width if isinstance(width, Kernel) else as_parameter(width),
        default_factory=RandomError,
    )

    @property
    def kernel(self) -> Kernel:
        """The random error's distribution."""
        return as_kernel(self.sigma_ran)

    def shmr(self, z: Numeric) -> Array:
        """σ_SHMR at z, dex."""
        return value_at(self.sigma_shmr, z)

    def ran(self, z: Numeric) -> Array:
        """The rms random error at z, dex."""
        return standard_deviation(self.kernel.variance(z))

    def total(self, z: Numeric) -> Array:
        """Both in quadrature, dex."""
        return standard_deviation(self.shmr(z) ** 2 + self.kernel.variance(z))

    def observed_mixture(self, log_m: Array, z: Array) -> tuple[Array, Array]:
        """Weights and widths (dex) of the Gaussians about an intrinsic mass, along a new first axis.

        A kernel's trend with mass is read at the intrinsic mass, not at each true one.
        """
        weights, widths = self.kernel.mixture(z.reshape((1,) * (log_m.ndim - z.ndim) + z.shape))
        return weights, standard_deviation(self.shmr(z) ** 2 + (widths * self.kernel.stretch(log_m)) ** 2)

    def apply(self, gsmf: MassFunction, kind: str = "observed") -> MassFunction:
        """Add whichever scatters take `gsmf` from its own kind of mass to `kind`."""
        kind = known_name(kind, KINDS, "kind of mass")
        if KINDS.index(kind) < KINDS.index(gsmf.kind):
            raise InputError(
                f"{gsmf.kind} masses have more scatter than {kind} ones; remove it with dg.deconvolve"
            )
        if gsmf.kind == kind:
            return gsmf
        if gsmf.kind == "true":
            return convolve(gsmf, self.sigma_ran)
        if kind == "observed" and isinstance(self.kernel, Gaussian) and self.kernel.mass_slope is None:
            return convolve(gsmf, self.total, kind=kind)
        return self.apply(convolve(gsmf, self.sigma_shmr), kind)


KERNELS = {
    "gaussian": Scatter(),
    "student-t": Scatter(sigma_ran=StudentT(RandomError())),
    # Ilbert et al. (2013): τ = 0.04 (1 + z), which reaches this cap only beyond z = 15.
    "gaussian-lorentzian": Scatter(sigma_ran=GaussianLorentzian(RandomError(0.04, 0.0, 0.0, 0.04, 0.65))),
}
