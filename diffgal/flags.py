"""Whether each point of a result has a value, and why it may be an extrapolation."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.numerics.arrays import on_host


class Flag(enum.IntFlag):
    """The bits of a result's `flags`: why a point is `extrapolated`, or that it has no value."""

    MASS_FUNCTION = 1
    DENSITY = 2
    HALO_COUNTS = 4
    HALO_HISTORY = 8
    LINK = 16
    GALAXY_TYPE = 32
    UNDEFINED = 128

    def where(self, condition: Array) -> Array:
        """This bit wherever the condition holds."""
        return jnp.where(condition, int(self), 0)

    @property
    def label(self) -> str:
        """The names of its reasons, such as "density+halo_counts"."""
        return "+".join(str(reason.name).lower() for reason in self)

    @property
    def meanings(self) -> list[str]:
        return [f"{reason.label}: {_MEANINGS[reason]}" for reason in self]


_MEANINGS = {
    Flag.MASS_FUNCTION: "a stellar mass or a redshift is outside the mass function's calibrated range",
    Flag.DENSITY: "such galaxies are rarer than any survey has measured",
    Flag.HALO_COUNTS: "a redshift is outside the halo mass function's calibrated range",
    Flag.HALO_HISTORY: "the halo's mass at z0 is outside the range of the simulated histories",
    Flag.LINK: "a rank or a redshift is outside the link's calibrated range",
    Flag.GALAXY_TYPE: "one type of galaxy is too rare here, or was not measured",
    Flag.UNDEFINED: "the model has no value here",
}


class Flagged:
    """A result with `flags`, in the shape of its other arrays."""

    flags: Array

    def _has(self, bits: int, any_of_them: bool) -> Array:
        # In NumPy where it can be, since JAX would compile a program for each length.
        flags = np.asarray(self.flags) if on_host(self.flags) else self.flags
        return jax.device_put((flags & np.uint8(bits) > 0) == any_of_them)

    @property
    def valid(self) -> Array:
        """False where the model is undefined; the values there are NaN."""
        return self._has(Flag.UNDEFINED, False)

    @property
    def extrapolated(self) -> Array:
        """True where a value is outside an ingredient's calibrated range."""
        return self._has(Flag.UNDEFINED - 1, True)

    @property
    def reasons(self) -> dict[str, Array]:
        """Each flag that is set anywhere, by name, with the points where it is."""
        return {flag.label: self._has(flag, True) for flag in flags_among(np.asarray(self.flags))}

    def why(self) -> list[str]:
        """Those flags, in words."""
        return flags_among(np.asarray(self.flags)).meanings


def flags_among(flags: np.ndarray) -> Flag:
    """All that are set anywhere."""
    return Flag(int(np.bitwise_or.reduce(flags, axis=None, initial=0)))


def flags_where(valid: Array, flags: Array) -> Array:
    """A result's `flags`: these where it has a value."""
    return jnp.where(valid, flags, int(Flag.UNDEFINED)).astype(np.uint8)
