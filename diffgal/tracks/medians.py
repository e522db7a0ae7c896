"""Evolutionary tracks: mass to rank, the rank carried by a link, and rank back to mass."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.links import HaloLink, Link
from diffgal.mass_functions import MassFunction, named_gsmf
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, nan_unless, on_host
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.tables import confine_redshift
from diffgal.tracks.chain import Chain


class Track(eqx.Module):
    """Median histories. Each array has the shape that `log_mstar0`, `z` and `z0` broadcast to.

    Attributes:
        log_mstar: Stellar mass at z, log10 Msun.
        log_n: Its rank, log10 n(>M) in Mpc^-3.
        log_mhalo: The median history, or for z < z0 descendant, of the halo matched at z0, log10 Msun.
        valid: False where the model is undefined; the values there are NaN.
        extrapolated: True where a valid point is outside an ingredient's calibrated range.
        baryon_fraction: Ωb / Ωm.
        kind: Which stellar mass it holds: "intrinsic", "true" or "observed".
    """

    log_mstar: Array
    log_n: Array
    log_mhalo: Array
    valid: Array
    extrapolated: Array
    baryon_fraction: Array
    kind: str = eqx.field(static=True)

    @property
    def efficiency(self) -> Array:
        """M* / (f_b M_vir): the share of the halo's baryons that is in stars."""
        log_ratio, known = finite(self.log_mstar - self.log_mhalo)
        # Under `vmap` the fraction has gained leading axes only.
        trailing = (1,) * (log_ratio.ndim - jnp.ndim(self.baryon_fraction))
        fraction = jnp.reshape(self.baryon_fraction, jnp.shape(self.baryon_fraction) + trailing)
        return nan_unless(known, 10**log_ratio / fraction)


@functools.cache
def _default_link() -> HaloLink:
    return HaloLink()


def _require_intrinsic(gsmf: MassFunction) -> None:
    if gsmf.kind != "intrinsic":
        raise InputError(
            f"matching to haloes needs an intrinsic mass function, and this one is {gsmf.kind}, so its "
            "Eddington bias would stay in the result; remove it with dg.deconvolve(gsmf), or build the "
            "function with kind='intrinsic' if it has no scatter"
        )


def link_and_halos(link: Link | None, cosmo: Cosmology | None) -> tuple[Link, HaloLink]:
    """The link, by default a halo link, and the halo link that gives halo masses."""
    if not isinstance(link, Link | None):
        raise InputError(
            f"link = {link!r} is not a link; pass one such as dg.HaloLink() or dg.ConstantLink()"
        )
    halos = link if isinstance(link, HaloLink) else _default_link() if cosmo is None else HaloLink(cosmo)
    if link is halos and cosmo is not None:
        raise InputError("a HaloLink has its own cosmology: pass link=HaloLink(cosmo), and leave out cosmo")
    return halos if link is None else link, halos


def track_ingredients(
    gsmf: MassFunction | str | None, link: Link | None, cosmo: Cosmology | None = None
) -> tuple[MassFunction, Link, HaloLink]:
    """Fill in the defaults: the mass function, the link, and the halo link that gives halo masses."""
    link, halos = link_and_halos(link, cosmo)
    if not isinstance(gsmf, MassFunction | str | None):
        raise InputError(f"gsmf is a {type(gsmf).__name__}; pass a mass function, such as a fit's .gsmf")
    gsmf = gsmf if isinstance(gsmf, MassFunction) else named_gsmf(gsmf or link.default_gsmf, halos.cosmo)
    if link is halos:
        _require_intrinsic(gsmf)
    return gsmf, link, halos


def may_descend(z: Numeric, z0: Numeric) -> bool:
    """False if it is plain, without waiting for a device, that no z is below its z0."""
    z, z0 = as_float(z), as_float(z0)
    if not on_host(z0):
        return True
    return bool(np.any(np.asarray(z0) > 0)) and (
        not on_host(z) or bool(np.any(np.asarray(z) < np.asarray(z0)))
    )


def track(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: MassFunction | str | None = None,
    link: Link | None = None,
    *,
    cosmo: Cosmology | None = None,
) -> Track:
    """Follow galaxies of mass 10^log_mstar0 Msun at z0 to redshift z. The three broadcast.

    For z < z0 the result is the median descendant, of those that survive.

    Args:
        gsmf: The stellar mass function, or a published one's name. Masses in and out are of its kind.
            By default RP25's: intrinsic for the halo link, true for the constant link, otherwise observed.
        link: How ranks evolve; by default `HaloLink()`.
        cosmo: The cosmology, unless the link is a `HaloLink`, which has its own.

    >>> round(float(track(10.5, z=2.0).log_mstar), 3)
    8.966
    """
    points = as_float(log_mstar0), as_float(z), as_float(z0)
    chain = Chain(*track_ingredients(gsmf, link, cosmo), may_descend(*points[1:]))
    return follow(*points, chain)


@pointwise
def follow(log_mstar0: Array, z: Array, z0: Array, chain: Chain) -> Track:
    log_mstar, log_n, log_mhalo, outside = chain.values(log_mstar0, z, z0)
    valid, fraction = ~jnp.isnan(log_mstar), chain.halos.cosmo.baryon_fraction
    return Track(log_mstar, log_n, log_mhalo, valid, valid & outside, fraction, chain.gsmf.kind)


def growth_rate(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: MassFunction | str | None = None,
    link: Link | None = None,
    *,
    cosmo: Cosmology | None = None,
) -> Array:
    """dM*/dt along a `track`, Msun/yr: the net gain from star formation, mergers and stellar mass loss."""
    chain = Chain(*track_ingredients(gsmf, link, cosmo), may_descend(z, z0))
    return follow_with_rate(log_mstar0, z, z0, chain)[1]


@pointwise
def follow_with_rate(log_mstar0: Array, z: Array, z0: Array, chain: Chain) -> tuple[Track, Array]:
    """`follow`, and the `growth_rate`."""

    def mass_at(z: Array) -> tuple[Array, Track]:
        result = follow(log_mstar0, z, z0, chain)
        return result.log_mstar, result

    log_mstar, per_redshift, result = jax.jvp(mass_at, (z,), (jnp.ones_like(z),), has_aux=True)
    z = confine_redshift(z)[0]
    redshift_per_year = -(1 + z) * chain.halos.cosmo.hubble_rate(z) * 1e-9
    return result, nan_unless(
        result.valid, LN10 * jnp.exp(LN10 * finite(log_mstar)[0]) * per_redshift * redshift_per_year
    )


def stellar_mass(
    log_mhalo: Numeric, z: Numeric, gsmf: MassFunction | str | None = None, link: HaloLink | None = None
) -> Array:
    """The stellar-to-halo mass relation: the median log10 M* in a halo of 10^log_mhalo Msun at z.

    >>> round(float(stellar_mass(11.300437, 0.0)), 3)
    9.0
    """
    return _stellar_mass(log_mhalo, z, _matching(gsmf, link))


def _matching(gsmf: MassFunction | str | None, link: HaloLink | None) -> Chain:
    if not isinstance(link, HaloLink | None):
        raise InputError("only a HaloLink matches galaxies to haloes; pass one, or leave out link")
    return Chain(*track_ingredients(gsmf, link))


@pointwise
def _stellar_mass(log_mhalo: Array, z: Array, chain: Chain) -> Array:
    return chain.matched_galaxy(log_mhalo, z)[0]


def halo_mass(
    log_mstar: Numeric, z: Numeric, gsmf: MassFunction | str | None = None, link: HaloLink | None = None
) -> Array:
    """The inverse of `stellar_mass`, log10 Msun. Scatter makes the mean halo of such galaxies lighter."""
    return _halo_mass(log_mstar, z, _matching(gsmf, link))


@pointwise
def _halo_mass(log_mstar: Array, z: Array, chain: Chain) -> Array:
    return chain.matched_halo(log_mstar, z)
