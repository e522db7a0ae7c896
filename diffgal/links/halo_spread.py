"""How galaxies' ranks spread as their haloes grow and merge."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.halos.assembly import spread_time
from diffgal.halos.spread import PIVOT_RANK, HistorySpread
from diffgal.links.base import confine_link_arguments
from diffgal.links.distribution import RankDistribution
from diffgal.links.mergers import merger_depth
from diffgal.links.shuffle import RANKS, Profile, Shuffle, at_ranks, before_scatter, nonzero_width
from diffgal.numerics.arrays import confine, finite
from diffgal.numerics.compilation import compiled
from diffgal.numerics.redshifts import confine_redshift
from diffgal.scatter import Scatter

_PIVOT_NODE = round((PIVOT_RANK - RANKS.low) / RANKS.step)


class Conditions(NamedTuple):
    """What the spread depends on at one end, with a leading axis of redshifts.

    Attributes:
        halo_slopes, star_slopes: |dlog n / dlog M| on `RANKS`, of haloes and of intrinsic stellar masses.
            The second includes σ_SHMR's trend with mass.
        sigma: σ_SHMR at 10^10 Msun, dex.
    """

    omega: Array
    halo_slopes: Array
    star_slopes: Array
    sigma: Array
    defined: Array


@compiled
def conditions(
    z: Array, halos: Profile, stars: Profile, kind: str, scatter: Scatter, cosmo: Cosmology, pace: Array
) -> Conditions:
    """From the haloes, and a mass function of this kind, at a list of redshifts."""
    z = confine_redshift(z)[0]
    slopes = before_scatter(stars, scatter.between("intrinsic", kind), z) * scatter.shmr_kernel.stretch(
        stars.log_m
    )
    return Conditions(
        spread_time(cosmo, pace, z), halos.slopes, slopes, scatter.shmr(z), halos.defined & stars.defined
    )


class TreeStep(eqx.Module):
    """Going back in time: scatter the ranks, then add back the galaxies that merge on the way."""

    spread: HistorySpread
    extra_mergers: Array

    def __call__(
        self, log_n0: Array, z: Array, z0: Array, end: Conditions, start: Conditions
    ) -> RankDistribution:
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        log_n0, inside = confine(log_n0, RANKS.low, RANKS.high, -3.0)
        backwards = z >= z0

        def choose(ours: Array, theirs: Array) -> Array:
            return jnp.where(backwards.reshape(backwards.shape + (1,) * (ours.ndim - z.ndim)), ours, theirs)

        early, late = Conditions(*map(choose, end, start)), Conditions(*map(choose, start, end))
        clock = late.omega, jnp.where(z == z0, 0, jnp.abs(early.omega - late.omega))
        depth = merger_depth(self.spread, self.extra_mergers, choose(z0, z), choose(z, z0))
        widths, lopsidedness = self._shuffle_widths(early, late, depth, *clock)
        drift = jnp.where(backwards, 0, self.spread.among_survivors(log_n0, depth)[0])
        widths, known = finite(widths, 0.1)
        shuffle = Shuffle(log_n0 - drift, widths, lopsidedness)
        merged = self.spread.merger_drift(log_n0[..., None] + shuffle.forward, depth[..., None])
        offsets = jnp.where(
            backwards[..., None], shuffle.forward + merged, shuffle.reverse() - drift[..., None]
        )
        return RankDistribution.of(
            log_n0, offsets, good & inside & known[..., 0] & end.defined & start.defined
        )

    def _shuffle_widths(
        self, early: Conditions, late: Conditions, depth: Array, omega: Array, delta_omega: Array
    ) -> tuple[Array, Array]:
        """The width on `RANKS`, and the lopsidedness."""
        spread, clock = self.spread, (omega[..., None], delta_omega[..., None])
        early_ranks = RANKS.nodes + spread.merger_drift(RANKS.nodes, depth[..., None])
        from_halos = spread.rank_width(at_ranks(early.halo_slopes, early_ranks), *clock)
        then = at_ranks(early.star_slopes, early_ranks) * early.sigma[..., None]
        now = late.star_slopes * late.sigma[..., None]
        widths = nonzero_width(from_halos**2 + (then - now) ** 2 + 2 * spread.forgetting(*clock) * then * now)

        # The stellar scatter is symmetric. One shape must serve every rank, for the recount to be exact.
        halo_share = (nonzero_width(from_halos**2) / widths)[..., _PIVOT_NODE]
        return widths, spread.lopsidedness(omega, delta_omega, (early.sigma + late.sigma) / 2) * halo_share**3
