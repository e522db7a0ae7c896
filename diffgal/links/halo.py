"""The link through dark matter halo histories (Rodríguez-Puebla et al. 2025, eq. 28), and its spread."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloHistory, HaloMassFunction, Multiplicity, Subhalos
from diffgal.halos.assembly import collapse_time
from diffgal.halos.concentration import ConcentrationSpread
from diffgal.halos.model import HaloModel, Spread
from diffgal.halos.spread import PIVOT_RANK, HistorySpread
from diffgal.links.base import Link, confine_link_arguments
from diffgal.links.curves import hold
from diffgal.links.distribution import SCORES, RankDistribution
from diffgal.links.shuffle import (
    RANKS,
    Shuffle,
    as_width,
    at_ranks,
    before_scatter,
    reverse_median,
    slopes_by_rank,
)
from diffgal.links.table import share_below, tabulate_ranks
from diffgal.mass_functions import Kernel, MassFunction, named_gsmf
from diffgal.mass_functions.parameters import Parameter, as_parameter
from diffgal.numerics.arrays import LN10, Numeric, confine, finite, is_traced, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.staging import stored
from diffgal.scatter import Scatter

_PIVOT_NODE = round((PIVOT_RANK - RANKS.low) / RANKS.step)
# The ranks at the later redshift that the trees cover.
_CALIBRATED_RANKS = (-6.0, -1.9)
# Dex of halo mass, for the mass function's slope and curvature.
_PROBE = 0.25


class HaloLink(Link):
    """A galaxy has the rank of its halo, whose history scatters about the median for haloes of its mass.

    `median` is a median halo's rank. `cdf`, `quantile`, `width` and `survival` describe galaxies ranked by
    true stellar mass, so their centre is not quite `median`. They count the same pairs in both directions.

    Args:
        cosmo: The cosmology.
        gsmf: The stellar mass function, or its name, whose slope turns `sigma_shmr` into a spread of rank.
            By default RP25's intrinsic one.
        sigma_shmr: The scatter of stellar mass at fixed halo mass, dex; a number or a function of z.
        spread: "trees", as calibrated on merger trees; or "concentration", RP25's far narrower recipe, which
            has progenitors only, and no `sigma_shmr`. Or a `HistorySpread` or `ConcentrationSpread`.
        fit: The halo mass function's fitting function, as for `HaloMassFunction`.
        subhalos: Whether satellites' subhaloes are ranked too, or a model of them.
        history: The median history.

    >>> round(float(HaloLink().median(-2.650665, z=2.0)), 3)
    -2.367
    """

    halos: HaloMassFunction
    history: HaloHistory
    spread: Spread
    gsmf: MassFunction
    scatter: Scatter
    # The arguments that were given, which a job may not override.
    stated: frozenset[str] = eqx.field(static=True)
    calibration: ClassVar[Calibration] = Calibration("Rodríguez-Puebla et al. 2025")
    default_kind: ClassVar[str] = "intrinsic"
    domain: ClassVar[str] = f"{Link.domain}, {RANKS.low:g} <= log n <= {RANKS.high:g}"

    def __init__(
        self,
        cosmo: Cosmology | None = None,
        gsmf: MassFunction | str | None = None,
        sigma_shmr: Parameter | Kernel | None = None,
        *,
        spread: str | Spread | None = None,
        fit: str | Multiplicity | None = None,
        subhalos: bool | Subhalos | None = None,
        history: HaloHistory | None = None,
    ) -> None:
        given = {"spread": spread, "fit": fit, "subhalos": subhalos, "history": history}
        halos = HaloModel(**{name: value for name, value in given.items() if value is not None})
        given |= {"cosmo": cosmo, "gsmf": gsmf, "sigma_shmr": sigma_shmr}
        self.stated = frozenset(name for name, value in given.items() if value is not None)
        self.halos = HaloMassFunction(cosmo, halos.subhalos, halos.fit)
        self.history, self.spread = halos.history, halos.spread
        self.gsmf = gsmf if isinstance(gsmf, MassFunction) else named_gsmf(gsmf or "rp25-intrinsic", cosmo)
        self.scatter = Scatter() if sigma_shmr is None else Scatter(sigma_shmr)

    @property
    def sigma_shmr(self) -> Parameter | Kernel:
        return self.scatter.sigma_shmr

    @property
    def cosmo(self) -> Cosmology:
        return self.halos.cosmo

    def halo_mass(self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median main progenitor's mass at z >= z0, log10 Msun, of haloes of 10^log_mhalo0 Msun at z0."""
        return self.history.log_mass(log_mhalo0, z, z0, self.cosmo)

    @pointwise
    def descendant_halo_mass(self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median surviving descendant's mass at z <= z0, log10 Msun. NaN for z > z0."""
        return self.halos.log_mass(self.descendant_rank(log_mhalo0, z, z0), z)

    def descendant_rank(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """The rank of that descendant, for arrays."""
        log_mhalo0, z, z0, good = confine_link_arguments(log_mhalo0, z, z0)
        probed = [finite(self.halos.log_n(log_mhalo0 + probe, z0)) for probe in (-_PROBE, 0, _PROBE)]
        (lighter, log_n0, heavier), known = zip(*probed, strict=True)
        good = good & known[0] & known[1] & known[2] & (lighter > heavier) & (log_n0 >= RANKS.low) & (z <= z0)
        if isinstance(self.spread, ConcentrationSpread):
            return nan_unless(good & (z == z0), log_n0)
        slope = jnp.where(good, (lighter - heavier) / (2 * _PROBE), 1)
        curvature = jnp.where(good, (2 * log_n0 - lighter - heavier) / _PROBE**2, 0)

        clock = self._clock(z, z0)
        width = stored(self.spread.rank_width(slope, *clock))
        drift, survival = self.spread.among_survivors(log_n0, self.spread.merger_depth(*clock))
        # Early ranks are spread more widely than ranks among the survivors.
        narrowing = hold(
            self.spread.steepening * curvature / slope**2 * jnp.exp(-LN10 * drift) / survival, 0.0, 1.0
        )
        shift = reverse_median(width, stored(narrowing), self.spread.lopsidedness(*clock))
        return stored(nan_unless(good, log_n0 - drift + shift))

    @pointwise
    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        log_mhalo0 = self.halos.log_mass(log_n0, z0)
        progenitor = self.halos.log_n(self.halo_mass(log_mhalo0, z, z0), z)
        return jnp.where(z >= z0, progenitor, self.descendant_rank(log_mhalo0, z, z0))

    def cdf(self, log_n: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return share_below(log_n, *tabulate_ranks(self, log_n0, z, z0))

    @pointwise
    def survival(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        good = good & ~beyond(log_n0, (RANKS.low, RANKS.high))
        if isinstance(self.spread, ConcentrationSpread):
            return nan_unless(good & (z >= z0), jnp.ones(()))
        depth = self.spread.merger_depth(*self._clock(z, z0))
        return nan_unless(good, self.spread.among_survivors(log_n0, depth)[1])

    def _clock(self, late: Array, early: Array) -> tuple[Array, Array]:
        """The later ω, and Δω, which is 0 if the two are the wrong way round."""
        pace = self.history.pace(self.cosmo)[90]
        omega = collapse_time(self.cosmo, late)
        return pace * omega, pace * jnp.where(
            early > late, jnp.abs(collapse_time(self.cosmo, early) - omega), 0
        )

    def distribution(self, log_n0: Array, z: Array, z0: Array) -> RankDistribution:
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        log_n0, inside = confine(log_n0, RANKS.low, RANKS.high, -3.0)
        if isinstance(self.spread, ConcentrationSpread):
            offsets = self._by_concentration(self.spread, log_n0, z, z0)
        else:
            offsets = self._by_trees(self.spread, log_n0, z, z0)
        return RankDistribution.of(log_n0, offsets, good & inside)

    def _by_concentration(self, spread: ConcentrationSpread, log_n0: Array, z: Array, z0: Array) -> Array:
        log_n0, z, z0 = (array[..., None] for array in (log_n0, z, z0))
        log_mhalo0 = self.halos.log_mass(log_n0, z0)
        offset = spread.log_mass_offset(-spread.sigma_log_c * SCORES.nodes, log_mhalo0, z, z0, self.cosmo)
        log_n = self.halos.log_n(self.halo_mass(log_mhalo0, z, z0) + offset, z)
        return jnp.where(z == z0, 0, log_n - log_n0)

    def _by_trees(self, spread: HistorySpread, log_n0: Array, z: Array, z0: Array) -> Array:
        """Late ranks are shuffled into ranks among the early survivors, and then the doomed are let in."""
        backwards = z >= z0
        omega, delta_omega = self._clock(jnp.where(backwards, z0, z), jnp.where(backwards, z, z0))
        widths, lopsidedness = self._shuffle_widths(spread, z, z0, omega, delta_omega)
        depth = spread.merger_depth(omega, delta_omega)
        drift = jnp.where(backwards, 0, spread.among_survivors(log_n0, depth)[0])
        widths, defined = finite(widths, 0.1)
        shuffle = Shuffle(log_n0 - drift, widths, lopsidedness)
        merged = spread.merger_drift(log_n0[..., None] + shuffle.forward, depth[..., None])
        offsets = jnp.where(
            backwards[..., None], shuffle.forward + merged, shuffle.reverse() - drift[..., None]
        )
        return nan_unless(defined[..., :1], offsets)

    def _shuffle_widths(
        self, spread: HistorySpread, z: Array, z0: Array, omega: Array, delta_omega: Array
    ) -> tuple[Array, Array]:
        """The width on `RANKS`, NaN where a mass function is undefined; and the lopsidedness."""
        (halos, good_halos), (halos0, good_halos0) = slopes_by_rank(self.halos, z, z0)
        (stars, good_stars), (stars0, good_stars0) = slopes_by_rank(self.gsmf, z, z0)
        sigma, sigma0 = self.scatter.shmr(z), self.scatter.shmr(z0)
        if self.gsmf.kind != "intrinsic":
            stars, stars0 = before_scatter(stars, sigma), before_scatter(stars0, sigma0)
        backwards, clock = (z >= z0)[..., None], (omega[..., None], delta_omega[..., None])
        early_ranks = RANKS.nodes + spread.merger_drift(RANKS.nodes, spread.merger_depth(*clock))
        from_halos = spread.rank_width(at_ranks(jnp.where(backwards, halos, halos0), early_ranks), *clock)

        early = at_ranks(jnp.where(backwards, stars, stars0), early_ranks)
        early = early * jnp.where(z >= z0, sigma, sigma0)[..., None]
        late = jnp.where(backwards, stars0 * sigma0[..., None], stars * sigma[..., None])
        widths = as_width(from_halos**2 + (early - late) ** 2 + 2 * spread.forgetting(*clock) * early * late)

        # The stellar scatter is symmetric. One shape must serve every rank, for the recount to be exact.
        halo_share = (as_width(from_halos**2) / widths)[..., _PIVOT_NODE]
        lopsidedness = spread.lopsidedness(omega, delta_omega, (sigma + sigma0) / 2) * halo_share**3
        defined = good_halos & good_halos0 & good_stars & good_stars0
        return nan_unless(defined[..., None], widths), lopsidedness

    def halo_extrapolated(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """Where the halo mass function or the history is used outside its calibrated range."""
        z_range = self.halos.calibration.z_range
        outside = beyond(z, z_range) | beyond(z0, z_range) | self.history.calibration.excludes(log_mhalo0, z0)
        # A median descendant rests on the spread too.
        return outside | ((z < z0) & beyond(z, HistorySpread.late_z_range))

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        return self.halo_extrapolated(self.halos.log_mass(log_n0, z0), z, z0)

    def spread_extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        if isinstance(self.spread, ConcentrationSpread):
            return self.extrapolated(log_n0, z, z0) | beyond(z0, self.spread.calibration.z_range)
        early, late = jnp.maximum(z, z0), jnp.minimum(z, z0)
        outside = beyond(early, self.spread.calibration.z_range) | beyond(late, self.spread.late_z_range)
        return outside | beyond(log_n0, _CALIBRATED_RANKS)


def checked_scatter(sigma: Parameter, name: str) -> Parameter:
    """A scatter in dex as a parameter, unless it is a number that can't be one."""
    sigma = as_parameter(sigma)
    if not callable(sigma) and not is_traced(sigma) and (np.ndim(sigma) or not 0 <= sigma <= 1):
        raise InputError(f"{name} = {sigma} must be one width from 0 to 1 dex, or a function of z")
    return sigma
