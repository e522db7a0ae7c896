"""Tracks of true or observed masses: the medians of populations."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.links import HaloLink
from diffgal.links.halo_tables import HaloTables
from diffgal.links.shuffle import RANKS, profile, reverse_median
from diffgal.mass_functions import Kernel
from diffgal.numerics.arrays import finite, hold, nan_unless
from diffgal.numerics.compilation import Record, pointwise
from diffgal.numerics.redshifts import Epoch, rows_for
from diffgal.numerics.tables import Table
from diffgal.populations.masses import describe
from diffgal.populations.ranks import RankedGalaxies, rank_widths
from diffgal.tracks.of_ranks import with_growth_rate
from diffgal.tracks.result import Track

_CENTRAL_68 = (0.158655, 0.841345)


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
        lo, hi = map(found.quantile, _CENTRAL_68)
        fraction = self.halo_link.cosmo.baryon_fraction
        return Track(
            found.median, log_n, log_mhalo, found.flags, fraction, found.kind, lo, hi, found.survival
        )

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
