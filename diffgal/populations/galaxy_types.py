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
from diffgal.links import HaloLink
from diffgal.links.base import score_of
from diffgal.links.table import Ranks, tabulate_ranks
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, is_traced, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.populations.model import broadcastable
from diffgal.tracks.chain import Chain
from diffgal.tracks.medians import may_descend, track_ingredients

# The median of a rarer type lies further out in the spread than the trees can test.
_RAREST_TYPE = 0.01


class History(eqx.Module):
    """One history: log10 of stellar mass (Msun), of rank (Mpc^-3) and of halo mass (Msun)."""

    log_mstar: Array
    log_n: Array
    log_mhalo: Array


class TypeTracks(eqx.Module):
    """Histories of galaxies of one mass at z0. Arrays have the shape that the arguments broadcast to.

    Attributes:
        median: That of `track`.
        lower, upper: The 16th and 84th percentiles in mass.
        star_forming, quiescent: Each type's median progenitor. NaN for z < z0, or if it has no members.
        quiescent_fraction: At z0.
        valid: False where the median is undefined.
        extrapolated: True where a valid point is outside an ingredient's calibrated range, or where one type
            is under 1% of the galaxies.
        kind: Which stellar mass it holds.
    """

    median: History
    lower: History
    upper: History
    star_forming: History
    quiescent: History
    quiescent_fraction: Array
    valid: Array
    extrapolated: Array
    kind: str = eqx.field(static=True)


def type_tracks(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: MassFunction | str | None = None,
    link: HaloLink | None = None,
    *,
    quiescent_fraction: Numeric | None = None,
) -> TypeTracks:
    """`track`, with its 68% band and its star-forming and quiescent branches.

    The masses are intrinsic, so the spread is that of the haloes alone, laid about the track's halo mass.

    Args:
        gsmf: An intrinsic stellar mass function, or its name; by default RP25's.
        link: By default `HaloLink()`. `HaloLink(spread="concentration")` gives the paper's fig. 10.
        quiescent_fraction: At `log_mstar0` and z0; by default from the two parts of `gsmf`.
    """
    if not isinstance(link, HaloLink | None):
        raise InputError("star-forming and quiescent tracks follow haloes; give a HaloLink as the link")
    gsmf, _, halos = track_ingredients(gsmf, link)
    fraction = None if quiescent_fraction is None else as_float(quiescent_fraction)
    if fraction is None and not (hasattr(gsmf, "quiescent") and hasattr(gsmf, "star_forming")):
        raise InputError("this mass function has no quiescent part; give quiescent_fraction")
    if fraction is not None and not is_traced(fraction) and np.any(np.abs(np.asarray(fraction) - 0.5) > 0.5):
        raise InputError(f"quiescent_fraction = {fraction} must be from 0 to 1")
    halos_alone = eqx.tree_at(lambda link: link.sigma_shmr, halos, as_float(0.0))
    log_mstar0, z, z0 = broadcastable(log_mstar0=log_mstar0, z=z, z0=z0)
    log_n0 = gsmf.log_n(log_mstar0, z0)
    tabulated = tabulate_ranks(halos_alone, log_n0, z, z0)
    fraction_and_flag = _quiescent_fraction(gsmf, log_mstar0, z0) if fraction is None else (fraction, False)
    log_mhalo0 = halos.halos.log_mass(log_n0, z0)
    centre = _halo_at(Chain(gsmf, halos, halos, may_descend(z, z0)), log_mhalo0, z, z0)
    return _type_tracks(log_mstar0, log_mhalo0, centre, *fraction_and_flag, gsmf, halos, *tabulated)


_halo_at = pointwise(Chain.halo_at)


@pointwise
def _quiescent_fraction(gsmf: MassFunction, log_mstar: Array, z: Array) -> tuple[Array, Array]:
    """The fraction, and where it is extrapolated."""
    quiescent, star_forming = gsmf.quiescent, gsmf.star_forming  # type: ignore[attr-defined]
    log_odds, known = finite(quiescent.log_phi(log_mstar, z) - star_forming.log_phi(log_mstar, z))
    return nan_unless(known, jax.nn.sigmoid(LN10 * log_odds)), quiescent.extrapolated(log_mstar, z)


@pointwise
def _type_tracks(
    log_mstar0: Array,
    log_mhalo0: Array,
    centre: Array,
    fraction: Numeric,
    unfitted: Numeric,
    gsmf: MassFunction,
    link: HaloLink,
    *tabulated: Any,
) -> TypeTracks:
    ranks, (log_n0, z, z0) = Ranks(*tabulated), tabulated[2:]
    shape = jnp.broadcast_shapes(log_mstar0.shape, z.shape, z0.shape, fraction.shape)

    # Rank falls as mass rises, and the quiescent galaxies had the heaviest progenitors.
    types = [nan_unless(z >= z0, score_of(q)) for q in ((1 + fraction) / 2, fraction / 2)]
    scores = jnp.stack([jnp.broadcast_to(score, shape) for score in (*jnp.array([0.0, 1.0, -1.0]), *types)])
    masses = link.halos.log_mass(ranks.rank(scores), z)
    log_mhalo = centre + (masses - masses[0])
    log_n = link.halos.log_n(log_mhalo, z)
    log_mstar = gsmf.log_mass(log_n, z)

    known, rarer = ~jnp.isnan(log_mstar), jnp.minimum(fraction, 1 - fraction)
    histories = [
        History(*(nan_unless(known[index], values[index]) for values in (log_mstar, log_n, log_mhalo)))
        for index in range(len(scores))
    ]
    outside = (
        (unfitted > 0) | link.halo_extrapolated(log_mhalo0, z, z0) | link.spread_extrapolated(log_n0, z, z0)
    )
    outside = outside | gsmf.extrapolated(log_mstar0, z0) | gsmf.extrapolated(log_mstar[0], z)
    outside = outside | ((rarer > 0) & (rarer < _RAREST_TYPE))
    median, lower, upper, star_forming, quiescent = histories
    fraction = jnp.broadcast_to(fraction, shape)
    return TypeTracks(
        median, lower, upper, star_forming, quiescent, fraction, known[0], known[0] & outside, gsmf.kind
    )
