"""Links in which every galaxy's rank moves alike."""

from typing import ClassVar

import equinox as eqx
from jax import Array

from diffgal.calibration import Calibration
from diffgal.links.base import Link, confine_link_arguments
from diffgal.numerics.arrays import Numeric, as_float, nan_unless
from diffgal.numerics.compilation import pointwise


class ConstantLink(Link):
    """Galaxies keep their rank."""

    calibration: ClassVar[Calibration] = Calibration("van Dokkum et al. 2010")
    default_kind: ClassVar[str] = "true"

    @pointwise
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        log_n0, _, _, good = confine_link_arguments(log_n0, z, z0)
        return nan_unless(good, log_n0)


class SlopeLink(Link):
    """The rank rises by `slope` dex for each unit of redshift.

    >>> round(float(SlopeLink(0.16).median(-3.0, z=2.0)), 2)
    -2.68
    """

    slope: Array = eqx.field(converter=as_float, default=0.16)
    calibration: ClassVar[Calibration] = Calibration("Behroozi et al. 2013")

    @pointwise
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        return nan_unless(good, log_n0 + self.slope * (z - z0))
