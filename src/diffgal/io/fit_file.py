"""A fit as a versioned JSON file."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from diffgal import __version__
from diffgal.errors import InputError
from diffgal.inference.fit_result import Fit, Verdict
from diffgal.inference.noise import ErrorModel
from diffgal.inference.parametrisation import Parametrisation
from diffgal.io.atomic import atomic_path, check_output
from diffgal.measurements import Measurements

FIT_SUFFIXES = (".json",)
MAX_BYTES = 100_000_000

_FORMAT, _VERSION = "diffgal-fit", 1
_TEXT_COLUMNS, _FLAG_COLUMNS = ("survey", "population"), ("upper_limit", "eddington_corrected")


def save_fit(fit: Fit, path: str | Path) -> None:
    """Write a fit whole, or leave the path as it was."""
    check_output(Path(path), FIT_SUFFIXES)
    data = fit.data
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        "diffgal": __version__,
        "kind": "intrinsic",
        "verdict": asdict(fit.verdict),
        "chi_square": fit.chi_square,
        # These four are for people and other programs; loading derives them from the position.
        "values": fit.values,
        "errors": fit.errors,
        "covariance": {"names": fit.names, "matrix": fit.covariance},
        "residuals": {survey: residuals._asdict() for survey, residuals in fit.residuals.items()},
        "model": fit.parametrisation.to_json(),
        "error_model": asdict(fit.error_model),
        "position": fit.position,
        "position_covariance": fit.position_covariance,
        "data": {"surveys": data.surveys, "cosmology": data.cosmology, "columns": data.columns},
        "predicted": fit.predicted,
        "pulls": fit.pulls,
    }
    # One line an entry keeps the file short and readable at its head.
    lines = [f" {json.dumps(key)}: {json.dumps(_plain(entry))}" for key, entry in document.items()]
    with atomic_path(Path(path)) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_fit(path: str | Path) -> Fit:
    """Read a fit that `diffgal fit` or `Fit.save` wrote. A failed one is refused."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES // 10**6} MB, so it is no fit; give a file from `diffgal fit`"
        )
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(
            f"{path} is not a diffgal fit, or is cut short; make one with `diffgal fit -o FILE.json`"
        )
    if document.get("version") != _VERSION:
        raise InputError(
            f"{path} is in version {document.get('version')} of the fit format, and this diffgal reads "
            f"version {_VERSION}; upgrade diffgal, or fit again"
        )
    try:
        fit = _rebuild(document)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged or was edited ({type(error).__name__}: {error}); fit again"
        ) from None
    if not fit.converged:
        raise InputError(f"{path} holds a failed fit: {'; '.join(fit.verdict.failures)}")
    return fit


def _rebuild(document: dict[str, Any]) -> Fit:
    saved, verdict = document["data"], document["verdict"]
    columns: dict[str, Any] = {
        name: np.array(column, str if name in _TEXT_COLUMNS else bool if name in _FLAG_COLUMNS else float)
        for name, column in saved["columns"].items()
    }
    fit = Fit(
        Parametrisation.from_json(document["model"]),
        np.array(document["position"], float),
        np.array(document["position_covariance"], float),
        Measurements(**columns, surveys=saved["surveys"], cosmology=saved["cosmology"]),
        np.array(document["predicted"], float),
        np.array(document["pulls"], float),
        float(document["chi_square"]),
        ErrorModel(**{name: float(width) for name, width in document["error_model"].items()}),
        Verdict(
            tuple(verdict["failures"]),
            tuple(verdict["warnings"]),
            tuple(map(float, verdict["costs"])),
            int(verdict["agreeing"]),
        ),
    )
    if not np.isfinite(np.linalg.cholesky(fit.position_covariance) @ fit.position).all():
        raise ValueError("its position or covariance is not finite")
    if len({len(column) for column in (*columns.values(), fit.predicted, fit.pulls)}) != 1:
        raise ValueError("its columns differ in length")
    for name, value in fit.values.items():
        if not math.isclose(document["values"][name], value, rel_tol=1e-8, abs_tol=1e-10):
            raise ValueError(f"{name} is not the value that was fitted")
    fit.gsmf  # noqa: B018 - so that a broken form fails here, and not at first use
    return fit


def _plain(entry: Any) -> Any:
    """Strict JSON, in which NaN and the infinities are the strings "nan", "inf" and "-inf"."""
    if isinstance(entry, np.ndarray | np.generic):
        entry = entry.tolist()
    if isinstance(entry, dict):
        return {str(key): _plain(value) for key, value in entry.items()}
    if isinstance(entry, list | tuple):
        return [_plain(value) for value in entry]
    if isinstance(entry, float):
        return entry if math.isfinite(entry) else str(entry)
    return entry if entry is None or isinstance(entry, int) else str(entry)
