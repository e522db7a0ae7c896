"""How galaxies grew: differentiable tracks and progenitor populations from stellar mass functions."""

import importlib
from typing import Any

from diffgal.calibration import Calibration
from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloHistory, HaloMassFunction
from diffgal.links import ConstantLink, HaloLink, Link, SimulationLink, SlopeLink
from diffgal.loading import load_gsmf, load_result
from diffgal.mass_functions import (
    RP25,
    CustomMassFunction,
    DoublePowerLaw,
    DoubleSchechter,
    Evolving,
    Gaussian,
    GaussianLorentzian,
    MassFunction,
    ModifiedSchechter,
    RandomError,
    Scatter,
    Schechter,
    StudentT,
    TabulatedMassFunction,
    bin_average,
    convolve,
    deconvolve,
    gsmf_names,
)
from diffgal.tracks import Track, growth_rate, halo_mass, stellar_mass, track

__version__ = "0.2.0"

_ON_FIRST_USE = {
    "track_grid": "grids.grid",
    "join_cluster": "devices",
    "read_gsmf": "io.gsmf_tables",
    "read_catalog": "io.catalogs",
    "baryon_limit": "baryons",
    "tension": "extremes.tension",
    "fit": "fitting",
    "load_fit": "io.fit_file",
    "Fit": "inference.fit_result",
    "FitError": "inference.fit_result",
    "ErrorModel": "inference.noise",
    "infer": "inferring",
    "Posterior": "inference.posterior",
    "build_model": "inference.model",
    "numpyro_model": "inference.numpyro_model",
    "load_posterior": "io.posterior_file",
    "population": "populations",
    "Population": "populations",
    "weights": "populations",
    "Target": "populations",
    "slice_volumes": "populations",
    "selections": "populations",
    "weighted": "populations",
    "type_tracks": "populations",
    "mock_sample": "populations",
    "iter_catalog": "io.catalogs",
    "table_writer": "io.table_stream",
}

__all__ = [
    "RP25",
    "Calibration",
    "ConstantLink",
    "Cosmology",
    "CustomMassFunction",
    "DoublePowerLaw",
    "DoubleSchechter",
    "ErrorModel",
    "Evolving",
    "Fit",
    "FitError",
    "Gaussian",
    "GaussianLorentzian",
    "HaloHistory",
    "HaloLink",
    "HaloMassFunction",
    "InputError",
    "Link",
    "MassFunction",
    "ModifiedSchechter",
    "Population",
    "Posterior",
    "RandomError",
    "Scatter",
    "Schechter",
    "SimulationLink",
    "SlopeLink",
    "StudentT",
    "TabulatedMassFunction",
    "Target",
    "Track",
    "baryon_limit",
    "bin_average",
    "build_model",
    "convolve",
    "deconvolve",
    "fit",
    "growth_rate",
    "gsmf_names",
    "halo_mass",
    "infer",
    "iter_catalog",
    "join_cluster",
    "load_fit",
    "load_gsmf",
    "load_posterior",
    "load_result",
    "mock_sample",
    "numpyro_model",
    "population",
    "read_catalog",
    "read_gsmf",
    "selections",
    "slice_volumes",
    "stellar_mass",
    "table_writer",
    "tension",
    "track",
    "track_grid",
    "type_tracks",
    "weighted",
    "weights",
]


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"diffgal.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module 'diffgal' has no attribute {name!r}")


def __dir__() -> list[str]:
    """So that tab completion offers the names that are not loaded yet."""
    return sorted({*globals(), *_ON_FIRST_USE})
