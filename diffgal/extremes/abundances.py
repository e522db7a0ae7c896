"""Tables of n(>M), Mpc^-3, shape (redshifts, masses): by a mass function, and at the haloes' ceiling."""

import math

import numpy as np
from jax import Array

from diffgal.mass_functions import Kernel, MassFunction
from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.model import Model
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.compilation import compiled
from diffgal.scatter.banded import Band, mixtures

MASSES = np.linspace(STELLAR_MASSES.low, STELLAR_MASSES.high, STELLAR_MASSES.count)
CELLS = (MASSES[1:] + MASSES[:-1]) / 2

# Over 6 dex down, since the rarest observed masses belong to galaxies that are many deviations lighter.
_BAND = Band(STELLAR_MASSES.step, 160, 64)


def log10(values: np.ndarray) -> np.ndarray:
    """With -300 for zero, so that it can be interpolated."""
    return np.log10(np.maximum(values, 1e-300))


def at_masses(rows: np.ndarray, log_m: np.ndarray) -> np.ndarray:
    """Every row of a table on `MASSES`, at these masses: shape (log_m, rows)."""
    return np.transpose([np.interp(log_m, MASSES, row) for row in rows])


def mass_of(rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each falling row on `MASSES` passes its levels, shape (rows, levels); NaN if it never does."""
    levels = np.broadcast_to(levels, (len(rows), levels.shape[-1]))
    found = [np.interp(-at, -row, MASSES, np.nan, np.nan) for row, at in zip(rows, levels, strict=True)]
    return np.array(found)


def in_cells(above: np.ndarray) -> np.ndarray:
    """From the number above each of `MASSES`, the number in each of `CELLS`."""
    return np.maximum(-np.diff(above, axis=-1), 0)


def scattered(above: np.ndarray, kernel: Kernel, z: np.ndarray) -> np.ndarray:
    """The table once its masses have this scatter."""
    return np.asarray(_scattered(above, kernel, z))


@compiled
def _scattered(above: Numeric, kernel: Kernel, z: Numeric) -> Array:
    return _BAND.smear(above[:, None], MASSES, mixtures([kernel], z), ranks=True)[:, 0]


def counts_of(gsmf: MassFunction, z: np.ndarray) -> np.ndarray:
    """By the function's own kind of mass."""
    return 10 ** np.asarray(gsmf.log_n(MASSES[None], z[:, None]))


def true_counts(model: Model, z: np.ndarray) -> np.ndarray:
    """By true mass. An intrinsic function is always convolved, so that the result follows σ_SHMR."""
    if model.given.kind == "intrinsic":
        return scattered(counts_of(model.given, z), model.scatter.shmr_kernel, z)
    return counts_of(model.mass_function("true"), z)


def ceiling_counts(model: Model, z: np.ndarray) -> np.ndarray:
    """If every distinct halo's baryons were one galaxy's stars."""
    halos = model.halo_mass_function(subhalos=False)
    log_mhalo = np.clip(
        MASSES - math.log10(model.cosmo.baryon_fraction), halos.lattice.low, halos.lattice.high
    )
    return 10 ** np.asarray(halos.log_n(log_mhalo[None], z[:, None]))


def mass_density(above: np.ndarray) -> np.ndarray:
    """From n(>M), the mass in those galaxies, Msun Mpc^-3."""
    in_each = in_cells(above) * 10**CELLS
    return np.pad(np.cumsum(in_each[..., ::-1], axis=-1)[..., ::-1], [(0, 0), (0, 1)])
