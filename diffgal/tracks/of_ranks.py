"""Tracks that carry one rank, and the growth along any track."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.flags import flags_where
from diffgal.links import HaloLink, Link
from diffgal.mass_functions import MassFunction
from diffgal.model.chain import Chain
from diffgal.numerics.arrays import LN10, finite, nan_unless
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.redshifts import Epoch, confine_redshift
from diffgal.tracks.result import Track


class RankTracks(Record):
    """Tracks that carry the rank of each mass as it stands, along a link's median.

    Attributes:
        descends: False promises that no z is below its z0, which saves compiling descendants.
    """

    gsmf: MassFunction
    link: Link
    halo_link: HaloLink
    descends: bool = eqx.field(static=True)

    def _chain(self, log_mstar0: Array, at: Epoch, at0: Epoch) -> Chain:
        return Chain.of(self.gsmf, self.link, self.halo_link, log_mstar0, at, at0, self.descends)

    def __call__(self, log_mstar0: Array, z: Array, z0: Array) -> Track:
        at, at0 = Epoch.of(z, log_mstar0, z0), Epoch.of(z0, log_mstar0)
        values: Any = _follow(self._chain(log_mstar0, at, at0), log_mstar0, at, at0)
        return Track(*values, self.halo_link.cosmo.baryon_fraction, self.gsmf.kind)  # type: ignore[call-arg]

    def growth_rate(self, log_mstar0: Array, z: Array, z0: Array) -> Array:
        at, at0 = Epoch.of(z, log_mstar0, z0), Epoch.of(z0, log_mstar0)
        if at.row is not None:
            return with_growth_rate(self, log_mstar0, z, z0)[1]
        # Tables on the lattice do not depend on z, so they need no derivative.
        return _rate_between_rows(self._chain(log_mstar0, at, at0), log_mstar0, z, at0)


@pointwise
def _follow(chain: Chain, log_mstar0: Array, at: Epoch, at0: Epoch) -> tuple[Array, ...]:
    log_mstar, log_n, log_mhalo, flags = chain(log_mstar0, at, at0)
    return log_mstar, log_n, log_mhalo, flags_where(~jnp.isnan(log_mstar), flags)


def _per_year(log_mstar: Array, per_redshift: Array, z: Array, cosmo: Cosmology) -> Array:
    (log_mstar, known), z = finite(log_mstar), confine_redshift(z)[0]
    redshift_per_year = -(1 + z) * cosmo.hubble_rate(z) * 1e-9
    return nan_unless(known, LN10 * jnp.exp(LN10 * log_mstar) * per_redshift * redshift_per_year)


@pointwise
def _rate_between_rows(chain: Chain, log_mstar0: Array, z: Array, at0: Epoch) -> Array:
    mass, slope = jax.jvp(lambda z: chain(log_mstar0, Epoch(z), at0)[0], (z,), (jnp.ones_like(z),))
    return _per_year(mass, slope, z, chain.halo_link.cosmo)


@compiled
def with_growth_rate(tracks: Any, log_mstar0: Array, z: Array, z0: Array) -> tuple[Track, Array]:
    """Tracks, and dM*/dt along them in Msun/yr."""

    def mass_at(z: Array) -> tuple[Array, Track]:
        result = tracks(log_mstar0, z, z0)
        return result.log_mstar, result

    mass, slope, result = jax.jvp(mass_at, (z,), (jnp.ones_like(z),), has_aux=True)
    return result, _per_year(mass, slope, z, tracks.halo_link.cosmo)
