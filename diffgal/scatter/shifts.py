"""Solve for the shifts of mass that undo a scatter.

The unknown is the mass of equal rank before the scatter, as a smooth, rising function of the mass after it.
So the result is positive, keeps every galaxy, and is the source itself where there is no scatter.
"""

import functools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.mass_functions.base import STELLAR_MASSES
from diffgal.numerics.arrays import LN10, Numeric, nan_unless
from diffgal.numerics.compilation import compiled
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.redshifts import MAX_REDSHIFT
from diffgal.scatter.banded import Mixture, mixtures
from diffgal.scatter.kernels import Kernel

TOLERANCE_DEX = 0.05

ROWS = Lattice(0.0, math.log1p(MAX_REDSHIFT), 96)  # in ln(1 + z)
MASSES = Lattice(STELLAR_MASSES.low, STELLAR_MASSES.high, 151)
FITTED = np.linspace(5.0, 14.0, 61)
_KNOTS = np.linspace(4.5, 14.0, 39)
# Both sides are blurred by this many dex, so that the lattice resolves any kernel, however narrow.
_BLUR = 0.1
# The least dlog M before / dlog M after. A sharper edge would fall between the nodes of a convolution.
_MIN_SLOPE = 0.12
# The source is met as if it had this relative error, and the Poisson noise of this volume (Mpc^3 dex).
_ERROR, _VOLUME = 0.005, 1e10
# Prior widths of the ln slope at each knot, and of its first and second differences.
_SMOOTHNESS = (10.0, 0.5, 0.075)
_STEPS = 12

_product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def _basis() -> np.ndarray:
    """Cubic B-splines at the middle of each cell, shape (cells, knots): none below, the last held above."""
    middles = MASSES.low + MASSES.step * (np.arange(MASSES.count - 1) + 0.5)
    distance = np.abs(np.minimum(middles, _KNOTS[-2])[:, None] - _KNOTS) / (_KNOTS[1] - _KNOTS[0])
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _prior_precision() -> np.ndarray:
    """Of the offset and the knots' values."""
    steps = [np.diff(np.eye(len(_KNOTS)), order, axis=0) / width for order, width in enumerate(_SMOOTHNESS)]
    precision = np.pad(sum(step.T @ step for step in steps), (1, 0))
    precision[0, 0] = 1.0
    return precision


def _shift(parameters: Array) -> tuple[Array, Array]:
    """Mass before minus mass after at each node, dex, and its derivatives, shape (nodes, parameters)."""
    free = (1 - _MIN_SLOPE) * MASSES.step * jnp.exp(_product(_basis(), parameters[1:]))
    below = np.tri(MASSES.count, MASSES.count - 1, -1)
    shift = parameters[0] + _product(below, free - (1 - _MIN_SLOPE) * MASSES.step)
    by_knot = _product(below, free[:, None] * _basis())
    return shift, jnp.concatenate([jnp.ones((MASSES.count, 1)), by_knot], axis=1)


def _solve_row(ln_phi: Array, mixture: Mixture) -> tuple[Array, Array]:
    """At one redshift: the shift of each node, and the mass up to which the result can be trusted."""
    nodes = MASSES.nodes

    def scattered(log_m: Array, mixture: Mixture) -> tuple[Array, Array, Array]:
        """ln φ at the fitted masses, and each node's share of it, with that share's derivative in mass."""
        terms, score = jax.jvp(
            lambda log_m: ln_phi + mixture.widened(_BLUR**2).ln_terms(FITTED[None], log_m)[:, 0],
            (log_m,),
            (jnp.ones_like(log_m),),
        )
        peak = jax.lax.stop_gradient(jnp.max(terms, axis=(0, 2)))
        terms = jnp.exp(terms - peak[:, None])
        total = jnp.sum(terms, axis=(0, 2))
        share, pull = (jnp.sum(part, axis=0) / total[:, None] for part in (terms, terms * score))
        return peak + jnp.log(total * MASSES.step), share, pull

    target = scattered(nodes, Mixture(jnp.ones((1, 1)), jnp.zeros((1, 1)), jnp.zeros((1, 1)), None))[0]
    precision = jax.nn.sigmoid(target + math.log(_VOLUME * _ERROR**2)) / _ERROR**2

    @jax.checkpoint
    def improve(parameters: Array, ramp: Array) -> tuple[Array, tuple[Array, Array]]:
        shift, by_parameter = _shift(parameters)
        model, share, pull = scattered(nodes + shift, replace(mixture, first=ramp * mixture.first))
        residual, jacobian = model - target, _product(pull, by_parameter)
        # Large residuals count linearly, so that a tail which nothing can meet does not bend the rest.
        weighted = jacobian.T * precision / jnp.sqrt(1 + precision * residual**2)
        step = jax.scipy.linalg.solve(
            _product(weighted, jacobian) + _prior_precision(),
            _product(weighted, residual) + _product(_prior_precision(), parameters),
            assume_a="pos",
        )
        return parameters - step / jnp.sqrt(1 + jnp.mean(step**2)), (residual, _product(share, nodes + shift))

    # Gauss-Newton steps, while the kernel widens to its full size.
    ramps = np.minimum(np.arange(1, _STEPS + 1) / 3, 1) ** 2
    parameters, history = jax.lax.scan(improve, jnp.zeros(len(_KNOTS) + 1), ramps)
    last = jax.lax.stop_gradient((history[0][-1], precision, history[1][-1]))
    return _shift(parameters)[0], _trusted_limit(*last)


def _trusted_limit(residual: Array, precision: Array, origin: Array) -> Array:
    """Where the galaxies typically come from that are seen at the first mass that is missed, or too rare."""
    fault = jnp.sqrt(residual**2 + 1 / (precision + 1e-6)) / (LN10 * TOLERANCE_DEX)
    first = jnp.argmax((fault > 1).at[-1].set(True))
    share = jnp.clip((1 - fault[first - 1]) / (fault[first] - fault[first - 1]), 0, 1)
    return jnp.where(first > 0, origin[first - 1] + share * (origin[first] - origin[first - 1]), -jnp.inf)


def solve_shifts(log_phi: Array, kernel: Kernel, z: Numeric) -> tuple[Array, Array]:
    """From log φ on (z, `MASSES`): each node's shift, dex, and by redshift the highest mass to be trusted."""
    # In two programs, so that all kernels with as many Gaussians share the one that is slow to compile.
    return _solve(log_phi, *_mixture(kernel, z))


@compiled
def _mixture(kernel: Kernel, z: Numeric) -> tuple[Mixture, Array]:
    mixture, good = mixtures([kernel], z)[0], jnp.all(kernel.mixture(z)[1] >= 0, axis=0)
    weights, first = jnp.where(good, mixture.weights, 1), jnp.where(good, mixture.first, 0)
    return Mixture(weights, first, jnp.zeros_like(first), mixture.trend), good


@compiled
def _solve(log_phi: Array, mixture: Mixture, good: Array) -> tuple[Array, Array]:
    good &= jnp.all(log_phi < jnp.inf, axis=1)
    ln_phi = LN10 * jnp.where(good[:, None] & (log_phi > -1e3), log_phi, -1e3)
    rows = jnp.arange(len(good))
    shift, limit = jax.lax.map(lambda row: _solve_row(ln_phi[row], mixture.rows(row[None])), rows)
    return nan_unless(good[:, None], shift), jnp.where(good, limit, -jnp.inf)
