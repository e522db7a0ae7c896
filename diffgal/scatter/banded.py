"""The fast convolution: sums over a lattice of mass, as a few small matrix products.

It works on densities, not their logarithms; every weight is positive, so the massive tail keeps its digits
as far as the band reaches. `convolution.py` is the exact one, which this is tested against.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.mass_functions import Kernel, MassFunction
from diffgal.numerics.arrays import LN10, Numeric
from diffgal.scatter.convolution import Convolved

MAX_SCATTER = 0.7
"""The widest σ_SHMR and σ_ran in quadrature, dex, that a fit's band holds."""

_CHUNK = 16  # inputs in each block of the band matrix
# Where masses wait between two mixtures, on their way to points of no lattice; and what that resolves.
_STEP, _LEAST_WIDTH = 0.05, 0.035
_BETWEEN = np.arange(5.0, 13.5, _STEP)


class Mixture(eqx.Module):
    """One or more kernels in series, at given redshifts, as Gaussians. Only the first may depend on mass.

    Attributes:
        weights: Shape (components, redshifts).
        first, later: The variances of the first kernel at 10^10 Msun, and of the rest, dex^2; likewise.
        trend: The first kernel, if its widths depend on mass.
    """

    weights: Array
    first: Array
    later: Array
    trend: Kernel | None

    def widened(self, variance: Numeric) -> "Mixture":
        """Followed by a Gaussian."""
        return replace(self, later=self.later + variance)

    def rows(self, index: Numeric) -> "Mixture":
        """At some of its redshifts."""
        return Mixture(self.weights[:, index], self.first[:, index], self.later[:, index], self.trend)

    def variance(self, sources: Numeric) -> Array:
        """For masses of shape (masses,) or (redshifts, masses): (components, redshifts, masses or 1)."""
        stretch = 1.0 if self.trend is None else self.trend.stretch(sources)
        return self.first[..., None] * stretch**2 + (self.later[..., None] + 1e-8)

    def widening(self, sources: Numeric) -> Array:
        """The derivative of each ln width in log10 mass; the same shape."""
        sources = jnp.asarray(sources)
        return jax.jvp(lambda m: jnp.log(self.variance(m)) / 2, (sources,), (jnp.ones_like(sources),))[1]

    def ln_terms(self, targets: Numeric, sources: Numeric, least_width: float = 0.0) -> Array:
        """ln of each Gaussian's density, dex^-1, of being moved from `sources` to `targets`.

        For targets of shape (redshifts or 1, targets), it is (components, redshifts, targets, sources).
        """
        variance = jnp.maximum(self.variance(sources), least_width**2)[:, :, None]
        ln_peak = jnp.log(
            jnp.maximum(self.weights, 1e-15)[..., None, None] / jnp.sqrt(2 * math.pi * variance)
        )
        return ln_peak - (targets[..., None] - sources[..., None, :]) ** 2 * (0.5 / variance)


def mixtures(kernels: Sequence[Kernel], z: Numeric) -> list[Mixture]:
    """Kernels in series at redshifts of shape (redshifts,), joined wherever that is exact and cheap."""
    found: list[Mixture] = []
    for kernel in kernels:
        weights, widths = kernel.mixture(z)
        if found and not kernel.has_trend and 1 in (len(weights), len(found[-1].weights)):
            last = found.pop()
            parts = jnp.broadcast_arrays(last.weights * weights, last.first, last.later + widths**2)
            found.append(Mixture(parts[0], parts[1], parts[2], last.trend))
        else:
            found.append(Mixture(weights, widths**2, 0 * widths, kernel if kernel.has_trend else None))
    return found


@dataclass(frozen=True)
class Band:
    """A lattice's step in dex, and how many of its nodes below and above a mass can scatter to it.

    Results are kept at every `stride`-th node, 1 or 2; `below + above` is then a multiple of 16, plus 0 or 2.
    """

    step: float
    below: int
    above: int
    stride: int = 1

    def smear(self, values: Array, log_m: Numeric, series: Sequence[Mixture], ranks: bool = False) -> Array:
        """Scatter `values`, shape (redshifts, parts, masses), on the lattice `log_m`, and keep its nodes.

        They are densities per dex; or with `ranks`, numbers above each mass. The end values are held beyond.
        """
        size, band = values.shape[-1], replace(self, stride=1)
        padding = (self.below, self.above + -size % _CHUNK)
        for mixture in series:
            padded = jnp.pad(values, [(0, 0), (0, 0), padding], mode="edge")
            values = band.inside(padded, jnp.pad(log_m, padding, mode="edge"), mixture, ranks)[..., :size]
        return values

    def inside(self, values: Array, log_m: Numeric, mixture: Mixture, ranks: bool = False) -> Array:
        """As `smear`, for a multiple of 16 nodes, but only where the whole band lies on the lattice."""
        nodes = np.arange(self.stride - 1 - self.below, self.above + 1)
        if mixture.trend is None:
            return _slide(values, self._taps(mixture, log_m, nodes, np.zeros(1, int))[:, 0], self.stride)
        # A width that depends on mass gives every result its own taps.
        sources = np.arange(0, values.shape[-1] - len(nodes) + 1, self.stride)[:, None] + np.arange(
            len(nodes)
        )
        return jnp.einsum(
            "zpot,zot->zpo", values[..., sources], self._taps(mixture, log_m, nodes, sources, ranks)
        )

    def _taps(
        self, mixture: Mixture, log_m: Numeric, nodes: np.ndarray, sources: np.ndarray, ranks: bool = False
    ) -> Array:
        """Shape (redshifts, results, taps). Their sum and variance hold even for a width under the step."""
        sources = np.atleast_2d(sources)
        variance = mixture.variance(log_m) / self.step**2
        sampled = {node: 2 * jnp.exp(-(node**2) / (2 * variance)) for node in range(1, 6)}
        total = jnp.where(variance < 1, 1 + sum(sampled.values()), jnp.sqrt(2 * math.pi * variance))
        lost = jnp.where(variance < 1, variance - sum(k**2 * tap for k, tap in sampled.items()) / total, 0)
        taps = jnp.exp(-(nodes**2) / 2 * (1 / variance)[..., sources]) / total[..., sources]
        taps += lost[..., sources] * ((abs(nodes) == 1) / 2 - (nodes == 0))
        if ranks:
            taps *= 1 - self.step * nodes * mixture.widening(log_m)[..., sources]
        return jnp.sum(mixture.weights[..., None, None] * taps, axis=0)


def _slide(values: Array, taps: Array, stride: int) -> Array:
    """Weighted sums of runs of `values`, shape (z, parts, masses), by `taps`, shape (z, taps)."""
    spare = _CHUNK - stride
    width, padded = taps.shape[-1] + spare, jnp.pad(taps, [(0, 0), (spare, spare)])
    # One block of the band matrix, whose rows are the taps moved along by `stride`.
    band = jnp.stack([padded[:, start : start + width] for start in range(spare, -1, -stride)], axis=1)
    blocks, chunks = (values.shape[-1] - width) // _CHUNK + 1, values.reshape(*values.shape[:2], -1, _CHUNK)
    windows = jnp.concatenate([chunks[..., i : i + blocks, :] for i in range(width // _CHUNK)], axis=-1)
    return jnp.einsum("zpbw,zow->zpbo", windows, band).reshape(*values.shape[:2], -1)


def smear_to(
    targets: Array,
    row: Numeric,
    values: Array,
    sources: Numeric,
    series: Sequence[Mixture],
    ranks: bool = False,
) -> Array:
    """Scatter galaxies from any masses to a few others, of shape (targets,). Returns (targets, parts).

    Args:
        row: Each target's redshift, by its index.
        values: Shape (redshifts, parts, masses): the number at each of `sources`, whose density per dex is
            returned; or with `ranks`, the number above each times their spacing, and so the number above.
        sources: log10 Msun, under 0.1 dex apart; shape (masses,) or (redshifts, masses).
    """

    def matrix(mixture: Mixture, targets: Numeric, sources: Numeric) -> Array:
        terms = jnp.exp(mixture.ln_terms(targets, sources, _LEAST_WIDTH))
        if ranks and mixture.trend is not None:
            terms *= 1 + (targets[..., None] - sources[..., None, :]) * mixture.widening(sources)[:, :, None]
        return jnp.sum(terms, axis=0)

    for mixture in series[:-1]:
        values = _STEP * jnp.einsum("zps,zts->zpt", values, matrix(mixture, _BETWEEN[None], sources))
        sources = _BETWEEN
    last = matrix(series[-1].rows(row), targets[:, None], sources[row] if sources.ndim > 1 else sources)
    return jnp.sum(last * values[row], axis=-1)


class Blurred(Convolved):
    """A convolution by a kernel of up to about 0.3 dex, whose ranks cost little more than its source's."""

    def log_n_on_lattice(self, z: Array) -> Array:
        log_n = jnp.broadcast_to(self.source.log_n_on_lattice(z), (len(z), self.lattice.count))
        n, series = jnp.exp(LN10 * log_n)[:, None], mixtures([self.kernel], z[:, 0])
        blurred = Band(self.lattice.step, 48, 48).smear(n, self.lattice.nodes, series, ranks=True)[:, 0]
        # Where the density underflows, the source's rank keeps the result falling and finite.
        counted = jax.lax.stop_gradient(blurred) > jnp.finfo(blurred.dtype).tiny ** 0.8
        return jnp.where(counted, jnp.log10(jnp.where(counted, blurred, 1.0)), log_n)


def unblurred(gsmf: MassFunction) -> tuple[MassFunction, list[Kernel]]:
    """A function without its blur, and that as a list of kernels, which costs least when joined to others."""
    return (gsmf.source, [gsmf.kernel]) if isinstance(gsmf, Blurred) else (gsmf, [])
