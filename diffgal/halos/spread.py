"""How halo histories scatter about their median, and how many of them end in a merger."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import COLLAPSE_THRESHOLD, Cosmology
from diffgal.halos.assembly import collapse_time
from diffgal.numerics.arrays import LN10, as_float

# About the rank of the Milky Way, where the trees are most numerous.
PIVOT_RANK = -2.5


class HistorySpread(eqx.Module):
    """The spread of main-progenitor histories, on the clock ω = 1.686 / D(z).

    The scatter's methods take ω at the later of two redshifts, and the step Δω back to the earlier. The
    defaults are the output of scripts/calibrate_halo_link.py.

    Attributes:
        pace: The power s in the elapsed time t = Δω (1.686 / ω)^s. Early histories take more Δω to part.
        width: A, w and p in the scatter of log10 halo mass, A t / (1 + t / w)^p dex.
        steepening: The power of |dlog n / dlog M| that turns that scatter into one of rank. It exceeds 1
            because rarer haloes have more varied histories.
        skew: λ and w in the lopsidedness, λ / (1 + t / w): the tail is towards light progenitors.
        merging: r, L and w in the e-folds by which mergers thin the count of the rank log n,
            r f / (1 + exp[(L - log n) / w]), where f = jnp.log(1 + Δω / ω).
        merger_boost: The factor on r for galaxies. This and the next two are set on galaxies, not haloes.
        merger_delay: The power of f for galaxies, which merge some time after their haloes do.
        smoothing: The σ_SHMR, dex, at which stars, which grow more evenly, halve the lopsidedness.
        memory: The f over which a galaxy forgets its offset from the stellar-to-halo relation. Not fitted.
    """

    pace: Array = eqx.field(converter=as_float, default=0.939)
    width: Array = eqx.field(converter=as_float, default=(0.442, 0.451, 0.853))
    steepening: Array = eqx.field(converter=as_float, default=1.525)
    skew: Array = eqx.field(converter=as_float, default=(0.85, 1.36))
    merging: Array = eqx.field(converter=as_float, default=(1.25, -2.935, 1.61))
    merger_boost: Array = eqx.field(converter=as_float, default=1.039)
    merger_delay: Array = eqx.field(converter=as_float, default=1.2)
    smoothing: Array = eqx.field(converter=as_float, default=0.147)
    memory: Array = eqx.field(converter=as_float, default=1.0)
    calibration: ClassVar[Calibration] = Calibration(
        "TNG100, Bolshoi-Planck, MDPL2 and Illustris-1 histories", (0.0, 8.0), (11.5, 15.0)
    )
    # The latest of a pair's two redshifts, as far as the trees test it.
    late_z_range: ClassVar[tuple[float, float]] = (0.0, 4.0)

    def _elapsed(self, omega: Array, delta_omega: Array) -> Array:
        return delta_omega * jnp.exp(self.pace * jnp.log(COLLAPSE_THRESHOLD / omega))

    def rank_width(self, slope: Array, omega: Array, delta_omega: Array) -> Array:
        """Dex of rank, where the earlier halo mass function falls by `slope` dex for each dex of mass."""
        (amplitude, scale, slowing), elapsed = self.width, self._elapsed(omega, delta_omega)
        return (
            amplitude
            * elapsed
            * jnp.exp(self.steepening * jnp.log(slope) - slowing * jnp.log(1 + elapsed / scale))
        )

    def lopsidedness(self, omega: Array, delta_omega: Array, sigma_shmr: Array | float = 0.0) -> Array:
        """From 0 to 1: the two tails' widths are as 1 + this to 1 - this."""
        of_halos = self.skew[0] / (1 + self._elapsed(omega, delta_omega) / self.skew[1])
        return of_halos / (1 + (sigma_shmr / self.smoothing) ** 2)

    def forgetting(self, omega: Array, delta_omega: Array) -> Array:
        """1 minus the correlation between a galaxy's two offsets from the stellar-to-halo relation."""
        # Stellar masses change smoothly, so the correlation falls as a Gaussian.
        return -jnp.expm1(-((jnp.log1p(delta_omega / omega) / self.memory) ** 2))

    def merger_depth(self, late: Array, early: Array) -> Array:
        """The dex by which mergers thin the count of the commonest haloes, in the default cosmology."""
        omega, earlier = (collapse_time(Cosmology(), z) for z in (late, early))
        folds = jnp.where(early > late, jnp.abs(jnp.log(earlier / omega)), 0)
        delayed = jnp.where(
            folds > 0, jnp.exp(self.merger_delay * jnp.log(jnp.where(folds > 0, folds, 1))), 0
        )
        return self.merger_boost * self.merging[0] / LN10 * delayed

    def merger_drift(self, log_survivors: Array, depth: Array) -> Array:
        """An early rank, minus the rank among only those that will survive; dex.

        It is never negative and never falls with rank, which is what keeps survival at or below 1.
        """
        return depth * jax.nn.sigmoid((log_survivors - self.merging[1]) / self.merging[2])

    def among_survivors(self, log_n: Array, depth: Array) -> tuple[Array, Array]:
        """The `merger_drift` of an early rank, and the fraction of that rank that survives."""
        drift = jnp.zeros_like(log_n + depth)
        for _ in range(3):
            at = log_n - drift
            value, slope = jax.jvp(lambda at: self.merger_drift(at, depth), (at,), (jnp.ones_like(at),))
            drift = drift + (value - drift) / (1 + slope)
        return drift, jnp.exp(-LN10 * drift) / (1 + slope)
