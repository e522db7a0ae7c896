"""The link through dark matter halo histories (Rodríguez-Puebla et al. 2025, eq. 28)."""

from typing import ClassVar

from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.cosmology import Cosmology
from diffgal.halos import HaloHistory, HaloMassFunction, Multiplicity, Subhalos
from diffgal.links.base import Link
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.compilation import pointwise


class HaloLink(Link):
    """A galaxy has the rank of its halo, which follows the median history of haloes of its mass.

    Args:
        cosmo: The cosmology.
        fit: The halo mass function's fitting function, as for `HaloMassFunction`.
        subhalos: Whether satellites' subhaloes are ranked too, or a model of them.
        history: The median history.

    >>> round(float(HaloLink().median(-2.650665, z=2.0)), 3)
    -2.367
    """

    halos: HaloMassFunction
    history: HaloHistory
    calibration: ClassVar[Calibration] = Calibration("Rodríguez-Puebla et al. 2025")
    default_gsmf: ClassVar[str] = "rp25-intrinsic"

    def __init__(
        self,
        cosmo: Cosmology | None = None,
        *,
        fit: str | Multiplicity = "tinker-behroozi",
        subhalos: bool | Subhalos = True,
        history: HaloHistory | None = None,
    ) -> None:
        self.halos = HaloMassFunction(cosmo, subhalos, fit)
        self.history = history or HaloHistory()

    @property
    def cosmo(self) -> Cosmology:
        return self.halos.cosmo

    def halo_mass(self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median halo mass at z, log10 Msun, of haloes of 10^log_mhalo0 Msun at z0."""
        return self.history.log_mass(log_mhalo0, z, z0, self.cosmo)

    @pointwise
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return self.halos.log_n(self.halo_mass(self.halos.log_mass(log_n0, z0), z, z0), z)

    def halo_extrapolated(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """Where the halo mass function or the history is used outside its calibrated range."""
        z_range = self.halos.calibration.z_range
        return beyond(z, z_range) | beyond(z0, z_range) | self.history.calibration.excludes(log_mhalo0, z0)

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        return self.halo_extrapolated(self.halos.log_mass(log_n0, z0), z, z0)
