"""Mass functions from a user's own formula or table."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration
from diffgal.errors import InputError
from diffgal.mass_functions.base import MassFunction
from diffgal.mass_functions.parameters import as_parameter
from diffgal.numerics.arrays import Numeric, as_float, is_traced
from diffgal.numerics.interpolation import spline_weights, take

MAX_TABLE_MASSES = 1000


class CustomMassFunction(MassFunction):
    """Any `function(log_m, z)` that gives log10 φ in Mpc^-3 dex^-1, written with `jax.numpy`.

    A new Python function compiles anew. To vary parameters cheaply, subclass `MassFunction` instead.
    """

    function: Callable[[Array, Array], Array] = eqx.field(converter=as_parameter)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        return self.function(log_m, z)


class TabulatedMassFunction(MassFunction):
    """A table of log φ: a natural spline in mass, and linear in redshift.

    Beyond the table it continues in straight lines, which are flagged as extrapolated.

    Args:
        log_m: Masses, log10 Msun, shape (masses,), in any order.
        z: Redshifts, shape (redshifts,), in any order; or one number, for a function that does not evolve.
        log_phi: log10 Mpc^-3 dex^-1, shape (redshifts, masses).
    """

    masses: tuple[float, ...] = eqx.field(static=True)
    redshifts: tuple[float, ...] = eqx.field(static=True)
    values: Array
    safe_gradients: ClassVar[bool] = True
    costly: ClassVar[bool] = True

    def __init__(
        self, log_m: Numeric, z: Numeric, log_phi: Numeric, *, kind: str = "observed", citation: str = ""
    ) -> None:
        masses, redshifts = np.ravel(as_float(log_m)), np.ravel(as_float(z))
        values = as_float(log_phi)
        values = values[None] if values.ndim == 1 else values
        if values.shape != (len(redshifts), len(masses)):
            raise InputError(
                f"log_phi has shape {values.shape}, not (redshifts, masses) = {len(redshifts), len(masses)}"
            )
        if not 3 <= len(masses) <= MAX_TABLE_MASSES:
            raise InputError(f"a table needs 3 to {MAX_TABLE_MASSES} masses, not {len(masses)}")
        for name, knots, high in (("log_m", masses, self.lattice.high), ("z", redshifts, np.inf)):
            if len(set(knots)) < len(knots) or not np.all((knots >= 0) & (knots <= high)):
                raise InputError(f"{name} must hold distinct values from 0 to {high:g}, not {knots}")
        self.masses, self.redshifts = tuple(np.sort(masses).tolist()), tuple(np.sort(redshifts).tolist())
        self.values = values[np.argsort(redshifts)][:, np.argsort(masses)]
        self.kind = kind
        self.calibration = Calibration(
            citation, (self.redshifts[0], self.redshifts[-1]), (self.masses[0], self.masses[-1])
        )
        if not is_traced(self.values):
            if not np.all(np.isfinite(self.values)):
                raise InputError("log_phi holds NaN or infinite values; fill or drop those masses")
            if np.any(self.values[:, -1] >= self.values[:, -2]):
                raise InputError("log_phi must be falling at the highest mass, or n(>M) is infinite")

    def _at_redshift(self, z: Array) -> Array:
        if len(self.redshifts) == 1:
            return self.values[0]
        knots, values = jnp.asarray(self.redshifts), jnp.asarray(self.values)
        below = jnp.sum(z[..., None] >= knots[1:-1], axis=-1)
        share = ((z - take(knots, below)) / take(jnp.diff(knots), below))[..., None]
        return (1 - share) * take(values, below) + share * take(values, below + 1)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        return jnp.sum(spline_weights(self.masses, log_m, straight_ends=True) * self._at_redshift(z), axis=-1)
