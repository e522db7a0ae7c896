"""Where an ingredient comes from, and where it can be trusted."""

import enum
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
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


class Extrapolation(enum.IntFlag):
    """The reasons for which a point is `extrapolated`. A result's `flags` holds their bits."""

    MASS_FUNCTION = 1
    DENSITY = 2
    HALO_COUNTS = 4
    HALO_HISTORY = 8
    LINK = 16
    GALAXY_TYPE = 32

    def where(self, condition: Array) -> Array:
        """This bit wherever the condition holds."""
        return jnp.where(condition, np.uint8(self), np.uint8(0))

    @property
    def label(self) -> str:
        """The names of its reasons, such as "density+halo_counts"."""
        return "+".join(str(reason.name).lower() for reason in self)

    @property
    def meanings(self) -> list[str]:
        return [f"{reason.label}: {_MEANINGS[reason]}" for reason in self]


_MEANINGS = {
    Extrapolation.MASS_FUNCTION: "a stellar mass or a redshift is outside the mass function's calibrated range",
    Extrapolation.DENSITY: "such galaxies are rarer than any survey has measured",
    Extrapolation.HALO_COUNTS: "a redshift is outside the halo mass function's calibrated range",
    Extrapolation.HALO_HISTORY: "the halo's mass at z0 is outside the range of the simulated histories",
    Extrapolation.LINK: "a rank or a redshift is outside the link's calibrated range",
    Extrapolation.GALAXY_TYPE: "one type of galaxy is too rare here, or was not measured",
}


class Flagged:
    """A result that can say why its points are `extrapolated`."""

    flags: Array

    @property
    def reasons(self) -> dict[str, np.ndarray]:
        """Each reason that holds anywhere, with the points where it does."""
        flags = np.asarray(self.flags)
        return {reason.label: flags & reason > 0 for reason in reasons_among(flags)}

    def why(self) -> list[str]:
        """Those reasons, in words."""
        return reasons_among(np.asarray(self.flags)).meanings


def reasons_among(flags: np.ndarray) -> Extrapolation:
    """All the reasons that any of these flags hold."""
    return Extrapolation(int(np.bitwise_or.reduce(flags, axis=None, initial=0)))


def flag_arrays(valid: Array, flags: Array) -> tuple[Array, Array, Array]:
    """A result's `valid`, `extrapolated` and `flags`. Only a valid point is flagged."""
    return valid, valid & (flags > 0), jnp.where(valid, flags, 0)
