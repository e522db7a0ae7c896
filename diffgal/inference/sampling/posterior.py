"""The result of inference, and what its file holds."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diffgal.halos import HaloModel, Subhalos
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.result import Result
from diffgal.inference.result_files import describe, rebuild, refusing_damage, unused_path
from diffgal.inference.sampling.file import read_file, write_file
from diffgal.inference.sampling.report import Report
from diffgal.io.formats.atomic import input_path, output_path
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
        *lines, verdict = str(self.report).splitlines()
        return "\n".join([*lines, *self._rows_left_out(), verdict])

    __str__ = summary

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        size = f"{self.report.chains} chains of {self.report.draws} draws"
        return f"<Posterior of {len(self.names)} parameters, {size}: {state}>"

    def save(self, path: str | Path) -> Path:
        """Write netCDF in ArviZ's layout, which `load_posterior`, `load_model` and ArviZ open.

        Returns the file's path. A run that has not converged replaces nothing: it goes beside what is there.
        """
        wanted = output_path(path)
        path, draws = wanted if self.converged else unused_path(wanted), ("chain", "draw")
        groups = {
            "posterior": {name: (draws, column) for name, column in self.samples.items()},
            "sample_stats": {name: (draws, column) for name, column in self.sample_stats.items()},
            "log_likelihood": {name: ((*draws, f"{name}_row"), x) for name, x in self.log_likelihood.items()},
            "observed_data": {name: (("gsmf_row",), column) for name, column in self.data.columns.items()},
            "constant_data": {"predicted": (("gsmf_row",), self.predicted)},
        }
        own = {"report": self.report.to_json(), "settings": self.settings, "terms": self.term_data}
        write_file(path, groups, describe(self) | own, self.report.problems)
        if path != wanted:
            warnings.warn(
                f"{wanted} is kept, as this run has not converged; its draws are in {path}", stacklevel=2
            )
        return path

    def plot(self) -> "Figure":
        """The posterior predictive mass functions against the data, by redshift, with residuals."""
        from diffgal.inference.sampling.figures import plot_predictive

        return plot_predictive(self)

    def plot_corner(self, names: list[str] | None = None) -> "Figure":
        """These parameters in pairs, and each against its prior; by default those that trade with σ_SHMR."""
        from diffgal.inference.sampling.figures import plot_corner

        return plot_corner(self, self.samples, names)

    def plot_scatter(self) -> "Figure":
        """σ_SHMR and σ_ran against redshift, with their bands and their priors'."""
        from diffgal.inference.sampling.figures import plot_scatter

        return plot_scatter(self, self.report)


def load_posterior(path: str | Path) -> Posterior:
    """Read what `diffgal infer` or `Posterior.save` wrote. Check `converged`: it is read either way."""
    version, groups, saved = read_file(path := input_path(path))
    with refusing_damage(path, "sample again"):
        terms = {
            name: {k: np.array(x, float) for k, x in arrays.items()}
            for name, arrays in saved["terms"].items()
        }
        shared = rebuild(
            saved, groups["observed_data"], _halos_of_version_1(path, terms) if version == 1 else None
        )
        posterior = Posterior(
            **shared,
            samples={name: groups["posterior"][name] for name in shared["parametrisation"].space.names},
            sample_stats=groups["sample_stats"],
            log_likelihood=groups["log_likelihood"],
            predicted=groups["constant_data"]["predicted"],
            term_data=terms,
            settings=saved["settings"],
            report=Report.from_json(saved["report"]),
        )
        shape = (posterior.report.chains, posterior.report.draws)
        if not all(draws.shape == shape and np.isfinite(draws).all() for draws in posterior.samples.values()):
            raise ValueError("its draws are not those of its report")
        posterior.model  # noqa: B018 - so that a broken form fails here, and not at first use
    return posterior


def _halos_of_version_1(path: Path, terms: dict[str, dict[str, np.ndarray]]) -> HaloModel:
    """Only lensing and bias terms used haloes, and they counted the subhaloes as printed."""
    if not any({"log_mhalo", "bias"} & arrays.keys() for arrays in terms.values()):
        return HaloModel()
    warnings.warn(
        f"{path} was sampled with RP25's subhaloes as printed, which are too many, and its model keeps them; "
        "sample again for the corrected ones",
        stacklevel=3,
    )
    return HaloModel(subhalos=Subhalos.as_printed())
