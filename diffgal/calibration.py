"""Where an ingredient comes from, and where it can be trusted."""

import math
from dataclasses import dataclass

from jax import Array

ANY = (-math.inf, math.inf)

# A value that rounding has moved off the end of a range is still inside it.
_SLACK = 1e-4


def beyond(value: Array, limits: tuple[float, float]) -> Array:
    """Where a value is outside a closed range; False for NaN."""
    return (value < limits[0] - _SLACK) | (value > limits[1] + _SLACK)


@dataclass(frozen=True)
class Calibration:
    """A citation, with the ranges of redshift and of log10 mass (Msun) that were fitted."""

    citation: str = ""
    z_range: tuple[float, float] = ANY
    log_mass_range: tuple[float, float] = ANY

    def excludes(self, log_m: Array, z: Array) -> Array:
        """Where a point is outside either range."""
        return beyond(z, self.z_range) | beyond(log_m, self.log_mass_range)
