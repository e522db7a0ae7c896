"""How measured bins scatter about the model.

Each bin's residual becomes a normal deviate: by its asymmetric errors or its Poisson count, and then through
a heavy-tailed transform. The deviates of a survey's redshift shell are jointly normal (a Gaussian copula), so
the errors that a shell shares are marginalised exactly, and add no parameter.
"""

import math
from dataclasses import astuple, dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.errors import InputError
from diffgal.inference.likelihood.overlap import group_rows
from diffgal.io.measurements.bins import Measurements
from diffgal.numerics.arrays import LN10, Numeric

# An upper limit is read as an empty bin, whose 84% bound is this many galaxies (Gehrels 1986).
_EMPTY_BIN_LIMIT = 1.841
_NO_TAILS = 1e4
NO_FIT = 4.0
"""The χ² a bin above which a model is not the data's at all."""


@dataclass(frozen=True)
class ErrorModel:
    """The errors that tables leave out, in dex.

    Attributes:
        floor: Of log φ in each bin, independently.
        cosmic_variance: Of the normalisation, shared by a survey's redshift shell; times √(1 + z).
        tilt: Of the slope of log φ, per dex of mass, shared likewise.
        mass_shift: Of the masses of galaxies past the knee, shared likewise.
        classification: Of the normalisation of a shell's quiescent bins alone; times 1 + z.
        tails: Residuals beyond about this many errors count logarithmically; inf makes errors normal.
    """

    floor: float = 0.05
    cosmic_variance: float = 0.04
    tilt: float = 0.07
    mass_shift: float = 0.08
    classification: float = 0.05
    tails: float = 2.0

    def __post_init__(self) -> None:
        if not (all(0 <= number <= 3 for number in astuple(self)[:-1]) and self.tails >= 0.5):
            raise InputError(f"{self} is out of range; keep the widths from 0 to 3, and tails at 0.5 or more")

    def widths(self, data: Measurements) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's floor, shape (rows,), and its change for a unit of each shared error, (rows, 4); dex."""
        shell = shell_index(data)
        middle = (np.bincount(shell, data.log_mstar) / np.bincount(shell))[shell]
        # A typical fall of log φ per dex past the knee. The model's own would reward a shallow cut-off.
        steepness = 0.75 * np.logaddexp(0, (data.log_mstar - 10.9) / 0.15)
        expansion = 1 + (data.z_min + data.z_max) / 2
        shared = [
            self.cosmic_variance * np.sqrt(expansion),
            self.tilt * (data.log_mstar - middle),
            self.mass_shift * steepness,
            self.classification * expansion * (data.population == "quiescent"),
        ]
        return np.full(len(data), self.floor), np.stack(shared, axis=1)


def shell_index(data: Measurements) -> np.ndarray:
    """The number of each row's survey and redshift shell."""
    return group_rows(data.survey, data.z_min, data.z_max)


class Noise(eqx.Module):
    """The likelihood of measured bins, given the model's log φ in each. Arrays have shape (rows,)."""

    log_phi: Numeric
    slope: Numeric
    bend: Numeric
    knee: Numeric
    counted: Numeric
    count: Numeric
    ln_exposure: Numeric
    count_weight: Numeric
    tails: Numeric
    precision: Numeric
    """With `loadings`, shape (rows, 4): a shell's inverse correlation is diag(precision) - L Lᵀ."""
    loadings: Numeric
    shell: Numeric
    shells: int = eqx.field(static=True)

    def __init__(self, data: Measurements, errors: ErrorModel) -> None:
        floor, shared = errors.widths(data)
        added = floor**2 + (shared**2).sum(axis=1)
        has_count = np.isfinite(data.count) & (data.volume * data.bin_width > 0)
        counted = has_count | data.upper_limit
        low, high = (np.where(counted, 1.0, side) for side in (data.log_phi_err_lo, data.log_phi_err_hi))

        count = np.where(has_count, data.count, 0.0)
        exposure = np.where(has_count, data.volume * data.bin_width, _EMPTY_BIN_LIMIT / 10**data.log_phi)
        # Inverse variances, which are zero for an empty bin.
        quoted = np.where(counted, count * LN10**2, np.where(np.isinf(low), high, (low + high) / 2) ** -2.0)
        quoted_share = 1 / (1 + added * quoted)
        correlated = shared * np.sqrt(quoted * quoted_share)[:, None]
        precision = 1 / (quoted_share * (1 + floor**2 * quoted))

        shell = shell_index(data)
        self.shells = int(shell.max()) + 1
        self.shell, self.precision, self.loadings = shell, precision, _woodbury(precision, correlated, shell)
        self.slope, self.bend, self.knee = _hyperbola(np.sqrt(low**2 + added), np.sqrt(high**2 + added))
        self.log_phi = np.where(counted, 0.0, data.log_phi)
        self.counted = np.flatnonzero(counted)
        self.count, self.ln_exposure = count[counted], np.log(exposure[counted])
        self.count_weight = np.sqrt(quoted_share[counted])
        self.tails = np.where(has_count, _NO_TAILS, min(errors.tails, _NO_TAILS))

    def residuals(self, log_phi: jax.Array) -> jax.Array:
        """Model minus data, in units of each bin's whole error; shape (rows,)."""
        offset = log_phi - self.log_phi
        residuals = self.slope * offset + self.bend * (jnp.sqrt(offset**2 + self.knee**2) - self.knee)
        if not len(self.counted):
            return residuals
        poisson = _poisson_deviate(self.count, LN10 * log_phi[self.counted] + self.ln_exposure)
        return residuals.at[self.counted].set(self.count_weight * poisson, unique_indices=True)

    def _deviates(self, log_phi: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Normal deviates, the log Jacobians of the tails, and the deviates' projection on shared errors."""
        scaled = self.residuals(log_phi) / self.tails
        deviates = self.tails * jnp.arcsinh(scaled)
        shared = jax.ops.segment_sum(self.loadings * deviates[:, None], self.shell, self.shells)
        return deviates, -0.5 * jnp.log1p(scaled**2), shared

    def log_likelihood(self, log_phi: jax.Array) -> jax.Array:
        """The natural logarithm of the likelihood, relative to a model that passes through every point."""
        deviates, jacobians, shared = self._deviates(log_phi)
        return jnp.sum(jacobians - 0.5 * self.precision * deviates**2) + 0.5 * jnp.sum(shared**2)

    def chi_square(self, log_phi: jax.Array) -> jax.Array:
        """The χ² of the correlated deviates: about one a bin where the error model holds."""
        deviates, _, shared = self._deviates(log_phi)
        return jnp.sum(self.precision * deviates**2) - jnp.sum(shared**2)

    def pointwise(self, log_phi: jax.Array) -> jax.Array:
        """Each bin's log likelihood given the others, as leave-one-out needs; shape (rows,)."""
        deviates, jacobians, shared = self._deviates(log_phi)
        pull = self.precision * deviates - jnp.sum(self.loadings * shared[self.shell], axis=1)
        conditional = self.precision - jnp.sum(self.loadings**2, axis=1)
        return jacobians - 0.5 * (pull**2 / conditional - jnp.log(conditional / (2 * math.pi)))


def is_poor_fit(chi_square: float, bins: int, factor: float = 1.5) -> bool:
    """Whether χ² is over `factor` a bin, and beyond chance."""
    return not chi_square < max(factor * bins, bins + 4 * (2 * bins) ** 0.5)


def _hyperbola(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coefficients of a smooth, rising curve through (-low, -1), (0, 0) and (high, 1); `low` may be inf."""
    # This knee makes the curve level off at -1 when the lower error is unbounded.
    knee = 4 / 3 * np.minimum(low, high)
    rise_low, rise_high = (np.sqrt(1 + (knee / side) ** 2) - knee / side for side in (low, high))
    bend = (1 / high - 1 / low) / (rise_low + rise_high)
    return 1 / high - bend * rise_high, bend, knee


def _woodbury(precision: np.ndarray, correlated: np.ndarray, shell: np.ndarray) -> np.ndarray:
    weighted = precision[:, None] * correlated
    capacitance = np.tile(np.eye(correlated.shape[1]), (shell.max() + 1, 1, 1))
    np.add.at(capacitance, shell, weighted[:, :, None] * correlated[:, None, :])
    return np.einsum("nij,nj->ni", np.linalg.inv(np.linalg.cholesky(capacitance))[shell], weighted)


def _poisson_deviate(count: jax.Array, ln_expected: jax.Array) -> jax.Array:
    """The signed root of the Poisson deviance."""
    filled = jnp.where(count > 0, count, 1.0)
    excess = ln_expected - jnp.log(filled)
    close = jnp.abs(excess) < 1e-3
    far = jnp.where(close, 1.0, excess)
    curvature = jnp.where(close, 1 + excess / 3 + excess**2 / 12, 2 * (jnp.expm1(far) - far) / far**2)
    return jnp.where(
        count > 0, excess * jnp.sqrt(filled * curvature), math.sqrt(2) * jnp.exp(ln_expected / 2)
    )
