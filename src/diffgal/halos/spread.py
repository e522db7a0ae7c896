"""How halo histories scatter about their median, and how many of them end in a merger."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.numerics.arrays import LN10, as_float

# About the rank of the Milky Way, where the trees are most numerous.
PIVOT_RANK = -2.5


class HistorySpread(eqx.Module):
    """The spread of main-progenitor histories, on the clock ω = 1.686 / D(z).

    Δω is the step in ω between two redshifts, and `folds` is ln(ω_early / ω_late). The defaults are the
    output of scripts/calibrate_halo_link.py.

    Attributes:
        width: A, w and p in the scatter of log10 halo mass, A Δω / (1 + Δω / w)^p dex.
        steepening: The power of |dlog n / dlog M| that turns that scatter into one of rank. It exceeds 1
            because rarer haloes have more varied histories.
        skew: λ and w in the lopsidedness, λ / (1 + Δω / w): the tail is towards light progenitors.
        merging: The rate at which mergers end branches, per e-fold of ω, among the commonest haloes; the
            rank at which it has halved; and the dex of rank over which it falls.
        memory: The e-folds of ω over which a galaxy forgets its offset from the stellar-to-halo relation.
    """

    width: Array = eqx.field(converter=as_float, default=(0.22, 1.5, 0.9))
    steepening: Array = eqx.field(converter=as_float, default=1.2)
    skew: Array = eqx.field(converter=as_float, default=(0.7, 1.0))
    merging: Array = eqx.field(converter=as_float, default=(0.7, -4.0, 0.7))
    memory: Array = eqx.field(converter=as_float, default=1.0)
    calibration: ClassVar[Calibration] = Calibration(
        "TNG100, Bolshoi-Planck, MDPL2 and Illustris-1 histories", (0.0, 8.0), (11.5, 15.0)
    )
    # The latest of a pair's two redshifts, as far as the trees test it.
    late_z_range: ClassVar[tuple[float, float]] = (0.0, 3.0)

    def rank_width(self, delta_omega: Array, slope: Array) -> Array:
        """Dex of rank, where the earlier halo mass function falls by `slope` dex for each dex of mass."""
        amplitude, scale, power = self.width
        return amplitude * delta_omega * (1 + delta_omega / scale) ** -power * slope**self.steepening

    def lopsidedness(self, delta_omega: Array) -> Array:
        """From 0 to 1: the two tails' widths are as 1 + this to 1 - this."""
        return self.skew[0] / (1 + delta_omega / self.skew[1])

    def correlation(self, folds: Array) -> Array:
        """Between a galaxy's offsets from the stellar-to-halo relation at the two times."""
        return jnp.exp(-folds / self.memory)

    def merger_drift(self, log_survivors: Array, folds: Array) -> Array:
        """An early rank, minus the rank among only those that will survive; dex.

        It is never negative and never falls with rank, which is what keeps survival at or below 1.
        """
        rate, log_n, softness = self.merging
        return folds * rate / LN10 * jax.nn.sigmoid((log_survivors - log_n) / softness)

    def among_survivors(self, log_n: Array, folds: Array) -> tuple[Array, Array]:
        """The `merger_drift` of an early rank, and the fraction of that rank that survives."""
        drift = jnp.zeros_like(log_n + folds)
        for _ in range(4):
            value, slope = jax.jvp(
                lambda at: self.merger_drift(at, folds), (log_n - drift,), (jnp.ones_like(drift),)
            )
            drift = drift + (value - drift) / (1 + slope)
        return drift, 10**-drift / (1 + slope)
