"""The result of a fit, and what its file holds."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diffgal.errors import InputError
from diffgal.halos import HaloModel
from diffgal.inference.fit.file import read_document, write_document
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.space import ParameterSpace
from diffgal.inference.result import Result
from diffgal.inference.result_files import describe, rebuild, refusing_damage
from diffgal.io.formats.atomic import input_path
from diffgal.io.measurements.bins import Measurements
from diffgal.text import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ARRAYS = ("position", "position_covariance", "predicted", "pulls")
_KINDS = {
    "intrinsic": "intrinsic: with neither sigma_shmr nor sigma_ran. Tracks use this function.",
    "true": "true: with sigma_shmr, but free of Eddington bias. Compare published fits with this one.",
}


class SurveyResiduals(NamedTuple):
    """How a survey's bins lie about the model, after its offsets. Limits count only as `bins`."""

    bins: int
    median: float
    """Of data minus model, dex."""
    median_absolute: float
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


def value_covariance(space: ParameterSpace, position: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The covariance of the free parameters' values, from that of a position."""
    slopes = (space.at(position + 1e-5) - space.at(position - 1e-5)) / 2e-5
    return covariance * np.outer(slopes, slopes)


@dataclass(frozen=True, eq=False)
class Fit(Result):
    """The most probable intrinsic mass function, with a normal (Laplace) approximation to its posterior.

    Attributes:
        position, position_covariance: In the coordinates of `ParameterSpace`.
        pulls: Data minus model, in units of each row's whole error.
        chi_square: Of the correlated, heavy-tailed errors.
        true_values, true_errors: The form's free parameters when it is fitted to the true function, which
            keeps σ_SHMR. Published, Eddington-corrected fits are of that kind.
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
    true_values: dict[str, float] = field(default_factory=dict)
    true_errors: dict[str, float] = field(default_factory=dict)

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
        return value_covariance(self.parametrisation.space, self.position, self.position_covariance)

    @property
    def errors(self) -> dict[str, float]:
        """The standard error of each free parameter."""
        return dict(zip(self.names, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    @property
    def residuals(self) -> dict[str, SurveyResiduals]:
        """By survey."""
        offsets, by_survey = self.data.log_phi - self.predicted, {}
        for survey in np.unique(self.data.survey).tolist():
            rows = self.data.survey == survey
            found = offsets[rows & ~self.data.upper_limit]
            medians = np.median([found, np.abs(found)], axis=1).tolist() if len(found) else [np.nan] * 2
            outliers = int(np.sum(np.abs(self.pulls[rows]) > 3))
            by_survey[survey] = SurveyResiduals(int(rows.sum()), medians[0], medians[1], outliers)
        return by_survey

    def summary(self) -> str:
        """The parameters, the residuals by survey and the verdict, as text."""
        errors, kinds = self.errors, ["intrinsic", "true"][: 1 + bool(self.true_values)]

        def cells(name: str, values: dict[str, float], errors: dict[str, float]) -> tuple[str, str]:
            return f"{values[name]:.4f}", f"{errors[name]:.4f}" if name in errors else "fixed"

        shape, others = [], []
        for name, role in self.parametrisation.space.roles:
            row = (name, *cells(name, self.values, errors))
            if role == "shape":
                true = cells(name, self.values | self.true_values, self.true_errors)
                shape.append(row + true * bool(self.true_values))
            elif name in errors or role == "scatter":
                others.append(row)
        surveys = [
            (name, str(r.bins), f"{r.median:+.3f}", f"{r.median_absolute:.3f}", str(r.outliers))
            for name, r in self.residuals.items()
        ]
        lines = [
            *aligned([("parameter", *(cell for kind in kinds for cell in (kind, "error"))), *shape]),
            *(_KINDS[kind] for kind in kinds),
            "",
            *aligned([("parameter", "value", "error"), *others]),
            "",
            *aligned([("survey", "bins", "median data-model", "median |residual|", "outliers"), *surveys]),
            "",
            f"chi-square {self.chi_square:.1f} for {len(self.data)} bins and {len(self.names)} parameters",
            *self._rows_left_out(),
            str(self.verdict),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Fit of {len(self.names)} parameters to {len(self.data)} bins: {self.verdict}>"

    def save(self, path: str | Path) -> None:
        """Write JSON that `load_fit` and `load_model` open."""
        shared = describe(self)
        shared["data"]["columns"] = self.data.columns
        entries = {
            "verdict": asdict(self.verdict),
            "chi_square": self.chi_square,
            "true": {"values": self.true_values, "errors": self.true_errors},
            # These four are for people and other programs; loading derives their numbers from the position.
            "values": self.values,
            "errors": self.errors,
            "covariance": {"names": self.names, "matrix": self.covariance},
            "residuals": {survey: residuals._asdict() for survey, residuals in self.residuals.items()},
            **{name: getattr(self, name) for name in _ARRAYS},
        }
        write_document(path, entries | shared)

    def plot(self) -> "Figure":
        """Data against model by redshift, with residuals."""
        from diffgal.inference.result_figure import plot_fit

        return plot_fit(self)


class FitError(RuntimeError):
    """A fit that can't be used. Its `fit` holds where it ended, to help find out why."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(f"the fit failed: {'; '.join(fit.verdict.failures)}")
        self.fit = fit


def load_fit(path: str | Path) -> Fit:
    """Read a fit that `diffgal fit` or `Fit.save` wrote. A failed one is refused."""
    document = read_document(path := input_path(path))
    with refusing_damage(path, "fit again"):
        fit = _from_document(document)
    if not fit.converged:
        raise InputError(f"{path} holds a failed fit: {'; '.join(fit.verdict.failures)}")
    return fit


def _from_document(document: dict[str, Any]) -> Fit:
    verdict, model, free = document["verdict"], document["model"], document["covariance"]["names"]
    priors, first_version = model["priors"], document["version"] == 1
    if [name for name in priors if name in free] != free:
        # A program has reordered the keys, which JSON allows; the position is in the order of this list.
        model["priors"] = {name: priors[name] for name in free} | priors
    true = {} if first_version else document["true"]
    fit = Fit(
        # No halo entered a fit of version 1.
        **rebuild(document, document["data"]["columns"], HaloModel() if first_version else None),
        **{name: np.array(document[name], float) for name in _ARRAYS},  # type: ignore[arg-type]
        **{f"true_{part}": {name: float(x) for name, x in true[part].items()} for part in true},  # type: ignore[arg-type]
        chi_square=float(document["chi_square"]),
        verdict=Verdict(
            tuple(verdict["failures"]),
            tuple(verdict["warnings"]),
            tuple(map(float, verdict["costs"])),
            int(verdict["agreeing"]),
        ),
    )
    if not np.isfinite(np.linalg.cholesky(fit.position_covariance) @ fit.position).all():
        raise ValueError("its position or covariance is not finite")
    if not len(fit.data) == len(fit.predicted) == len(fit.pulls):
        raise ValueError("its columns differ in length")
    for name, value in fit.values.items():
        if not math.isclose(document["values"][name], value, rel_tol=1e-8, abs_tol=1e-10):
            raise ValueError(f"{name} is not the value that was fitted")
    fit.model  # noqa: B018 - so that a broken form fails here, and not at first use
    return fit
