"""Wellons & Torrey's (2017) three ways to pick progenitors or descendants out of a sample.

Each gives a weight for every galaxy, for `dg.weighted`; the weights of a complete sample sum to about 1.
The arguments are those of `diffgal.weights`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.errors import InputError
from diffgal.links import ConstantLink
from diffgal.model import resolve
from diffgal.numerics.arrays import Numeric, is_traced, nan_unless
from diffgal.numerics.compilation import pointwise
from diffgal.populations.membership import checked_volume
from diffgal.populations.membership import weights as probabilistic
from diffgal.populations.ranks import RankedGalaxies

__all__ = ["constant_bin", "evolving_bin", "probabilistic"]


def evolving_bin(
    log_mstar: Numeric,
    z: Numeric,
    log_mstar0: Numeric,
    z0: Numeric = 0.0,
    *,
    volume: Numeric,
    count: Numeric = 50,
    mass: str | None = None,
    **model: Any,
) -> Array:
    """1 / count for the galaxies within count / (2 volume) in number density of the link's median, else 0.

    The bin is expected to hold `count` galaxies. Where fewer than half as many are more massive than its
    centre, it can't be centred there, and the weights are NaN.
    """
    if not is_traced(count) and not np.all(np.asarray(count) > 0):
        raise InputError(f"count = {count} must be a positive number of galaxies")
    found = resolve(**model)
    found.model.require_redshifts(z, z0)
    gsmf = RankedGalaxies.of(found, mass).gsmf
    centre = found.link.median(gsmf.log_n(log_mstar0, z0), z, z0)
    return _in_bin(gsmf.log_n(log_mstar, z), centre, checked_volume(volume), count)


def constant_bin(
    log_mstar: Numeric,
    z: Numeric,
    log_mstar0: Numeric,
    z0: Numeric = 0.0,
    *,
    volume: Numeric,
    count: Numeric = 50,
    **model: Any,
) -> Array:
    """As `evolving_bin`, about the number density that the galaxies have at z0."""
    return evolving_bin(
        log_mstar, z, log_mstar0, z0, volume=volume, count=count, link=ConstantLink(), **model
    )


@pointwise
def _in_bin(log_n: Array, log_centre: Array, volume: Array, count: Array) -> Array:
    centre = volume * 10**log_centre
    distance = jnp.abs(volume * 10**log_n - centre)
    return nan_unless(jnp.isfinite(distance) & (centre >= count / 2), (distance <= count / 2) / count)
