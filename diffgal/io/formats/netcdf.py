"""Grids and posteriors are both .nc files, which their attribute `format` tells apart."""

from pathlib import Path
from typing import Any

GRID_FORMAT, POSTERIOR_FORMAT = "diffgal-grid", "diffgal-posterior"


def text_attribute(holder: Any, name: str) -> str:
    """An attribute of an h5py file or variable; empty if it has none. The netCDF library writes bytes."""
    value = holder.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def netcdf_format(path: Path) -> str:
    """A file's `format`; empty if there is no such file, or it is not netCDF-4."""
    if not path.is_file():
        return ""
    import h5py

    # As a stream, it opens whatever lock another reader holds.
    with path.open("rb") as stream:
        try:
            with h5py.File(stream) as file:
                return text_attribute(file, "format")
        except (OSError, KeyError, RuntimeError):  # h5py raises each for a damaged file.
            return ""
