"""Convert virial masses to other spherical overdensities."""

import re

import jax.numpy as jnp
from jax import Array

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError
from diffgal.halos.concentration import log_concentration
from diffgal.numerics.arrays import LN10, Numeric, as_float, finite, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.roots import solve_monotonic


def definition_name(text: str) -> str:
    """ "vir", or an overdensity followed by m (against the mean density) or c (the critical one)."""
    match = re.fullmatch(r"m?_?(?:(vir)(?:ial)?|(\d+)_?(m|mean|b|c|crit))", str(text).strip().lower())
    if not match or (match[2] and not 100 <= int(match[2]) <= 2500):
        raise InputError(
            f"unknown halo mass definition {text!r}; give vir, or an overdensity from 100 to 2500 with m "
            "(mean) or c (critical), such as 200m or 500c"
        )
    return match[1] or f"{int(match[2])}{'c' if match[3].startswith('c') else 'm'}"


def convert_mass(log_mvir: Numeric, z: Numeric, definition: str, cosmo: Cosmology | None = None) -> Array:
    """log10 Msun by `definition` (such as "200m"), for an NFW halo of the median concentration."""
    name = definition_name(definition)
    if name == "vir":
        return jnp.asarray(as_float(log_mvir)) + jnp.zeros(jnp.shape(z))
    return _convert(log_mvir, z, float(name[:-1]), float(name.endswith("c")), as_cosmology(cosmo))


def _ln_enclosed(x: Array) -> Array:
    return jnp.log(jnp.log1p(x) - x / (1 + x))


@pointwise
def _convert(log_mvir: Array, z: Array, overdensity: Numeric, critical: Numeric, cosmo: Cosmology) -> Array:
    log_c, known = finite(log_concentration(log_mvir, z, cosmo), 1.0)
    z, c = jnp.where(known, z, 0), 10**log_c
    ln_density = jnp.log(overdensity / cosmo.matter_fraction(z) ** critical / cosmo.virial_overdensity(z))

    def excess(ln_radius: Array) -> Array:
        return _ln_enclosed(c * jnp.exp(ln_radius)) - _ln_enclosed(c) - 3 * ln_radius - ln_density

    ln_radius = solve_monotonic(excess, -4.0, 2.0, steps=8)
    return nan_unless(known, log_mvir + (ln_density + 3 * ln_radius) / LN10)
