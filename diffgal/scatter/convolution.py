"""Scatter a mass function's masses: the Eddington bias."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.mass_functions.base import STELLAR_MASSES, MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.numerics.arrays import LN10, Numeric, finite, is_traced, nan_unless
from diffgal.numerics.batching import in_batches, padded
from diffgal.numerics.redshifts import Epoch
from diffgal.numerics.tables import Table, storable
from diffgal.scatter.kernels import Gaussian, Kernel, as_kernel

_NEXT_KIND = {"intrinsic": "true", "true": "observed", "observed": "observed"}

_SEARCH_NODES, _SUM_NODES = 24, 56
_GAUSSIAN_REACH = 7.0  # standard deviations
_NEGLIGIBLE = 14.0  # e-folds below the integrand's peak
_LN_ZERO = -1e14


def _ln_density(table: Table, at: Epoch, log_m: Array) -> Array:
    """ln φ, continued as a power law off the lattice."""
    low, high, step = table.lattice.low, table.lattice.high, table.lattice.step
    inner = jnp.where(log_m < low, low, jnp.where(log_m > high, high, log_m))
    edges = finite(table(jnp.array([low, low + step, high - step, high]).reshape(-1, *[1] * at.z.ndim), at))[
        0
    ]
    slope = jnp.where(log_m < low, edges[1] - edges[0], edges[3] - edges[2]) / step
    log_phi, known = finite(table(inner, at))
    return jnp.where(known, LN10 * (log_phi + slope * (log_m - inner)), _LN_ZERO)


def _scattered(ln_density: Callable[[Array], Array], kernel: Kernel, log_m: Array, width: Array) -> Array:
    """ln of φ convolved with one Gaussian, by the trapezoid rule in u, the error in standard deviations.

    In the massive tail the integrand peaks many deviations away, so a coarse scan finds its support first.
    """
    stretch = kernel.stretch(log_m)
    sigma = width * stretch

    def ln_integrand(u: Array) -> Array:
        source = log_m - sigma * u
        ratio = stretch / kernel.stretch(source)
        return ln_density(source) - (u * ratio) ** 2 / 2 + jnp.log(ratio)

    def spread(low: Array, high: Array, count: int) -> Array:
        return low + (high - low) * np.linspace(0, 1, count).reshape(-1, *[1] * low.ndim)

    # The peak is at u = -σ dlnφ/dm. It can't cost more than φ can gain, nor lie far off the lattice.
    here = ln_density(log_m)
    fall = jnp.where(here > _LN_ZERO, (ln_density(log_m - 0.1) - here) / 0.1, -_LN_ZERO)
    limit = jnp.minimum(jnp.sqrt(2 * jnp.abs(here) + 60), (log_m + 5) / sigma)
    reach = _GAUSSIAN_REACH * jnp.max(kernel.stretch(STELLAR_MASSES.nodes))
    low = jax.lax.stop_gradient(-reach - jnp.minimum(limit, sigma * jnp.maximum(-fall, 0)))
    high = jax.lax.stop_gradient(reach + jnp.minimum(limit, sigma * jnp.maximum(fall, 100)))
    coarse = spread(low, high, _SEARCH_NODES)
    scan = jax.lax.stop_gradient(ln_integrand(coarse))
    matters = scan >= jnp.max(scan, axis=0) - _NEGLIGIBLE
    margin = (high - low) / (_SEARCH_NODES - 1)
    start = jnp.min(jnp.where(matters, coarse, high), axis=0) - margin
    stop = jnp.max(jnp.where(matters, coarse, low), axis=0) + margin

    spacing = (stop - start) / (_SUM_NODES - 1)
    total = jax.nn.logsumexp(ln_integrand(spread(start, stop, _SUM_NODES)), axis=0)
    return total + jnp.log(spacing / math.sqrt(2 * math.pi))


class Convolved(MassFunction):
    """A mass function whose masses are scattered by a kernel. Made by `convolve`."""

    source: MassFunction
    kernel: Kernel
    safe_gradients: ClassVar[bool] = True
    costly: ClassVar[bool] = True

    @property
    def star_forming(self) -> MassFunction:
        """The source's star-forming part, convolved."""
        return convolve(self.source.star_forming, self.kernel, kind=self.kind)  # type: ignore[attr-defined]

    @property
    def quiescent(self) -> MassFunction:
        """The source's quiescent part, convolved."""
        return convolve(self.source.quiescent, self.kernel, kind=self.kind)  # type: ignore[attr-defined]

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        return self.source.uncalibrated(log_m, z)

    def _source_rows(self, z: Array) -> Array:
        log_phi = self.source.log_phi(self.lattice.nodes, z[:, None])
        # Any undefined mass could scatter to any other.
        return storable(nan_unless(~jnp.any(jnp.isnan(log_phi), axis=-1, keepdims=True), log_phi))

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        at = Epoch.of(z, log_m)
        rows = padded(at.rows(), max(at.row_count, 2))
        # In a loop, so that the source is evaluated once and not again at each of the many look-ups.
        table = Table(in_batches(self._source_rows, rows, -(-len(rows) // 2)), self.lattice)
        ln_density = functools.partial(_ln_density, table, at)
        weights, widths = self.kernel.mixture(z)
        good = jnp.all(widths >= 0, axis=0)
        widths = jnp.where(good, widths, 0)
        log_m = jnp.broadcast_to(log_m, jnp.broadcast_shapes(log_m.shape, z.shape))
        if len(widths) == 1:
            ln_phi = _scattered(ln_density, self.kernel, log_m, widths[0])
        else:
            # One component at a time, and recomputed for a gradient, to bound the memory.
            one = jax.checkpoint(
                lambda pair: jnp.log(pair[0]) + _scattered(ln_density, self.kernel, log_m, pair[1])
            )
            ln_phi = jax.nn.logsumexp(jax.lax.map(one, (jnp.maximum(weights, 1e-30), widths)), axis=0)
        defined = ~jnp.isnan(table(jnp.asarray(self.lattice.low + 6.0), at))
        return nan_unless(good & defined, jnp.where(ln_phi > _LN_ZERO / 2, ln_phi / LN10, -jnp.inf))


def convolve(gsmf: MassFunction, sigma: Parameter | Kernel, *, kind: str | None = None) -> Convolved:
    """Scatter the masses of a stellar mass function.

    Args:
        gsmf: The function to scatter.
        sigma: A Gaussian's standard deviation in dex, as a number or a function of z; or any `Kernel`.
        kind: The result's kind of mass. By default intrinsic becomes true, and true becomes observed.

    >>> from diffgal import load_gsmf
    >>> true = convolve(load_gsmf("rp25-intrinsic"), 0.15)
    >>> true.kind, round(float(true.log_phi(11.5, 2.0)), 3)
    ('true', -4.744)
    """
    if gsmf.kind not in _NEXT_KIND:
        raise InputError("convolve takes a stellar mass function, not a halo one")
    kernel = as_kernel(sigma)
    if isinstance(kernel, Gaussian) and not callable(kernel.sigma) and not is_traced(kernel.sigma):
        width = np.asarray(kernel.sigma)
        if width.ndim or not width >= 0:
            raise InputError(f"sigma = {sigma} must be one width of 0 dex or more, or a function of z")
    return Convolved(gsmf, kernel, kind=kind or _NEXT_KIND[gsmf.kind], calibration=gsmf.calibration)
