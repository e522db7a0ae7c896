"""The file of a posterior: versioned netCDF in ArviZ's layout, with JSON in its attributes."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from diffgal import __version__
from diffgal.errors import InputError
from diffgal.inference.result_files import check_version, refusing_damage, strict_json
from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.netcdf import GRID_FORMAT, POSTERIOR_FORMAT, netcdf_format, text_attribute
from diffgal.io.formats.suffixes import POSTERIOR_SUFFIXES

_VERSION = 2
_DESCRIBED = ("model", "error_model", "data", "report", "settings", "terms")
_GROUPS = ("posterior", "sample_stats", "log_likelihood", "observed_data", "constant_data")

_Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Arrays by name, each after the names of its axes."""


def write_file(
    path: Path, groups: Mapping[str, Any], described: Mapping[str, Any], problems: list[str]
) -> None:
    """Write the file whole, or leave the path as it was."""
    check_output(path, POSTERIOR_SUFFIXES)
    # ArviZ 0.x shows only the groups' attributes, so the mark of convergence is on the draws too.
    marks = {"converged": int(not problems), "problems": "; ".join(problems)}
    # Built in memory, since HDF5 crashes the process if the disk fills under it.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs.update({"format": POSTERIOR_FORMAT, "version": _VERSION, "kind": "intrinsic", **marks})
        file.attrs.update({key: json.dumps(strict_json(described[key])) for key in _DESCRIBED})
        for name in _GROUPS:
            _write_group(file.create_group(name), groups[name])
        file["posterior"].attrs.update(
            {"inference_library": "diffgal", "inference_library_version": __version__, **marks}
        )
    with atomic_path(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def _write_group(group: h5netcdf.Group, variables: _Variables) -> None:
    sizes = {
        axis: size for axes, array in variables.values() for axis, size in zip(axes, array.shape, strict=True)
    }
    group.dimensions = sizes
    coordinates: _Variables = {
        axis: ((axis,), np.arange(size, dtype=np.int32)) for axis, size in sizes.items()
    }
    for name, (axes, array) in (coordinates | variables).items():
        if array.dtype.kind == "U":
            group.create_variable(name, axes, h5py.string_dtype(), array.astype(object))
        elif array.dtype.kind == "b":  # netCDF has no booleans; this is xarray's spelling of them.
            group.create_variable(name, axes, data=array.astype(np.int8)).attrs["dtype"] = "bool"
        else:
            # With a checksum, since a damaged draw would look like any other.
            group.create_variable(name, axes, data=array, fletcher32=True)


def read_file(path: Path) -> tuple[int, dict[str, dict[str, np.ndarray]], dict[str, Any]]:
    """The file's version, the arrays of each group, and the attributes that hold JSON."""
    with path.open("rb") as stream:
        if (found := netcdf_format(path)) != POSTERIOR_FORMAT:
            cause = "but a grid of tracks" if found == GRID_FORMAT else "or is cut short"
            raise InputError(
                f"{path} is not a diffgal posterior, {cause}; make one with `diffgal infer -o FILE.nc`"
            )
        with h5py.File(stream) as file:
            with refusing_damage(path, "sample again"):
                version = np.ravel(file.attrs["version"])[0]
            check_version(path, version, _VERSION, "posterior", "sample again")
            with refusing_damage(path, "sample again"):
                described = {key: json.loads(text_attribute(file, key)) for key in _DESCRIBED}
                return int(version), {name: _read_group(file[name]) for name in _GROUPS}, described


def _read_group(group: h5py.Group) -> dict[str, np.ndarray]:
    def read(variable: h5py.Dataset) -> np.ndarray:
        if h5py.check_string_dtype(variable.dtype):
            return variable.asstr()[()].astype(str)
        return variable[()].astype(bool) if text_attribute(variable, "dtype") == "bool" else variable[()]

    return {name: read(variable) for name, variable in group.items() if not variable.is_scale}
