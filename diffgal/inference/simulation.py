"""Mock surveys, to see what a fit can recover.

They come from the exact convolution and the errors' definition, not from the likelihood's lattice.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from diffgal.inference.likelihood.noise import ErrorModel, shell_index
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction, bin_average
from diffgal.scatter import Scatter


def survey_layout(
    shells: Sequence[tuple[float, float]],
    log_mstar: ArrayLike,
    *,
    bin_width: float = 0.25,
    error: float = 0.05,
    survey: str = "mock",
    population: str = "all",
) -> Measurements:
    """Unfilled bins: these masses in every shell (z_min, z_max), each with this quoted error in dex."""
    masses = np.atleast_1d(np.asarray(log_mstar, float))
    z_min, z_max = np.repeat(np.array(shells, float), len(masses), axis=0).T
    constants = {
        "survey": survey,
        "population": population,
        "bin_width": float(bin_width),
        "log_phi": -6.0,
        "log_phi_err_lo": float(error),
        "log_phi_err_hi": float(error),
        "upper_limit": False,
        "count": np.nan,
        "volume": np.nan,
        "eddington_corrected": False,
    }
    columns: dict = {name: np.full(len(z_min), value) for name, value in constants.items()}
    return Measurements(z_min=z_min, z_max=z_max, log_mstar=np.tile(masses, len(shells)), **columns)


def join(*parts: Measurements) -> Measurements:
    """The rows of several mock surveys together."""
    columns: dict = {
        name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns
    }
    return Measurements(**columns)


def expected_log_phi(layout: Measurements, gsmf: MassFunction, scatter: Scatter) -> np.ndarray:
    """What each bin would measure without noise, log10 Mpc^-3 dex^-1, for an intrinsic function."""
    expected = np.empty(len(layout))
    for corrected, population in set(zip(layout.eddington_corrected, layout.population, strict=True)):
        rows = (layout.eddington_corrected == corrected) & (layout.population == population)
        part = gsmf if population == "all" else getattr(gsmf, population)
        bins = (layout.columns[name][rows] for name in ("log_mstar", "bin_width", "z_min", "z_max"))
        with jax.enable_x64():
            expected[rows] = bin_average(scatter.apply(part, "true" if corrected else "observed"), *bins)
    return expected


def observe(
    layout: Measurements, expected: np.ndarray, errors: ErrorModel, random: np.random.Generator
) -> Measurements:
    """The bins filled with noisy measurements about `expected`, with their upper errors as symmetric ones."""
    floor, shared = errors.widths(layout)
    own, shell = np.hypot(layout.log_phi_err_hi, floor), shell_index(layout)
    whole = np.sqrt(own**2 + np.sum(shared**2, axis=1))
    together = np.sum(shared * random.standard_normal((shell.max() + 1, shared.shape[1]))[shell], axis=1)
    deviates = (own * random.standard_normal(len(layout)) + together) / whole
    if np.isfinite(errors.tails):
        deviates = errors.tails * np.sinh(deviates / errors.tails)
    return replace(layout, log_phi=expected + whole * deviates, log_phi_err_lo=layout.log_phi_err_hi)
