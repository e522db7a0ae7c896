"""The mean halo mass of central galaxies at fixed stellar mass, from weak lensing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, known_name
from diffgal.halos import HaloMassFunction
from diffgal.halos.definitions import convert_mass, definition_name
from diffgal.inference.parameters.priors import Prior, normal
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import columns
from diffgal.inference.terms.correlated import CorrelatedNormal
from diffgal.mass_functions.rp25 import PUBLISHED
from diffgal.model import Model
from diffgal.numerics.arrays import LN10, Numeric, finite
from diffgal.numerics.compilation import compiled
from diffgal.scatter.banded import mixtures, smear_to

if TYPE_CHECKING:  # The readers import astropy, which a fit does not need.
    from diffgal.io.columns.term_fields import Fields

REDSHIFTS = (0.0, 5.0)
STELLAR_MASSES = (8.5, 12.2)
HALO_MASSES = (10.0, 16.0)

# The haloes that are summed over: from a log10 mass to a rank.
_LIGHTEST, _RAREST, _NODES = 8.5, -10.0, 184
# The error in the log odds of being red, shared by all masses.
_ODDS_ERROR = 0.5
_COLOURS = {"red": 1, "quiescent": 1, "blue": -1, "star_forming": -1, "star-forming": -1, "all": 0}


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

    def for_model(self, model: Model) -> "LensingMasses":
        halos = jax.tree.map(np.asarray, self._halos_of(model))
        return eqx.tree_at(lambda term: term.halos, self, halos, is_leaf=lambda node: node is None)

    def _halos_of(self, model: Model) -> tuple[Array, Array, Array]:
        return _halos(
            model.halo_mass_function(), model.halo_mass_function(False), self.redshifts, self.definition
        )

    def predict(self, model: Model, mass_offset: Numeric = 0.0) -> Array:
        """The model's `log_mhalo`, shape (rows,)."""
        log_n, distinct, mass = self.halos or self._halos_of(model)
        z = jnp.asarray(self.redshifts)
        # A halo may be too common to hold any galaxy.
        median, occupied = finite(model.gsmf.log_mass(log_n, z[:, None]))
        centrals = (distinct * occupied)[:, None] * jnp.stack([jnp.ones_like(mass), mass], axis=1)
        series = mixtures(model.scatter.between("intrinsic", "observed"), z)
        count, total = smear_to(self.log_mstar - mass_offset, self.shell, centrals, median, series).T
        return 12 + jnp.log10(total / count)

    def evaluate(self, model: Model, nuisance: Mapping[str, Array]) -> Array:
        return self.errors.log_likelihood(
            self.log_mhalo - self.predict(model, nuisance[f"{self.name}_mass_offset"])
        )


@compiled
def _halos(
    every: HaloMassFunction, distinct: HaloMassFunction, z: Numeric, definition: str
) -> tuple[Array, Array, Array]:
    """At even steps in log mass, each of shape (redshifts, masses).

    Returns:
        The rank among haloes and subhaloes, as in the halo link; the density of distinct haloes,
        Mpc^-3 dex^-1; and their masses by this definition, in 10^12 Msun.
    """
    z = z[:, None]
    log_m = _LIGHTEST + (every.log_mass(_RAREST, z) - _LIGHTEST) * np.linspace(0, 1, _NODES)
    mass = 10 ** (convert_mass(log_m, z, definition, every.cosmo) - 12)
    return every.log_n(log_m, z), 10 ** distinct.log_phi(log_m, z), mass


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


def _quiescent_fraction(log_mstar: np.ndarray, z: float) -> np.ndarray:
    observed = PUBLISHED["rp25-observed"]
    with jax.enable_x64():
        quiescent, every = (np.asarray(part.log_phi(log_mstar, z)) for part in (observed.quiescent, observed))
    return np.clip(10 ** (quiescent - every), 0.02, 0.98)


def read_term(fields: "Fields", cosmo: Cosmology) -> LensingMasses:
    """From mean halo masses by stellar mass, of all galaxies or of both colours."""
    names = {
        "log_mstar": "logMs_eff",
        "log_mhalo": "logM200m_hinv",
        "log_mhalo_err_hi": "ep",
        "log_mhalo_err_lo": "em",
    }
    assumed = {
        "z": 0.1,
        "definition": "200m",
        "halo_unit": "Msun/h",
        "imf": "Chabrier",
        "h": 0.673,
        "omega_m": 0.315,
    }
    fields.recognise("Mandelbaum et al. (2016), with the stellar masses logMs_eff", names, **assumed)
    z = fields.numbers("z", REDSHIFTS)
    log_mstar = fields.converted_log_mstar(STELLAR_MASSES, z, cosmo)
    # Lensing masses go as 1/h, so those in Msun/h are the same whatever h they were found with.
    unit, h = fields.unit("log_mhalo", "halo_unit"), fields.number("h", (0.4, 1.0))
    log_mhalo = fields.numbers("log_mhalo", HALO_MASSES) + np.log10(
        unit.base.scale * h ** (unit.h + 1) / float(cosmo.h)
    )
    # Their errors are nearer to symmetric in the mass than in its logarithm.
    low, high = fields.errors("log_mhalo", 5.0)
    rows = np.column_stack([log_mstar, log_mhalo, (10**high - 10**-low) / 2])

    colour = np.array(
        fields.words("colour", lambda cell: _COLOURS[known_name(cell, _COLOURS, "colour")], "all")
    )
    given = fields.numbers("red_fraction", (0.0, 1.0)) if colour.any() and "red_fraction" in fields else None
    if colour.any() and given is None:
        fields.notes.append(
            "with no red_fraction, the colours are mixed by the quiescent fraction of rp25-observed"
        )
    order, parts = np.argsort(log_mstar), []
    for shell in np.unique(z):
        red, blue, both = (order[(colour[order] == sign) & (z[order] == shell)] for sign in (1, -1, 0))
        if not len(red) + len(blue):
            mixed = (log_mstar[both], log_mhalo[both], rows[both, 2] / LN10, np.zeros(len(both)))
        elif len(both):
            raise InputError(f"{fields.where}: 'all' counts the red and blue rows again; keep one set")
        else:
            fraction = _quiescent_fraction(log_mstar[red], shell) if given is None else given[red]
            mixed = mix_colours(rows[red], rows[blue], fraction, fields.where)
        parts.append(np.array(np.broadcast_arrays(shell, *mixed)))
    *measured, shared = np.concatenate(parts, axis=1)
    definition, extra = (
        fields.word("definition", definition_name),
        fields.optional((0, 1), "floor", "calibration"),
    )
    return LensingMasses(*measured, definition=definition, shared=shared, **extra)
