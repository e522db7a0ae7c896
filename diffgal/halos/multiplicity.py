"""Fitting functions f(σ) for the abundance of distinct haloes by virial mass."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration
from diffgal.cosmology import Cosmology
from diffgal.errors import known_name
from diffgal.numerics.arrays import LN10, Numeric, as_float, nan_unless
from diffgal.numerics.interpolation import spline_weights


class Multiplicity(eqx.Module):
    """A fit of dn/dlnM = f(σ) (ρ_m / M) |dln σ/dln M|. A subclass defines `ln_f`."""

    calibration: Calibration = eqx.field(static=True, default=Calibration(), kw_only=True)

    @abc.abstractmethod
    def ln_f(self, ln_sigma: Array, z: Array, cosmo: Cosmology) -> Array:
        """ln f, for σ already grown to redshift z; NaN where the fit is undefined."""

    def log_correction(self, log_m: Array, z: Array) -> Array:
        """A term added to log10 n(>M)."""
        return jnp.zeros(())


def _tinker_form(ln_sigma: Array, amplitude: Array, a: Array, b: Array, c: Array) -> Array:
    """ln of A [(σ/b)^-a + 1] exp(-c/σ²), which needs positive A and b."""
    defined = (amplitude > 0) & (b > 0)
    ln_amplitude, ln_b = jnp.log(jnp.where(defined, amplitude, 1)), jnp.log(jnp.where(defined, b, 1))
    power = jnp.exp(a * (ln_b - ln_sigma))
    return nan_unless(defined, ln_amplitude + jnp.log(1 + power) - c * jnp.exp(-2 * ln_sigma))


_TINKER_LN_OVERDENSITIES = np.log([200, 300, 400, 600, 800, 1200, 1600, 2400, 3200]).tolist()
# Every digit matters: the paper's rounded table moves counts by up to 15% at z = 10.
_TINKER_TABLE = (
    (0.1858659, 0.1995973, 0.2115659, 0.2184113, 0.2480968, 0.2546053, 0.26, 0.26, 0.26),
    (1.466904, 1.521782, 1.559186, 1.614585, 1.869936, 2.128056, 2.301275, 2.529241, 2.661983),
    (2.571104, 2.254217, 2.048674, 1.869559, 1.588649, 1.507134, 1.464374, 1.436827, 1.405210),
    (1.193958, 1.270316, 1.335191, 1.446266, 1.581345, 1.795050, 1.965613, 2.237466, 2.439729),
)


class TinkerBehroozi(Multiplicity):
    """Tinker et al. (2008) at the virial overdensity, with Behroozi et al.'s (2013) correction at high z.

    Attributes:
        table: A, a, b and c today, at nine overdensities from 200 to 3200; shape (4, 9).
        evolution: The exponents of 1 + z in A and a.
        correction: Its size in dex at 10^11.5 Msun and high z. Zero gives Tinker's own function.
    """

    table: Array = eqx.field(converter=as_float, default=_TINKER_TABLE)
    evolution: Array = eqx.field(converter=as_float, default=(-0.14, -0.06))
    correction: Array = eqx.field(converter=as_float, default=0.144)
    calibration: Calibration = eqx.field(
        static=True, default=Calibration("Tinker et al. 2008; Behroozi et al. 2013", (0.0, 8.0)), kw_only=True
    )

    def ln_f(self, ln_sigma: Array, z: Array, cosmo: Cosmology) -> Array:
        ln_overdensity = jnp.log(cosmo.virial_overdensity(z))
        weights = spline_weights(_TINKER_LN_OVERDENSITIES, ln_overdensity)
        amplitude, a, b, c = jnp.moveaxis(jnp.sum(weights[..., None, :] * self.table, axis=-1), -1, 0)
        gamma = 10 ** -((0.75 * LN10 / (ln_overdensity - np.log(75))) ** 1.2)
        amplitude, a = amplitude * (1 + z) ** self.evolution[0], a * (1 + z) ** self.evolution[1]
        return _tinker_form(ln_sigma, amplitude, a, b * (1 + z) ** -gamma, c)

    def log_correction(self, log_m: Array, z: Array) -> Array:
        a = 1 / (1 + z)
        exponent = 0.5 * jax.nn.sigmoid(-6.5 * a)
        return (
            self.correction * jax.nn.sigmoid(-14.79 * (a - 0.213)) * jnp.exp(LN10 * exponent * (log_m - 11.5))
        )


class QuadraticFit(Multiplicity):
    """Tinker's form, with each of A, a, b and c equal to p0 + p1 z + p2 z²: `coefficients`, shape (4, 3)."""

    coefficients: Numeric = eqx.field(converter=as_float)

    def ln_f(self, ln_sigma: Array, z: Array, cosmo: Cosmology) -> Array:
        return _tinker_form(ln_sigma, *(p0 + z * (p1 + z * p2) for p0, p1, p2 in self.coefficients))


HALO_FITS: dict[str, Multiplicity] = {
    "tinker-behroozi": TinkerBehroozi(),
    # b reaches zero at z = 12.8, beyond which there is no value.
    "rodriguez-puebla16": QuadraticFit(
        ((0.144, -0.011, 0.003), (1.351, 0.068, 0.006), (3.113, -0.077, -0.013), (1.187, 0.009, 0.0)),
        calibration=Calibration("Rodríguez-Puebla et al. 2016", (0.0, 7.0)),
    ),
    "yung25": QuadraticFit(
        (
            (0.297165630, -2.76808434e-3, -1.27528336e-4),
            (1.65590338, -5.50399410e-2, -1.63819807e-6),
            (1.69700438, -0.08628012, 0.01080824),
            (1.16098576, 4.83463488e-3, -3.76272478e-4),
        ),
        calibration=Calibration("Yung et al. 2025", (6.0, 30.0)),
    ),
}


def as_multiplicity(fit: str | Multiplicity) -> Multiplicity:
    """A fitting function, or the one of this name."""
    return HALO_FITS[known_name(fit, HALO_FITS, "halo mass function")] if isinstance(fit, str) else fit
