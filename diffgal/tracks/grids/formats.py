"""A grid's layout in Zarr and in netCDF, both as xarray reads them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from diffgal.io.formats.atomic import flush_to_disk
from diffgal.io.formats.netcdf import GRID_FORMAT

if TYPE_CHECKING:
    import xarray

_VERSION = 1
# How much of a netCDF file is read and written back at a time, where a block holds only part of each row.
_PATCH_BYTES = 1 << 16

_AXIS_LABELS = {"mass": ("dex(solMass)", "stellar mass at z0"), "z": ("", "redshift")}

Region = tuple[slice, ...]
# Puts one block's variables on the disk.
Write = Callable[[Region, Mapping[str, np.ndarray]], None]


@dataclass(frozen=True)
class Schema:
    """A grid without its values.

    Attributes:
        block: The shape that is written at a time.
        dtypes, labels: Each variable's type, and its unit and description.
    """

    axes: Mapping[str, np.ndarray]
    block: tuple[int, ...]
    dtypes: Mapping[str, np.dtype]
    labels: Mapping[str, tuple[str, str]]
    settings: Mapping[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def block_count(self) -> int:
        return math.prod(-(-length // size) for length, size in zip(self.shape, self.block, strict=True))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * sum(dtype.itemsize for dtype in self.dtypes.values())

    @property
    def header(self) -> dict[str, Any]:
        """The whole grid's attributes."""
        return {"format": GRID_FORMAT, "format_version": _VERSION, **self.settings}

    def attributes(self, name: str) -> dict[str, str]:
        """A variable's or an axis's."""
        unit, description = {**self.labels, **_AXIS_LABELS}.get(name, ("", name))
        return {"long_name": description} | ({"units": unit} if unit else {})

    def dataset(self, arrays: Mapping[str, np.ndarray]) -> "xarray.Dataset":
        """These variables, with their axes and the settings."""
        import xarray

        return xarray.Dataset(
            {name: (tuple(self.axes), values, self.attributes(name)) for name, values in arrays.items()},
            {name: (name, values, self.attributes(name)) for name, values in self.axes.items()},
            self.header,
        )


def create_zarr(path: Path, schema: Schema) -> None:
    """An empty store with a chunk for each block, so that processes never share a file."""
    import zarr

    # Version 2 is the one in which consolidated metadata are standard.
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=schema.header)
    # Compression would take longer than the tracks do, and save little of a float.
    plain: dict[str, Any] = {"compressors": None, "fill_value": None}
    for name, values in schema.axes.items():
        labels: dict[str, Any] = schema.attributes(name) | {"_ARRAY_DIMENSIONS": [name]}
        group.create_array(name, shape=values.shape, dtype=values.dtype, attributes=labels, **plain)
        group[name].with_config({"write_empty_chunks": True})[:] = values  # type: ignore[union-attr]
    for name, dtype in schema.dtypes.items():
        labels = schema.attributes(name) | {"_ARRAY_DIMENSIONS": list(schema.axes)}
        group.create_array(
            name, shape=schema.shape, chunks=schema.block, dtype=dtype, attributes=labels, **plain
        )
    zarr.consolidate_metadata(path)
    for file in path.rglob("*"):
        if file.is_file():
            flush_to_disk(file)


@contextmanager
def zarr_writer(path: Path, schema: Schema) -> Iterator[Write]:
    import zarr

    with zarr.config.set({"array.write_empty_chunks": True}):
        arrays = {name: zarr.open_array(path / name, mode="r+", zarr_format=2) for name in schema.dtypes}

    def write(region: Region, block: Mapping[str, np.ndarray]) -> None:
        chunk = tuple(cut.start // size for cut, size in zip(region, schema.block, strict=True))
        for name, values in block.items():
            arrays[name][region] = values
            flush_to_disk(path / name / arrays[name].metadata.encode_chunk_key(chunk))

    yield write


def create_netcdf(path: Path, schema: Schema) -> None:
    """An empty file in which every array already has its place, so that a kill can't damage its structure."""
    import h5netcdf

    with h5netcdf.File(path, "w") as file:
        file.attrs.update(schema.header)
        file.dimensions = dict(zip(schema.axes, schema.shape, strict=True))
        for name, values in schema.axes.items():
            file.create_variable(name, (name,), data=values).attrs.update(schema.attributes(name))
        for name, dtype in schema.dtypes.items():
            flag = dtype.kind == "b"
            variable = file.create_variable(name, tuple(schema.axes), np.int8 if flag else dtype)
            variable.attrs.update(schema.attributes(name) | ({"dtype": "bool"} if flag else {}))
            variable[tuple(length - 1 for length in schema.shape)] = 0
    flush_to_disk(path)


@contextmanager
def netcdf_writer(path: Path, schema: Schema) -> Iterator[Write]:
    """Fills the arrays' bytes directly. On a full disk HDF5 drops small writes without raising."""
    import h5py

    with h5py.File(path, "r") as layout:
        starts = {name: layout[name].id.get_offset() for name in schema.dtypes}
    with path.open("rb+") as file:

        def write(region: Region, block: Mapping[str, np.ndarray]) -> None:
            for name, values in block.items():
                _write_region(file, starts[name], schema.shape, region, values)
            file.flush()
            flush_to_disk(path)

        yield write


def _write_region(
    file: IO[bytes], start: int, shape: tuple[int, ...], region: Region, values: np.ndarray
) -> None:
    """Put values in their region of the C-ordered array that starts at this byte."""
    corner, pitch = [cut.start for cut in region], shape[-1] * values.itemsize
    partial = values.shape[-1] < shape[-1]
    step = max(_PATCH_BYTES // pitch, 1) if partial else values.shape[-2]
    for *leading, row in itertools.product(*map(range, values.shape[:-2]), range(0, values.shape[-2], step)):
        rows = values[tuple(leading)][row : row + step]
        position = start + values.itemsize * int(
            np.ravel_multi_index(np.add(corner, (*leading, row, 0)), shape)
        )
        span = (len(rows) - 1) * shape[-1] + rows.shape[1]
        if span > rows.size:
            # Other blocks lie between these rows, and are written back as they were.
            file.seek(position)
            patch = np.frombuffer(bytearray(file.read(span * values.itemsize)), values.dtype)
            np.ndarray(rows.shape, values.dtype, patch, strides=(pitch, values.itemsize))[:] = rows
            rows = patch
        file.seek(position)
        file.write(np.ascontiguousarray(rows).data)
