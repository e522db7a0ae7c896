"""Evolutionary tracks: mass to rank, the rank carried by a link, and rank back to mass."""

from typing import Any

from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import known_name
from diffgal.links import Link
from diffgal.links.halo import may_descend
from diffgal.mass_functions import KINDS, Kernel
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import Resolved, Source, resolve
from diffgal.numerics.arrays import Numeric, broadcastable
from diffgal.populations.ranks import RankedGalaxies
from diffgal.scatter import Scatter
from diffgal.tracks.of_populations import PopulationTracks
from diffgal.tracks.of_ranks import RankTracks
from diffgal.tracks.result import Track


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
            the median halo. "true" and "observed" give the median of the `population`. Without it, links
            other than the halo link carry the ranks of a mass function as it stands.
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
