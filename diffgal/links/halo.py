"""The link through dark matter halo histories (Rodríguez-Puebla et al. 2025, eq. 28), and its spread."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.cosmology import Cosmology
from diffgal.flags import Flag
from diffgal.halos import HaloHistory, HaloMassFunction, Multiplicity, Subhalos
from diffgal.halos.concentration import ConcentrationSpread
from diffgal.halos.model import HaloModel, Spread
from diffgal.halos.spread import HistorySpread
from diffgal.links.base import Link, confine_link_arguments
from diffgal.links.distribution import SCORES, RankDistribution, Transition
from diffgal.links.halo_spread import Conditions, TreeStep, conditions
from diffgal.links.halo_tables import HaloTables
from diffgal.links.mergers import extra_mergers, merger_depth
from diffgal.links.shuffle import RANKS, at_both_ends, profile
from diffgal.links.table import share_below, tabulate_ranks
from diffgal.mass_functions import Kernel, MassFunction, named_gsmf
from diffgal.mass_functions.parameters import Parameter
from diffgal.numerics.arrays import Numeric, confine, nan_unless, on_host
from diffgal.numerics.compilation import Record, pointwise
from diffgal.numerics.redshifts import Epoch, point_count
from diffgal.scatter import Scatter

# The ranks at the later redshift that the trees cover.
_CALIBRATED_RANKS = (-6.0, -1.9)
_FEWEST_TABULATED = 1 << 16

_descendant, _median_rank = pointwise(HaloTables.descendant), pointwise(HaloTables.median_rank)


def may_descend(z: Array, z0: Array) -> bool:
    """False if it is plain, without waiting for a device, that no z is below its z0."""
    if not on_host(z0):
        return True
    return bool(np.any(np.asarray(z0) > 0)) and (
        not on_host(z) or bool(np.any(np.asarray(z) < np.asarray(z0)))
    )


class HaloLink(Link):
    """A galaxy has the rank of its halo, whose history scatters about the median for haloes of its mass.

    `median` is a median halo's rank. `cdf`, `quantile`, `width` and `survival` describe galaxies ranked by
    true stellar mass, so their centre is not quite `median`. They count the same pairs in both directions.

    A job's link is its model's. What is given here counts as given to the job too, and what is left out is
    the model's, or the default if the link is used alone.

    Args:
        cosmo: The cosmology.
        gsmf: The stellar mass function, or its name, whose slope turns `sigma_shmr` into a spread of rank.
        sigma_shmr: The scatter of stellar mass at fixed halo mass, as for `Scatter`.
        spread, fit, subhalos, history: As for `HaloModel`.

    >>> round(float(HaloLink().median(-2.650665, z=2.0)), 3)
    -2.33
    """

    halos: HaloMassFunction
    history: HaloHistory
    spread: Spread
    gsmf: MassFunction
    scatter: Scatter
    # The arguments that were given, which a job may not override. A set would print anew in each process.
    stated: tuple[str, ...] = eqx.field(static=True)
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
        given: dict[str, Any] = {"spread": spread, "fit": fit, "subhalos": subhalos, "history": history}
        halos = HaloModel(**{name: value for name, value in given.items() if value is not None})
        given |= {"cosmo": cosmo, "gsmf": gsmf, "sigma_shmr": sigma_shmr}
        self.stated = tuple(name for name, value in given.items() if value is not None)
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

    def _extra_mergers(self, wanted: bool = True) -> Numeric:
        if not wanted or isinstance(self.spread, ConcentrationSpread):
            return None
        return extra_mergers(self.halos, self.history, self.spread)

    def tables(
        self, at: Epoch, at0: Epoch, points: int, starts: int = 0, descends: bool = True
    ) -> HaloTables:
        """For these epochs, to follow haloes to so many points, and find the masses of so many ranks at z0.

        `descends` is false if no descendants are wanted.
        """
        (ranks, ranks0), descends = self.halos.rank_tables(at, at0), descends and may_descend(at.z, at0.z)
        ranks, ranks0 = ranks.with_roots(points if descends else 0, at), ranks0.with_roots(starts, at0)
        pace = self.history.pace(self.cosmo)
        histories = self.history.table(self.cosmo, pace) if points > _FEWEST_TABULATED else None
        return HaloTables(
            ranks,
            ranks0,
            pace,
            histories,
            self.cosmo,
            self.history,
            self.spread,
            self._extra_mergers(descends),
        )

    def descendant_halo_mass(self, log_mhalo0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        """The median surviving descendant's mass at z <= z0, log10 Msun. NaN for z > z0."""
        at, at0 = Epoch.of(z, log_mhalo0, z0), Epoch.of(z0, log_mhalo0)
        return _descendant(self.tables(at, at0, point_count(log_mhalo0, z, z0)), log_mhalo0, at, at0)

    def median(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        at, at0 = Epoch.of(z, log_n0, z0), Epoch.of(z0, log_n0)
        return _median_rank(
            self.tables(at, at0, point_count(log_n0, z, z0), point_count(log_n0, z0)), log_n0, at, at0
        )

    def cdf(self, log_n: Numeric, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return share_below(log_n, *tabulate_ranks(self, log_n0, z, z0))

    def survival(self, log_n0: Numeric, z: Numeric, z0: Numeric = 0.0) -> Array:
        return _survival(_Mergers(self.spread, self._extra_mergers()), log_n0, z, z0)

    def transition(self, z: Array, z0: Array) -> Transition:
        if isinstance(self.spread, ConcentrationSpread):
            return Transition(_ConcentrationStep(self, self.spread))
        pace = self.history.pace(self.cosmo)

        def at(z: Array) -> Conditions:
            profiles = profile(self.halos, z), profile(self.gsmf, z)
            return conditions(z, *profiles, self.gsmf.kind, self.scatter, self.cosmo, pace)

        return Transition(TreeStep(self.spread, self._extra_mergers()), *at_both_ends(at, z, z0))

    def _count_flags(self, z: Array, z0: Array) -> Array:
        z_range = self.halos.calibration.z_range
        return Flag.HALO_COUNTS.where(beyond(z, z_range) | beyond(z0, z_range))

    def halo_flags(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """Where a median halo is outside a calibrated range, as bits of `Flag`."""
        return (
            self._count_flags(z, z0)
            | Flag.HALO_HISTORY.where(self.history.calibration.excludes(log_mhalo0, z0))
            # A median descendant rests on the spread too.
            | Flag.LINK.where((z < z0) & beyond(z, HistorySpread.late_z_range))
        )

    def extrapolated(self, log_n0: Array, z: Array, z0: Array) -> Array:
        return self.halo_flags(self.halos.log_mass(log_n0, z0), z, z0) > 0

    def spread_flags(self, log_n0: Array, z: Array, z0: Array) -> Array:
        if isinstance(self.spread, ConcentrationSpread):
            flags = self.halo_flags(self.halos.log_mass(log_n0, z0), z, z0)
            return flags | Flag.LINK.where(beyond(z0, self.spread.calibration.z_range))
        early, late = jnp.maximum(z, z0), jnp.minimum(z, z0)
        outside = beyond(early, self.spread.calibration.z_range) | beyond(late, self.spread.late_z_range)
        return self._count_flags(z, z0) | Flag.LINK.where(outside | beyond(log_n0, _CALIBRATED_RANKS))


class _Mergers(Record):
    spread: Spread
    extra: Array | None


@pointwise
def _survival(mergers: _Mergers, log_n0: Array, z: Array, z0: Array) -> Array:
    log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
    spread, good = mergers.spread, good & ~beyond(log_n0, (RANKS.low, RANKS.high))
    if mergers.extra is None or isinstance(spread, ConcentrationSpread):
        return nan_unless(good & (z >= z0), jnp.ones(()))
    return nan_unless(good, spread.among_survivors(log_n0, merger_depth(spread, mergers.extra, z, z0))[1])


class _ConcentrationStep(eqx.Module):
    link: HaloLink
    spread: ConcentrationSpread

    def __call__(self, log_n0: Array, z: Array, z0: Array, *_: None) -> RankDistribution:
        link, spread = self.link, self.spread
        log_n0, z, z0, good = confine_link_arguments(log_n0, z, z0)
        origin, inside = confine(log_n0, RANKS.low, RANKS.high, -3.0)
        log_n0, z, z0 = (array[..., None] for array in (origin, z, z0))
        log_mhalo0 = link.halos.log_mass(log_n0, z0)
        offset = spread.log_mass_offset(-spread.sigma_log_c * SCORES.nodes, log_mhalo0, z, z0, link.cosmo)
        log_n = link.halos.log_n(link.halo_mass(log_mhalo0, z, z0) + offset, z)
        return RankDistribution.of(origin, jnp.where(z == z0, 0, log_n - log_n0), good & inside)
