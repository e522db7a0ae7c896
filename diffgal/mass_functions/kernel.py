"""What every kernel provides: the distribution by which a mass function's masses are scattered."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import LN10, Numeric, as_float

_PIVOT_LOG_MASS = 10.0
_STRETCH_REACH = 2.0  # dex


class Kernel(eqx.Module):
    """The distribution of a change in log10 mass: from intrinsic to true, or from true to measured.

    Attributes:
        mass_slope: dlog(width)/dlog M at 10^10 Msun before the change, where widths are quoted. The trend
            levels off 2 dex to either side. None for no trend.
    """

    mass_slope: Array | None = eqx.field(
        default=None, kw_only=True, converter=lambda slope: None if slope is None else as_float(slope)
    )

    @abc.abstractmethod
    def mixture(self, z: Numeric) -> tuple[Array, Array]:
        """Weights, which sum to 1, and standard deviations in dex; each of shape (components, *z.shape)."""

    def stretch(self, log_m: Array) -> Array:
        """The factor on every width, at this mass before the change."""
        if self.mass_slope is None:
            return jnp.ones(())
        return jnp.exp(
            LN10 * self.mass_slope * _STRETCH_REACH * jnp.tanh((log_m - _PIVOT_LOG_MASS) / _STRETCH_REACH)
        )

    @property
    def has_trend(self) -> bool:
        """Whether the widths depend on mass."""
        return self.mass_slope is not None or type(self).stretch is not Kernel.stretch

    def variance(self, z: Numeric, log_m: Numeric = None) -> Array:
        """In dex^2, at 10^log_m Msun; by default at 10^10."""
        weights, widths = self.mixture(z)
        stretch = 1.0 if log_m is None else self.stretch(as_float(log_m))
        return jnp.sum(weights * widths**2, axis=0) * stretch**2
