"""What the files of fits and of posteriors share: strict JSON, the model, its data, and refusals."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.halos import HaloModel
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.templates import encode
from diffgal.inference.result import Result
from diffgal.io.formats.atomic import output_path
from diffgal.io.measurements.bins import Measurements

_COLUMN_TYPES = {"survey": str, "population": str, "upper_limit": bool, "eddington_corrected": bool}


def strict_json(entry: Any) -> Any:
    """Plain data, in which NaN and the infinities are the strings "nan", "inf" and "-inf"."""
    if isinstance(entry, np.ndarray | np.generic):
        entry = entry.tolist()
    if isinstance(entry, dict):
        return {str(key): strict_json(value) for key, value in entry.items()}
    if isinstance(entry, list | tuple):
        return [strict_json(value) for value in entry]
    if isinstance(entry, float):
        return entry if math.isfinite(entry) else str(entry)
    return entry if entry is None or isinstance(entry, int) else str(entry)


def describe(result: Result) -> dict[str, Any]:
    """The entries from which `rebuild` makes a result's shared fields, but for the rows' columns."""
    return {
        "model": result.parametrisation.to_json(result.values),
        "error_model": asdict(result.error_model),
        "data": {name: getattr(result.data, name) for name in ("surveys", "cosmology", "skipped", "notes")},
    }


def rebuild(saved: Mapping[str, Any], columns: Mapping[str, Any], halos: HaloModel | None) -> dict[str, Any]:
    """A result's parametrisation, data and error model. `halos` are for version 1, which holds none."""
    model, data = saved["model"], saved["data"]
    if halos is not None:
        model = model | {"halos": encode(halos), "coverage": model["reach"] | {"class": "Coverage"}}
    typed: dict[str, Any] = {name: np.array(c, _COLUMN_TYPES.get(name, float)) for name, c in columns.items()}
    if len({len(column) for column in typed.values()}) != 1:
        raise ValueError("its columns differ in length")
    typed |= {name: tuple(data.get(name, ())) for name in ("skipped", "notes")}
    return {
        "parametrisation": Parametrisation.from_json(model),
        "data": Measurements(**typed, surveys=data["surveys"], cosmology=data["cosmology"]),
        "error_model": ErrorModel(**{name: float(width) for name, width in saved["error_model"].items()}),
    }


def check_version(path: Path, found: object, latest: int, what: str, remedy: str) -> None:
    if not (isinstance(found, Real) and found in range(1, latest + 1)):
        shown = found if isinstance(found, Real) else repr(found)
        raise InputError(
            f"{path} is in version {shown} of the {what} format, and this diffgal reads up to {latest}; "
            f"upgrade diffgal, or {remedy}"
        )


def unused_path(path: str | Path) -> Path:
    """Where a failed run may write: this path if it is free, and otherwise one beside it."""
    path = output_path(path)
    marks = itertools.chain(["", ".unconverged"], (f".unconverged-{n}" for n in itertools.count(2)))
    return next(spare for mark in marks if not (spare := path.with_stem(path.stem + mark)).exists())


@contextmanager
def refusing_damage(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever goes wrong in rebuilding a result into one line."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or was edited ({type(error).__name__}: {error}); {remedy}"
        ) from None
