"""Remove the Eddington bias from a mass function."""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError, known_name
from diffgal.mass_functions.base import KINDS, MassFunction
from diffgal.mass_functions.parameters import Parameter
from diffgal.numerics.arrays import Numeric, finite, nan_unless
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import interpolate, take
from diffgal.numerics.redshifts import MAX_REDSHIFT, Epoch, confine_redshift, rows_for
from diffgal.numerics.tables import Table, storable
from diffgal.scatter.convolution import convolve
from diffgal.scatter.kernels import Kernel
from diffgal.scatter.scatters import Scatter
from diffgal.scatter.shifts import FITTED, MASSES, ROWS, solve_shifts


class _ShiftedRanks(Record):
    """Stands for a table of a deconvolved function's ranks, whose sharp edge no table would resolve.

    Attributes:
        minus_mass: Minus that function's mass, which falls as a table must, by the source's mass.
        source: The source's ranks.
    """

    minus_mass: Table
    source: Table

    def __call__(self, log_m: Array, at: Epoch) -> Array:
        source, above = _source_mass(self.minus_mass, log_m, at)
        return jnp.where(above, -jnp.inf, self.source(source, at))

    def invert(self, log_n: Array, at: Epoch) -> Array:
        return -self.minus_mass(self.source.invert(log_n, at), at)

    def with_roots(self, points: int, at: Epoch) -> "_ShiftedRanks":
        return _ShiftedRanks(self.minus_mass, self.source.with_roots(points, at))


def _source_mass(minus_mass: Table, log_m: Array, at: Epoch) -> tuple[Array, Array]:
    """The source's mass of equal rank, held at the lattice's ends; and where it is beyond the top."""
    source = minus_mass.invert(-log_m, at)
    above = jnp.isnan(source) & (-minus_mass(jnp.asarray(MASSES.high - MASSES.step), at) < log_m)
    below = jnp.isnan(source) & (-minus_mass(jnp.asarray(MASSES.low + MASSES.step), at) > log_m)
    return jnp.where(above, MASSES.high, jnp.where(below, MASSES.low, source)), above


@compiled
def _minus_mass_rows(shift: Array, z: Array) -> Array:
    shift, known = finite(shift)
    both = interpolate(jnp.column_stack([shift, ~known[:, 0]]), ROWS, jnp.log1p(confine_redshift(z)[0]))
    return storable(nan_unless(both[:, -1:] == 0, -MASSES.nodes - both[:, :-1]))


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

    def _minus_mass(self, *epochs: Epoch) -> list[Table]:
        return [
            Table(rows, MASSES) for rows in rows_for(functools.partial(_minus_mass_rows, self.shift), *epochs)
        ]

    def rank_tables(self, *epochs: Epoch) -> list[Any]:
        return list(map(_ShiftedRanks, self._minus_mass(*epochs), self.source.rank_tables(*epochs)))

    def log_n_on_lattice(self, z: Array) -> Array:
        return self.log_n(self.lattice.nodes, z)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        at = Epoch.of(z, log_m)
        [table], half = self._minus_mass(at), MASSES.step / 2
        source, above = _source_mass(table, log_m, at)
        middle = jnp.clip(finite(source)[0], MASSES.low + 2 * half, MASSES.high - 2 * half)
        slope = finite((table(middle - half, at) - table(middle + half, at)) / MASSES.step, 1.0)[0]
        return jnp.where(above, -jnp.inf, self.source.log_phi(source, z) - jnp.log10(slope))

    @pointwise
    def log_mass_limit(self, z: Numeric) -> Array:
        """The highest mass that the source determines, log10 Msun; above it the result is `extrapolated`."""
        z, good = confine_redshift(z)
        row = jnp.minimum((jnp.log1p(z) / ROWS.step).astype(jnp.int32), ROWS.count - 2)
        return nan_unless(good, jnp.minimum(take(self.limit, row), take(self.limit, row + 1)))

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        undetermined = (log_m > self.log_mass_limit(z)) | (log_m < FITTED[0])
        return undetermined | self.source.uncalibrated(log_m, z)

    def residual(self, log_m: Numeric, z: Numeric) -> Array:
        """log φ of this function convolved back, minus that of the one given, in dex."""
        back = functools.reduce(convolve, self.kernels, self)  # type: ignore[arg-type]
        return back.log_phi(log_m, z) - self.original.log_phi(log_m, z)


def _remove(gsmf: MassFunction, scatters: list[Parameter | Kernel], kind: str) -> Deconvolved:
    """Undo the scatters, last first."""
    kernels = tuple(convolve(gsmf, scatter).kernel for scatter in scatters)
    source = gsmf if len(kernels) == 1 else _remove(gsmf, scatters[1:], kind)
    z = np.minimum(np.expm1(np.linspace(ROWS.low, ROWS.high, ROWS.count)), MAX_REDSHIFT)
    log_phi = source.log_phi(np.linspace(MASSES.low, MASSES.high, MASSES.count)[None], z[:, None])
    shift, limit = solve_shifts(log_phi, kernels[0], z)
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
    if not (kernels := scatter.between(kind, gsmf.kind)):
        raise InputError(f"no scatter lies between {gsmf.kind} and {kind} masses that could be removed")
    return _remove(gsmf, kernels, kind)
