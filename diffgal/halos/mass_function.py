"""The halo mass function."""

import functools
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.cosmology.variance import HALO_MASSES, Variance
from diffgal.halos.multiplicity import Multiplicity, as_multiplicity
from diffgal.halos.subhalos import Subhalos, as_subhalos
from diffgal.mass_functions.base import MassFunction
from diffgal.numerics.arrays import LN10
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.quadrature import log_integral_above
from diffgal.numerics.redshifts import Epoch, confine_redshift, rows_for
from diffgal.numerics.tables import Table, storable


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

    def rank_tables(self, *epochs: Epoch) -> list[Table]:
        rows = functools.partial(self._rank_rows, self.cosmo.variance())
        return [Table(values, self.lattice) for values in rows_for(rows, *epochs)]

    @compiled
    def _rank_rows(self, variance: Variance, z: Array) -> Array:
        return storable(self._log_n(variance, confine_redshift(z)[0][:, None]))

    def log_n_on_lattice(self, z: Array) -> Array:
        return self._log_n(self.cosmo.variance(), z)

    def _log_n(self, variance: Variance, z: Array) -> Array:
        log_m, (ln_sigma, slope, _) = self.lattice.nodes, variance
        ln_f = self.fit.ln_f(ln_sigma + jnp.log(self.cosmo.growth(z)), z, self.cosmo)
        log_phi = ln_f / LN10 + (jnp.log10(LN10 * self.cosmo.matter_density * slope) - log_m)
        log_n = log_integral_above(log_phi, self.lattice.step) + self.fit.log_correction(log_m, z)
        if self.subhalos is None:
            return log_n
        return log_n + jnp.log(1 + self.subhalos.ratio(log_m, z, self.cosmo.h)) / LN10
