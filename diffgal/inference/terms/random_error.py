"""σ_ran measured directly."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from diffgal.cosmology import Cosmology
from diffgal.inference.terms.base import Term
from diffgal.inference.terms.checks import REDSHIFTS, STELLAR_MASSES, columns
from diffgal.inference.terms.mass_pairs import LIMIT_ERROR, binned_pairs
from diffgal.model import Model
from diffgal.numerics.arrays import Numeric

if TYPE_CHECKING:  # The readers import astropy, which a fit does not need.
    from diffgal.io.columns.term_fields import Fields

# A normal sample's NMAD has this fractional error, over the square root of its size.
_NMAD_ERROR = 1.166


class MeasuredRandomError(Term):
    """The rms error of stellar masses at given redshifts, as values or as lower limits.

    Args:
        sigma, sigma_err: The rms error and its own uncertainty, dex.
        lower_limit: Where the error is at least `sigma`, so that any larger one is as likely.
        log_mstar: The mass of the galaxies measured, log10 Msun, for a kernel with a trend in mass.
    """

    z: np.ndarray
    sigma: np.ndarray
    sigma_err: np.ndarray
    lower_limit: np.ndarray
    log_mstar: np.ndarray
    name: str = eqx.field(static=True)

    def __init__(
        self,
        z: Numeric,
        sigma: Numeric,
        sigma_err: Numeric,
        lower_limit: Numeric = False,
        log_mstar: Numeric = 10.0,
        *,
        name: str = "measured_sigma_ran",
    ) -> None:
        self.z, self.sigma, self.sigma_err, limits, self.log_mstar = columns(
            name,
            z=(z, REDSHIFTS),
            sigma=(sigma, (0.001, 1.0)),
            sigma_err=(sigma_err, (1e-4, 1.0)),
            lower_limit=(lower_limit, (0, 1)),
            log_mstar=(log_mstar, STELLAR_MASSES),
        )
        self.lower_limit, self.name = limits > 0, name

    def evaluate(self, model: Model, nuisance: Mapping[str, Array]) -> Array:
        excess = model.scatter.ran(self.z, self.log_mstar) - self.sigma
        return jnp.where(
            self.lower_limit,
            stats.norm.logcdf(excess / self.sigma_err),
            stats.norm.logpdf(excess, scale=self.sigma_err),
        )


def read_term(fields: "Fields", cosmo: Cosmology) -> MeasuredRandomError:
    """From values and limits, or from the spread of mass pairs by redshift."""
    log_mstar = fields.log_masses("log_mstar", STELLAR_MASSES, 10.0)
    if "sigma" not in fields and (bins := binned_pairs(fields)):
        z_min, z_max, count, nmad = bins
        fields.notes.append("nmad / √2 is taken as a lower limit on σ_ran")
        sigma = nmad / np.sqrt(2)
        error = sigma * np.hypot(_NMAD_ERROR / np.sqrt(count), LIMIT_ERROR)
        return MeasuredRandomError((z_min + z_max) / 2, sigma, error, True, log_mstar)
    z, sigma = fields.numbers("z", REDSHIFTS), fields.numbers("sigma", (0.001, 1.0))
    error = np.mean(fields.errors("sigma", 1.0), axis=0)
    return MeasuredRandomError(z, sigma, error, fields.flags("lower_limit"), log_mstar)
