"""The mock observed galaxies of Wellons & Torrey (2017): properties drawn from observed relations."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.mass_functions import named_gsmf
from diffgal.mass_functions.conventions import imf_shift
from diffgal.numerics.arrays import Numeric, as_float, nan_unless
from diffgal.numerics.batching import random_numbers
from diffgal.numerics.compilation import pointwise
from diffgal.populations import scaling_relations as relations

_MAIN_SEQUENCE_SCATTER = 0.2
_QUIESCENT_OFFSETS = (-3.0, -0.6)
_KROUPA_TO_CHABRIER_SFR = math.log10(0.63 / 0.67)  # Madau & Dickinson 2014
_LOWEST_LOG_DISPERSION = 1.95


class MockSample(eqx.Module):
    """Galaxies, as arrays of one shape. Where `valid` is false the properties are NaN and the flags false.

    Attributes:
        log_mstar: Stellar mass, log10 Msun, Chabrier.
        z: Redshift.
        quiescent: True for quenched galaxies.
        log_sfr: Star formation rate, log10 Msun/yr, Chabrier.
        log_size: Effective radius, log10 kpc.
        log_dispersion: Stellar velocity dispersion, log10 km/s.
        valid: False where the mass, the redshift or the quiescent fraction is unusable.
        extrapolated: For each of the four properties, by name, where its own relation is outside its range.
    """

    log_mstar: Array
    z: Array
    quiescent: Array
    log_sfr: Array
    log_size: Array
    log_dispersion: Array
    valid: Array
    extrapolated: dict[str, Array]


def mock_sample(
    key: Array,
    log_mstar: Numeric,
    z: Numeric,
    quiescent_fraction: Numeric | Callable[[Array, Array], Array] | None = None,
) -> MockSample:
    """Draw one galaxy for each element that `log_mstar` and `z` broadcast to.

    A star-forming galaxy scatters by 0.2 dex about the main sequence, and a quiescent one lies 0.6 to 3 dex
    below it, uniformly. Its size follows its type's relation, and then fixes its velocity dispersion.

    Args:
        key: A JAX random key.
        quiescent_fraction: Numbers from 0 to 1, or a function of (log_mstar, z); by default ZFOURGE's.

    >>> galaxies = mock_sample(jax.random.key(0), [10.0, 10.5, 11.0], z=1.0)
    >>> galaxies.log_sfr.shape
    (3,)
    """
    log_mstar, z = as_float(log_mstar), as_float(z)
    fraction = quiescent_fraction(log_mstar, z) if callable(quiescent_fraction) else quiescent_fraction
    fraction, unfitted = _zfourge_fraction(log_mstar, z) if fraction is None else (as_float(fraction), False)
    shape = (2, *np.broadcast_shapes(log_mstar.shape, z.shape, fraction.shape))
    uniform_key, normal_key = jax.random.split(key)
    uniform = random_numbers(jax.random.uniform, uniform_key, shape)
    normal = random_numbers(jax.random.normal, normal_key, shape)
    return _galaxies(log_mstar, z, fraction, unfitted, *uniform, *normal)


@pointwise
def _zfourge_fraction(log_mstar: Array, z: Array) -> tuple[Array, Array]:
    """The quiescent fraction, and where it is extrapolated."""
    return relations.quenched_fraction(log_mstar, z), named_gsmf("tomczak14").uncalibrated(log_mstar, z)


@pointwise
def _galaxies(log_mstar: Array, z: Array, fraction: Array, unfitted: Numeric, *noise: Array) -> MockSample:
    log_mstar, z, fraction = jnp.broadcast_arrays(log_mstar, z, fraction)
    chance, depth, sfr_noise, size_noise = noise
    kroupa_mass = log_mstar - imf_shift("Kroupa")
    sequence = relations.main_sequence(kroupa_mass, z) + _KROUPA_TO_CHABRIER_SFR
    valid = ~jnp.isnan(sequence) & (fraction >= 0) & (fraction <= 1)
    quiescent = valid & (chance < fraction)
    low, high = _QUIESCENT_OFFSETS
    log_sfr = sequence + jnp.where(quiescent, low + (high - low) * depth, _MAIN_SEQUENCE_SCATTER * sfr_noise)
    median_size, scatter = relations.size_relation(log_mstar, z, quiescent.astype(z.dtype))
    log_size = median_size + scatter * size_noise
    log_dispersion = relations.velocity_dispersion(log_mstar, log_size, z)

    early, late = (
        sizes.excludes(log_mstar, z) for sizes in (relations.EARLY_TYPE_SIZES, relations.LATE_TYPE_SIZES)
    )
    off_plane = relations.FUNDAMENTAL_PLANE.excludes(log_mstar, z) | (log_dispersion < _LOWEST_LOG_DISPERSION)
    extrapolated = {
        "quiescent": valid & (unfitted > 0),
        "log_sfr": valid & relations.MAIN_SEQUENCE.excludes(kroupa_mass, z),
        "log_size": valid & jnp.where(quiescent, early, late),
        "log_dispersion": valid & off_plane,
    }
    log_sfr, log_size, log_dispersion = (nan_unless(valid, x) for x in (log_sfr, log_size, log_dispersion))
    return MockSample(log_mstar, z, quiescent, log_sfr, log_size, log_dispersion, valid, extrapolated)
