"""The result of inference."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.result import Result
from diffgal.inference.sampling.report import Report
from diffgal.io.measurements.bins import Measurements

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws of the mass function, its scatter and the other parameters. Printed, it gives its report.

    Attributes:
        samples: Of each free parameter, shape (chains, draws).
        sample_stats: Likewise, under ArviZ's names. `lp` is up to a constant, in the coordinates of
            `ParameterSpace`.
        log_likelihood: Of each row, for "gsmf" and each term; shape (chains, draws, rows).
        predicted: The median over the draws of each row's model log10 φ, with its survey's offsets.
        term_data: The arrays of each optional term, by its name and theirs.
        settings: The sampler's.
    """

    parametrisation: Parametrisation
    samples: dict[str, np.ndarray]
    sample_stats: dict[str, np.ndarray]
    log_likelihood: dict[str, np.ndarray]
    data: Measurements
    predicted: np.ndarray
    error_model: ErrorModel
    term_data: dict[str, dict[str, np.ndarray]]
    settings: dict[str, Any]
    report: Report

    @property
    def converged(self) -> bool:
        return self.report.converged

    def _pooled(self) -> np.ndarray:
        return np.stack([self.samples[name].ravel() for name in self.names], axis=1)

    def _centre(self) -> np.ndarray:
        return np.median(self._pooled(), axis=0)

    def _sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """No draw is picked twice until all have been."""
        pooled = self._pooled()
        return pooled[np.resize(random.permutation(len(pooled)), count)]

    def summary(self) -> str:
        """The report, as text."""
        return str(self.report)

    __str__ = summary

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        size = f"{self.report.chains} chains of {self.report.draws} draws"
        return f"<Posterior of {len(self.names)} parameters, {size}: {state}>"

    def save(self, path: str | Path) -> None:
        """Write netCDF in ArviZ's layout, which `load_posterior`, `load_gsmf` and ArviZ open."""
        from diffgal.inference.sampling.file import save_posterior

        save_posterior(self, path)

    def plot(self) -> "Figure":
        """The posterior predictive mass functions against the data, by redshift, with residuals."""
        from diffgal.inference.sampling.figures import plot_predictive

        return plot_predictive(self)

    def plot_corner(self, names: list[str] | None = None) -> "Figure":
        """These parameters in pairs, and each against its prior; by default those that trade with σ_SHMR."""
        from diffgal.inference.sampling.figures import plot_corner

        return plot_corner(self, names)

    def plot_scatter(self) -> "Figure":
        """σ_SHMR and σ_ran against redshift, with their bands and their priors'."""
        from diffgal.inference.sampling.figures import plot_scatter

        return plot_scatter(self)
