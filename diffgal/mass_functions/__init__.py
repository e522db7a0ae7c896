"""Mass functions, which turn a mass into its rank (a cumulative number density) and back."""

from diffgal.mass_functions.base import KINDS, MassFunction
from diffgal.mass_functions.binning import bin_average
from diffgal.mass_functions.custom import CustomMassFunction, TabulatedMassFunction
from diffgal.mass_functions.kernel import Kernel
from diffgal.mass_functions.named import gsmf_names, named_gsmf
from diffgal.mass_functions.parameters import Evolving
from diffgal.mass_functions.rp25 import RP25
from diffgal.mass_functions.schechter import (
    DoublePowerLaw,
    DoubleSchechter,
    ModifiedSchechter,
    Schechter,
    Sum,
)

__all__ = [
    "KINDS",
    "RP25",
    "CustomMassFunction",
    "DoublePowerLaw",
    "DoubleSchechter",
    "Evolving",
    "Kernel",
    "MassFunction",
    "ModifiedSchechter",
    "Schechter",
    "Sum",
    "TabulatedMassFunction",
    "bin_average",
    "gsmf_names",
    "named_gsmf",
]
