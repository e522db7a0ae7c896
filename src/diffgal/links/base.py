"""What every link provides."""

import abc
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.numerics.arrays import Numeric, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.tables import confine_redshift


def confine_link_arguments(log_n0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array, Array]:
    """The arguments with harmless values in place of unusable ones, and where all three were usable."""
    (log_n0, good_rank), (z, good_z), (z0, good_z0) = (
        finite(log_n0, -3.0),
        confine_redshift(z),
        confine_redshift(z0),
    )
    return log_n0, z, z0, good_rank & good_z & good_z0


class Link(eqx.Module):
    """A rule for where a rank, log10 n(>M) in Mpc^-3, at redshift z0 has moved to by redshift z.

    A subclass defines `median`, and `cdf` if it has a spread.
    """

    calibration: ClassVar[Calibration] = Calibration()
    # The mass function that `track` ranks by when it is given none.
    default_gsmf: ClassVar[str] = "rp25-observed"

    @abc.abstractmethod
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median rank at z of the galaxies that have rank `log_n0` at z0."""

    @pointwise
    def cdf(self, log_n: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The probability that their rank at z is at most `log_n`: a step, for a link with no spread."""
        median = self.median(log_n0, z, z0)
        return nan_unless(~jnp.isnan(median) & ~jnp.isnan(log_n), jnp.where(log_n >= median, 1.0, 0.0))

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        """Where the link is used outside its calibrated range."""
        return beyond(z, self.calibration.z_range) | beyond(z0, self.calibration.z_range)
