"""The steps of a track, and which of them become tables."""

from typing import NamedTuple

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


class _Start(NamedTuple):
    """A galaxy at z0. Only links other than the halo link need its rank."""

    log_mstar: Array
    log_mhalo: Array
    log_n: Array | None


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

    def _start(self, log_mstar0: Array, z0: Array) -> _Start:
        rank = None if isinstance(self.link, HaloLink) else self.gsmf.log_n(log_mstar0, z0)
        return _Start(log_mstar0, self.matched_halo(log_mstar0, z0), rank)

    def _through(self, start: _Start, z: Array, z0: Array) -> tuple[Array, Array, Array]:
        log_mhalo = self.halo_at(start.log_mhalo, z, z0)
        if start.log_n is None:
            log_mstar, log_n = self.matched_galaxy(log_mhalo, z)
        else:
            log_n = self.link.median(start.log_n, z, z0)
            log_mstar = self.gsmf.log_mass(log_n, z)
            log_n = nan_unless(~jnp.isnan(log_mstar), log_n)
        # Take the tables' error out of the mass at z0 itself, and leave its derivatives alone.
        pinned = log_mstar + jax.lax.stop_gradient(jnp.where(z == z0, start.log_mstar - log_mstar, 0))
        return pinned, log_n, nan_unless(~jnp.isnan(log_mstar), log_mhalo)

    def values(self, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array, Array]:
        """The stellar mass, rank and halo mass at z, and where any ingredient is beyond its calibration."""
        start, lattice = self._start(log_mstar0, z0), self.gsmf.lattice

        def whole(log_m: Array, z: Array) -> tuple[Array, Array, Array]:
            return self._through(start if log_m is log_mstar0 else self._start(log_m, z0), z, z0)

        # The whole chain from one z0 is a table, but its kink at z = z0 keeps rows from being interpolated.
        tabled = z0.ndim == 0 and has_own_rows(z, lattice, point_count(log_mstar0, z))
        log_mstar, log_n, log_mhalo = (
            evaluate(whole, lattice, log_mstar0, z) if tabled else whole(log_mstar0, z)
        )
        outside = self.halos.halo_extrapolated(start.log_mhalo, z, z0)
        if start.log_n is not None:
            outside = outside | self.link.extrapolated(start.log_n, z, z0)
        outside = outside | self.gsmf.extrapolated(log_mstar0, z0) | self.gsmf.extrapolated(log_mstar, z)
        return log_mstar, log_n, log_mhalo, outside
