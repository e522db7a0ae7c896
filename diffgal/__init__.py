"""How galaxies grew: differentiable tracks and progenitor populations from stellar mass functions."""

import importlib
from typing import Any

from diffgal import _interrupts  # noqa: F401
from diffgal.calibration import Calibration
from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloHistory, HaloMassFunction, HaloModel
from diffgal.links import ConstantLink, HaloLink, Link, SimulationLink, SlopeLink
from diffgal.mass_functions import (
    RP25,
    CustomMassFunction,
    DoublePowerLaw,
    DoubleSchechter,
    Evolving,
    MassFunction,
    ModifiedSchechter,
    Schechter,
    TabulatedMassFunction,
    bin_average,
    gsmf_names,
)
from diffgal.model import Model, load_gsmf, load_model, load_result
from diffgal.scatter import Gaussian, GaussianLorentzian, RandomError, Scatter, StudentT, convolve, deconvolve
from diffgal.tracks.matching import halo_mass, stellar_mass
from diffgal.tracks.medians import growth_rate, track
from diffgal.tracks.result import Track

__version__ = "0.3.0"

_ON_FIRST_USE = {
    "track_grid": "tracks.grids.grid",
    "track_table": "tracks.grids.rows",
    "join_cluster": "devices",
    "read_gsmf": "io.measurements.tables",
    "read_catalog": "io.catalogs",
    "baryon_limit": "extremes.baryons",
    "tension": "extremes.tension",
    "fit": "inference.fit.job",
    "load_fit": "inference.fit.result",
    "Fit": "inference.fit.result",
    "FitError": "inference.fit.result",
    "ErrorModel": "inference.likelihood.noise",
    "infer": "inference.sampling.job",
    "Posterior": "inference.sampling.posterior",
    "build_model": "inference.likelihood.building",
    "numpyro_model": "inference.likelihood.numpyro_model",
    "load_posterior": "inference.sampling.posterior",
    "population": "populations",
    "Population": "populations",
    "weights": "populations",
    "Target": "populations",
    "slice_volumes": "populations",
    "select": "populations.select",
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
    "HaloModel",
    "InputError",
    "Link",
    "MassFunction",
    "Model",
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
    "load_model",
    "load_posterior",
    "load_result",
    "mock_sample",
    "numpyro_model",
    "population",
    "read_catalog",
    "read_gsmf",
    "select",
    "selections",
    "slice_volumes",
    "stellar_mass",
    "table_writer",
    "tension",
    "track",
    "track_grid",
    "track_table",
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
