"""Remove the Eddington bias from a mass function.

The unknown is the mass of equal rank before the scatter, as a smooth, rising function of the mass after it.
So the result is positive, keeps every galaxy, and is the source itself where there is no scatter.
"""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError, known_name
from diffgal.mass_functions.base import KINDS, STELLAR_MASSES, MassFunction
from diffgal.mass_functions.convolution import convolve
from diffgal.mass_functions.kernels import Gaussian, Kernel
from diffgal.mass_functions.parameters import Parameter
from diffgal.mass_functions.scatter import Scatter
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, nan_unless
from diffgal.numerics.compilation import compiled, pointwise
from diffgal.numerics.interpolation import Lattice, interpolate, take
from diffgal.numerics.tables import MAX_REDSHIFT, Table, confine_redshift, point_count, tabulate

TOLERANCE_DEX = 0.05

_ROWS = Lattice(0.0, math.log1p(MAX_REDSHIFT), 96)  # in ln(1 + z)
_MASSES = Lattice(STELLAR_MASSES.low, STELLAR_MASSES.high, 151)
_FITTED = np.linspace(5.0, 14.0, 61)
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
    middles = _MASSES.low + _MASSES.step * (np.arange(_MASSES.count - 1) + 0.5)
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
    free = (1 - _MIN_SLOPE) * _MASSES.step * jnp.exp(_product(_basis(), parameters[1:]))
    below = np.tri(_MASSES.count, _MASSES.count - 1, -1)
    shift = parameters[0] + _product(below, free - (1 - _MIN_SLOPE) * _MASSES.step)
    by_knot = _product(below, free[:, None] * _basis())
    return shift, jnp.concatenate([jnp.ones((_MASSES.count, 1)), by_knot], axis=1)


def _solve_row(ln_phi: Array, weights: Array, widths: Array, kernel: Kernel) -> tuple[Array, Array]:
    """At one redshift: the shift of each node, and the mass up to which the result can be trusted."""
    nodes = _MASSES.nodes

    def scattered(log_m: Array, variance: Array, weights: Array) -> tuple[Array, Array, Array]:
        """ln φ at the fitted masses, and each node's share of it, with that share's derivative in mass."""
        variance, growth = jax.jvp(
            lambda log_m: _BLUR**2 + variance[:, None, None] * kernel.stretch(log_m) ** 2,
            (log_m,),
            (jnp.ones_like(log_m),),
        )
        error = _FITTED[:, None] - log_m
        terms = ln_phi + jnp.log(weights[:, None, None] ** 2 / variance) / 2 - error**2 / (2 * variance)
        peak = jax.lax.stop_gradient(jnp.max(terms, axis=(0, 2)))
        terms = jnp.exp(terms - peak[:, None])
        total = jnp.sum(terms, axis=(0, 2))
        score = (error + (error**2 / variance - 1) * growth / 2) / variance
        share, pull = (jnp.sum(part, axis=0) / total[:, None] for part in (terms, terms * score))
        return peak + jnp.log(total * _MASSES.step / math.sqrt(2 * math.pi)), share, pull

    target = scattered(nodes, jnp.zeros(1), jnp.ones(1))[0]
    precision = jax.nn.sigmoid(target + math.log(_VOLUME * _ERROR**2)) / _ERROR**2

    @jax.checkpoint
    def improve(parameters: Array, ramp: Array) -> tuple[Array, tuple[Array, Array]]:
        shift, by_parameter = _shift(parameters)
        model, share, pull = scattered(nodes + shift, ramp * widths**2, weights)
        miss, jacobian = model - target, _product(pull, by_parameter)
        # Large misses count linearly, so that a tail which nothing can meet does not bend the rest.
        weighted = jacobian.T * precision / jnp.sqrt(1 + precision * miss**2)
        step = jax.scipy.linalg.solve(
            _product(weighted, jacobian) + _prior_precision(),
            _product(weighted, miss) + _product(_prior_precision(), parameters),
            assume_a="pos",
        )
        return parameters - step / jnp.sqrt(1 + jnp.mean(step**2)), (miss, _product(share, nodes + shift))

    # Gauss-Newton steps, while the kernel widens to its full size.
    ramps = np.minimum(np.arange(1, _STEPS + 1) / 3, 1) ** 2
    parameters, history = jax.lax.scan(improve, jnp.zeros(len(_KNOTS) + 1), ramps)
    last = jax.lax.stop_gradient((history[0][-1], precision, history[1][-1]))
    return _shift(parameters)[0], _trusted_limit(*last)


def _trusted_limit(miss: Array, precision: Array, origin: Array) -> Array:
    """Where the galaxies typically come from that are seen at the first mass that is missed, or too rare."""
    fault = jnp.sqrt(miss**2 + 1 / (precision + 1e-6)) / (LN10 * TOLERANCE_DEX)
    first = jnp.argmax((fault > 1).at[-1].set(True))
    share = jnp.clip((1 - fault[first - 1]) / (fault[first] - fault[first - 1]), 0, 1)
    return jnp.where(first > 0, origin[first - 1] + share * (origin[first] - origin[first - 1]), -jnp.inf)


@compiled
def _mixture(kernel: Kernel, z: Numeric) -> tuple[Array, Array]:
    return kernel.mixture(z)


@compiled
def _solve(log_phi: Array, weights: Array, widths: Array, kernel: Kernel) -> tuple[Array, Array]:
    """Only the kernel's trend with mass is read, so all Gaussians can share one compilation."""
    good = jnp.all(widths >= 0, axis=0) & jnp.all(log_phi < jnp.inf, axis=1)
    rows = (
        LN10 * jnp.where(good[:, None] & (log_phi > -1e3), log_phi, -1e3),
        jnp.where(good, jnp.maximum(weights, 1e-15), 1).T,
        jnp.where(good, widths, 0).T,
    )
    shift, limit = jax.lax.map(lambda row: _solve_row(row[0], row[1], row[2], kernel), rows)
    return nan_unless(good[:, None], shift), jnp.where(good, limit, -jnp.inf)


class Deconvolved(MassFunction):
    """A mass function with a scatter removed. Made by `deconvolve`.

    Attributes:
        source: The function whose masses are shifted, at equal rank.
        shift: The shifts in dex, on a lattice of redshift and of the source's mass.
        limit: The highest mass that the source determines, at each of those redshifts.
        original, kernels: The function that was given, and the scatters that lead back to it, in order.
    """

    source: MassFunction
    shift: Array
    limit: Array
    original: MassFunction
    kernels: tuple[Kernel, ...]
    safe_gradients: ClassVar[bool] = True

    def _minus_mass(self, z: Array, points: int) -> Table:
        """Minus this function's mass, which falls as a table must, by the source's mass."""

        def rows(z: Array) -> Array:
            shift, known = finite(self.shift)
            both = interpolate(jnp.column_stack([shift, ~known[:, 0]]), _ROWS, jnp.log1p(z[:, 0]))
            return nan_unless(both[:, -1:] == 0, -_MASSES.nodes - both[:, :-1])

        return tabulate(rows, _MASSES, z, points)

    def _source_mass(self, log_m: Array, z: Array) -> tuple[Array, Array, Table]:
        """The source's mass of equal rank, held at the lattice's ends; and where it is beyond the top."""
        table = self._minus_mass(z, point_count(log_m, z))
        source = table.invert(-log_m)
        above = jnp.isnan(source) & (-table(jnp.asarray(_MASSES.high - _MASSES.step)) < log_m)
        below = jnp.isnan(source) & (-table(jnp.asarray(_MASSES.low + _MASSES.step)) > log_m)
        return jnp.where(above, _MASSES.high, jnp.where(below, _MASSES.low, source)), above, table

    def log_n(self, log_m: Numeric, z: Numeric) -> Array:
        source, above, _ = self._source_mass(log_m, z)
        return jnp.where(above, -jnp.inf, self.source.log_n(source, z))

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        source, above, table = self._source_mass(log_m, z)
        half = _MASSES.step / 2
        middle = jnp.clip(finite(source)[0], _MASSES.low + 2 * half, _MASSES.high - 2 * half)
        slope = finite((table(middle - half) - table(middle + half)) / _MASSES.step, 1.0)[0]
        return jnp.where(above, -jnp.inf, self.source.log_phi(source, z) - jnp.log10(slope))

    @pointwise
    def log_mass(self, log_n: Numeric, z: Numeric) -> Array:
        return -self._minus_mass(z, point_count(log_n, z))(self.source.log_mass(log_n, z))

    @pointwise
    def log_mass_limit(self, z: Numeric) -> Array:
        """The highest mass that the source determines, log10 Msun; above it the result is `extrapolated`."""
        z, good = confine_redshift(z)
        row = jnp.minimum((jnp.log1p(z) / _ROWS.step).astype(jnp.int32), _ROWS.count - 2)
        return nan_unless(good, jnp.minimum(take(self.limit, row), take(self.limit, row + 1)))

    def extrapolated(self, log_m: Numeric, z: Numeric) -> Array:
        log_m, z = jnp.asarray(as_float(log_m)), jnp.asarray(as_float(z))
        undetermined = (log_m > self.log_mass_limit(z)) | (log_m < _FITTED[0])
        return undetermined | self.source.extrapolated(log_m, z)

    def residual(self, log_m: Numeric, z: Numeric) -> Array:
        """log φ of this function convolved back, minus that of the one given, in dex."""
        back = functools.reduce(convolve, self.kernels, self)  # type: ignore[arg-type]
        return back.log_phi(log_m, z) - self.original.log_phi(log_m, z)


def _remove(gsmf: MassFunction, scatters: list[Parameter | Kernel], kind: str) -> Deconvolved:
    """Undo the scatters, last first."""
    kernels = tuple(convolve(gsmf, scatter).kernel for scatter in scatters)
    source = gsmf if len(kernels) == 1 else _remove(gsmf, scatters[1:], kind)
    z = np.minimum(np.expm1(np.linspace(_ROWS.low, _ROWS.high, _ROWS.count)), MAX_REDSHIFT)
    log_phi = source.log_phi(np.linspace(_MASSES.low, _MASSES.high, _MASSES.count)[None], z[:, None])
    shift, limit = _solve(log_phi, *_mixture(kernels[0], z), Gaussian(0.0, mass_slope=kernels[0].mass_slope))
    return Deconvolved(source, shift, limit, gsmf, kernels, kind=kind, calibration=gsmf.calibration)


def deconvolve(
    gsmf: MassFunction, sigma: Parameter | Kernel | Scatter | None = None, *, kind: str | None = None
) -> Deconvolved:
    """Remove scatter from the masses of a stellar mass function: the inverse of `convolve`.

    A published function often falls faster than any convolution can. The result is `extrapolated` at the
    masses which that leaves undetermined, and its `residual` says how well it convolves back.

    Args:
        gsmf: An observed or a true function.
        sigma: A Gaussian's standard deviation in dex, as a number or a function of z; or any `Kernel`; or a
            `Scatter`, by default `Scatter()`, of which whatever lies between the two kinds is removed.
        kind: The result's kind of mass. By default a `Scatter` leads to intrinsic; anything else turns
            observed into true, and true into intrinsic.
    """
    if gsmf.kind not in KINDS:
        raise InputError("deconvolve takes a stellar mass function, not a halo one")
    kind = None if kind is None else known_name(kind, KINDS, "kind of mass")
    level = KINDS.index(gsmf.kind)
    if level == 0:
        raise InputError("this mass function is intrinsic, so it has no scatter to remove")
    scatter = Scatter() if sigma is None else sigma
    if not isinstance(scatter, Scatter):
        return _remove(gsmf, [scatter], kind or KINDS[level - 1])
    kind = kind or KINDS[0]
    scatters = [scatter.sigma_shmr, scatter.sigma_ran][KINDS.index(kind) : level]
    if not scatters:
        raise InputError(f"no scatter lies between {gsmf.kind} and {kind} masses that could be removed")
    if len(scatters) == 2 and isinstance(scatter.kernel, Gaussian) and scatter.kernel.mass_slope is None:
        scatters = [scatter.total]
    return _remove(gsmf, scatters, kind)
