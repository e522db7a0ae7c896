"""The steps of a median track, as tables that every job shares: mass to halo, its history, halo to mass."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.flags import Flag
from diffgal.links import HaloLink, Link
from diffgal.links.halo_tables import HaloTables
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import nan_unless
from diffgal.numerics.compilation import Record
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.redshifts import Epoch, point_count
from diffgal.numerics.tables import Table, tabulated

# Finer than the halo mass function's own lattice, to resolve the knee of the stellar-to-halo relation.
FINE_HALO_MASSES = Lattice(3.0, 17.0, 281)


class Match(Record):
    """From the masses of one function to those of another, at equal rank."""

    source: Table
    target: Table

    def __call__(self, log_m: Array, at: Epoch) -> tuple[Array, Array]:
        """The other mass, and the rank."""
        log_n = self.source(log_m, at)
        return self.target.invert(log_n, at), log_n


class _ThroughHalos(Record):
    """From a halo at z0 to the stellar mass, rank and halo mass at z."""

    halos: HaloTables
    to_galaxy: Match

    def __call__(self, log_mhalo0: Array, at: Epoch, at0: Epoch) -> tuple[Array, Array, Array]:
        log_mhalo = self.halos.halo_at(log_mhalo0, at, at0)
        log_mstar, log_n = self.to_galaxy(log_mhalo, at)
        known = ~jnp.isnan(log_mstar)
        return log_mstar, nan_unless(known, log_n), nan_unless(known, log_mhalo)


def through_halos(halos: HaloTables, stars: Table, points: int, at: Epoch) -> _ThroughHalos:
    """That step, for so many points. `stars` holds the intrinsic ranks at z."""
    return _ThroughHalos(halos, tabulated(Match(halos.ranks, stars), FINE_HALO_MASSES, points, at))


def is_one_table(lattice: Lattice, points: int, at: Epoch, at0: Epoch) -> bool:
    """Whether steps from one z0 are worth a single table. Their kink at z0 needs a row for each z."""
    return at0.z.ndim == 0 and at.row is not None and points > lattice.count * at.z.size


class _Steps(Record):
    """From a stellar mass at z0 to the stellar mass, rank and halo mass at z.

    Attributes:
        link, stars: A link that carries ranks itself, and the ranks at z; None for the halo link.
    """

    to_halo: Match
    onward: _ThroughHalos
    link: Link | None = None
    stars: Table | None = None

    def __call__(self, log_mstar0: Array, at: Epoch, at0: Epoch) -> tuple[Array, Array, Array]:
        return self.after(*self.to_halo(log_mstar0, at0), log_mstar0, at, at0)

    def after(
        self, log_mhalo0: Array, log_n0: Array, log_mstar0: Array, at: Epoch, at0: Epoch
    ) -> tuple[Array, Array, Array]:
        if self.link is None or self.stars is None:
            log_mstar, log_n, log_mhalo = self.onward(log_mhalo0, at, at0)
        else:
            log_n, log_mhalo = (
                self.link.median(log_n0, at.z, at0.z),
                self.onward.halos.halo_at(log_mhalo0, at, at0),
            )
            log_mstar = self.stars.invert(log_n, at)
            log_n, log_mhalo = (nan_unless(~jnp.isnan(log_mstar), each) for each in (log_n, log_mhalo))
        # Take the tables' error out of the mass at z0 itself, and leave its derivatives alone.
        pinned = log_mstar + jax.lax.stop_gradient(jnp.where(at.z == at0.z, log_mstar0 - log_mstar, 0))
        return pinned, log_n, log_mhalo


class Chain(Record):
    """Median tracks between two epochs.

    Attributes:
        halo_link: Gives halo masses, on any link.
        whole: All the steps as one table, if that is cheaper.
    """

    gsmf: MassFunction
    halo_link: HaloLink
    steps: _Steps
    whole: Any

    @classmethod
    def of(
        cls,
        gsmf: MassFunction,
        link: Link,
        halo_link: HaloLink,
        log_mstar0: Array,
        at: Epoch,
        at0: Epoch,
        descends: bool,
    ) -> "Chain":
        """With the tables that are worth building for these masses."""
        points = point_count(log_mstar0, at.z, at0.z)
        one_table = is_one_table(gsmf.lattice, points, at, at0)
        each = 0 if one_table else points
        (stars, stars0), halos = gsmf.rank_tables(at, at0), halo_link.tables(at, at0, each, descends=descends)
        to_halo = tabulated(Match(stars0, halos.ranks0), gsmf.lattice, point_count(log_mstar0, at0.z), at0)
        if isinstance(link, HaloLink):
            steps = _Steps(to_halo, through_halos(halos, stars, each, at))
        else:
            steps = _Steps(to_halo, through_halos(halos, stars, 0, at), link, stars.with_roots(each, at))
        return cls(
            gsmf, halo_link, steps, tabulated(steps, gsmf.lattice, points, at, at0) if one_table else None
        )

    def __call__(self, log_mstar0: Array, at: Epoch, at0: Epoch) -> tuple[Array, Array, Array, Array]:
        """The stellar mass, rank and halo mass at z, and the bits of `Flag`."""
        log_mhalo0, log_n0 = self.steps.to_halo(log_mstar0, at0)
        if self.whole is None:
            log_mstar, log_n, log_mhalo = self.steps.after(log_mhalo0, log_n0, log_mstar0, at, at0)
        else:
            log_mstar, log_n, log_mhalo = self.whole(log_mstar0, at)
        flags = self.gsmf.flags(log_mstar0, at0.z, log_n0) | self.halo_link.halo_flags(
            log_mhalo0, at.z, at0.z
        )
        if self.steps.link is not None:
            flags |= Flag.LINK.where(self.steps.link.extrapolated(log_n0, at.z, at0.z))
        return log_mstar, log_n, log_mhalo, flags | self.gsmf.flags(log_mstar, at.z, log_n)
