"""The band of histories about a track, and the tracks of star-forming and of quiescent galaxies.

As in Rodríguez-Puebla et al. (2025, §6.2), the haloes that formed first host the quiescent galaxies.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.flags import Flag, Flagged, flags_where
from diffgal.links import HaloLink
from diffgal.links.base import score_of
from diffgal.links.halo_tables import HaloTables
from diffgal.links.table import Ranks, tabulate_ranks
from diffgal.mass_functions import MassFunction
from diffgal.model import Source, resolve
from diffgal.model.chain import FINE_HALO_MASSES, Match
from diffgal.numerics.arrays import LN10, Numeric, as_float, broadcastable, finite, is_traced, nan_unless
from diffgal.numerics.compilation import Record, pointwise
from diffgal.numerics.redshifts import Epoch, point_count
from diffgal.numerics.tables import Table, tabulated

# The median of a rarer type lies further out in the spread than the trees can test.
_RAREST_TYPE = 0.01


class History(eqx.Module):
    """One history: log10 of stellar mass (Msun), of rank (Mpc^-3) and of halo mass (Msun)."""

    log_mstar: Array
    log_n: Array
    log_mhalo: Array

    @property
    def valid(self) -> Array:
        """False where this history has no value."""
        return ~jnp.isnan(self.log_mstar)


class TypeTracks(eqx.Module, Flagged):
    """Histories of galaxies of one mass at z0. Arrays have the shape that the arguments broadcast to.

    Attributes:
        median: That of `track`.
        lower, upper: The 16th and 84th percentiles in mass.
        star_forming, quiescent: Each type's median progenitor. NaN for z < z0, or if it has no members.
        quiescent_fraction: At z0.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out. A point is `valid`
            if all five histories are, which the types' are not for z < z0.
        kind: Which stellar mass it holds.
    """

    median: History
    lower: History
    upper: History
    star_forming: History
    quiescent: History
    quiescent_fraction: Array
    flags: Array
    kind: str = eqx.field(static=True)


def type_tracks(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: HaloLink | None = None,
    *,
    quiescent_fraction: Numeric | None = None,
    **model: Any,
) -> TypeTracks:
    """`track`, with its 68% band and its star-forming and quiescent branches.

    The masses are intrinsic, so the spread is that of the haloes alone, laid about the track's halo mass.

    Args:
        gsmf, **model: As for `track`.
        link: `HaloLink(spread="concentration")` gives the paper's fig. 10.
        quiescent_fraction: At `log_mstar0` and z0; by default from the two parts of the mass function.
    """
    found = resolve(gsmf=gsmf, link=link, **model)
    gsmf, link = found.matched_to_halos()
    fraction = None if quiescent_fraction is None else as_float(quiescent_fraction)
    if fraction is None and not (hasattr(gsmf, "quiescent") and hasattr(gsmf, "star_forming")):
        raise InputError("this mass function has no quiescent part; give quiescent_fraction")
    if fraction is not None and not is_traced(fraction) and np.any(np.abs(np.asarray(fraction) - 0.5) > 0.5):
        raise InputError(f"quiescent_fraction = {fraction} must be from 0 to 1")
    log_mstar0, z, z0 = broadcastable(log_mstar0=log_mstar0, z=z, z0=z0)
    found.model.require_redshifts(z, z0)
    log_n0, points = gsmf.log_n(log_mstar0, z0), 5 * point_count(log_mstar0, z, z0)
    halos_alone = eqx.tree_at(lambda link: link.scatter.sigma_shmr, link, as_float(0.0))
    table, cell, *_ = tabulate_ranks(halos_alone, log_n0, z, z0)
    at, at0 = Epoch.of(z, log_mstar0, z0), Epoch.of(z0, log_mstar0)
    halos = link.tables(at, at0, points, point_count(log_n0))
    to_galaxy = tabulated(Match(halos.ranks, *gsmf.rank_tables(at)), FINE_HALO_MASSES, points, at)
    steps = _Steps(gsmf, link, halos, halos.ranks.with_roots(points, at), to_galaxy)
    fraction_and_flag = _quiescent_fraction(gsmf, log_mstar0, z0) if fraction is None else (fraction, False)
    return _type_tracks(steps, log_mstar0, log_n0, *fraction_and_flag, at, at0, table, cell)


class _Steps(Record):
    gsmf: MassFunction
    link: HaloLink
    halos: HaloTables
    halo_ranks: Table
    to_galaxy: Match


@pointwise
def _quiescent_fraction(gsmf: MassFunction, log_mstar: Array, z: Array) -> tuple[Array, Array]:
    """The fraction, and where it is extrapolated."""
    quiescent, star_forming = gsmf.quiescent, gsmf.star_forming  # type: ignore[attr-defined]
    log_odds, known = finite(quiescent.log_phi(log_mstar, z) - star_forming.log_phi(log_mstar, z))
    # A share rests on both types having been measured there.
    unmeasured = quiescent.extrapolated(log_mstar, z) | star_forming.extrapolated(log_mstar, z)
    return nan_unless(known, jax.nn.sigmoid(LN10 * log_odds)), unmeasured


@pointwise
def _type_tracks(
    steps: _Steps,
    log_mstar0: Array,
    log_n0: Array,
    fraction: Numeric,
    unmeasured: Numeric,
    at: Epoch,
    at0: Epoch,
    *tabulated: Any,
) -> TypeTracks:
    z, z0, gsmf, link = at.z, at0.z, steps.gsmf, steps.link
    ranks = Ranks(*tabulated, log_n0, z, z0)  # type: ignore[call-arg]
    shape = jnp.broadcast_shapes(log_mstar0.shape, z.shape, z0.shape, fraction.shape)

    # Rank falls as mass rises, and the quiescent galaxies had the heaviest progenitors.
    types = [nan_unless(z >= z0, score_of(q)) for q in ((1 + fraction) / 2, fraction / 2)]
    scores = jnp.stack([jnp.broadcast_to(score, shape) for score in (*jnp.array([0.0, 1.0, -1.0]), *types)])
    masses, log_mhalo0 = (
        steps.halo_ranks.invert(ranks.rank(scores), at),
        steps.halos.ranks0.invert(log_n0, at0),
    )
    log_mhalo = steps.halos.halo_at(log_mhalo0, at, at0) + (masses - masses[0])
    log_mstar, log_n = steps.to_galaxy(log_mhalo, at)

    known, rarer = ~jnp.isnan(log_mstar), jnp.minimum(fraction, 1 - fraction)
    median, lower, upper, star_forming, quiescent = (
        History(*(nan_unless(known[index], values[index]) for values in (log_mstar, log_n, log_mhalo)))
        for index in range(len(scores))
    )
    flags = (
        Flag.GALAXY_TYPE.where((unmeasured > 0) | ((rarer > 0) & (rarer < _RAREST_TYPE)))
        | link.halo_flags(log_mhalo0, z, z0)
        | link.spread_flags(log_n0, z, z0)
        | gsmf.flags(log_mstar0, z0, log_n0)
        | gsmf.flags(log_mstar[0], z, log_n[0])
    )
    flags = flags_where(known[0], flags) | Flag.UNDEFINED.where(~jnp.all(known, axis=0))
    return TypeTracks(median, lower, upper, star_forming, quiescent, fraction, flags, gsmf.kind)
