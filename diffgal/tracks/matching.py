"""The stellar-to-halo mass relation, by abundance matching."""

from typing import Any

from jax import Array

from diffgal.links import HaloLink
from diffgal.model import Source, resolve
from diffgal.model.chain import FINE_HALO_MASSES, Match
from diffgal.numerics.arrays import Numeric, broadcastable
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.redshifts import Epoch, point_count
from diffgal.numerics.tables import tabulated


def stellar_mass(
    log_mhalo: Numeric, z: Numeric, gsmf: Source = None, link: HaloLink | None = None, **model: Any
) -> Array:
    """The median log10 M* in a halo of 10^log_mhalo Msun at z. The model is given as for `track`.

    >>> round(float(stellar_mass(11.141345, 0.0)), 3)
    9.0
    """
    return _match(log_mhalo, z, True, gsmf=gsmf, link=link, **model)


def halo_mass(
    log_mstar: Numeric, z: Numeric, gsmf: Source = None, link: HaloLink | None = None, **model: Any
) -> Array:
    """The inverse of `stellar_mass`, log10 Msun. Scatter makes the mean halo of such galaxies lighter."""
    return _match(log_mstar, z, False, gsmf=gsmf, link=link, **model)


def _match(log_m: Numeric, z: Numeric, of_halos: bool, **model: Any) -> Array:
    found, (log_m, z) = resolve(**model), broadcastable(mass=log_m, z=z)
    found.model.require_redshifts(z)
    (gsmf, link), at = found.matched_to_halos(), Epoch.of(z, log_m)
    [stars], [halos] = gsmf.rank_tables(at), link.halos.rank_tables(at)
    match, lattice = (
        (Match(halos, stars), FINE_HALO_MASSES) if of_halos else (Match(stars, halos), gsmf.lattice)
    )
    return _matched_mass(tabulated(match, lattice, point_count(log_m, z), at), log_m, at)


@pointwise
def _matched_mass(match: Match, log_m: Array, at: Epoch) -> Array:
    return match(log_m, at)[0]
