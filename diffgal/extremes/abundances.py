"""How many galaxies a survey should hold above each mass, by a mass function and at the haloes' ceiling.

The tails are summed in NumPy from tables of ranks, so that a new kernel compiles almost nothing.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jax import Array
from scipy import special

from diffgal.cosmology import Cosmology
from diffgal.halos import HaloMassFunction
from diffgal.mass_functions import Kernel, MassFunction
from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.compilation import compiled
from diffgal.populations.slices import slice_volumes
from diffgal.scatter import Gaussian, Scatter

MASSES = np.linspace(STELLAR_MASSES.low, STELLAR_MASSES.high, STELLAR_MASSES.count)
CELLS = (MASSES[1:] + MASSES[:-1]) / 2

_REDSHIFT_STEP = 0.125


@dataclass(frozen=True)
class Survey:
    """Slices of redshift over an area.

    Attributes:
        z: Nodes, with an even number of equal steps across each slice.
        weights: Simpson's rule for each slice, shape (slices, nodes).
    """

    edges: np.ndarray
    area_arcmin2: float
    z: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, edges: np.ndarray, area_arcmin2: float) -> "Survey":
        steps = 2 * np.maximum(np.ceil(np.diff(edges) / (2 * _REDSHIFT_STEP)), 2).astype(int)
        starts = np.append(0, np.cumsum(steps))
        weights = np.zeros((len(steps), starts[-1] + 1))
        for row, (first, last) in zip(weights, pairwise(starts), strict=True):
            row[first : last + 1] = [1, *[4, 2] * ((last - first) // 2 - 1), 4, 1]
        return cls(edges, area_arcmin2, np.interp(np.arange(starts[-1] + 1), starts, edges), weights)

    def volumes(self, cosmo: Cosmology) -> np.ndarray:
        """Each node's share of each slice, Mpc^3, shape (slices, nodes)."""
        shares = self.weights * np.asarray(cosmo.differential_volume(self.z))
        whole = slice_volumes((self.edges[1:] + self.edges[:-1]) / 2, self.edges, self.area_arcmin2, cosmo)
        return shares * (whole / shares.sum(axis=1))[:, None]

    def at(self, table: np.ndarray, z: np.ndarray) -> np.ndarray:
        """A table of logarithms, shape (nodes, masses), at these redshifts: (redshifts, masses)."""
        place = np.interp(z, self.z, np.arange(len(self.z)))
        below = np.minimum(place.astype(int), len(self.z) - 2)
        share = (place - below)[:, None]
        return (1 - share) * table[below] + share * table[below + 1]


def log10(values: np.ndarray) -> np.ndarray:
    """With -300 for zero, so that it can be interpolated."""
    return np.log10(np.maximum(values, 1e-300))


def at_masses(rows: np.ndarray, log_m: np.ndarray) -> np.ndarray:
    """Each row of a table on `MASSES`, at its own mass."""
    below, share = np.divmod((log_m - MASSES[0]) / STELLAR_MASSES.step, 1)
    index, below = np.arange(len(rows)), below.astype(int)
    return (1 - share) * rows[index, below] + share * rows[index, below + 1]


def mass_of(rows: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each falling row on `MASSES` passes its levels, shape (rows, levels); NaN if it never does."""
    levels = np.broadcast_to(levels, (len(rows), levels.shape[-1]))
    found = [np.interp(-at, -row, MASSES, np.nan, np.nan) for row, at in zip(rows, levels, strict=True)]
    return np.array(found)


def in_cells(above: np.ndarray) -> np.ndarray:
    """From the number above each of `MASSES`, the number in each of `CELLS`."""
    return np.maximum(-np.diff(above, axis=-1), 0)


@compiled
def _kernel_arrays(kernel: Kernel, z: Numeric, log_m: Numeric) -> tuple[Array, ...]:
    return *kernel.mixture(z), kernel.stretch(log_m)


def kernel_arrays(kernel: Kernel, z: np.ndarray, log_m: np.ndarray) -> list[np.ndarray]:
    """Weights and widths, shape (components, redshifts), and the stretch at each mass, or one for all."""
    return [np.asarray(array) for array in _kernel_arrays(kernel, z, log_m)]


def scattered(above: np.ndarray, kernel: Kernel, z: np.ndarray) -> np.ndarray:
    """The number above each mass, shape (redshifts, masses), once the masses have these errors."""
    weights, widths, stretch = kernel_arrays(kernel, z, CELLS)
    # Sheppard's correction, for putting each galaxy at the middle of its cell.
    widths = np.sqrt(np.maximum(widths**2 - STELLAR_MASSES.step**2 / 12, 1e-12))
    refinement = 5 if stretch.ndim else 1
    excess = np.linspace(-CELLS[-1], CELLS[-1], refinement * (2 * len(CELLS) - 1) + 1)
    tails = np.sum(weights[..., None] * special.ndtr(excess / widths[..., None]), axis=0)
    rows = zip(tails, in_cells(above), strict=True)
    if not stretch.ndim:
        return np.array([np.correlate(tail, cells)[::-1] for tail, cells in rows])
    scaled = (CELLS - MASSES[:, None]) / stretch
    return np.array([10 ** np.interp(scaled, excess, log10(tail)) @ cells for tail, cells in rows])


def galaxy_counts(gsmf: MassFunction, scatter: Scatter, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """n(>M) by true and by observed mass, Mpc^-3, shape (redshifts, masses), for either scatter to add."""
    above = 10 ** np.asarray(gsmf.log_n(MASSES[None], z[:, None]))
    true = scattered(above, Gaussian(scatter.sigma_shmr), z) if gsmf.kind == "intrinsic" else above
    return true, above if gsmf.kind == "observed" else scattered(true, scatter.kernel, z)


def ceiling_counts(halos: HaloMassFunction, z: np.ndarray) -> np.ndarray:
    """n(>M), if every halo's baryons were one galaxy's stars; the same shape."""
    log_mhalo = np.clip(
        MASSES - math.log10(halos.cosmo.baryon_fraction), halos.lattice.low, halos.lattice.high
    )
    return 10 ** np.asarray(halos.log_n(log_mhalo[None], z[:, None]))


def mass_density(above: np.ndarray) -> np.ndarray:
    """From n(>M), the mass in those galaxies, Msun Mpc^-3."""
    in_each = in_cells(above) * 10**CELLS
    return np.pad(np.cumsum(in_each[..., ::-1], axis=-1)[..., ::-1], [(0, 0), (0, 1)])
