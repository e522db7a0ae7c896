"""Dark matter haloes: how many there are, and how they grew."""

from diffgal.halos.assembly import HaloHistory
from diffgal.halos.mass_function import HaloMassFunction
from diffgal.halos.model import HaloModel
from diffgal.halos.multiplicity import HALO_FITS, Multiplicity, QuadraticFit, TinkerBehroozi
from diffgal.halos.subhalos import Subhalos

__all__ = [
    "HALO_FITS",
    "HaloHistory",
    "HaloMassFunction",
    "HaloModel",
    "Multiplicity",
    "QuadraticFit",
    "Subhalos",
    "TinkerBehroozi",
]
