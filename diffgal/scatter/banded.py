"""Convolution on a uniform lattice of mass, as a few small matrix products.

It works on densities, not their logarithms, so it is fast; every weight is positive, so the massive tail
keeps its digits as far as the kernel reaches.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.mass_functions import RP25, MassFunction
from diffgal.numerics.arrays import LN10
from diffgal.scatter import Convolved, Gaussian, Scatter

_STEP = 0.07  # dex; resolves cut-offs as sharp as β = 6
_STRIDE = 2
OUTPUT_STEP = _STRIDE * _STEP
MAX_SCATTER = 0.7
"""The widest σ_SHMR and σ_ran in quadrature, dex, that the kernel's reach holds."""

_CHUNK = 16  # inputs in each block of the band matrix
_TAPS_ABOVE = 28


def _windows(values: Array, blocks: int, width: int) -> Array:
    """Overlapping runs of the last axis, a chunk apart: shape (..., blocks, width)."""
    chunks = values.reshape(*values.shape[:-1], -1, _CHUNK)
    return jnp.concatenate([chunks[..., i : i + blocks, :] for i in range(width // _CHUNK)], axis=-1)


def _band(taps: Array, stride: int) -> Array:
    """One block of the convolution's matrix, whose rows are `taps` moved along by `stride`."""
    rows, width = _CHUNK // stride, taps.shape[-1] + _CHUNK - stride
    # Repeats that are `stride` longer than a row slip by that much in each.
    repeats = jnp.tile(jnp.pad(taps, [(0, 0), (0, _CHUNK)]), rows)
    return repeats[:, : rows * width].reshape(-1, rows, width)


def _convolve(values: Array, taps: Array, stride: int) -> Array:
    """Weighted sums of runs of `values`, shape (z, parts, masses), by `taps`, shape (z, taps)."""
    band = _band(taps, stride)
    blocks = (values.shape[-1] - band.shape[-1]) // _CHUNK + 1
    windows = _windows(values, blocks, band.shape[-1])
    return jnp.einsum("zpbw,zow->zpbo", windows, band).reshape(*values.shape[:2], -1)


def _gaussian(offset: Array | np.ndarray, variance: Array, step: float) -> Array:
    """A Gaussian's weights at lattice offsets. They sum to 1 even if it is narrower than the step."""
    variance = variance + 1e-8
    # The sum over an endless lattice: directly if narrow, and from its Fourier series if wide.
    narrow = 1 + 2 * sum(jnp.exp(-((k * step) ** 2) / (2 * variance)) for k in (1, 2, 3))
    wide = jnp.sqrt(2 * math.pi * variance) / step * (1 + 2 * jnp.exp(-2 * math.pi**2 * variance / step**2))
    return jnp.exp(-(offset**2) / (2 * variance)) / jnp.where(variance < (0.6 * step) ** 2, narrow, wide)


def _blur(values: Array, variance: Array, step: float, reach: int) -> Array:
    """A Gaussian convolution that keeps the lattice; `reach` taps to each side, a multiple of 8."""
    size = values.shape[-1]
    padded = jnp.pad(values, [(0, 0), (0, 0), (reach, reach + -size % _CHUNK)], mode="edge")
    taps = _gaussian(step * np.arange(-reach, reach + 1), variance[:, None], step)
    return _convolve(padded, taps, 1)[..., :size]


def mass_lattice(low: float, high: float, scatter: Scatter) -> tuple[np.ndarray, np.ndarray]:
    """The masses at which `smear` needs a function, and those, from `low` past `high`, that it returns."""
    below = 38 if isinstance(scatter.kernel, Gaussian) else 70
    blocks = math.ceil(((high - low) / OUTPUT_STEP + 1) * _STRIDE / _CHUNK)
    needed = low + _STEP * np.arange(-below + 1, blocks * _CHUNK + _TAPS_ABOVE - 1)
    return needed, low + OUTPUT_STEP * np.arange(blocks * _CHUNK // _STRIDE)


def smear(
    phi: Array, log_m: Array, z: Array, outputs: int, variance: Array, scatter: Scatter | None
) -> Array:
    """Scatter densities of shape (z, parts, masses) onto the coarser lattice: (z, parts, outputs).

    Args:
        log_m, outputs: The first result of `mass_lattice`, and the length of the second.
        variance: Of a Gaussian that is applied first, dex², shape (z,).
        scatter: Its random error is applied too; None for tables already corrected for that.
    """
    count = phi.shape[-1] - _STRIDE * (outputs - 1)
    offsets = _STEP * (np.arange(count) - (count - 1 - _TAPS_ABOVE))
    if scatter is None:
        return _convolve(phi, _gaussian(offsets, variance[:, None], _STEP), _STRIDE)
    weights, widths = scatter.kernel.mixture(z)
    if scatter.kernel.mass_slope is None:
        taps = weights[..., None] * _gaussian(offsets, (variance + widths**2)[..., None], _STEP)
        return _convolve(phi, taps.sum(axis=0), _STRIDE)
    # A width that depends on the true mass gives every output its own taps.
    sources = _STRIDE * np.arange(outputs)[:, None] + np.arange(count)
    stretched = (widths[..., None] * scatter.kernel.stretch(log_m))[..., sources]
    taps = jnp.sum(weights[..., None, None] * _gaussian(offsets, stretched**2, _STEP), axis=0)
    return jnp.einsum("zpot,zot->zpo", _blur(phi, variance, _STEP, 32)[..., sources], taps)


def density(gsmf: MassFunction, log_m: Array | np.ndarray, z: Array | np.ndarray) -> Array:
    """φ, Mpc^-3 dex^-1, at masses and redshifts that are known to be in range."""
    # Summing the default form's components here saves taking their logarithm only to undo it.
    logs = gsmf.log_components(log_m, z) if type(gsmf) is RP25 else [gsmf.log_phi(log_m, z)]
    return jnp.broadcast_to(
        sum(jnp.exp(LN10 * log) for log in logs), jnp.broadcast_shapes(log_m.shape, z.shape)
    )


class Blurred(Convolved):
    """A convolution by a Gaussian of up to about 0.3 dex, whose ranks cost little more than its source's."""

    def log_n_on_lattice(self, z: Array) -> Array:
        log_n = jnp.broadcast_to(self.source.log_n_on_lattice(z), (len(z), self.lattice.count))
        n = jnp.exp(LN10 * log_n)[:, None]
        blurred = _blur(n, self.kernel.variance(z[:, 0]), self.lattice.step, 48)[:, 0]
        # Where the density underflows, the source's rank keeps the result falling and finite.
        counted = jax.lax.stop_gradient(blurred) > jnp.finfo(blurred.dtype).tiny ** 0.8
        return jnp.where(counted, jnp.log10(jnp.where(counted, blurred, 1.0)), log_n)
