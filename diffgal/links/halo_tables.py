"""Median haloes between two epochs, from tables."""

import jax
import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.halos import HaloHistory
from diffgal.halos.assembly import HistoryTable, spread_time
from diffgal.halos.concentration import ConcentrationSpread
from diffgal.halos.model import Spread
from diffgal.links.base import confine_link_arguments
from diffgal.links.mergers import merger_depth
from diffgal.links.shuffle import RANKS, reverse_median
from diffgal.numerics.arrays import LN10, finite, hold, nan_unless
from diffgal.numerics.compilation import Record
from diffgal.numerics.redshifts import Epoch
from diffgal.numerics.tables import Table

# Dex of halo mass, for the mass function's slope and curvature.
_PROBE = 0.25


class HaloTables(Record):
    """Its methods take arrays that broadcast, and the two epochs that it was built for.

    Attributes:
        ranks, ranks0: Of halo masses, at z and at z0.
        pace, histories: From `HaloHistory.pace`; and for many points from `HaloHistory.table`, or else None.
        extra_mergers: None if there are no descendants to find; then they are not even compiled.
    """

    ranks: Table
    ranks0: Table
    pace: Array
    histories: HistoryTable | None
    cosmo: Cosmology
    history: HaloHistory
    spread: Spread
    extra_mergers: Array | None

    def _progenitor(self, log_mhalo0: Array, at: Epoch, at0: Epoch) -> Array:
        if type(self.history).log_mass is not HaloHistory.log_mass:
            return self.history.log_mass(log_mhalo0, at.z, at0.z, self.cosmo)
        if self.histories is not None:
            return self.histories.progenitor(log_mhalo0, at.z, at0.z)
        return self.history.progenitor(log_mhalo0, at.z, at0.z, self.cosmo, self.pace)

    def descendant_rank(self, log_mhalo0: Array, at: Epoch, at0: Epoch) -> Array:
        """The rank of the median surviving descendant; NaN for z > z0."""
        log_mhalo0, z, z0, good = confine_link_arguments(log_mhalo0, at.z, at0.z)
        probed = [finite(self.ranks0(log_mhalo0 + probe, at0)) for probe in (-_PROBE, 0, _PROBE)]
        (lighter, log_n0, heavier), known = zip(*probed, strict=True)
        good = good & known[0] & known[1] & known[2] & (lighter > heavier) & (log_n0 >= RANKS.low) & (z <= z0)
        if isinstance(self.spread, ConcentrationSpread) or self.extra_mergers is None:
            return nan_unless(good & (z == z0), log_n0)
        slope = jnp.where(good, (lighter - heavier) / (2 * _PROBE), 1)
        curvature = jnp.where(good, (2 * log_n0 - lighter - heavier) / _PROBE**2, 0)

        omega, earlier = (spread_time(self.cosmo, self.pace, each) for each in (z, z0))
        clock = omega, jnp.where(z0 > z, jnp.abs(earlier - omega), 0)
        drift, survival = self.spread.among_survivors(
            log_n0, merger_depth(self.spread, self.extra_mergers, z, z0)
        )
        # Early ranks are spread more widely than ranks among the survivors.
        narrowing = hold(
            self.spread.steepening * curvature / slope**2 * jnp.exp(-LN10 * drift) / survival, 0.0, 1.0
        )
        shift = reverse_median(
            self.spread.rank_width(slope, *clock), narrowing, self.spread.lopsidedness(*clock)
        )
        return nan_unless(good, log_n0 - drift + shift)

    def descendant(self, log_mhalo0: Array, at: Epoch, at0: Epoch) -> Array:
        """Its mass, log10 Msun."""
        return self.ranks.invert(self.descendant_rank(log_mhalo0, at, at0), at)

    def halo_at(self, log_mhalo0: Array, at: Epoch, at0: Epoch) -> Array:
        """The median progenitor's or descendant's mass, log10 Msun."""
        earlier = self._progenitor(log_mhalo0, at, at0)
        if self.extra_mergers is None:
            return earlier
        # Recomputed for a gradient, or the unused branch would fill its residuals with zeros.
        later = jax.checkpoint(lambda: self.descendant(log_mhalo0, at, at0))
        return jnp.where(at.z < at0.z, jax.lax.cond(jnp.any(at.z < at0.z), later, lambda: earlier), earlier)

    def median_rank(self, log_n0: Array, at: Epoch, at0: Epoch) -> Array:
        """That halo's rank, for the one that has the rank `log_n0` at z0."""
        log_mhalo0 = self.ranks0.invert(log_n0, at0)
        earlier = self.ranks(self._progenitor(log_mhalo0, at, at0), at)
        if self.extra_mergers is None:
            return earlier
        return jnp.where(at.z >= at0.z, earlier, self.descendant_rank(log_mhalo0, at, at0))
