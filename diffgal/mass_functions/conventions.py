"""Carry published masses and densities to a Chabrier IMF and another flat cosmology.

This is NumPy, so that reading a table compiles nothing and is in float64 whatever JAX is set to.
"""

import re

import numpy as np
from numpy.typing import ArrayLike

from diffgal.errors import known_name

# Chabrier mass over the mass in each IMF (Madau & Dickinson 2014). Other authors differ by up to 0.03 dex.
IMF_MASS_FACTORS = {"Chabrier": 1.0, "Kroupa": 0.61 / 0.66, "Salpeter": 0.61}

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def imf_name(text: str) -> str:
    """The IMF that `text` names, with or without its year: "Kroupa+2001" and "kroupa" are both "Kroupa"."""
    bare = re.sub(r"(?i)[\s_+,(]*(et al\.?)?[\s(]*((19|20)?\d\d)?\)?(\s*IMF)?\s*$", "", str(text), count=1)
    return known_name(bare, IMF_MASS_FACTORS, "IMF")


def imf_shift(imf: str) -> float:
    """What to add to log10 of a mass in this IMF to make it Chabrier, in dex."""
    return float(np.log10(IMF_MASS_FACTORS[imf_name(imf)]))


def _nodes_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low[..., None] + (high - low)[..., None] * (_NODES + 1) / 2


def _expansion_rate(z: np.ndarray, omega_m: float) -> np.ndarray:
    return np.sqrt(omega_m * (1 + z) ** 3 + 1 - omega_m)


def _distance(z: np.ndarray, omega_m: float) -> np.ndarray:
    """The comoving distance, up to factors that cancel between cosmologies. It is finite at z = 0."""
    growth = np.exp(_nodes_between(np.zeros_like(z), np.log1p(z)))
    return (growth / _expansion_rate(growth - 1, omega_m)) @ _WEIGHTS


def _shell_volume(z_min: np.ndarray, z_max: np.ndarray, omega_m: float) -> np.ndarray:
    """The comoving volume, likewise. It tends to dV/dz as the shell closes."""
    z = np.maximum(_nodes_between(z_min, z_max), 1e-9)
    # A node at a time, so that memory does not go as the square of their number.
    distance = np.stack([np.log1p(node) * _distance(node, omega_m) for node in z.T], axis=-1)
    return (distance**2 / _expansion_rate(z, omega_m)) @ _WEIGHTS


def cosmology_shifts(
    z_min: ArrayLike, z_max: ArrayLike, published: tuple[float, float], wanted: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """What to add to log10 M* and to log10 φ, in dex, at fixed observed fluxes and counts.

    Masses go as the square of the luminosity distance at the shell's middle, and densities inversely as its
    volume. `published` and `wanted` are (h, omega_m); the results have the redshifts' shape.
    """
    ends = np.stack(np.broadcast_arrays(z_min, z_max), axis=-1).astype(float)
    shells, index = np.unique(ends.reshape(-1, 2), axis=0, return_inverse=True)
    low, high = shells.T
    middle = (low + high) / 2
    log_h = np.log10(wanted[0] / published[0])
    log_distance = np.log10(_distance(middle, wanted[1]) / _distance(middle, published[1])) - log_h
    log_volume = np.log10(_shell_volume(low, high, wanted[1]) / _shell_volume(low, high, published[1]))
    index = index.reshape(ends.shape[:-1])
    return 2 * log_distance[index], (3 * log_h - log_volume)[index]
