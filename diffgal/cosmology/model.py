"""The cosmological model and its background."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology.variance import HALO_MASSES, Variance, sigma_on_lattice
from diffgal.errors import InputError
from diffgal.numerics.arrays import Numeric, as_float, confine, is_traced, nan_unless
from diffgal.numerics.compilation import compiled, pointwise
from diffgal.numerics.interpolation import Lattice, interpolate
from diffgal.numerics.quadrature import integrate

COLLAPSE_THRESHOLD = 1.686

_HUBBLE_DISTANCE = 2997.92458  # Mpc / h
_HUBBLE_TIME = 9.777922216807891  # Gyr / h
_CRITICAL_DENSITY = 2.77536627e11  # h^2 Msun Mpc^-3
_MAX_NEUTRINO_MASS = 0.12  # eV, summed
_LAST_REDSHIFT = 1e4
_LN_EXPANSIONS = Lattice(0.0, math.log1p(_LAST_REDSHIFT), 2048)
_LIMITS = {
    "omega_m": (0.01, 1.0),
    "omega_b": (1e-4, 1.0),
    "h": (0.1, 2.0),
    "n_s": (0.0, 2.0),
    "sigma8": (0.01, 5.0),
}
COSMOLOGICAL = tuple(_LIMITS)

_Method = Callable[["Cosmology", Numeric], Array]


def _of_redshift(method: _Method) -> _Method:
    """Compile a method of z, which is NaN for a negative or missing z."""

    @functools.wraps(method)
    def guarded(self: "Cosmology", z: Array) -> Array:
        z, good = confine(z, 0.0, _LAST_REDSHIFT, 1.0)
        return nan_unless(good, method(self, z))

    return pointwise(guarded)


def _tabulated(method: _Method) -> _Method:
    """Read an integral from a table, if there are more redshifts than it has nodes."""

    @functools.wraps(method)
    def read(self: "Cosmology", z: Array) -> Array:
        if z.size <= _LN_EXPANSIONS.count:
            return method(self, z)
        return interpolate(method(self, jnp.expm1(_LN_EXPANSIONS.nodes)), _LN_EXPANSIONS, jnp.log1p(z))

    return read


class Cosmology(eqx.Module):
    """A flat universe of matter and Λ, without radiation. No quantity carries a factor of h.

    Attributes:
        omega_m, omega_b: Densities of all matter and of baryons today, over the critical density.
        h: H0 over 100 km/s/Mpc.
        n_s: Slope of the primordial spectrum.
        sigma8: Linear rms overdensity today, in spheres of 8/h Mpc.

    >>> round(float(Cosmology().age(0.0)), 2)
    13.81
    """

    omega_m: Array
    omega_b: Array
    h: Array
    n_s: Array
    sigma8: Array

    def __init__(
        self,
        omega_m: Numeric = 0.307,
        omega_b: Numeric = 0.048,
        h: Numeric = 0.678,
        n_s: Numeric = 0.96,
        sigma8: Numeric = 0.823,
    ) -> None:
        self.omega_m, self.omega_b, self.h, self.n_s, self.sigma8 = map(
            as_float, (omega_m, omega_b, h, n_s, sigma8)
        )

    def __check_init__(self) -> None:
        values = {name: getattr(self, name) for name in _LIMITS}
        known = {name: np.asarray(value) for name, value in values.items() if not is_traced(value)}
        for name, value in known.items():
            low, high = _LIMITS[name]
            if not all(low <= number <= high for number in value.flat):
                in_km_per_s = name == "h" and value.ndim == 0 and value > 10
                hint = f"; did you mean {value / 100:g}?" if in_km_per_s else ""
                raise InputError(f"{name} = {value} is not between {low:g} and {high:g}{hint}")
        if known.keys() >= {"omega_b", "omega_m"} and (known["omega_b"] >= known["omega_m"]).any():
            raise InputError(
                f"omega_b = {self.omega_b} must be less than omega_m = {self.omega_m}, which includes it"
            )

    def __hash__(self) -> int:
        """By identity, so that `jax.jit` takes a bound method."""
        return id(self)

    @classmethod
    def from_astropy(cls, cosmology: Any, **parameters: Numeric) -> "Cosmology":
        """Take a flat ΛCDM astropy cosmology, leaving out its radiation and light neutrinos.

        `n_s` and `sigma8` come from its metadata. Keywords override what it states; `omega_b`, `n_s` and
        `sigma8` keep this class's defaults if neither gives them.
        """
        name = " ".join(filter(None, [type(cosmology).__name__, getattr(cosmology, "name", None)]))
        if not hasattr(cosmology, "Om0"):
            raise InputError(f"can't represent {name}: it is not an astropy FLRW cosmology")
        masses = 0.0 if cosmology.m_nu is None else cosmology.m_nu.value.sum()
        for unsupported, feature in (
            (abs(cosmology.Ok0) > 1e-3, f"curvature (Ok0 = {cosmology.Ok0:g})"),
            (
                not np.allclose(cosmology.w(np.array([0.0, 1.0, 10.0])), -1),
                "dark energy with w other than -1",
            ),
            (
                masses > _MAX_NEUTRINO_MASS,
                f"{masses:g} eV of neutrinos (at most {_MAX_NEUTRINO_MASS} is ignored)",
            ),
        ):
            if unsupported:
                raise InputError(f"can't represent {name}: it has {feature}; the model is flat ΛCDM")
        stated = {
            "omega_m": cosmology.Om0,
            "omega_b": cosmology.Ob0,
            "h": cosmology.h,
            "n_s": cosmology.meta.get("n"),
            "sigma8": cosmology.meta.get("sigma8"),
        }
        return cls(**{key: value for key, value in stated.items() if value} | parameters)

    def to_astropy(self) -> Any:
        """The same universe as an `astropy.cosmology.FlatLambdaCDM`, with `n` and `sigma8` as metadata."""
        from astropy.cosmology import FlatLambdaCDM

        meta = {"n": float(self.n_s), "sigma8": float(self.sigma8)}
        return FlatLambdaCDM(100 * float(self.h), float(self.omega_m), Ob0=float(self.omega_b), meta=meta)

    @property
    def baryon_fraction(self) -> Array:
        """Ωb / Ωm."""
        return self.omega_b / self.omega_m

    @property
    def matter_density(self) -> Array:
        """Mean comoving density of matter, Msun Mpc^-3."""
        return _CRITICAL_DENSITY * self.omega_m * self.h**2

    def _expansion_squared(self, z: Array) -> Array:
        return self.omega_m * (1 + z) ** 3 + 1 - self.omega_m

    @_of_redshift
    def hubble_rate(self, z: Numeric) -> Array:
        """H(z), Gyr^-1."""
        return self.h / _HUBBLE_TIME * jnp.sqrt(self._expansion_squared(z))

    @_of_redshift
    def matter_fraction(self, z: Numeric) -> Array:
        """Ωm(z)."""
        return self.omega_m * (1 + z) ** 3 / self._expansion_squared(z)

    @_of_redshift
    @_tabulated
    def comoving_distance(self, z: Numeric) -> Array:
        """Mpc."""
        # In s = sqrt(a) the integrand is smooth at any z. The offset from 1 keeps small z accurate.
        span = -jnp.expm1(-jnp.log1p(z) / 2)
        integral = integrate(
            lambda d: 2 / jnp.sqrt(self.omega_m + (1 - self.omega_m) * (1 - d) ** 6), 0.0, span, 16
        )
        return _HUBBLE_DISTANCE / self.h * integral

    @_of_redshift
    def luminosity_distance(self, z: Numeric) -> Array:
        """Mpc."""
        return self.comoving_distance(z) * (1 + z)

    @_of_redshift
    def angular_diameter_distance(self, z: Numeric) -> Array:
        """Mpc."""
        return self.comoving_distance(z) / (1 + z)

    @_of_redshift
    def comoving_volume(self, z: Numeric) -> Array:
        """Volume of the whole sky out to z, Mpc^3."""
        return 4 / 3 * math.pi * self.comoving_distance(z) ** 3

    @_of_redshift
    def differential_volume(self, z: Numeric) -> Array:
        """dV/dz over the whole sky, Mpc^3."""
        depth = _HUBBLE_DISTANCE / self.h / jnp.sqrt(self._expansion_squared(z))
        return 4 * math.pi * self.comoving_distance(z) ** 2 * depth

    @_of_redshift
    @_tabulated
    def age(self, z: Numeric) -> Array:
        """Time since the Big Bang, Gyr."""
        ratio = ((1 / self.omega_m - 1) / (1 + z) ** 3)[..., None]
        integral = integrate(lambda t: 2 * t**2 / jnp.sqrt(1 + ratio * t**6), 0.0, 1.0)
        return _HUBBLE_TIME / self.h * integral / jnp.sqrt(self.omega_m * (1 + z) ** 3)

    @_of_redshift
    def lookback_time(self, z: Numeric) -> Array:
        """Gyr."""
        return self.age(0.0) - self.age(z)

    @_of_redshift
    @_tabulated
    def growth(self, z: Numeric) -> Array:
        """The linear growth factor, 1 today."""

        def unscaled(a: Array) -> Array:
            ratio = (1 / self.omega_m - 1) * a**3

            def integrand(t: Array) -> Array:
                return t**4 / jnp.sqrt(1 + ratio[..., None] * t**6) ** 3

            return a * jnp.sqrt(1 + ratio) * integrate(integrand, 0.0, 1.0)

        return unscaled(1 / (1 + z)) / unscaled(jnp.ones(()))

    @_of_redshift
    def virial_overdensity(self, z: Numeric) -> Array:
        """Bryan & Norman's (1998) overdensity, against the mean density of matter."""
        fraction = self.matter_fraction(z)
        return (18 * math.pi**2 + 82 * (fraction - 1) - 39 * (fraction - 1) ** 2) / fraction

    @compiled
    def variance(self) -> Variance:
        """σ(M) on the lattice of halo masses."""
        # Side by side, since that compiles σ(M) once, and the two are equal to the last digit by default.
        names, both = (*COSMOLOGICAL, "matter_density"), (self, Cosmology())
        parameters = (jnp.stack([getattr(cosmo, name) for cosmo in both]) for name in names)
        ln_sigma, slope = jax.vmap(sigma_on_lattice)(*parameters)
        return Variance(ln_sigma[0], slope[0], ln_sigma[1])

    @pointwise
    def sigma(self, log_m: Numeric, z: Numeric = 0.0) -> Array:
        """Linear rms overdensity in a top-hat holding 10^log_m Msun, for 3 <= log_m <= 17."""
        log_m, good_mass = confine(log_m, HALO_MASSES.low, HALO_MASSES.high, 12.0)
        z, good_z = confine(z, 0.0, _LAST_REDSHIFT, 1.0)
        today = jnp.exp(interpolate(self.variance().ln_sigma, HALO_MASSES, log_m))
        return nan_unless(good_mass & good_z, today * self.growth(z))


def as_cosmology(cosmo: Any) -> Cosmology:
    """Ours as it is, an astropy cosmology converted, or for None the default."""
    if cosmo is None:
        return Cosmology()
    if not (isinstance(cosmo, Cosmology) or hasattr(cosmo, "Om0")):
        raise InputError(f"cosmo is a {type(cosmo).__name__}; give a dg.Cosmology or an astropy cosmology")
    return cosmo if isinstance(cosmo, Cosmology) else Cosmology.from_astropy(cosmo)
