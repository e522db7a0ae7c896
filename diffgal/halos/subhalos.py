"""How many subhaloes there are for each distinct halo."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.numerics.arrays import LN10, Numeric, as_float


class Subhalos(eqx.Module):
    """n_sub(>M) / n_distinct(>M) by peak mass: `amplitude` 10^N(z) exp[-(M h / M_cut(z))^`exponent`].

    The defaults are our fit to Bolshoi-Planck with UniverseMachine's orphans, above 10^10.9 Msun.

    Attributes:
        log_evolution, log_cutoff: The polynomials N and log10 M_cut in z, from the constant up.
        last_redshift: Beyond it the ratio is held, since the polynomials run away.
    """

    amplitude: Numeric = eqx.field(converter=as_float, default=0.4448)
    exponent: Numeric = eqx.field(converter=as_float, default=0.2902)
    log_evolution: Numeric = eqx.field(converter=as_float, default=(0.0, 0.0326, -0.0176, 0.0, 0.0))
    log_cutoff: Numeric = eqx.field(converter=as_float, default=(13.567, -1.1484, 0.1306, 0.0, 0.0))
    last_redshift: Numeric = eqx.field(converter=as_float, default=8.0)

    @classmethod
    def as_printed(cls) -> "Subhalos":
        """Rodríguez-Puebla et al.'s (2025) eqs. 25-27, which give 2.7 times too many at 10^11 Msun."""
        return cls(
            amplitude=1.78,
            exponent=0.220586,
            log_evolution=(0.0, 0.008670, -0.011330, -0.003892, 0.000370),
            log_cutoff=(11.904572, -0.636422, -0.020686, 0.022034, -0.001151),
            last_redshift=10.0,
        )

    def ratio(self, log_m: Array, z: Array, h: Array) -> Array:
        """Subhaloes for each distinct halo, both above 10^log_m Msun."""
        held = jnp.where(z < self.last_redshift, z, self.last_redshift)
        log_norm, log_cutoff = (
            jnp.polyval(terms[::-1], held) for terms in (self.log_evolution, self.log_cutoff)
        )
        cutoff = jnp.exp(LN10 * self.exponent * (log_m + jnp.log10(h) - log_cutoff))
        return self.amplitude * jnp.exp(LN10 * log_norm - cutoff)


def as_subhalos(subhalos: bool | Subhalos | None) -> Subhalos | None:
    """A model of subhaloes: this one, the default for True, or None."""
    return subhalos if isinstance(subhalos, Subhalos) else Subhalos() if subhalos else None
