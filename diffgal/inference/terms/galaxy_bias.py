"""The large-scale bias of galaxies above a stellar mass."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloMassFunction
from diffgal.halos.bias import halo_bias, host_bias
from diffgal.inference.parameters.priors import Prior, lognormal, normal
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import REDSHIFTS, columns
from diffgal.inference.terms.correlated import CorrelatedNormal
from diffgal.model import Model
from diffgal.numerics.arrays import LN10, Numeric
from diffgal.numerics.compilation import compiled
from diffgal.scatter.banded import Band, mixtures, smear_to, unblurred

if TYPE_CHECKING:  # The readers import astropy, which a fit does not need.
    from diffgal.io.columns.term_fields import Fields

STELLAR_MASSES = (7.5, 12.0)

_STEP = 0.08
_MASSES = np.arange(5.0, 13.0, _STEP)
# From φ at those masses to n(>M): the trapezoid rule, with Euler and Maclaurin's corrections at its end.
_ABOVE = _STEP * np.interp(
    (_MASSES[:, None] - _MASSES) / _STEP, range(-3, 4), np.array([0, 11, -82, 720, 1522, 1429, 1440]) / 1440
)
_RANKS, _DEGREE = (-8.0, 1.5), 12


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
    halos: np.ndarray | None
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

    def for_model(self, model: Model) -> "GalaxyBias":
        halos = np.asarray(self._halos_of(model))
        return eqx.tree_at(lambda term: term.halos, self, halos, is_leaf=lambda node: node is None)

    def _halos_of(self, model: Model) -> Array:
        return _halo_series(model.halo_mass_function(), model.halo_mass_function(False), self.redshifts)

    def predict(self, model: Model, mass_offset: Numeric = 0.0, satellites: Numeric = 1.0) -> Array:
        """The model's `bias`, shape (rows,)."""
        central, own, of_host = self._halos_of(model) if self.halos is None else self.halos
        z, (gsmf, blur) = jnp.asarray(self.redshifts), unblurred(model.gsmf)
        # On these few masses, ranks cost a quarter of the function's own.
        phi = Band(_STEP, 24, 24).smear(
            gsmf.density(_MASSES, z[:, None])[:, None], _MASSES, mixtures(blur, z)
        )
        above = phi[:, 0] @ _ABOVE
        low, high = _RANKS
        x = 2 * (jnp.log10(jnp.clip(above, 10**low, 10**high)) - low) / (high - low) - 1
        count = above * (satellites + (1 - satellites) * jnp.polyval(central[..., None], x))
        biased = above * jnp.polyval((own + satellites * of_host)[..., None], x)
        sums, series = (
            jnp.stack([count, biased], axis=1),
            mixtures(model.scatter.between("intrinsic", "observed"), z),
        )
        count, biased = smear_to(
            self.log_mstar - mass_offset, self.shell, sums, _MASSES, series, ranks=True
        ).T
        return biased / count

    def evaluate(self, model: Model, nuisance: Mapping[str, Array]) -> Array:
        predicted = self.predict(model, *(nuisance[name] for name in self.priors()))
        return self.errors.log_likelihood(jnp.log(self.bias / predicted))


@compiled
def _halo_series(every: HaloMassFunction, distinct: HaloMassFunction, z: Numeric) -> Array:
    """Means over all haloes and subhaloes above a rank, as polynomials in it; shape (3, powers, redshifts).

    They are the share that is distinct, and the bias that distinct haloes and subhaloes each contribute.
    """
    x = np.polynomial.chebyshev.chebpts1(_DEGREE + 1)
    e_folds, weights = np.polynomial.laguerre.laggauss(7)
    log_n = (np.interp(x, (-1, 1), _RANKS)[:, None] - e_folds / LN10).reshape(1, -1)
    z = z[:, None]
    log_m = every.log_mass(log_n, z)
    share = 10 ** (distinct.log_phi(log_m, z) - every.log_phi(log_m, z))
    of_host = host_bias(jnp.minimum(log_m, 16.0), z, distinct)
    parts = jnp.stack([share, share * halo_bias(log_m, z, every.cosmo), (1 - share) * of_host])
    means = parts.reshape(3, len(z), len(x), -1) @ weights
    return jnp.einsum("px,qzx->qpz", np.linalg.inv(np.vander(x)), means)


def read_term(fields: "Fields", cosmo: Cosmology) -> GalaxyBias:
    """From the bias by redshift and stellar mass threshold."""
    # Which error is the lower is not known, and does not matter: they are averaged.
    names = {"log_mstar": "logmstar_threshold", "bias_err_lo": "err_row3", "bias_err_hi": "err_row4"}
    title = "Paquereau et al. (2025), whose biases come from halo-occupation fits"
    fields.recognise(title, names, imf="Chabrier", h=0.7)
    z, last = fields.numbers("z", REDSHIFTS), fields.number("z_limit", REDSHIFTS, 8.0)
    log_mstar = fields.converted_log_mstar(STELLAR_MASSES, z, cosmo)
    rows = np.array(
        [z, log_mstar, fields.numbers("bias", (0.3, 50.0)), np.mean(fields.errors("bias", 50.0), 0)]
    )
    remedy = f"{fields.setting('z_limit', float(z.max()))} keeps them"
    if (z > last).all():
        raise InputError(f"{fields.where}: all its rows are beyond z = {last:g}; {remedy}")
    if (z > last).any():
        fields.notes.append(f"left out {np.sum(z > last)} rows beyond z = {last:g} ({remedy})")
    rows, extra = rows[:, z <= last], fields.optional((0, 1), "floor", "shell_error", "calibration")
    return GalaxyBias(*rows[:, np.lexsort(rows[1::-1])], **extra)
