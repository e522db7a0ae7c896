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
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.tables import confine_redshift, evaluate, has_own_rows, point_count

# Finer than the halo mass function's own lattice, to resolve the knee of the stellar-to-halo relation.
_MATCHED_HALO_MASSES = Lattice(3.0, 17.0, 281)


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


class Chain(eqx.Module):
    """What a track is made of.

    Attributes:
        halos: The halo link that gives halo masses; `link` itself, if that is one.
        descends: Whether any z may be below its z0. If not, descendants are not even compiled.
    """

    gsmf: MassFunction
    link: Link
    halos: HaloLink
    descends: bool = eqx.field(static=True)

    def halo_at(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """The median progenitor's or descendant's halo mass."""
        earlier = self.halos.halo_mass(log_mhalo0, z, z0)
        if not self.descends:
            return earlier
        # Recomputed for a gradient, or the unused branch would fill its residuals with zeros.
        later = jax.checkpoint(lambda: self.halos.descendant_halo_mass(log_mhalo0, z, z0))
        return jnp.where(z < z0, jax.lax.cond(jnp.any(z < z0), later, lambda: earlier), earlier)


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
    return follow(log_mstar0, z, z0, Chain(*track_ingredients(gsmf, link, cosmo), may_descend(z, z0)))


def _matched_halo(gsmf: MassFunction, halos: MassFunction, log_mstar: Array, z: Array) -> Array:
    return evaluate(lambda log_m, z: halos.log_mass(gsmf.log_n(log_m, z), z), gsmf.lattice, log_mstar, z)


def _matched_galaxy(
    gsmf: MassFunction, halos: MassFunction, log_mhalo: Array, z: Array
) -> tuple[Array, Array]:
    def mass_and_rank(log_mhalo: Array, z: Array) -> tuple[Array, Array]:
        log_n = halos.log_n(log_mhalo, z)
        log_mstar = gsmf.log_mass(log_n, z)
        return log_mstar, nan_unless(~jnp.isnan(log_mstar), log_n)

    return evaluate(mass_and_rank, _MATCHED_HALO_MASSES, log_mhalo, z)


def _pinned(log_mstar: Array, log_mstar0: Array, z: Array, z0: Array) -> Array:
    """Take the tables' error out of the mass at z0 itself, and leave its derivatives alone."""
    return log_mstar + jax.lax.stop_gradient(jnp.where(z == z0, log_mstar0 - log_mstar, 0))


def _through_halos(chain: Chain, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, ...]:
    """Stellar mass, rank and halo mass at z, and the halo mass at z0."""
    gsmf, halos = chain.gsmf, chain.halos.halos

    def through(log_mstar0: Array, z: Array) -> tuple[Array, ...]:
        log_mhalo = chain.halo_at(_matched_halo(gsmf, halos, log_mstar0, z0), z, z0)
        log_mstar, log_n = _matched_galaxy(gsmf, halos, log_mhalo, z)
        return _pinned(log_mstar, log_mstar0, z, z0), log_n, nan_unless(~jnp.isnan(log_mstar), log_mhalo)

    log_mhalo0 = _matched_halo(gsmf, halos, log_mstar0, z0)
    # From one z0, the whole chain is a table. It has a kink at z = z0, so its rows can't be interpolated.
    if z0.ndim == 0 and has_own_rows(z, gsmf.lattice, point_count(log_mstar0, z)):
        return *evaluate(through, gsmf.lattice, log_mstar0, z), log_mhalo0
    return *through(log_mstar0, z), log_mhalo0


@pointwise
def follow(log_mstar0: Array, z: Array, z0: Array, chain: Chain) -> Track:
    """`track`, with its ingredients filled in."""
    gsmf, link, halos = chain.gsmf, chain.link, chain.halos
    if isinstance(link, HaloLink):
        log_mstar, log_n, log_mhalo, log_mhalo0 = _through_halos(chain, log_mstar0, z, z0)
        outside = halos.halo_extrapolated(log_mhalo0, z, z0)
    else:
        log_n0 = gsmf.log_n(log_mstar0, z0)
        log_n = link.median(log_n0, z, z0)
        log_mstar = _pinned(gsmf.log_mass(log_n, z), log_mstar0, z, z0)
        log_mhalo0 = _matched_halo(gsmf, halos.halos, log_mstar0, z0)
        log_mhalo = chain.halo_at(log_mhalo0, z, z0)
        log_n, log_mhalo = (nan_unless(~jnp.isnan(log_mstar), value) for value in (log_n, log_mhalo))
        outside = link.extrapolated(log_n0, z, z0) | halos.halo_extrapolated(log_mhalo0, z, z0)

    valid = ~jnp.isnan(log_mstar)
    outside = outside | gsmf.extrapolated(log_mstar0, z0) | gsmf.extrapolated(log_mstar, z)
    return Track(log_mstar, log_n, log_mhalo, valid, valid & outside, halos.cosmo.baryon_fraction, gsmf.kind)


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
        result.valid, LN10 * 10 ** finite(log_mstar)[0] * per_redshift * redshift_per_year
    )


def stellar_mass(
    log_mhalo: Numeric, z: Numeric, gsmf: MassFunction | str | None = None, link: HaloLink | None = None
) -> Array:
    """The stellar-to-halo mass relation: the median log10 M* in a halo of 10^log_mhalo Msun at z.

    >>> round(float(stellar_mass(11.300437, 0.0)), 3)
    9.0
    """
    gsmf, _, halos = track_ingredients(gsmf, link)
    return _stellar_mass(gsmf, halos.halos, log_mhalo, z)


@pointwise
def _stellar_mass(gsmf: MassFunction, halos: MassFunction, log_mhalo: Array, z: Array) -> Array:
    return _matched_galaxy(gsmf, halos, log_mhalo, z)[0]


def halo_mass(
    log_mstar: Numeric, z: Numeric, gsmf: MassFunction | str | None = None, link: HaloLink | None = None
) -> Array:
    """The inverse of `stellar_mass`, log10 Msun. Scatter makes the mean halo of such galaxies lighter."""
    gsmf, _, halos = track_ingredients(gsmf, link)
    return _halo_mass(gsmf, halos.halos, log_mstar, z)


@pointwise
def _halo_mass(gsmf: MassFunction, halos: MassFunction, log_mstar: Array, z: Array) -> Array:
    return _matched_halo(gsmf, halos, log_mstar, z)
