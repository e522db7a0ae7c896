"""How many subhaloes there are for each distinct halo."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import LN10, as_float

# The quartics run away beyond this: 45 subhaloes a host by z = 14.
_LAST_REDSHIFT = 10.0


class Subhalos(eqx.Module):
    """n_sub(>M) / n_distinct(>M) by peak mass (Rodríguez-Puebla et al. 2025, eqs. 25-27).

    The ratio is `amplitude` 10^N(z) exp[-(M h / M_cut(z))^`exponent`]. The coefficients of the quartics
    N and log10 M_cut run from the constant up.
    """

    amplitude: Array = eqx.field(converter=as_float, default=1.78)
    exponent: Array = eqx.field(converter=as_float, default=0.220586)
    log_evolution: Array = eqx.field(
        converter=as_float, default=(0.0, 0.008670, -0.011330, -0.003892, 0.000370)
    )
    log_cutoff: Array = eqx.field(
        converter=as_float, default=(11.904572, -0.636422, -0.020686, 0.022034, -0.001151)
    )

    def ratio(self, log_m: Array, z: Array, h: Array) -> Array:
        """Subhaloes for each distinct halo, both above 10^log_m Msun."""
        held = jnp.minimum(z, _LAST_REDSHIFT)
        log_norm, log_cutoff = (
            jnp.polyval(terms[::-1], held) for terms in (self.log_evolution, self.log_cutoff)
        )
        cutoff = jnp.exp(LN10 * self.exponent * (log_m + jnp.log10(h) - log_cutoff))
        return self.amplitude * jnp.exp(LN10 * log_norm - cutoff)
