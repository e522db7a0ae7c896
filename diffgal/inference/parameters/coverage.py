"""The masses and redshifts that a set of measurements constrains."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.calibration import Calibration, beyond
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction

# A survey that starts this near is taken to describe z = 0.
_LOCAL = 0.1


@dataclass(frozen=True)
class Coverage(Calibration):
    """A calibration whose range of mass runs in straight lines between the redshifts `z`."""

    z: tuple[float, ...] = ()
    lowest: tuple[float, ...] = ()
    highest: tuple[float, ...] = ()

    def excludes(self, log_m: Array, z: Array) -> Array:
        low, high = (jnp.interp(z, np.array(self.z), np.array(edge)) for edge in (self.lowest, self.highest))
        return beyond(z, self.z_range) | beyond(log_m, (low, high))  # type: ignore[arg-type]


def find_coverage(data: Measurements, gsmf: MassFunction) -> Coverage:
    """Where `data` hold detections, in the masses of the intrinsic function that was fitted to them."""
    found = data[~data.upper_limit] if not data.upper_limit.all() else data
    z = np.unique((found.z_min + found.z_max) / 2)
    z = np.unique(np.quantile(z, np.linspace(0, 1, min(len(z), 64)), method="nearest"))
    covers = (found.z_min <= z[:, None]) & (z[:, None] <= found.z_max)
    lowest = np.where(covers, found.log_mstar - found.bin_width / 2, np.inf).min(axis=1)
    highest = np.where(covers, found.log_mstar + found.bin_width / 2, -np.inf).max(axis=1)

    # The top bins hold galaxies that scattered up: intrinsic masses are probed only to the same density.
    rarest = np.where(covers, found.log_phi, np.inf).min(axis=1)
    log_m = np.linspace(lowest, highest, 200).T
    probed = np.asarray(gsmf.log_phi(log_m, z[:, None])) >= rarest[:, None] - 0.5
    highest = np.where(probed, log_m, lowest[:, None]).max(axis=1)

    z_low = float(found.z_min.min())
    return Coverage(
        f"a fit to {', '.join(np.unique(data.survey))}",
        (0.0 if z_low <= _LOCAL else z_low, float(found.z_max.max())),
        (round(float(lowest.min()), 3), round(float(highest.max()), 3)),
        *(tuple(np.round(edge, 3).tolist()) for edge in (z, lowest, highest)),
    )
