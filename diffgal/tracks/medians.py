"""Evolutionary tracks: mass to rank, the rank carried by a link, and rank back to mass."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import known_name
from diffgal.flags import Flagged, flags_where
from diffgal.links import HaloLink, Link
from diffgal.links.halo import may_descend
from diffgal.links.halo_tables import HaloTables
from diffgal.links.shuffle import RANKS, profile, reverse_median
from diffgal.mass_functions import KINDS, Kernel, MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import Resolved, Source, resolve
from diffgal.model.chain import Chain
from diffgal.numerics.arrays import LN10, Numeric, broadcastable, finite, hold, leading, nan_unless
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.redshifts import Epoch, confine_redshift, rows_for
from diffgal.numerics.tables import Table
from diffgal.populations.masses import describe
from diffgal.populations.ranks import RankedGalaxies, rank_widths
from diffgal.scatter import Scatter

_CENTRAL_68 = (0.158655, 0.841345)


class Track(eqx.Module, Flagged):
    """Median histories. Each array has the shape that `log_mstar0`, `z` and `z0` broadcast to.

    Attributes:
        log_mstar: Stellar mass at z, log10 Msun.
        log_n: Its rank, log10 n(>M) in Mpc^-3.
        log_mhalo: The median history, or for z < z0 descendant, of the galaxies' median halo at z0, log10 Msun.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out.
        baryon_fraction: Ωb / Ωm.
        kind: Which stellar mass it holds: "intrinsic", "true" or "observed".
        log_mstar_lo, log_mstar_hi: For a population's median, the central 68% of its masses; otherwise None.
        survival: Likewise, the share that has not merged into a larger galaxy by z.
    """

    log_mstar: Array
    log_n: Array
    log_mhalo: Array
    flags: Array
    baryon_fraction: Array
    kind: str = eqx.field(static=True)
    log_mstar_lo: Array | None = None
    log_mstar_hi: Array | None = None
    survival: Array | None = None

    @property
    def efficiency(self) -> Array:
        """M* / (f_b M_vir): the share of the halo's baryons that is in stars."""
        log_ratio, known = finite(self.log_mstar - self.log_mhalo)
        return nan_unless(known, 10**log_ratio / leading(self.baryon_fraction, log_ratio))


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


class PopulationTracks(Record):
    """Tracks that are the medians of the progenitors or descendants of galaxies of a true or observed mass.

    Attributes:
        scatters: Those between the intrinsic masses and these.
    """

    galaxies: RankedGalaxies
    halo_link: HaloLink
    scatters: list[Kernel]
    descends: bool = eqx.field(static=True)

    def __call__(self, log_mstar0: Array, z: Array, z0: Array) -> Track:
        found, log_n0, log_n = describe(self.galaxies, log_mstar0, z, z0)
        at, at0 = Epoch.of(z, log_mstar0, z0), Epoch.of(z0, log_mstar0)
        [widths] = rows_for(lambda z: rank_widths(profile(self.galaxies.gsmf, z), self.scatters, z), at0)
        halos = self.halo_link.tables(at, at0, found.median.size, log_n0.size, self.descends)
        log_mhalo = _median_halo(halos, Table(widths, RANKS), log_n0, found.median, at, at0)
        band = map(found.quantile, _CENTRAL_68)
        fraction = self.halo_link.cosmo.baryon_fraction
        return Track(found.median, log_n, log_mhalo, found.flags, fraction, found.kind, *band, found.survival)

    def growth_rate(self, log_mstar0: Array, z: Array, z0: Array) -> Array:
        return with_growth_rate(self, log_mstar0, z, z0)[1]


@pointwise
def _median_halo(
    halos: HaloTables, widths: Table, log_n0: Array, median: Array, at: Epoch, at0: Epoch
) -> Array:
    """Scatter lifts more galaxies from common haloes than it lowers from rare ones."""
    log_n0, ranked = finite(log_n0, -3.0)
    step = RANKS.step * 2
    middle = hold(log_n0, RANKS.low + step, RANKS.high - step)
    rarer, width, commoner = (finite(widths(middle + side * step, at0), 1.0)[0] for side in (-1, 0, 1))
    narrowing = hold(jnp.log(rarer / commoner) / (2 * step), 0.0, 1.0)
    log_mhalo0 = halos.ranks0.invert(log_n0 + reverse_median(width, narrowing, jnp.zeros(())), at0)
    return nan_unless(ranked & ~jnp.isnan(median), halos.halo_at(log_mhalo0, at, at0))


def kind_of_tracks(found: Resolved, mass: str | None) -> tuple[str, bool]:
    """Which stellar mass the tracks hold, and whether they are the medians of populations."""
    if mass is not None:
        kind = known_name(mass, KINDS, "kind of mass")
        return kind, kind != "intrinsic"
    if found.link is not found.halo_link:
        return found.kind or found.link.default_kind, False
    found.require_intrinsic()
    return "intrinsic", False


def tracks_of(found: Resolved, mass: str | None, descends: bool) -> RankTracks | PopulationTracks:
    """What gives a model's tracks in this kind of mass."""
    kind, of_populations = kind_of_tracks(found, mass)
    if not of_populations:
        return RankTracks(found.model.mass_function(kind), found.link, found.halo_link, descends)
    scatters = found.model.scatter.between("intrinsic", kind)
    return PopulationTracks(RankedGalaxies.of(found, kind), found.halo_link, scatters, descends)


def track(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: Link | str | None = None,
    *,
    model: Source = None,
    mass: str | None = None,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
    sigma_ran: Parameter | Kernel | None = None,
) -> Track:
    """Follow galaxies of mass 10^log_mstar0 Msun at z0 to redshift z. The three broadcast.

    For z < z0 the result is the median descendant, of those that survive.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        mass: Which stellar mass goes in and comes out. "intrinsic", the default, follows the median galaxy of
            the median halo. "true" and "observed" give the median of the `population`. Without it, links other
            than the halo link carry the ranks of a mass function as it stands.
        gsmf, scatter, cosmo, sigma_ran: Each replaces that part of the model. A fit or a posterior, or its
            path, stands for its whole model.
        link: How ranks evolve, or its name; by default through the model's haloes.

    >>> round(float(track(10.5, z=2.0, model="rp25").log_mstar), 3)
    8.966
    """
    parts = {"gsmf": gsmf, "link": link, "scatter": scatter, "cosmo": cosmo, "sigma_ran": sigma_ran}
    tracks, points = _prepare(log_mstar0, z, z0, model=model, mass=mass, **parts)
    return tracks(*points)


def growth_rate(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: Link | None = None,
    **model: Any,
) -> Array:
    """dM*/dt along a `track`, Msun/yr: the net gain from star formation, mergers and stellar mass loss."""
    tracks, points = _prepare(log_mstar0, z, z0, gsmf=gsmf, link=link, **model)
    return tracks.growth_rate(*points)


def _prepare(
    log_mstar0: Numeric, z: Numeric, z0: Numeric, mass: str | None = None, **model: Any
) -> tuple[RankTracks | PopulationTracks, list[Array]]:
    found, points = resolve(**model), broadcastable(log_mstar0=log_mstar0, z=z, z0=z0)
    found.model.require_redshifts(*points[1:])
    return tracks_of(found, mass, may_descend(*points[1:])), points
