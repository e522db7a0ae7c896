"""The halo mass function."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.cosmology.variance import HALO_MASSES
from diffgal.halos.multiplicity import Multiplicity, as_multiplicity
from diffgal.halos.subhalos import Subhalos, as_subhalos
from diffgal.mass_functions.base import MassFunction
from diffgal.numerics.arrays import LN10
from diffgal.numerics.elementary import ln
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.quadrature import log_integral_above


class HaloMassFunction(MassFunction):
    """Haloes by virial mass, from 10^3 to 10^17 Msun.

    Args:
        cosmo: The cosmology.
        subhalos: Whether to count subhaloes too, by their peak mass; or a `Subhalos` model of them.
        fit: "tinker-behroozi", "rodriguez-puebla16", "yung25", or any `Multiplicity`.

    >>> round(float(HaloMassFunction().log_n(12.0, 0.0)), 3)
    -2.727
    """

    cosmo: Cosmology
    subhalos: Subhalos | None
    fit: Multiplicity
    lattice: ClassVar[Lattice] = HALO_MASSES

    def __init__(
        self,
        cosmo: Cosmology | None = None,
        subhalos: bool | Subhalos | None = False,
        fit: str | Multiplicity = "tinker-behroozi",
    ) -> None:
        self.cosmo = as_cosmology(cosmo)
        self.subhalos = as_subhalos(subhalos)
        self.fit = as_multiplicity(fit)
        self.kind = "halo"
        self.calibration = self.fit.calibration

    def log_n_on_lattice(self, z: Array) -> Array:
        log_m = self.lattice.nodes
        ln_sigma, slope, _ = self.cosmo.variance()
        ln_f = self.fit.ln_f(ln_sigma + jnp.log(self.cosmo.growth(z)), z, self.cosmo)
        log_phi = ln_f / LN10 + (jnp.log10(LN10 * self.cosmo.matter_density * slope) - log_m)
        log_n = log_integral_above(log_phi, self.lattice.step) + self.fit.log_correction(log_m, z)
        if self.subhalos is None:
            return log_n
        return log_n + ln(1 + self.subhalos.ratio(log_m, z, self.cosmo.h)) / LN10
