"""The steps of a track, and which of them become tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.links import HaloLink, Link
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import nan_unless
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.tables import Tabulated, evaluate, has_own_rows, point_count, worth_a_table

# Finer than the halo mass function's own lattice, to resolve the knee of the stellar-to-halo relation.
_HALO_MASSES = Lattice(3.0, 17.0, 281)


class Chain(eqx.Module):
    """What a track is made of. Its methods take arrays that broadcast.

    Attributes:
        halos: The halo link that gives halo masses; `link` itself, if that is one.
        descends: Whether any z may be below its z0. If not, descendants are not even compiled.
        tables: Steps that were tabulated beforehand, by name.
    """

    gsmf: MassFunction
    link: Link
    halos: HaloLink
    descends: bool = eqx.field(static=True, default=False)
    tables: dict[str, Tabulated] = eqx.field(default_factory=dict)

    def _step(self, name: str, z0: Array | None) -> tuple[Callable[[Array, Array], Any], Lattice]:
        """A function of (mass, z), and the masses at which to tabulate it."""
        if name == "whole":
            return lambda log_mstar0, z: self._through(log_mstar0, z, jnp.asarray(z0)), self.gsmf.lattice
        if name == "halo":
            return lambda log_m, z: self.halos.halos.log_mass(self.gsmf.log_n(log_m, z), z), self.gsmf.lattice
        return self._mass_and_rank, _HALO_MASSES

    def _take(self, name: str, log_m: Array, z: Array, z0: Array | None = None) -> Any:
        return (
            self.tables[name](log_m, z) if name in self.tables else evaluate(*self._step(name, z0), log_m, z)
        )

    def matched_halo(self, log_mstar: Array, z: Array) -> Array:
        """The halo mass of equal rank."""
        return self._take("halo", log_mstar, z)

    def matched_galaxy(self, log_mhalo: Array, z: Array) -> tuple[Array, Array]:
        """The stellar mass of equal rank, and that rank."""
        return self._take("galaxy", log_mhalo, z)

    def _mass_and_rank(self, log_mhalo: Array, z: Array) -> tuple[Array, Array]:
        log_n = self.halos.halos.log_n(log_mhalo, z)
        log_mstar = self.gsmf.log_mass(log_n, z)
        return log_mstar, nan_unless(~jnp.isnan(log_mstar), log_n)

    def _halo_at(self, log_mhalo0: Array, z: Array, z0: Array) -> Array:
        """The median progenitor's or descendant's halo mass."""
        earlier = self.halos.halo_mass(log_mhalo0, z, z0)
        if not self.descends:
            return earlier
        # Recomputed for a gradient, or the unused branch would fill its residuals with zeros.
        later = jax.checkpoint(lambda: self.halos.descendant_halo_mass(log_mhalo0, z, z0))
        return jnp.where(z < z0, jax.lax.cond(jnp.any(z < z0), later, lambda: earlier), earlier)

    def _through(self, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array]:
        log_mhalo = self._halo_at(self.matched_halo(log_mstar0, z0), z, z0)
        if isinstance(self.link, HaloLink):
            log_mstar, log_n = self.matched_galaxy(log_mhalo, z)
        else:
            log_n = self.link.median(self.gsmf.log_n(log_mstar0, z0), z, z0)
            log_mstar = self.gsmf.log_mass(log_n, z)
            log_n = nan_unless(~jnp.isnan(log_mstar), log_n)
        # Take the tables' error out of the mass at z0 itself, and leave its derivatives alone.
        pinned = log_mstar + jax.lax.stop_gradient(jnp.where(z == z0, log_mstar0 - log_mstar, 0))
        return pinned, log_n, nan_unless(~jnp.isnan(log_mstar), log_mhalo)

    def _is_one_table(self, z: Array, z0: Array, points: int) -> bool:
        # The whole chain has a kink at z = z0, so its rows can't be interpolated.
        return z0.ndim == 0 and has_own_rows(z, self.gsmf.lattice, points)

    def values(self, log_mstar0: Array, z: Array, z0: Array) -> tuple[Array, Array, Array]:
        """The stellar mass, the rank and the halo mass at z."""
        if "whole" in self.tables or (
            not self.tables and self._is_one_table(z, z0, point_count(log_mstar0, z))
        ):
            return self._take("whole", log_mstar0, z, z0)
        return self._through(log_mstar0, z, z0)

    def extrapolated(self, log_mstar0: Array, log_mstar: Array, z: Array, z0: Array) -> Array:
        """Where any ingredient is outside its calibrated range."""
        outside = self.halos.halo_extrapolated(self.matched_halo(log_mstar0, z0), z, z0)
        if not isinstance(self.link, HaloLink):
            outside = outside | self.link.extrapolated(self.gsmf.log_n(log_mstar0, z0), z, z0)
        return outside | self.gsmf.extrapolated(log_mstar0, z0) | self.gsmf.extrapolated(log_mstar, z)

    def tabulated(self, log_mstar0: Array, z: Array, z0: Array) -> "Chain":
        """This chain with every table that a long call needs, if its blocks can share them; or as it is."""
        shape, points = (
            jnp.broadcast_shapes(log_mstar0.shape, z.shape, z0.shape),
            point_count(log_mstar0, z, z0),
        )
        if not worth_a_table(self.gsmf.lattice, z, points):
            return self
        rows = [given if has_own_rows(given, self.gsmf.lattice, points) else None for given in (z, z0)]
        if any(given is not None and given.ndim == len(shape) and len(given) > 1 for given in rows):
            return self
        if self._is_one_table(z, z0, points):
            return replace(self, tables=_tables(self, {"whole": z, "halo": z0}, z0))
        if isinstance(self.link, HaloLink):
            return replace(self, tables=_tables(self, {"galaxy": rows[0], "halo": rows[1]}, None))
        return self


@compiled
def _tables(chain: Chain, rows: dict[str, Array | None], z0: Array | None) -> dict[str, Tabulated]:
    return {name: Tabulated.of(*chain._step(name, z0), z) for name, z in rows.items()}
