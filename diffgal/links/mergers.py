"""How many galaxies merge between two redshifts, in any cosmology.

The rate was fitted, in the default cosmology, to the change of rank along median histories. In another, halo
counts and histories give another change, and mergers make up what the spread of histories does not.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.halos import HaloHistory, HaloMassFunction
from diffgal.halos.assembly import spread_time
from diffgal.halos.spread import PIVOT_RANK, HistorySpread
from diffgal.links.shuffle import reverse_median
from diffgal.numerics.arrays import Numeric, finite, is_traced
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice, interpolate
from diffgal.numerics.redshifts import Epoch
from diffgal.numerics.tables import Table

# In ln(1 + z); held beyond.
_REDSHIFTS = Lattice(0.0, math.log(11.0), 16)


def extra_mergers(halos: HaloMassFunction, history: HaloHistory, spread: HistorySpread) -> Numeric:
    """The dex by which mergers since each of a few redshifts exceed those of the default cosmology."""
    default = HaloMassFunction(None, halos.subhalos, halos.fit)
    if not is_traced(halos.cosmo) and halos.cosmo == default.cosmo:
        return np.zeros(_REDSHIFTS.count)
    at = Epoch.of(np.expm1(np.linspace(_REDSHIFTS.low, _REDSHIFTS.high, _REDSHIFTS.count)))
    ours, theirs = (
        _merged(each.rank_tables(at)[0], at, each.cosmo, history.pace(each.cosmo), history, spread)
        for each in (halos, default)
    )
    return ours - theirs


@compiled
def _merged(
    ranks: Table, at: Epoch, cosmo: Cosmology, pace: Array, history: HaloHistory, spread: HistorySpread
) -> Array:
    """The depth of mergers that would put the centre of the spread on one median history, from z = 0."""
    today = Epoch(at.z[0], at.row[0])
    log_mhalo = history.progenitor(ranks.invert(jnp.asarray(PIVOT_RANK), today), at.z, today.z, cosmo, pace)
    log_n, slope = jax.jvp(lambda log_m: ranks(log_m, at), (log_mhalo,), (jnp.ones_like(log_mhalo),))
    (log_n, known), omega = finite(log_n), spread_time(cosmo, pace, at.z)
    clock = omega[0], jnp.abs(omega - omega[0])
    width = spread.rank_width(jnp.where(known, -slope, 1), *clock)
    shuffled = reverse_median(width, jnp.zeros(()), spread.lopsidedness(*clock))
    return jnp.where(known, log_n - shuffled, 0) / spread.merger_drift(jnp.asarray(PIVOT_RANK), jnp.ones(()))


def merger_depth(spread: HistorySpread, extra: Array, late: Array, early: Array) -> Array:
    """`HistorySpread.merger_depth` between two usable redshifts, with the cosmology's `extra_mergers`."""
    since = [
        interpolate(extra, _REDSHIFTS, jnp.minimum(jnp.log1p(z), _REDSHIFTS.high)) for z in (late, early)
    ]
    depth = spread.merger_depth(late, early) + since[1] - since[0]
    return jnp.where((early > late) & (depth > 0), depth, 0)
