"""A posterior as a versioned netCDF file, in ArviZ's layout."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from diffgal import __version__
from diffgal.errors import InputError
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.result_files import (
    check_version,
    refusing_damage,
    stored_error_model,
    stored_measurements,
    strict_json,
)
from diffgal.inference.sampling.posterior import Posterior
from diffgal.inference.sampling.report import Report
from diffgal.io.formats.atomic import atomic_path, check_output, input_path
from diffgal.io.formats.netcdf import GRID_FORMAT, POSTERIOR_FORMAT, netcdf_format, text_attribute
from diffgal.io.formats.suffixes import POSTERIOR_SUFFIXES

_VERSION = 1
_DRAWS = ("chain", "draw")

_Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Arrays by name, each after the names of its axes."""


def save_posterior(posterior: Posterior, path: str | Path) -> None:
    """Write a posterior whole, or leave the path as it was."""
    check_output(Path(path), POSTERIOR_SUFFIXES)
    data = posterior.data
    groups: dict[str, _Variables] = {
        "posterior": {name: (_DRAWS, draws) for name, draws in posterior.samples.items()},
        "sample_stats": {name: (_DRAWS, draws) for name, draws in posterior.sample_stats.items()},
        "log_likelihood": {
            name: ((*_DRAWS, f"{name}_row"), rows) for name, rows in posterior.log_likelihood.items()
        },
        "observed_data": {name: (("gsmf_row",), column) for name, column in data.columns.items()},
        "constant_data": {"predicted": (("gsmf_row",), posterior.predicted)},
    }
    described = {
        "model": posterior.parametrisation.to_json(),
        "report": posterior.report.to_json(),
        "settings": posterior.settings,
        "error_model": asdict(posterior.error_model),
        "data": {"surveys": data.surveys, "cosmology": data.cosmology},
        "terms": posterior.term_data,
    }
    # ArviZ 0.x shows only the groups' attributes, so the mark of convergence is on the draws too.
    marks = {"converged": int(posterior.converged), "problems": "; ".join(posterior.report.problems)}
    # Built in memory, since HDF5 crashes the process if the disk fills under it.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs.update({"format": POSTERIOR_FORMAT, "version": _VERSION, "kind": "intrinsic", **marks})
        file.attrs.update({key: json.dumps(strict_json(entry)) for key, entry in described.items()})
        for name, variables in groups.items():
            _write_group(file.create_group(name), variables)
        file["posterior"].attrs.update(
            {"inference_library": "diffgal", "inference_library_version": __version__, **marks}
        )
    with atomic_path(Path(path)) as scratch:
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


def load_posterior(path: str | Path) -> Posterior:
    """Read what `diffgal infer` or `Posterior.save` wrote. Check `converged`: it is read either way."""
    path = input_path(path)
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
                return _rebuild(file)


def _read_group(group: h5py.Group) -> dict[str, np.ndarray]:
    def read(variable: h5py.Dataset) -> np.ndarray:
        if h5py.check_string_dtype(variable.dtype):
            return variable.asstr()[()].astype(str)
        return variable[()].astype(bool) if text_attribute(variable, "dtype") == "bool" else variable[()]

    return {name: read(variable) for name, variable in group.items() if not variable.is_scale}


def _rebuild(file: h5py.File) -> Posterior:
    def described(key: str) -> Any:
        return json.loads(text_attribute(file, key))

    parametrisation, samples = Parametrisation.from_json(described("model")), _read_group(file["posterior"])
    posterior = Posterior(
        parametrisation,
        {name: samples[name] for name in parametrisation.space.names},
        _read_group(file["sample_stats"]),
        _read_group(file["log_likelihood"]),
        stored_measurements(_read_group(file["observed_data"]), described("data")),
        file["constant_data/predicted"][()],
        stored_error_model(described("error_model")),
        {name: _arrays(arrays) for name, arrays in described("terms").items()},
        described("settings"),
        Report.from_json(described("report")),
    )
    shape = (posterior.report.chains, posterior.report.draws)
    if not all(draws.shape == shape and np.isfinite(draws).all() for draws in posterior.samples.values()):
        raise ValueError("its draws are not those of its report")
    posterior.gsmf  # noqa: B018 - so that a broken form fails here, and not at first use
    return posterior


def _arrays(saved: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(array, float) for name, array in saved.items()}
