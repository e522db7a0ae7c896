"""A light cone cut into slices of redshift."""

import math

import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError
from diffgal.numerics.arrays import Numeric, as_float

_SKY_ARCMIN2 = 4 * math.pi * (180 * 60 / math.pi) ** 2


def slice_index(z: Numeric, z_edges: Numeric) -> np.ndarray:
    """The slice that holds each redshift, or -1. A slice has its lower edge, and the last has both."""
    z, edges = np.asarray(as_float(z)), np.asarray(z_edges, dtype=float)
    if edges.ndim != 1 or len(edges) < 2 or not (np.all(np.diff(edges) > 0) and edges[0] >= 0):
        raise InputError(f"the slices' edges must be two or more rising redshifts, not {edges.tolist()}")
    inside = (z >= edges[0]) & (z <= edges[-1])
    return np.where(inside, np.searchsorted(edges[1:-1], z, "right"), -1)


def slice_volumes(
    z: Numeric, z_edges: Numeric, area_arcmin2: float, cosmo: Cosmology | None = None
) -> np.ndarray:
    """The comoving volume, Mpc^3, of the slice of a survey that holds each redshift; NaN if none does."""
    index = slice_index(z, z_edges)
    if not 0 < area_arcmin2 <= _SKY_ARCMIN2 * 1.0001:
        raise InputError(f"an area of {area_arcmin2:g} arcmin^2 must be positive, and at most the whole sky")
    shells = np.diff(np.asarray(as_cosmology(cosmo).comoving_volume(z_edges), dtype=float))
    return np.append(shells * area_arcmin2 / _SKY_ARCMIN2, np.nan)[index]
