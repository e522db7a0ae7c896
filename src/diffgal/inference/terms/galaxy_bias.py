"""The large-scale bias of galaxies above a stellar mass."""

import math
from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.halos.bias import halo_bias, host_bias
from diffgal.inference.priors import Prior, lognormal, normal
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import REDSHIFTS, columns
from diffgal.inference.terms.correlated import CorrelatedNormal
from diffgal.inference.terms.occupation import HaloGrid
from diffgal.mass_functions import MassFunction, Scatter
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.compilation import compiled

STELLAR_MASSES = (7.5, 12.0)

_LIGHTEST, _NODES = 8.5, 96


class GalaxyBias(Term):
    """The bias of all galaxies above an observed mass. Satellites have the bias of their hosts.

    The nuisance parameters are `<name>_mass_offset`, the sample's stellar masses minus the model's in dex,
    and `<name>_satellites`, a factor on the satellites' weight.

    Args:
        log_mstar: The thresholds, log10 Msun, Chabrier.
        error: Of `bias`.
        floor, shell_error, calibration: Further fractional errors: each row's own, one shared by the rows
            of a redshift, which count the same galaxies, and one shared by all.
    """

    log_mstar: np.ndarray
    bias: np.ndarray
    redshifts: np.ndarray
    shell: np.ndarray
    errors: CorrelatedNormal
    halos: tuple[HaloGrid, Array, Array] | None
    name: str = eqx.field(static=True)
    uses_cosmology: ClassVar[bool] = True

    def __init__(
        self,
        z: Numeric,
        log_mstar: Numeric,
        bias: Numeric,
        error: Numeric,
        *,
        floor: float = 0.03,
        shell_error: float = 0.07,
        calibration: float = 0.06,
        name: str = "bias",
    ) -> None:
        z, self.log_mstar, self.bias, error, floors, by_shell, by_all = columns(
            name,
            z=(z, REDSHIFTS),
            log_mstar=(log_mstar, STELLAR_MASSES),
            bias=(bias, (0.3, 50.0)),
            error=(error, (1e-4, 50.0)),
            floor=(floor, (0.0, 1.0)),
            shell_error=(shell_error, (0.0, 1.0)),
            calibration=(calibration, (0.0, 1.0)),
        )
        self.redshifts, self.shell = np.unique(z, return_inverse=True)
        shared = np.column_stack([by_shell[:, None] * np.eye(len(self.redshifts))[self.shell], by_all])
        self.errors = CorrelatedNormal(np.hypot(error / self.bias, floors), shared)
        self.halos, self.name = None, name

    def priors(self) -> Mapping[str, Prior | float]:
        return {
            f"{self.name}_mass_offset": normal(0, 0.07, -0.3, 0.3),
            f"{self.name}_satellites": lognormal(1.0, 0.3),
        }

    def for_cosmology(self, cosmo: Cosmology) -> "GalaxyBias":
        halos = jax.tree.map(np.asarray, _halos(cosmo, self.redshifts))
        return eqx.tree_at(lambda term: term.halos, self, halos, is_leaf=lambda node: node is None)

    def predict(
        self,
        gsmf: MassFunction,
        scatter: Scatter,
        cosmo: Cosmology,
        mass_offset: Numeric = 0.0,
        satellites: Numeric = 1.0,
    ) -> Array:
        """The model's `bias`, shape (rows,), for an intrinsic function."""
        grid, own, of_host = self.halos or _halos(cosmo, self.redshifts)
        centre, weights, widths = grid.galaxies(gsmf, scatter, self.shell)
        deviation = (centre - (self.log_mstar - mass_offset)[:, None]) / (math.sqrt(2) * widths)
        above = jnp.sum(weights * jax.lax.erfc(-deviation), axis=0)
        count = grid.distinct + satellites * grid.subhalos
        biased = grid.distinct * own + satellites * grid.subhalos * of_host
        return jnp.sum(above * biased[self.shell], axis=1) / jnp.sum(above * count[self.shell], axis=1)

    def log_likelihood(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, nuisance: Mapping[str, Array]
    ) -> Array:
        model = self.predict(gsmf, scatter, cosmo, *(nuisance[name] for name in self.priors()))
        return self.errors.log_likelihood(jnp.log(self.bias / model))


@compiled
def _halos(cosmo: Cosmology, z: Array) -> tuple[HaloGrid, Array, Array]:
    """The haloes, with their bias if distinct and if subhaloes."""
    grid = HaloGrid.of(cosmo, z, _LIGHTEST, _NODES)
    return grid, halo_bias(grid.log_mhalo, grid.z, cosmo), host_bias(grid.log_mhalo, grid.z, cosmo)
