"""Two estimates of the same galaxies' masses."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import REDSHIFTS, STELLAR_MASSES, columns
from diffgal.model import Model
from diffgal.numerics.arrays import Numeric, as_float

if TYPE_CHECKING:  # The readers import astropy, which a fit does not need.
    from diffgal.io.columns.term_fields import Fields

MIN_PAIRS = 20
NMAD_PER_MAD = 1.482602218505602
# How well a lower limit from one pair of catalogues is taken to hold for others, as a fraction.
LIMIT_ERROR = 0.1

_THIRDS = np.array([1, 3, 5]) / 6
# How fast the share of a normal within its quartiles falls, per e-fold of its width.
_SHARE_SLOPE = 0.4287


class MassPairs(Term):
    """The spread of the difference between two estimates, in bins of redshift.

    It is measured by the median absolute deviation, so that neither an offset between the catalogues nor a
    few mismatches count. `from_galaxies` bins a catalogue.

    Args:
        z_min, z_max, count: Each bin, and the number of pairs in it.
        nmad: 1.4826 times the median absolute deviation of the difference, dex.
        log_mstar: The bin's median mass, log10 Msun, for a kernel with a trend in mass.
        correlation: Between the two estimates' errors; 0 if they are independent. None if it is unknown,
            and the pairs are then only a lower limit on σ_ran.
        z: Redshifts that each stand for a third of a bin, shape (bins, 3); by default evenly spaced.
    """

    z: np.ndarray
    count: np.ndarray
    nmad: np.ndarray
    log_mstar: np.ndarray
    correlation: np.ndarray | None
    name: str = eqx.field(static=True)

    def __init__(
        self,
        z_min: Numeric,
        z_max: Numeric,
        count: Numeric,
        nmad: Numeric,
        log_mstar: Numeric = 10.0,
        *,
        correlation: float | None = None,
        z: np.ndarray | None = None,
        name: str = "mass_pairs",
    ) -> None:
        z_min, z_max, self.count, self.nmad, self.log_mstar = columns(
            name,
            z_min=(z_min, REDSHIFTS),
            z_max=(z_max, REDSHIFTS),
            count=(count, (MIN_PAIRS, 1e9)),
            nmad=(nmad, (0.001, 2.0)),
            log_mstar=(log_mstar, STELLAR_MASSES),
        )
        if correlation is not None and not 0 <= correlation <= 0.99:
            raise InputError(f"{name}: correlation = {correlation:g} is not from 0 to 0.99; or leave it out")
        self.z = z_min[:, None] + (z_max - z_min)[:, None] * _THIRDS if z is None else z
        self.correlation, self.name = None if correlation is None else np.array(float(correlation)), name

    @classmethod
    def from_galaxies(
        cls,
        z: Numeric,
        first: Numeric,
        second: Numeric,
        *,
        correlation: float | None = None,
        bins: int = 8,
        name: str = "mass_pairs",
    ) -> "MassPairs":
        """From each galaxy's redshift and two masses (log10 Msun), in up to `bins` bins of equal count.

        Galaxies with a NaN are left out.
        """
        rows = np.array(np.broadcast_arrays(*map(as_float, (z, first, second)))).reshape(3, -1)
        rows = rows[:, np.isfinite(rows).all(axis=0)]
        if rows.shape[1] < MIN_PAIRS:
            raise InputError(
                f"{name} needs at least {MIN_PAIRS} galaxies with both masses, not {rows.shape[1]}"
            )
        # Ties in redshift are broken by values, so that the rows' order is immaterial, and by a scrambling
        # of them, so that no bin takes one end of the differences.
        rows = rows[:, np.lexsort((np.sin(1e4 * (rows[1] + math.pi * rows[2])), rows[0]))]
        groups = np.array_split(rows, np.clip(rows.shape[1] // 100, 1, bins), axis=1)
        thirds = np.array([np.quantile(group[0], _THIRDS) for group in groups])
        return cls(
            thirds[:, 0],
            thirds[:, -1],
            [group.shape[1] for group in groups],
            [NMAD_PER_MAD * _median_deviation(group[1] - group[2]) for group in groups],
            [np.median(group[1] + group[2]) / 2 for group in groups],
            correlation=correlation,
            z=thirds,
            name=name,
        )

    def evaluate(self, model: Model, nuisance: Mapping[str, Array]) -> Array:
        kernel = model.scatter.kernel
        weights, widths = kernel.mixture(self.z)
        unshared = 1 if self.correlation is None else 1 - self.correlation
        variance = unshared * (widths * kernel.stretch(jnp.asarray(self.log_mstar)[:, None])) ** 2
        one, other = np.triu_indices(len(weights))
        weights = np.where(one == other, 1, 2)[:, None, None] * weights[one] * weights[other] / len(_THIRDS)
        scaled = (self.nmad / NMAD_PER_MAD)[:, None] / jnp.sqrt(2 * (variance[one] + variance[other]) + 1e-12)
        # The share of differences that the model puts within the measured deviation: a half, if it is right.
        within = jnp.clip(jnp.sum(weights * special.erf(scaled), axis=(0, 2)), 1e-12, 1 - 1e-12)
        if self.correlation is None:
            error = jnp.sqrt(0.25 / self.count + (_SHARE_SLOPE * LIMIT_ERROR) ** 2)
            return stats.norm.logcdf((0.5 - within) / error)
        # A sample median's share follows a beta distribution.
        slope = jnp.sum(weights * scaled * jnp.exp(-(scaled**2)), axis=(0, 2)) * 2 / math.sqrt(math.pi)
        half = (self.count + 1) / 2
        ln_peak = math.log(2 / math.sqrt(math.pi)) + special.gammaln(half + 0.5) - special.gammaln(half)
        return ln_peak + (half - 1) * jnp.log(4 * within * (1 - within)) + jnp.log(slope / self.nmad + 1e-30)


def _median_deviation(differences: np.ndarray) -> float:
    """Interpolated between tied values, since masses are often rounded to 0.01 dex."""

    def median(values: np.ndarray) -> float:
        levels, counts = np.unique(np.round(values, 9), return_counts=True)
        return float(np.interp(len(values) / 2, np.cumsum(counts) - counts / 2, levels))

    return median(np.abs(differences - median(differences)))


def binned_pairs(fields: "Fields") -> list[np.ndarray]:
    """z_min, z_max, count and nmad, from a table that gives the pairs by bin; else nothing."""
    fields.recognise("the spread of mass pairs by redshift", {"count": "n", "nmad": "nmad_diff"})
    if "nmad" not in fields:
        return []
    z_min, z_max = (fields.numbers(key, REDSHIFTS) for key in ("z_min", "z_max"))
    for row in np.flatnonzero(z_min > z_max)[:1]:
        raise InputError(f"{fields.where}, row {row + 1}: z_min is above z_max; swap them")
    return [z_min, z_max, fields.numbers("count", (MIN_PAIRS, 1e9)), fields.numbers("nmad", (0.001, 2.0))]


def read_term(fields: "Fields", cosmo: Cosmology) -> MassPairs:
    """From two masses for each galaxy, or from their spread by bin."""
    if not (correlation := fields.optional((0.0, 0.99), "correlation")):
        fields.notes.append("the two estimates may share errors, so they are a lower limit on σ_ran")
    if bins := binned_pairs(fields):
        bins.append(fields.log_masses("log_mstar", STELLAR_MASSES, 10.0))
        return MassPairs(*bins, **correlation)
    zfourge = {"log_mstar_1": "logmstar", "log_mstar_2": "logmstar_3dhst"}
    fields.recognise("ZFOURGE matched to 3D-HST", zfourge, where="use_3dhst & n_match == 1")
    z, masses = fields.redshifts(), np.array([fields.log_masses(key, None) for key in zfourge])
    used = (
        fields.passing() & (z >= REDSHIFTS[0]) & (z <= REDSHIFTS[1]) & ((masses > 4) & (masses < 14)).all(0)
    )
    used[used] = masses[:, used].mean(axis=0) > fields.number("log_mstar_min", (0.0, 13.0), 0.0)
    passed = f"{used.sum()} of {len(z)} rows pass the cuts with a redshift and both masses"
    if used.sum() < MIN_PAIRS:
        raise InputError(f"{fields.where}: {passed}; at least {MIN_PAIRS} are needed")
    fields.notes.append(passed)
    return MassPairs.from_galaxies(z[used], *masses[:, used], **correlation)
