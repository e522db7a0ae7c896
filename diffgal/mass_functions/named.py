"""Published stellar mass functions, by name."""

import functools

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.mass_functions import rp25
from diffgal.mass_functions.base import MassFunction
from diffgal.mass_functions.literature import PUBLICATIONS, Conversion
from diffgal.numerics.arrays import is_traced


def gsmf_names() -> tuple[str, ...]:
    """The names that `load_gsmf` knows."""
    return (*rp25.PUBLISHED, *PUBLICATIONS)


@functools.lru_cache(maxsize=64)
def _from_literature(name: str, target: Conversion) -> MassFunction:
    return PUBLICATIONS[name].build(PUBLICATIONS[name], target)


def named_gsmf(name: str, cosmo: Cosmology | None = None, *, as_published: bool = False) -> MassFunction:
    """The published function of this name.

    A survey's fit is converted to a Chabrier IMF and to `cosmo`, by default `Cosmology()`, unless
    `as_published`. The RP25 fits, which are in that default, and a simulation's are never converted.

    >>> round(float(named_gsmf("illustris").log_n(10.0, 0.0)), 3)
    -2.249
    """
    name = known_name(name, gsmf_names(), "mass function")
    if name in rp25.PUBLISHED:
        return rp25.PUBLISHED[name]
    if as_published:
        return _from_literature(name, None)
    cosmo = as_cosmology(cosmo)
    if is_traced(cosmo):
        raise InputError(
            f"{name} can't be converted to a traced cosmology; load it outside jit, vmap and grad"
        )
    return _from_literature(name, (float(cosmo.h), float(cosmo.omega_m)))
