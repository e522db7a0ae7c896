"""Which haloes hold the galaxies of an observed mass."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.halos import HaloMassFunction
from diffgal.mass_functions import MassFunction, Scatter
from diffgal.numerics.arrays import LN10, finite

# Rarer haloes hold no galaxy that was ever stacked or counted.
_RAREST = -10.0


class HaloGrid(eqx.Module):
    """Evenly spaced halo masses at a few redshifts. Arrays have shape (redshifts, masses).

    Attributes:
        z: Shape (redshifts, 1).
        log_n: The rank among haloes and subhaloes together, as in the halo link.
        distinct, subhalos: Number densities, Mpc^-3 dex^-1.
    """

    z: Array
    log_mhalo: Array
    log_n: Array
    distinct: Array
    subhalos: Array

    @classmethod
    def of(cls, cosmo: Cosmology, z: Array | np.ndarray, lightest: float, count: int) -> "HaloGrid":
        """For z of shape (redshifts,), with `count` masses from 10^lightest Msun up."""
        z, halos = jnp.asarray(z)[:, None], HaloMassFunction(cosmo, subhalos=True)
        log_mhalo = lightest + (halos.log_mass(_RAREST, z) - lightest) * np.linspace(0, 1, count)
        every, distinct = (
            jnp.exp(LN10 * function.log_phi(log_mhalo, z)) for function in (halos, HaloMassFunction(cosmo))
        )
        return cls(z, log_mhalo, halos.log_n(log_mhalo, z), distinct, jnp.maximum(every - distinct, 0))

    def galaxies(self, gsmf: MassFunction, scatter: Scatter, shell: np.ndarray) -> tuple[Array, Array, Array]:
        """The observed mass in each halo, as a mixture of Gaussians, at the redshifts that `shell` indexes.

        Returns:
            Centres, shape (rows, masses); weights and widths that broadcast to (components, rows, masses).
            A halo too common for any galaxy has no weight.
        """
        log_mstar, occupied = finite(gsmf.log_mass(self.log_n, self.z))
        weights, widths = scatter.observed_mixture(log_mstar, self.z)
        return log_mstar[shell], (weights * occupied)[:, shell], widths[:, shell]
