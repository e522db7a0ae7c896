"""The result of a fit."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.result import Result
from diffgal.io.measurements.bins import Measurements
from diffgal.text import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SurveyResiduals(NamedTuple):
    """How a survey's bins lie about the model, after its offsets. Limits count only as `bins`."""

    bins: int
    median: float
    """Of data minus model, dex."""
    median_miss: float
    """Of the absolute difference, dex."""
    outliers: int
    """Bins more than three errors away."""


@dataclass(frozen=True)
class Verdict:
    """Whether a fit can be used.

    Attributes:
        failures: Why it can't; empty if it can.
        warnings: What to look into even so.
        costs: Minus the log posterior where each start ended.
        agreeing: How many starts reached the best optimum.
    """

    failures: tuple[str, ...]
    warnings: tuple[str, ...]
    costs: tuple[float, ...]
    agreeing: int

    def __str__(self) -> str:
        state = f"FAILED: {'; '.join(self.failures)}" if self.failures else "converged"
        return f"{state}; {self.agreeing} of {len(self.costs)} starts reached the best optimum"


@dataclass(frozen=True, eq=False)
class Fit(Result):
    """The most probable intrinsic mass function, with a normal (Laplace) approximation to its posterior.

    Attributes:
        position, position_covariance: In the coordinates of `ParameterSpace`.
        pulls: Data minus model, in units of each row's whole error.
        chi_square: Of the correlated, heavy-tailed errors.
    """

    parametrisation: Parametrisation
    position: np.ndarray
    position_covariance: np.ndarray
    data: Measurements
    predicted: np.ndarray
    pulls: np.ndarray
    chi_square: float
    error_model: ErrorModel
    verdict: Verdict

    @property
    def converged(self) -> bool:
        return not self.verdict.failures

    def _centre(self) -> np.ndarray:
        return self.parametrisation.space.at(self.position)

    def _sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        deviates = random.standard_normal((count, len(self.position)))
        steps = deviates @ np.linalg.cholesky(self.position_covariance).T
        return self.parametrisation.space.at(self.position + steps)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the free parameters, in the order of `names`."""
        step = 1e-5
        ends = [self.parametrisation.space.at(self.position + side) for side in (-step, step)]
        slopes = (ends[1] - ends[0]) / (2 * step)
        return self.position_covariance * np.outer(slopes, slopes)

    @property
    def errors(self) -> dict[str, float]:
        """The standard error of each free parameter."""
        return dict(zip(self.names, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    @property
    def residuals(self) -> dict[str, SurveyResiduals]:
        """By survey."""
        misses, by_survey = self.data.log_phi - self.predicted, {}
        for survey in np.unique(self.data.survey).tolist():
            rows = self.data.survey == survey
            found = misses[rows & ~self.data.upper_limit]
            medians = np.median([found, np.abs(found)], axis=1).tolist() if len(found) else [np.nan] * 2
            outliers = int(np.sum(np.abs(self.pulls[rows]) > 3))
            by_survey[survey] = SurveyResiduals(int(rows.sum()), medians[0], medians[1], outliers)
        return by_survey

    def summary(self) -> str:
        """The parameters, the residuals by survey and the verdict, as text."""
        errors = self.errors
        parameters = [
            (p.name, f"{self.values[p.name]:.4f}", f"{errors[p.name]:.4f}" if p.name in errors else "fixed")
            for p in self.parametrisation.space.parameters
            if p.name in errors or p.role in ("shape", "scatter")
        ]
        surveys = [
            (name, str(r.bins), f"{r.median:+.3f}", f"{r.median_miss:.3f}", str(r.outliers))
            for name, r in self.residuals.items()
        ]
        lines = [
            *aligned([("parameter", "value", "error"), *parameters]),
            "",
            *aligned([("survey", "bins", "median data-model", "median miss", "outliers"), *surveys]),
            "",
            f"chi-square {self.chi_square:.1f} for {len(self.data)} bins and {len(self.names)} parameters",
            str(self.verdict),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Fit of {len(self.names)} parameters to {len(self.data)} bins: {self.verdict}>"

    def save(self, path: str | Path) -> None:
        """Write JSON that `load_fit` and `load_gsmf` open."""
        from diffgal.inference.fit.file import save_fit

        save_fit(self, path)

    def plot(self) -> "Figure":
        """Data against model by redshift, with residuals."""
        from diffgal.inference.result_figure import plot_fit

        return plot_fit(self)


class FitError(RuntimeError):
    """A fit that can't be used. Its `fit` holds where it ended, to help find out why."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(f"the fit failed: {'; '.join(fit.verdict.failures)}")
        self.fit = fit
