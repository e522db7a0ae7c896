"""What every mass function inherits."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from diffgal.calibration import Calibration
from diffgal.errors import InputError
from diffgal.flags import Flag
from diffgal.numerics.arrays import LN10, Numeric, as_float, confine, nan_unless
from diffgal.numerics.compilation import Record, compiled, pointwise
from diffgal.numerics.interpolation import Lattice
from diffgal.numerics.quadrature import log_integral_above
from diffgal.numerics.redshifts import Epoch, confine_redshift, point_count, rows_for
from diffgal.numerics.tables import Table, read, storable, tabulated

KINDS = ("intrinsic", "true", "observed")
POPULATIONS = ("all", "star_forming", "quiescent")
STELLAR_MASSES = Lattice(0.0, 15.0, 376)
# One galaxy in 3e6 Mpc^3: about the volume of the widest deep surveys in one slice of redshift.
RAREST_SURVEYED = -6.5

_ORDINARY_LOG_MASS = 9.0

_Method = Callable[[Any, Numeric, Numeric], Array]


def _guarded(method: _Method) -> _Method:
    """Compile a method of (log_m, z), and keep it from elements outside the domain, which become NaN."""

    @functools.wraps(method)
    def guarded(self: "MassFunction", log_m: Array, z: Array) -> Array:
        log_m, good_mass = confine(log_m, self.lattice.low, self.lattice.high, _ORDINARY_LOG_MASS)
        z, good_z = confine_redshift(z)
        value = method(self, log_m, z)
        if not self.safe_gradients:
            # A formula that underflows to log(0) has NaN derivatives there, even under a zero cotangent.
            probe = jax.lax.stop_gradient(value)
            # Just short of that, the square in its second derivative underflows.
            floor = math.log10(jnp.finfo(probe.dtype).tiny)
            usable = jnp.isfinite(probe) & ((probe > 0.45 * floor) | (probe < 1.2 * floor))
            value = jnp.where(usable, method(self, jnp.where(usable, log_m, _ORDINARY_LOG_MASS), z), probe)
        return nan_unless(good_mass & good_z, value)

    at_each_point = pointwise(guarded)

    @functools.wraps(method)
    def call(self: "MassFunction", log_m: Numeric, z: Numeric) -> Array:
        if not self.costly:
            return at_each_point(self, log_m, z)
        log_m, z = as_float(log_m), as_float(z)
        at = Epoch.of(z, log_m)
        return read(
            tabulated(_Formula(self, at_each_point), self.lattice, point_count(log_m, z), at), log_m, at
        )

    return call


class _Formula(Record):
    """A mass function's method, in the form that can be tabulated."""

    owner: "MassFunction"
    method: _Method = eqx.field(static=True)

    def __call__(self, log_m: Array, at: Epoch) -> Array:
        return self.method(self.owner, log_m, at.z)


class _Density(Record):
    """log φ, as the slope of the ranks."""

    ranks: Callable[[Array, Epoch], Array]

    def __call__(self, log_m: Array, at: Epoch) -> Array:
        log_n, slope = jax.jvp(lambda log_m: self.ranks(log_m, at), (log_m,), (jnp.ones_like(log_m),))
        falling = jnp.isfinite(log_n) & (slope < 0)
        return nan_unless(falling, log_n + jnp.log10(jnp.where(falling, -LN10 * slope, 1)))


class MassFunction(eqx.Module):
    """A number density of galaxies or haloes over mass and redshift.

    A subclass defines `log_phi` or `log_n` with `jax.numpy`, for arguments that broadcast, and inherits
    the rest, compiled. Masses are log10 Msun, and nothing carries h. Elements outside `lattice`, or outside
    0 <= z <= 30, are NaN.

    Attributes:
        kind: Which mass it counts: "intrinsic" (no scatter), "true" (with σ_SHMR) or "observed" (with
            σ_ran too).
        calibration: Its source, and the ranges within which it was fitted.
    """

    kind: str = eqx.field(static=True, default="observed", kw_only=True)
    calibration: Calibration = eqx.field(static=True, default=Calibration(), kw_only=True)

    lattice: ClassVar[Lattice] = STELLAR_MASSES
    # True promises finite derivatives all over the domain, and saves a second evaluation.
    safe_gradients: ClassVar[bool] = False
    # True has long calls read its formula from a table.
    costly: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, own in (("kind", str), ("calibration", Calibration)):
            # A plain class attribute would be hidden by the inherited field's default.
            if isinstance(value := vars(cls).get(name), own):
                cls.__annotations__ = {**inspect.get_annotations(cls), name: own}
                setattr(cls, name, eqx.field(static=True, default=value, kw_only=True))
        for name in ("log_phi", "log_n"):
            if name in vars(cls):
                setattr(cls, name, _guarded(vars(cls)[name]))
                # A parent's shortcut would bypass this formula.
                cls.density = vars(cls).get("density", MassFunction.density)  # type: ignore[method-assign]

    def __check_init__(self) -> None:
        if self.kind not in (*KINDS, "halo"):
            raise InputError(f"unknown kind of mass {self.kind!r}; known: {', '.join(KINDS)}")
        if not any(map(type(self)._defines, ("log_phi", "log_n", "log_n_on_lattice"))):
            raise TypeError(f"{type(self).__name__} must define log_phi(log_m, z) or log_n(log_m, z)")

    def __hash__(self) -> int:
        """By identity, so that `jax.jit` takes a bound method."""
        return id(self)

    def density(self, log_m: Numeric, z: Numeric) -> Array:
        """φ itself, Mpc^-3 dex^-1, for arrays that are known to be in range."""
        return jnp.broadcast_to(
            jnp.exp(LN10 * self.log_phi(log_m, z)), jnp.broadcast_shapes(log_m.shape, z.shape)
        )

    @classmethod
    def _defines(cls, name: str) -> bool:
        return getattr(cls, name) is not getattr(MassFunction, name)

    def log_phi(self, log_m: Numeric, z: Numeric) -> Array:
        """log10 of the number density per dex of mass, Mpc^-3 dex^-1."""
        log_m, z = as_float(log_m), as_float(z)
        if self._defines("log_n"):
            return read(_Density(_Formula(self, type(self).log_n)), log_m, Epoch(z))
        at = Epoch.of(z, log_m)
        density = _Density(*self.rank_tables(at))
        points = point_count(log_m, z) if at.row is None else 0
        return read(tabulated(density, self.lattice, points, at), log_m, at)

    def log_n(self, log_m: Numeric, z: Numeric) -> Array:
        """The rank of a mass: log10 of the number density of everything more massive, Mpc^-3."""
        log_m = as_float(log_m)
        at = Epoch.of(z, log_m)
        return read(*self.rank_tables(at), log_m, at)

    def log_mass(self, log_n: Numeric, z: Numeric) -> Array:
        """The mass of a rank, log10 Msun; NaN if no mass has that rank."""
        log_n = as_float(log_n)
        at = Epoch.of(z, log_n)
        return _log_mass(self.rank_tables(at)[0].with_roots(point_count(log_n, at.z), at), log_n, at)

    def extrapolated(self, log_m: Numeric, z: Numeric) -> Array:
        """Where a mass or a redshift is outside the calibrated range, or no survey reaches that density."""
        log_m, z = jnp.asarray(as_float(log_m)), jnp.asarray(as_float(z))
        outside = self.uncalibrated(log_m, z)
        return outside if self.kind == "halo" else outside | (self.log_n(log_m, z) < RAREST_SURVEYED)

    def uncalibrated(self, log_m: Array, z: Array) -> Array:
        """Where a mass or a redshift is outside the calibrated range."""
        return self.calibration.excludes(log_m, z)

    def flags(self, log_m: Array, z: Array, log_n: Array) -> Array:
        """Why points whose ranks are known are `extrapolated`, as bits of `Flag`."""
        outside = (self.extrapolated if self._defines("extrapolated") else self.uncalibrated)(log_m, z)
        return Flag.MASS_FUNCTION.where(outside) | Flag.DENSITY.where(log_n < RAREST_SURVEYED)

    def log_n_on_lattice(self, z: Array) -> Array:
        """The ranks of the lattice's masses: shape (rows, lattice.count), for z of shape (rows, 1)."""
        if self._defines("log_n"):
            return self.log_n(self.lattice.nodes, z)
        return log_integral_above(self.log_phi(self.lattice.nodes, z), self.lattice.step)

    def rank_tables(self, *epochs: Epoch) -> list[Table]:
        """`log_n` as a table for each epoch, whose `invert` is `log_mass`."""
        return [Table(rows, self.lattice) for rows in rows_for(functools.partial(_rank_rows, self), *epochs)]


@compiled
def _rank_rows(function: MassFunction, z: Array) -> Array:
    log_n = function.log_n_on_lattice(confine_redshift(z)[0][:, None])
    return storable(jnp.broadcast_to(log_n, (len(z), function.lattice.count)))


@pointwise
def _log_mass(ranks: Table, log_n: Array, at: Epoch) -> Array:
    return ranks.invert(log_n, at)
