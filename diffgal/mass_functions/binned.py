"""Schechter fits to separate bins of redshift, joined into one function."""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import beyond
from diffgal.errors import InputError
from diffgal.mass_functions.base import MassFunction
from diffgal.mass_functions.schechter import log_schechter
from diffgal.numerics.arrays import LN10, Numeric, as_float, log10_sum
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import cubic, take
from diffgal.numerics.quadrature import log_integral_above
from diffgal.numerics.redshifts import Epoch, confine_redshift
from diffgal.numerics.tables import Table


def _floats(values: Numeric) -> tuple[float, ...]:
    return tuple(np.ravel(values).astype(float).tolist())


def bracket(centres: tuple[float, ...], z: Array) -> tuple[Array, Array]:
    """The index of the centre below each z, and z's share of the way to the next, held within 0 and 1."""
    knots = jnp.asarray(centres)
    below = sum((z >= centre for centre in centres[1:-1]), jnp.zeros(z.shape, jnp.int32))
    share = (z - take(knots, below)) / take(jnp.diff(knots), below)
    return below, jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))


def between_centres(centres: tuple[float, ...], values: Numeric, z: Array) -> Array:
    """Values of shape (centres,) at each z: linear between the centres, and held beyond them."""
    below, share = bracket(centres, z)
    values = jnp.asarray(values)
    return (1 - share) * take(values, below) + share * take(values, below + 1)


class _TableOfBins(Table):
    """Four rows on a line between each two bins. The usual lattice in z would round off the kinks."""

    centres: tuple[float, ...] = eqx.field(static=True, kw_only=True)

    def locate(self, at: Epoch) -> tuple[Array, tuple[Array, ...]]:
        below, share = bracket(self.centres, confine_redshift(at.z)[0])
        return 4 * below, (3 * share,)

    def with_roots(self, points: int, at: Epoch) -> Self:
        return self  # Its rows are not on a lattice, so the error of its roots can't be estimated.


class BinnedSchechter(MassFunction):
    """A sum of Schechter functions at each of several redshifts, with log n(>M) linear in z between them.

    Beyond the first and last redshift the nearest fit is held; `calibration` says where that is flagged.

    Attributes:
        redshifts: The bins' centres, rising.
        log_mc: Cut-off masses, log10 Msun, shape (bins,).
        log_phi_star, alpha: log10 Mpc^-3 and slopes, shape (bins, components).
        log_mass_limits: The lowest mass fitted in each bin, log10 Msun, below which it is `extrapolated`.
    """

    redshifts: tuple[float, ...] = eqx.field(static=True, converter=_floats)
    log_mc: Array = eqx.field(converter=as_float)
    log_phi_star: Array = eqx.field(converter=as_float)
    alpha: Array = eqx.field(converter=as_float)
    log_mass_limits: tuple[float, ...] = eqx.field(static=True, converter=_floats, default=(), kw_only=True)
    safe_gradients: ClassVar[bool] = True

    def __check_init__(self) -> None:
        bins = len(self.redshifts)
        if bins < 2 or not np.all(np.diff(self.redshifts) > 0):
            raise InputError(f"give two or more rising redshifts, not {self.redshifts}")
        shapes = (self.log_mc.shape, self.log_phi_star.shape, self.alpha.shape)
        if shapes != ((bins,), *[(bins, *self.alpha.shape[-1:])] * 2) or len(self.log_mass_limits) not in (
            0,
            bins,
        ):
            raise InputError(
                f"log_mc must be ({bins},), and log_phi_star and alpha ({bins}, components): {shapes}"
            )

    def _components_in(self, index: Array, log_m: Array) -> list[Array]:
        """log φ of each."""
        log_x = log_m - take(jnp.asarray(self.log_mc), index)
        components = zip(jnp.asarray(self.log_phi_star).T, jnp.asarray(self.alpha).T, strict=True)
        return [log_schechter(log_x, take(norm, index), take(alpha, index)) for norm, alpha in components]

    def _ranks_by_bin(self) -> Array:
        """log n, shape (bins, lattice.count)."""
        every_bin = jnp.arange(len(self.redshifts))[:, None]
        return log_integral_above(
            log10_sum(*self._components_in(every_bin, self.lattice.nodes)), self.lattice.step
        )

    @compiled
    def _table(self) -> Table:
        ranks, share = self._ranks_by_bin()[:, None], jnp.linspace(0, 1, 4)[:, None]
        rows = ((1 - share) * ranks[:-1] + share * ranks[1:]).reshape(-1, self.lattice.count)
        return _TableOfBins(rows, self.lattice, centres=self.redshifts)

    def rank_tables(self, *epochs: Epoch) -> list[Table]:
        return [self._table()] * len(epochs)

    def _log_n_in(self, index: Array, log_m: Array) -> Array:
        ranks, (first, t) = self._ranks_by_bin().ravel(), self.lattice.stencil(log_m)
        return cubic([take(ranks, index * self.lattice.count + first + node) for node in range(4)], t)

    def log_n(self, log_m: Numeric, z: Numeric) -> Array:
        below, share = bracket(self.redshifts, z)
        return (1 - share) * self._log_n_in(below, log_m) + share * self._log_n_in(below + 1, log_m)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        # φ / n is the slope of ln n, so it is linear in z as log n is.
        below, share = bracket(self.redshifts, z)
        log_n = slope = jnp.zeros(())
        for index, weight in ((below, 1 - share), (below + 1, share)):
            rank = self._log_n_in(index, log_m)
            log_n = log_n + weight * rank
            slope = slope + weight * sum(
                jnp.exp(LN10 * (part - rank)) for part in self._components_in(index, log_m)
            )
        return log_n + jnp.log(slope) / LN10

    def log_mass_limit(self, z: Numeric) -> Array:
        """The lowest mass that was fitted at z, log10 Msun."""
        limits = self.log_mass_limits or [max(self.calibration.log_mass_range[0], 0)] * len(self.redshifts)
        return between_centres(self.redshifts, limits, jnp.asarray(as_float(z)))

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        return super().uncalibrated(log_m, z) | beyond(log_m - self.log_mass_limit(z), (0, np.inf))


class SplitBinnedSchechter(BinnedSchechter):
    """The same, with separate fits to the star-forming and the quiescent galaxies, which nearly sum to it."""

    star_forming: BinnedSchechter
    quiescent: BinnedSchechter
