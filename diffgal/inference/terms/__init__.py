"""Optional likelihood terms: the measurements that tell σ_SHMR from σ_ran."""

from diffgal.inference.terms.base import Term
from diffgal.inference.terms.galaxy_bias import GalaxyBias
from diffgal.inference.terms.lensing import LensingMasses
from diffgal.inference.terms.mass_pairs import MassPairs
from diffgal.inference.terms.random_error import MeasuredRandomError

__all__ = ["GalaxyBias", "LensingMasses", "MassPairs", "MeasuredRandomError", "Term"]
