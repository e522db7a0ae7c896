"""A fit as a versioned JSON file."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from diffgal import __version__
from diffgal.errors import InputError
from diffgal.inference.fit.result import Fit, Verdict
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.result_files import (
    check_version,
    refusing_damage,
    stored_error_model,
    stored_measurements,
    strict_json,
)
from diffgal.io.formats.atomic import atomic_path, check_output, input_path
from diffgal.io.formats.suffixes import FIT_SUFFIXES

MAX_BYTES = 100_000_000

_FORMAT, _VERSION = "diffgal-fit", 1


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
        # These four are for people and other programs; loading derives their numbers from the position.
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
    lines = [f" {json.dumps(key)}: {json.dumps(strict_json(entry))}" for key, entry in document.items()]
    with atomic_path(Path(path)) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def load_fit(path: str | Path) -> Fit:
    """Read a fit that `diffgal fit` or `Fit.save` wrote. A failed one is refused."""
    path = input_path(path)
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
    check_version(path, document.get("version"), _VERSION, "fit", "fit again")
    with refusing_damage(path, "fit again"):
        fit = _rebuild(document)
    if not fit.converged:
        raise InputError(f"{path} holds a failed fit: {'; '.join(fit.verdict.failures)}")
    return fit


def _rebuild(document: dict[str, Any]) -> Fit:
    saved, verdict = document["data"], document["verdict"]
    model, free = document["model"], document["covariance"]["names"]
    priors = model["priors"]
    if [name for name in priors if name in free] != free:
        # A program has reordered the keys, which JSON allows; the position is in the order of this list.
        model["priors"] = {name: priors[name] for name in free} | priors
    fit = Fit(
        Parametrisation.from_json(model),
        np.array(document["position"], float),
        np.array(document["position_covariance"], float),
        stored_measurements(saved["columns"], saved),
        np.array(document["predicted"], float),
        np.array(document["pulls"], float),
        float(document["chi_square"]),
        stored_error_model(document["error_model"]),
        Verdict(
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
    fit.gsmf  # noqa: B018 - so that a broken form fails here, and not at first use
    return fit
