"""The two scatters that separate the kinds of stellar mass: intrinsic, true and observed."""

import functools

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.errors import InputError, keyword, known_name
from diffgal.mass_functions.base import KINDS, MassFunction
from diffgal.mass_functions.parameters import Evolving, Parameter, as_parameter
from diffgal.numerics.arrays import Numeric, as_float, is_traced
from diffgal.scatter.convolution import convolve
from diffgal.scatter.kernels import Gaussian, GaussianLorentzian, Kernel, StudentT, as_kernel

WIDEST = {"sigma_shmr": 1.0, "sigma_ran": 1.5}  # dex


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


def as_width(width: Parameter | Kernel) -> Parameter | Kernel:
    """A kernel as it is, and anything else as a parameter."""
    return width if isinstance(width, Kernel) else as_parameter(width)


class Scatter(eqx.Module):
    """intrinsic --sigma_shmr--> true --sigma_ran--> observed. The defaults are Rodríguez-Puebla et al.'s.

    Each is a width in dex, as a number or a function of z; or a `Kernel`, which may also depend on mass.

    Attributes:
        sigma_shmr: Scatter of stellar mass at fixed halo mass.
        sigma_ran: Random error of measured masses.
    """

    sigma_shmr: Parameter | Kernel = eqx.field(converter=as_width, default=0.15)
    sigma_ran: Parameter | Kernel = eqx.field(converter=as_width, default_factory=RandomError)

    def __check_init__(self) -> None:
        for name, most in WIDEST.items():
            width = getattr(self, name)
            if eqx.is_array(width) and not is_traced(width) and (width.ndim or not 0 <= width <= most):
                raise InputError(
                    f"{keyword(name)} = {width} must be one width from 0 to {most:g} dex, a function of z "
                    "or a kernel"
                )

    @property
    def shmr_kernel(self) -> Kernel:
        """The distribution of true masses about the intrinsic one."""
        return as_kernel(self.sigma_shmr)

    @property
    def kernel(self) -> Kernel:
        """The random error's distribution."""
        return as_kernel(self.sigma_ran)

    def shmr(self, z: Numeric, log_m: Numeric = None) -> Array:
        """The rms σ_SHMR at z, dex, for an intrinsic mass of 10^log_m Msun; by default 10^10."""
        return standard_deviation(self.shmr_kernel.variance(z, log_m))

    def ran(self, z: Numeric, log_m: Numeric = None) -> Array:
        """The rms random error, likewise, for a true mass."""
        return standard_deviation(self.kernel.variance(z, log_m))

    def total(self, z: Numeric, log_m: Numeric = None) -> Array:
        """Both in quadrature."""
        return standard_deviation(self.shmr_kernel.variance(z, log_m) + self.kernel.variance(z, log_m))

    def between(self, before: str, after: str) -> list[Kernel]:
        """The kernels that lead from one kind of mass to a later one, in order. Two Gaussians become one."""
        kernels = [self.shmr_kernel, self.kernel][KINDS.index(before) : KINDS.index(after)]
        if len(kernels) == 2 and all(isinstance(each, Gaussian) and not each.has_trend for each in kernels):
            return [Gaussian(self.total)]
        return kernels

    def mixture(self, log_m: Array, z: Array, kind: str = "observed") -> tuple[Array, Array]:
        """Weights and widths (dex) of the Gaussians that hold masses of this kind about an intrinsic one.

        They lie along a new first axis. Both trends with mass are read at the intrinsic mass.
        """
        z = z.reshape((1,) * (log_m.ndim - z.ndim) + z.shape)
        weights, variances = jnp.ones((1, *z.shape)), jnp.zeros((1, *z.shape))
        for kernel in self.between("intrinsic", kind):
            shares, widths = kernel.mixture(z)
            weights = jnp.concatenate(shares[:, None] * weights)
            variances = jnp.concatenate((widths * kernel.stretch(log_m))[:, None] ** 2 + variances)
        return weights, standard_deviation(variances)

    def apply(self, gsmf: MassFunction, kind: str = "observed") -> MassFunction:
        """Add whichever scatters take `gsmf` from its own kind of mass to `kind`."""
        kind = known_name(kind, KINDS, "kind of mass")
        if gsmf.kind not in KINDS:
            raise InputError("a Scatter applies to a stellar mass function, not a halo one")
        if gsmf.kind == kind:
            raise InputError(
                f"this mass function already holds {kind} masses, so there is no scatter to add; if it has "
                "none, build it with kind='intrinsic' (forms are observed unless you say otherwise)"
            )
        if not (kernels := self.between(gsmf.kind, kind)):
            raise InputError(
                f"{gsmf.kind} masses have more scatter than {kind} ones; remove it with dg.deconvolve"
            )
        return convolve(functools.reduce(convolve, kernels[:-1], gsmf), kernels[-1], kind=kind)


KERNELS = {
    "gaussian": Scatter(),
    "student-t": Scatter(sigma_ran=StudentT(RandomError())),
    # Ilbert et al. (2013): τ = 0.04 (1 + z), which reaches this cap only beyond z = 15.
    "gaussian-lorentzian": Scatter(sigma_ran=GaussianLorentzian(RandomError(0.04, 0.0, 0.0, 0.04, 0.65))),
}
