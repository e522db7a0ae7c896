"""The scatters between intrinsic, true and observed masses, and how to add or remove them."""

from diffgal.scatter.convolution import Convolved, convolve
from diffgal.scatter.deconvolution import Deconvolved, deconvolve
from diffgal.scatter.kernels import Gaussian, GaussianLorentzian, StudentT
from diffgal.scatter.scatters import RandomError, Scatter

__all__ = [
    "Convolved",
    "Deconvolved",
    "Gaussian",
    "GaussianLorentzian",
    "RandomError",
    "Scatter",
    "StudentT",
    "convolve",
    "deconvolve",
]
