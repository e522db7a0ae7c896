"""What every kernel provides: the distribution by which a mass function's masses are scattered."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import LN10, Numeric, as_float

_PIVOT_LOG_MASS = 10.0
_STRETCH_REACH = 2.0  # dex


class Kernel(eqx.Module):
    """The distribution of measured minus true log10 mass.

    Attributes:
        mass_slope: dlog(width)/dlog M at a true mass of 10^10 Msun, where widths are quoted. The trend
            levels off 2 dex to either side. None for no trend.
    """

    mass_slope: Array | None = eqx.field(
        default=None, kw_only=True, converter=lambda slope: None if slope is None else as_float(slope)
    )

    @abc.abstractmethod
    def mixture(self, z: Numeric) -> tuple[Array, Array]:
        """Weights, which sum to 1, and standard deviations in dex; each of shape (components, *z.shape)."""

    def stretch(self, log_m: Array) -> Array:
        """The factor on every width, at this true mass."""
        if self.mass_slope is None:
            return jnp.ones(())
        return jnp.exp(
            LN10 * self.mass_slope * _STRETCH_REACH * jnp.tanh((log_m - _PIVOT_LOG_MASS) / _STRETCH_REACH)
        )

    def variance(self, z: Numeric) -> Array:
        """In dex^2, at 10^10 Msun."""
        weights, widths = self.mixture(z)
        return jnp.sum(weights * widths**2, axis=0)
