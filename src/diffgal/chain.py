"""The steps of a track, and which of them become tables."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.links import HaloLink, Link
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import nan_unless
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.tables import evaluate, has_own_rows, point_count

# Finer than the halo mass function's own lattice, to resolve the knee of the stellar-to-halo relation.
_HALO_MASSES = Lattice(3.0, 17.0, 281)


class Chain(eqx.Module):
    """What a track is made of. Its methods take arrays that broadcast.

    Attributes:
        halos: The halo link that gives halo masses; `link` itself, if that is one.
        descends: Whether any z may be below its z0. If not, descendants are not even compiled.
    """

    gsmf: MassFunction
    link: Link
    halos: HaloLink
    descends: bool = eqx.field(static=True, default=False)

    def matched_halo(self, log_mstar: Array, z: Array) -> Array:
        """The halo mass of equal rank."""

        def match(log_mstar: Array, z: Array) -> Array:
            return self.halos.halos.log_mass(self.gsmf.log_n(log_mstar, z), z)

        return evaluate(match, self.gsmf.lattice, log_mstar, z)

    def matched_galaxy(self, log_mhalo: Array, z: Array) -> tuple[Array, Array]:
        """The stellar mass of equal rank, and that rank."""

        def match(log_mhalo: Array, z: Array) -> tuple[Array, Array]:
            log_n = self.halos.halos.log_n(log_mhalo, z)
            log_mstar = self.gsmf.log_mass(log_n, z)
            return log_mstar, nan_unless(~jnp.isnan(log_mstar), log_n)

        return evaluate(match, _HALO_MASSES, log_mhalo, z)

    def halo_at(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """The median progenitor's or descendant's halo mass."""
        earlier = self.halos.halo_mass(log_mhalo0, z, z0)
        if not self.descends:
            return earlier
        # Recomputed for a gradient, or the unused branch would fill its residuals with zeros.
        later = jax.checkpoint(lambda: self.halos.descendant_halo_mass(log_mhalo0, z, z0))
        return jnp.where(z < z0, jax.lax.cond(jnp.any(z < z0), later, lambda: earlier), earlier)

    def _through(self, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array]:
        log_mhalo = self.halo_at(self.matched_halo(log_mstar0, z0), z, z0)
        if isinstance(self.link, HaloLink):
            log_mstar, log_n = self.matched_galaxy(log_mhalo, z)
        else:
            log_n = self.link.median(self.gsmf.log_n(log_mstar0, z0), z, z0)
            log_mstar = self.gsmf.log_mass(log_n, z)
            log_n = nan_unless(~jnp.isnan(log_mstar), log_n)
        # Take the tables' error out of the mass at z0 itself, and leave its derivatives alone.
        pinned = log_mstar + jax.lax.stop_gradient(jnp.where(z == z0, log_mstar0 - log_mstar, 0))
        return pinned, log_n, nan_unless(~jnp.isnan(log_mstar), log_mhalo)

    def values(self, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array]:
        """The stellar mass, the rank and the halo mass at z."""
        # The whole chain from one z0 is a table, but its kink at z = z0 keeps rows from being interpolated.
        if z0.ndim == 0 and has_own_rows(z, self.gsmf.lattice, point_count(log_mstar0, z)):
            return evaluate(lambda log_m, z: self._through(log_m, z, z0), self.gsmf.lattice, log_mstar0, z)
        return self._through(log_mstar0, z, z0)

    def extrapolated(self, log_mstar0: Array, log_mstar: Array, z: Array, z0: Array) -> Array:
        """Where any ingredient is outside its calibrated range."""
        outside = self.halos.halo_extrapolated(self.matched_halo(log_mstar0, z0), z, z0)
        if not isinstance(self.link, HaloLink):
            outside = outside | self.link.extrapolated(self.gsmf.log_n(log_mstar0, z0), z, z0)
        return outside | self.gsmf.extrapolated(log_mstar0, z0) | self.gsmf.extrapolated(log_mstar, z)
