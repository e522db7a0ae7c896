"""Each galaxy's probability of being the progenitor or descendant (Wellons & Torrey 2017, eq. 2)."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.flags import Flagged, flags_where
from diffgal.links import Link
from diffgal.links.curves import invert
from diffgal.links.distribution import MIDDLE, NARROWEST, SCORES, probability_below
from diffgal.links.table import Ranks, RankTable
from diffgal.mass_functions import Kernel
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import Source, resolve
from diffgal.numerics.arrays import (
    LN10,
    Numeric,
    as_float,
    broadcastable,
    confine,
    finite,
    hold,
    is_traced,
    nan_unless,
)
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.redshifts import Epoch
from diffgal.numerics.tables import Table
from diffgal.populations.ranks import RankedGalaxies
from diffgal.scatter import Scatter

# Densities are tabulated in u = d / sqrt(1 + (d / _SQUEEZE)^2), where d is in widths from the median.
_SQUEEZE = 8.0
_SQUEEZED = Lattice(-7.5, 7.5, 129)
# Among galaxies rarer than one in a Gpc^3, a far tail is not resolved. Divided by n, it would let one
# impossible row outweigh a whole catalogue, so there a density (per dex of rank) this low counts as zero.
_RAREST, _FAINTEST = -9.0, 1e-4


class _Densities(Record):
    """ln of the probability per unit of d; shape (nodes, _SQUEEZED.count)."""

    ln: Array


@compiled
def _ln_densities(table: RankTable) -> _Densities:
    spread = ((table.widths > 3 * NARROWEST) & (table.widths < 1e3))[:, None]
    deviations = (table.offsets - table.offsets[:, MIDDLE, None]) / jnp.where(
        spread, table.widths[:, None], 1
    )
    curves = jnp.where(spread, deviations, SCORES.nodes)[:, None, :]
    at = _SQUEEZED.nodes / jnp.sqrt(1 - (_SQUEEZED.nodes / _SQUEEZE) ** 2)
    score, slope = jax.jvp(lambda at: invert(curves, SCORES, at), (at,), (jnp.ones_like(at),))
    return _Densities(jnp.log(jnp.maximum(slope, 1e-6) / math.sqrt(2 * math.pi)) - score**2 / 2)


class Membership(eqx.Module, Flagged):
    """Where each galaxy stands in a population. Each array has the shape of the catalogue.

    Attributes:
        probability: As from `weights`.
        cdf: The share of the population, at the galaxy's redshift, that is less massive than it.
        in_window: Whether its mass is within the population's central 68%.
        flags: Bits, which `valid`, `extrapolated`, `reasons` and `why()` spell out.
    """

    probability: Array
    cdf: Array
    in_window: Array
    flags: Array


def _place(
    log_mstar: Array,
    volume: Array,
    log_mstar0: Array,
    at: Epoch,
    z0: Array,
    galaxies: RankedGalaxies,
    stars: Table,
    densities: _Densities,
    table: RankTable,
    cell: Array,
    log_n0: Array,
) -> Membership:
    ranks = Ranks(table, cell, log_n0, at.z, z0)
    log_n, ranked = finite(stars(log_mstar, at))
    volume, enclosed = confine(volume, 1e-30, 1e30, 1.0)
    valid = ranked & ranks.has_spread & enclosed

    deviation = hold((log_n - ranks.median) / ranks.width, -1e3, 1e3)
    squeezed = deviation * jax.lax.rsqrt(1 + (deviation / _SQUEEZE) ** 2)
    column, between = _SQUEEZED.stencil(hold(squeezed, _SQUEEZED.low, _SQUEEZED.high))
    ln_density = ranks.read(densities.ln, column, between)
    resolved = (jnp.abs(squeezed) < _SQUEEZED.high) & ((log_n > _RAREST) | (ln_density > math.log(_FAINTEST)))
    per_galaxy = jnp.exp(jnp.where(valid & resolved, ln_density - LN10 * log_n, -1e3))

    score = ranks.score(log_n)
    flags = galaxies.start_flags(log_mstar0, log_n0, at.z, z0) | galaxies.gsmf.flags(log_mstar, at.z, log_n)
    return Membership(
        nan_unless(valid, per_galaxy / (LN10 * volume * ranks.width)),
        nan_unless(valid, probability_below(-score)),
        valid & (jnp.abs(score) <= 1),
        flags_where(valid, flags),
    )


# Even short columns are padded to a whole batch, so that catalogues of every length share one program.
_membership = pointwise(_place, shortest=1 << 16)


@pointwise
def _probability(*arguments: Any) -> Array:
    return _place(*arguments).probability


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
        gsmf: Source = None,
        link: Link | str | None = None,
        *,
        model: Source = None,
        mass: str | None = None,
        scatter: Scatter | None = None,
        cosmo: Cosmology | None = None,
        sigma_ran: Parameter | Kernel | None = None,
    ) -> None:
        self.log_mstar0, self.z0 = as_float(log_mstar0), as_float(z0)
        found = resolve(model, gsmf=gsmf, scatter=scatter, cosmo=cosmo, sigma_ran=sigma_ran, link=link)
        self.model, self.galaxies = found.model, RankedGalaxies.of(found, mass)
        if self.galaxies.error is None and not found.link.has_spread:
            raise InputError(
                f"a {type(found.link).__name__} gives true masses no spread, so no probabilities; use "
                "the halo or a simulation link, or select a bin with dg.selections"
            )
        self._light_cone: tuple[Any, ...] | None = None

    def __repr__(self) -> str:
        return f"Target(log_mstar0={self.log_mstar0}, z0={self.z0}, mass={self.galaxies.gsmf.kind!r})"

    def _tabulate(self, at: Epoch, every_z: bool) -> tuple[Any, ...]:
        table, cell, log_n0, *_ = self.galaxies.tabulate(self.log_mstar0, at.z, self.z0, every_z=every_z)
        return *self.galaxies.gsmf.rank_tables(at), _ln_densities(table), table, cell, log_n0

    def _arguments(self, log_mstar: Numeric, z: Numeric, volume: Numeric) -> tuple[Any, ...]:
        log_mstar, z, volume, *_ = broadcastable(
            log_mstar=log_mstar, z=z, volume=checked_volume(volume), log_mstar0=self.log_mstar0, z0=self.z0
        )
        self.model.require_redshifts(z, self.z0)
        if z.ndim and self.log_mstar0.size == self.z0.size == 1:
            # However few the galaxies, so that a row's weight does not depend on its catalogue's length.
            at = Epoch(z)
            tables = self._light_cone or self._tabulate(at, every_z=True)
            self._light_cone = None if is_traced(tables) else tables
        else:
            at = Epoch.of(z, log_mstar)
            tables = self._tabulate(at, every_z=False)
        return log_mstar, volume, self.log_mstar0, at, self.z0, self.galaxies, *tables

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
    **model: Any,
) -> Array:
    """The probability that each galaxy is the progenitor, or descendant, of one of 10^log_mstar0 Msun at z0.

    Over a complete sample that follows the model, they sum to 1; for descendants they are conditional on
    survival. A masked, NaN or impossible row is NaN. `Target.membership` gives flags too.

    Args:
        log_mstar, z: Each galaxy's log10 mass (Msun) and redshift. All five arrays broadcast.
        volume: The comoving volume that the sample fills, Mpc^3. For a light cone it is that of each
            galaxy's slice of redshift (`slice_volumes`), and each slice then sums to 1.
        **model: `model`, `mass`, `gsmf`, `link`, `scatter`, `cosmo` or `sigma_ran`, as for `population`.
    """
    return Target(log_mstar0, z0, **model).weights(log_mstar, z, volume)
