"""Each galaxy's probability of being the progenitor or descendant (Wellons & Torrey 2017, eq. 2)."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links import Link
from diffgal.links.curves import hold, invert
from diffgal.links.distribution import MIDDLE, NARROWEST, SCORES, probability_below
from diffgal.links.table import Ranks, RankTable
from diffgal.mass_functions import MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.numerics.arrays import LN10, Numeric, as_float, confine, finite, is_traced, nan_unless
from diffgal.numerics.compilation import compiled, pointwise
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.staging import stored
from diffgal.populations.model import PopulationModel, broadcastable

# Densities are tabulated in u = d / sqrt(1 + (d / _SQUEEZE)^2), where d is in widths from the median.
_SQUEEZE = 8.0
_SQUEEZED = Lattice(-7.5, 7.5, 129)
# Among galaxies rarer than one in a Gpc^3, a far tail is not resolved. Divided by n, it would let one
# impossible row outweigh a whole catalogue, so there a density (per dex of rank) this low counts as zero.
_RAREST, _FAINTEST = -9.0, 1e-4


class _Densities(eqx.Module):
    """ln of the probability per unit of d; shape (nodes, _SQUEEZED.count)."""

    ln: Array


@compiled
def _ln_densities(table: RankTable) -> _Densities:
    spread = ((table.widths > 3 * NARROWEST) & (table.widths < 1e3))[:, None]
    deviations = (table.offsets - table.offsets[:, MIDDLE, None]) / jnp.where(
        spread, table.widths[:, None], 1
    )
    curves = stored(jnp.where(spread, deviations, SCORES.nodes))[:, None, :]
    at = _SQUEEZED.nodes / jnp.sqrt(1 - (_SQUEEZED.nodes / _SQUEEZE) ** 2)
    score, slope = jax.jvp(lambda at: invert(curves, SCORES, at), (at,), (jnp.ones_like(at),))
    return _Densities(jnp.log(jnp.maximum(slope, 1e-6) / math.sqrt(2 * math.pi)) - score**2 / 2)


class Membership(eqx.Module):
    """Where each galaxy stands in a population. Each array has the shape of the catalogue.

    Attributes:
        probability: As from `weights`.
        cdf: The share of the population, at the galaxy's redshift, that is less massive than it.
        in_window: Whether its mass is within the population's central 68%.
        valid: False where the model or the galaxy is undefined; the numbers there are NaN.
        extrapolated: True where a valid galaxy is outside an ingredient's calibrated range.
    """

    probability: Array
    cdf: Array
    in_window: Array
    valid: Array
    extrapolated: Array


@pointwise
def _membership(
    log_mstar: Array,
    volume: Array,
    log_mstar0: Array,
    model: PopulationModel,
    densities: _Densities,
    *tabulated: Any,
) -> Membership:
    ranks, (log_n0, z, z0) = Ranks(*tabulated), tabulated[2:]
    log_n, ranked = finite(model.gsmf.log_n(log_mstar, z))
    volume, enclosed = confine(volume, 1e-30, 1e30, 1.0)
    valid = ranked & ranks.has_spread & enclosed

    deviation = hold((log_n - ranks.median) / ranks.width, -1e3, 1e3)
    squeezed = stored(deviation * jax.lax.rsqrt(1 + (deviation / _SQUEEZE) ** 2))
    column, between = _SQUEEZED.stencil(hold(squeezed, _SQUEEZED.low, _SQUEEZED.high))
    ln_density = stored(ranks.read(densities.ln, column, between))
    resolved = (jnp.abs(squeezed) < _SQUEEZED.high) & ((log_n > _RAREST) | (ln_density > math.log(_FAINTEST)))
    per_galaxy = jnp.exp(jnp.where(valid & resolved, ln_density - LN10 * log_n, -1e3))

    score = ranks.score(log_n)
    return Membership(
        nan_unless(valid, per_galaxy / (LN10 * volume * ranks.width)),
        nan_unless(valid, probability_below(-score)),
        valid & (jnp.abs(score) <= 1),
        valid,
        valid & model.extrapolated(log_mstar, z, log_mstar0, log_n0, z0),
    )


@pointwise
def _probability(*arguments: Any) -> Array:
    return _membership(*arguments).probability


def checked_volume(volume: Numeric) -> Array:
    """Volumes as an array. One bad row among many only makes that row NaN."""
    if getattr(volume, "unit", None) is not None:
        volume = volume.to("Mpc3")
    volume = as_float(volume)
    if not is_traced(volume) and volume.ndim == 0 and not 0 < volume < np.inf:
        raise InputError(f"volume = {volume} must be a positive number of comoving Mpc^3")
    return volume


class Target:
    """The galaxies whose progenitors or descendants are sought, ready for any number of catalogues.

    The arguments are those of `population`. The table that serves a light cone is built once, so make one
    `Target` for all the chunks of a large catalogue.
    """

    def __init__(
        self,
        log_mstar0: Numeric,
        z0: Numeric = 0.0,
        gsmf: MassFunction | str | None = None,
        link: Link | None = None,
        *,
        sigma_ran: Parameter | None = None,
    ) -> None:
        self.log_mstar0, self.z0 = as_float(log_mstar0), as_float(z0)
        self.model = PopulationModel.of(gsmf, link, sigma_ran)
        if self.model.sigma_ran is None and not self.model.link.has_spread:
            raise InputError(
                f"a {type(self.model.link).__name__} gives true masses no spread, so no probabilities; use "
                "the halo or a simulation link, or select a bin with dg.selections"
            )
        self._light_cone: tuple[Any, ...] | None = None

    def _tabulate(self, z: Array, every_z: bool) -> tuple[Any, ...]:
        table, cell, log_n0, *_ = self.model.tabulate(self.log_mstar0, z, self.z0, every_z=every_z)
        return _ln_densities(table), table, cell, log_n0

    def _arguments(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> tuple[Any, ...]:
        log_mstar, z, volume, *_ = broadcastable(
            log_mstar=log_mstar, z=z, volume=checked_volume(volume), log_mstar0=self.log_mstar0, z0=self.z0
        )
        if z.ndim and self.log_mstar0.size == self.z0.size == 1:
            # However few the galaxies, so that a row's weight does not depend on its catalogue's length.
            tables = self._light_cone or self._tabulate(z, every_z=True)
            self._light_cone = None if is_traced(tables) else tables
        else:
            tables = self._tabulate(z, every_z=False)
        return log_mstar, volume, self.log_mstar0, self.model, *tables, z, self.z0

    def weights(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> Array:
        """As the function `weights`."""
        return _probability(*self._arguments(log_mstar, z, volume))

    def membership(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> Membership:
        """The weights, with each galaxy's place in the population, and flags."""
        return _membership(*self._arguments(log_mstar, z, volume))


def weights(
    log_mstar: Numeric,
    z: Numeric,
    log_mstar0: Numeric,
    z0: Numeric = 0.0,
    *,
    volume: Numeric,
    gsmf: MassFunction | str | None = None,
    link: Link | None = None,
    sigma_ran: Parameter | None = None,
) -> Array:
    """The probability that each galaxy is the progenitor, or descendant, of one of 10^log_mstar0 Msun at z0.

    Over a complete sample that follows `gsmf`, they sum to 1; for descendants they are conditional on
    survival. A masked, NaN or impossible row is NaN. `Target.membership` gives flags too.

    Args:
        log_mstar, z: Each galaxy's log10 mass (Msun) and redshift. All five arrays broadcast.
        volume: The comoving volume that the sample fills, Mpc^3. For a light cone it is that of each
            galaxy's slice of redshift (`slice_volumes`), and each slice then sums to 1.
        gsmf, link, sigma_ran: As for `population`.
    """
    return Target(log_mstar0, z0, gsmf, link, sigma_ran=sigma_ran).weights(log_mstar, z, volume)
