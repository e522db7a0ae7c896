"""The mean halo mass of central galaxies at fixed stellar mass, from weak lensing."""

from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloMassFunction
from diffgal.halos.definitions import convert_mass, definition_name
from diffgal.inference.parameters.priors import Prior, normal
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import columns
from diffgal.inference.terms.correlated import CorrelatedNormal
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import LN10, Numeric, finite
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Scatter

REDSHIFTS = (0.0, 5.0)
STELLAR_MASSES = (8.5, 12.2)
HALO_MASSES = (10.0, 16.0)

# The haloes that are summed over: from a log10 mass to a rank.
_LIGHTEST, _RAREST, _NODES = 9.5, -10.0, 160
# The error in the log odds of being red, shared by all masses.
_ODDS_ERROR = 0.5


class LensingMasses(Term):
    """log10 of the mean halo mass of all central galaxies, red and blue, at an observed stellar mass.

    The nuisance parameter `<name>_mass_offset` is the sample's stellar masses minus the model's, in dex.

    Args:
        log_mstar, log_mhalo: log10 Msun, with no h, and Chabrier.
        error: Of `log_mhalo`, dex.
        definition: Of the halo masses: "vir", "200m", "200c", "500c" and so on.
        floor, calibration: Further errors in dex: each row's own, and one shared by all.
        shared: Any other shared error's effect on each row, dex.
    """

    log_mstar: np.ndarray
    log_mhalo: np.ndarray
    redshifts: np.ndarray
    shell: np.ndarray
    errors: CorrelatedNormal
    halos: tuple[Array, Array, Array] | None
    definition: str = eqx.field(static=True)
    name: str = eqx.field(static=True)
    uses_cosmology: ClassVar[bool] = True

    def __init__(
        self,
        z: Numeric,
        log_mstar: Numeric,
        log_mhalo: Numeric,
        error: Numeric,
        *,
        definition: str,
        floor: float = 0.03,
        calibration: float = 0.05,
        shared: Numeric = 0.0,
        name: str = "lensing",
    ) -> None:
        z, self.log_mstar, self.log_mhalo, error, floors, *causes = columns(
            name,
            z=(z, REDSHIFTS),
            log_mstar=(log_mstar, STELLAR_MASSES),
            log_mhalo=(log_mhalo, HALO_MASSES),
            error=(error, (1e-4, 5.0)),
            floor=(floor, (0.0, 1.0)),
            calibration=(calibration, (0.0, 1.0)),
            shared=(shared, (-1.0, 1.0)),
        )
        self.redshifts, self.shell = np.unique(z, return_inverse=True)
        self.errors = CorrelatedNormal(np.hypot(error, floors), np.column_stack(causes))
        self.halos, self.definition, self.name = None, definition_name(definition), name

    def priors(self) -> Mapping[str, Prior | float]:
        return {f"{self.name}_mass_offset": normal(0, 0.07, -0.3, 0.3)}

    def for_cosmology(self, cosmo: Cosmology) -> "LensingMasses":
        halos = jax.tree.map(np.asarray, _halos(cosmo, self.redshifts, self.definition))
        return eqx.tree_at(lambda term: term.halos, self, halos, is_leaf=lambda node: node is None)

    def predict(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, mass_offset: Numeric = 0.0
    ) -> Array:
        """The model's `log_mhalo`, shape (rows,), for an intrinsic function."""
        log_n, distinct, mass = self.halos or _halos(cosmo, self.redshifts, self.definition)
        z = jnp.asarray(self.redshifts)[:, None]
        # A halo may be too common to hold any galaxy.
        median, occupied = finite(gsmf.log_mass(log_n, z))
        weights, widths = (part[:, self.shell] for part in scatter.observed_mixture(median, z))
        deviation = ((self.log_mstar - mass_offset)[:, None] - median[self.shell]) / widths
        seen = jnp.sum(weights / widths * jnp.exp(-(deviation**2) / 2), axis=0)
        count = seen * (distinct * occupied)[self.shell]
        return 12 + jnp.log10(jnp.sum(count * mass[self.shell], axis=1) / jnp.sum(count, axis=1))

    def log_likelihood(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, nuisance: Mapping[str, Array]
    ) -> Array:
        model = self.predict(gsmf, scatter, cosmo, nuisance[f"{self.name}_mass_offset"])
        return self.errors.log_likelihood(self.log_mhalo - model)


@compiled
def _halos(cosmo: Cosmology, z: Numeric, definition: str) -> tuple[Array, Array, Array]:
    """At even steps in log mass, each of shape (redshifts, masses).

    Returns:
        The rank among haloes and subhaloes, as in the halo link; the density of distinct haloes,
        Mpc^-3 dex^-1; and their masses by this definition, in 10^12 Msun.
    """
    halos, z = HaloMassFunction(cosmo, subhalos=True), z[:, None]
    log_m = _LIGHTEST + (halos.log_mass(_RAREST, z) - _LIGHTEST) * np.linspace(0, 1, _NODES)
    distinct = 10 ** HaloMassFunction(cosmo).log_phi(log_m, z)
    return halos.log_n(log_m, z), distinct, 10 ** (convert_mass(log_m, z, definition, cosmo) - 12)


def mix_colours(
    red: np.ndarray, blue: np.ndarray, red_fraction: np.ndarray, where: str = "lensing"
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Join red and blue galaxies' mean halo masses into those of all, which is what the model predicts.

    Args:
        red, blue: Rows of log M*, log Mh and its fractional error, shape (bins, 3), in rising stellar mass.
        red_fraction: In each bin.

    Returns:
        log M*, log Mh, its own error, and the error from the red fractions, which the bins share; in dex.
    """
    if red.shape != blue.shape or np.any(np.abs(red[:, 0] - blue[:, 0]) > 0.15):
        raise InputError(
            f"{where}: the red and blue rows are not the same bins of stellar mass; give both colours in "
            "every bin, since one alone is a biased sample of haloes"
        )
    shares = np.array([red_fraction, 1 - red_fraction])
    log_mstar, log_mhalo, error = np.array([red, blue]).transpose(2, 0, 1)
    parts = shares * 10**log_mhalo
    total = parts.sum(axis=0)
    by_odds = shares.prod(axis=0) * (10 ** log_mhalo[0] - 10 ** log_mhalo[1])
    own, shared = np.hypot(*(parts * error)) / total / LN10, _ODDS_ERROR * by_odds / total / LN10
    return np.sum(shares * log_mstar, axis=0), np.log10(total), own, shared
