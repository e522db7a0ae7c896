"""The result of a fit."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.inference.noise import ErrorModel
from diffgal.inference.parametrisation import Components, Parametrisation
from diffgal.inference.text import aligned
from diffgal.mass_functions import MassFunction, Scatter
from diffgal.measurements import Measurements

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
class Fit:
    """The most probable intrinsic mass function, with a normal (Laplace) approximation to its posterior.

    Attributes:
        position, position_covariance: In the coordinates of `ParameterSpace`.
        data: The rows that were fitted, with no galaxy counted twice.
        predicted: Each row's model log10 φ, with its survey's offsets.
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

    @property
    def names(self) -> list[str]:
        """The free parameters, in the order of `covariance`."""
        return self.parametrisation.space.names

    @cached_property
    def values(self) -> dict[str, float]:
        """Every parameter, fixed ones too."""
        space = self.parametrisation.space
        best = space.fixed | dict(zip(self.names, space.at(self.position).tolist(), strict=True))
        return {parameter.name: best[parameter.name] for parameter in space.parameters}

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the free parameters, shape (free, free)."""
        step = 1e-5
        ends = [self.parametrisation.space.at(self.position + side) for side in (-step, step)]
        slopes = (ends[1] - ends[0]) / (2 * step)
        return self.position_covariance * np.outer(slopes, slopes)

    @property
    def errors(self) -> dict[str, float]:
        """The standard error of each free parameter."""
        return dict(zip(self.names, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    @cached_property
    def _components(self) -> Components:
        return self.parametrisation.at(self.values)

    @property
    def gsmf(self) -> MassFunction:
        """The intrinsic function, which is `extrapolated` beyond the data's reach."""
        return self._components.gsmf

    @property
    def scatter(self) -> Scatter:
        return self._components.scatter

    @property
    def cosmo(self) -> Cosmology:
        return self._components.cosmo

    def sample(self, count: int = 200, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws of the free parameters from the Laplace approximation, each of shape (count,)."""
        if count < 1:
            raise InputError(f"can't make {count} draws; ask for 1 or more")
        deviates = np.random.default_rng(seed).standard_normal((count, len(self.position)))
        positions = self.position + deviates @ np.linalg.cholesky(self.position_covariance).T
        return dict(zip(self.names, self.parametrisation.space.at(positions).T, strict=True))

    def draws(self, count: int = 200, seed: int = 0) -> MassFunction:
        """Draws of `gsmf`, as one pytree whose leaves have a leading axis of `count`, for `jax.vmap`."""
        return self.parametrisation.at(self.sample(count, seed)).gsmf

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
        from diffgal.io.fit_file import save_fit

        save_fit(self, path)

    def plot(self) -> "Figure":
        """Data against model by redshift, with residuals."""
        from diffgal.plots.fit import plot_fit

        return plot_fit(self)


class FitError(RuntimeError):
    """A fit that can't be used. Its `fit` holds where it ended, to help find out why."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(f"the fit failed: {'; '.join(fit.verdict.failures)}")
        self.fit = fit
