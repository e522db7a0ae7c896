"""Binned stellar mass function measurements: what readers produce and fits consume."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Measurements:
    """One row a bin, in the model's IMF and cosmology. Every array has shape (rows,).

    Attributes:
        survey: Name of the survey.
        population: One of `POPULATIONS`.
        z_min, z_max: The redshift shell; equal for a single redshift.
        log_mstar, bin_width: Centre, log10 Msun, and full width, dex.
        log_phi: log10 Mpc^-3 dex^-1; the limit itself where `upper_limit`.
        log_phi_err_lo, log_phi_err_hi: Offsets in dex. The lower one is inf where the interval reaches
            zero, and both are NaN for limits.
        upper_limit: True for limits and empty bins.
        count: Galaxies in the bin, NaN where not given.
        volume: Effective comoving volume behind `count`, Mpc^3, NaN where not given.
        eddington_corrected: True where the authors already removed the random errors of mass.
        surveys: Each survey's metadata as published: citation, imf, h, omega_m, area_deg2.
        skipped: One line for each row that could not be used, naming its file, row and cause.
        notes: One line for each thing that was assumed or left aside in reading.
        cosmology: The `h` and `omega_m` that the rows are in. None, as for simulated rows, means whichever
            the model has: such rows are never converted.
    """

    survey: np.ndarray
    population: np.ndarray
    z_min: np.ndarray
    z_max: np.ndarray
    log_mstar: np.ndarray
    bin_width: np.ndarray
    log_phi: np.ndarray
    log_phi_err_lo: np.ndarray
    log_phi_err_hi: np.ndarray
    upper_limit: np.ndarray
    count: np.ndarray
    volume: np.ndarray
    eddington_corrected: np.ndarray
    surveys: dict[str, dict[str, Any]] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    cosmology: dict[str, float] | None = None

    def __len__(self) -> int:
        return len(self.log_mstar)

    def __repr__(self) -> str:
        names = list(dict.fromkeys(self.survey.tolist()))
        surveys = ", ".join(names) if len(names) <= 3 else f"{len(names)} surveys"
        span = f" of {surveys}, z = {self.z_min.min():g} to {self.z_max.max():g}" if len(self) else ""
        return f"<Measurements: {len(self)} bins{span}; {len(self.skipped)} rows skipped>"

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The arrays, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __getitem__(self, rows: np.ndarray | slice) -> "Measurements":
        """The rows that a mask, index array or slice picks."""
        columns: dict[str, Any] = {name: value[rows] for name, value in self.columns.items()}
        kept = {name: meta for name, meta in self.surveys.items() if name in columns["survey"]}
        return replace(self, **columns, surveys=kept)
