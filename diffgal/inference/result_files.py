"""What the files of fits and of posteriors share: strict JSON, measurements, and refusals in words."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.inference.likelihood.noise import ErrorModel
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


def stored_measurements(columns: Mapping[str, Any], described: Mapping[str, Any]) -> Measurements:
    """Rows from their stored columns, and from the `surveys` and `cosmology` of `described`."""
    typed: dict[str, Any] = {name: np.array(c, _COLUMN_TYPES.get(name, float)) for name, c in columns.items()}
    if len({len(column) for column in typed.values()}) != 1:
        raise ValueError("its columns differ in length")
    return Measurements(**typed, surveys=described["surveys"], cosmology=described["cosmology"])


def stored_error_model(saved: Mapping[str, Any]) -> ErrorModel:
    return ErrorModel(**{name: float(width) for name, width in saved.items()})


def check_version(path: Path, found: object, known: int, what: str, remedy: str) -> None:
    if not (isinstance(found, Real) and found == known):
        shown = found if isinstance(found, Real) else repr(found)
        raise InputError(
            f"{path} is in version {shown} of the {what} format, and this diffgal reads version {known}; "
            f"upgrade diffgal, or {remedy}"
        )


@contextmanager
def refusing_damage(path: Path, remedy: str) -> Iterator[None]:
    """Turn whatever goes wrong in rebuilding a result into one line."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or was edited ({type(error).__name__}: {error}); {remedy}"
        ) from None
