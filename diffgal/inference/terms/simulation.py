"""Mock measurements for a known truth, to see what the terms can recover."""

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from diffgal.cosmology import Cosmology
from diffgal.halos import HaloModel
from diffgal.inference.terms.lensing import LensingMasses
from diffgal.inference.terms.mass_pairs import MassPairs
from diffgal.mass_functions import MassFunction
from diffgal.model import Model
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Scatter

_predict = compiled(LensingMasses.predict)


def simulate_lensing(
    gsmf: MassFunction,
    scatter: Scatter,
    random: np.random.Generator,
    *,
    z: ArrayLike = 0.1,
    log_mstar: ArrayLike = (10.25, 10.55, 10.85, 11.1, 11.3, 11.5, 11.7),
    error: ArrayLike = 0.03,
    mass_offset: float = 0.0,
    cosmo: Cosmology | None = None,
    halos: HaloModel | None = None,
    floor: float = 0.0,
    calibration: float = 0.0,
) -> LensingMasses:
    """Mean halo masses (200m) for an intrinsic function, with noise drawn from the term's own errors.

    The arguments are those of `LensingMasses`; `mass_offset` is the true value of its nuisance parameter.
    """
    term = LensingMasses(z, log_mstar, 12.0, error, definition="200m", floor=floor, calibration=calibration)
    with jax.enable_x64():
        expected = np.asarray(_predict(term, Model(gsmf, scatter, cosmo, halos), mass_offset))
    return eqx.tree_at(lambda term: term.log_mhalo, term, expected + term.errors.draw(random))


def simulate_pairs(
    scatter: Scatter,
    random: np.random.Generator,
    *,
    count: int = 4000,
    z_range: tuple[float, float] = (0.0, 6.0),
    correlation: float = 0.0,
    known: bool = True,
) -> MassPairs:
    """Two mass estimates for each of `count` galaxies of 10^10 Msun, evenly spread in redshift.

    Args:
        correlation: The share of the errors' variance that the two estimates have in common.
        known: Whether the term is told that share; if not, it is a lower limit.
    """
    z = random.uniform(*z_range, count)
    with jax.enable_x64():
        weights, widths = map(np.asarray, scatter.kernel.mixture(z))
    component = np.sum(random.random((2, 1, count)) > np.cumsum(weights, axis=0)[:-1], axis=1)
    own = np.sqrt(1 - correlation) * widths[component, np.arange(count)] * random.standard_normal((2, count))
    return MassPairs.from_galaxies(z, 10 + own[0], 10 + own[1], correlation=correlation if known else None)
