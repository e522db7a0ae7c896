"""The large-scale bias of galaxies above a stellar mass."""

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
from diffgal.halos.bias import halo_bias, host_bias
from diffgal.inference.parameters.priors import Prior, lognormal, normal
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import REDSHIFTS, columns
from diffgal.inference.terms.correlated import CorrelatedNormal
from diffgal.io.term_fields import Fields
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import LN10, Numeric
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Gaussian, Scatter
from diffgal.scatter.banded import Blurred, density

STELLAR_MASSES = (7.5, 12.0)

_STEP = 0.08
_MASSES = np.arange(5.0, 13.0, _STEP)
# A soft floor, so that those masses resolve any scatter.
_LEAST_WIDTH = 0.035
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

    def for_cosmology(self, cosmo: Cosmology) -> "GalaxyBias":
        halos = np.asarray(_halo_series(cosmo, self.redshifts))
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
        series = _halo_series(cosmo, self.redshifts) if self.halos is None else self.halos
        z = jnp.asarray(self.redshifts)[:, None]
        above = _number_above(gsmf, z)
        low, high = _RANKS
        x = 2 * (jnp.log10(jnp.clip(above, 10**low, 10**high)) - low) / (high - low) - 1
        central, own, of_host = series
        count = above * (satellites + (1 - satellites) * jnp.polyval(central[..., None], x))
        biased = above * jnp.polyval((own + satellites * of_host)[..., None], x)

        # By parts, each sum over the galaxies above a mass is weighted by the density of the errors.
        weights, widths = scatter.observed_mixture(jnp.asarray(_MASSES)[None], z)
        widths = jnp.sqrt(jnp.sqrt(widths**4 + _LEAST_WIDTH**4))[:, self.shell]
        deviation = (_MASSES - (self.log_mstar - mass_offset)[:, None]) / widths
        step: Numeric = 1 / widths if scatter.kernel.mass_slope is None else jnp.gradient(deviation, axis=-1)
        seen = jnp.sum(weights[:, self.shell] * step * jnp.exp(-(deviation**2) / 2), axis=0)
        return jnp.sum(seen * biased[self.shell], axis=1) / jnp.sum(seen * count[self.shell], axis=1)

    def log_likelihood(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, nuisance: Mapping[str, Array]
    ) -> Array:
        model = self.predict(gsmf, scatter, cosmo, *(nuisance[name] for name in self.priors()))
        return self.errors.log_likelihood(jnp.log(self.bias / model))


def _number_above(gsmf: MassFunction, z: Array) -> Array:
    """n(>M) at `_MASSES`, Mpc^-3, shape (redshifts, masses): a quarter of the cost of its own ranks."""
    blur = jnp.zeros(())
    if isinstance(gsmf, Blurred) and isinstance(gsmf.kernel, Gaussian) and not callable(gsmf.kernel.sigma):
        blur, gsmf = gsmf.kernel.sigma, gsmf.source
    count = len(_MASSES)
    tail = jax.lax.erfc(_STEP * np.arange(1 - count, count + 1) / jnp.sqrt(2 * blur**2 + 1e-8)) / 2
    # Repeats that are one longer than a row slip by one in each.
    shares = jnp.tile(tail, count)[: count * (2 * count - 1)].reshape(count, -1)[:, count - 1 :]
    return _STEP * density(gsmf, _MASSES, z) @ shares


@compiled
def _halo_series(cosmo: Cosmology, z: Numeric) -> Array:
    """Means over all haloes and subhaloes above a rank, as polynomials in it; shape (3, powers, redshifts).

    They are the share that is distinct, and the bias that distinct haloes and subhaloes each contribute.
    """
    x = np.polynomial.chebyshev.chebpts1(_DEGREE + 1)
    e_folds, weights = np.polynomial.laguerre.laggauss(7)
    log_n = (np.interp(x, (-1, 1), _RANKS)[:, None] - e_folds / LN10).reshape(1, -1)
    halos, z = HaloMassFunction(cosmo, subhalos=True), z[:, None]
    log_m = halos.log_mass(log_n, z)
    distinct = 10 ** (HaloMassFunction(cosmo).log_phi(log_m, z) - halos.log_phi(log_m, z))
    of_host = host_bias(jnp.minimum(log_m, 16.0), z, cosmo)
    parts = jnp.stack([distinct, distinct * halo_bias(log_m, z, cosmo), (1 - distinct) * of_host])
    means = parts.reshape(3, len(z), len(x), -1) @ weights
    return jnp.einsum("px,qzx->qpz", np.linalg.inv(np.vander(x)), means)


def read_term(fields: Fields, cosmo: Cosmology) -> GalaxyBias:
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
