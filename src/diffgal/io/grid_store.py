"""A grid on disk. It is built in the folder `NAME.partial`, and takes its name only when it is whole."""

import errno
import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from diffgal.errors import InputError
from diffgal.io.atomic import atomic_path, check_output
from diffgal.io.grid_formats import (
    FORMAT,
    Region,
    Schema,
    create_netcdf,
    create_zarr,
    netcdf_writer,
    zarr_writer,
)
from diffgal.io.suffixes import GRID_SUFFIXES


def size_in_words(size: float) -> str:
    """A number of bytes, such as "5.2 GB"."""
    power = min(int(math.log10(max(size, 1)) // 3), 5)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


class GridStore:
    """One job's output. Its folder holds the data, the job's fingerprint, and a mark for each block done."""

    def __init__(self, path: Path, schema: Schema, fingerprint: str) -> None:
        self._path, self._target, self._schema = path, path.resolve(), schema
        self._zarr = path.suffix.lower() == ".zarr"
        self._folder = self._target.with_name(f"{self._target.name}.partial")
        self._data, self._marks, self._job = (self._folder / name for name in ("data", "done", "job"))
        self._fingerprint = json.dumps([fingerprint, schema.settings])

    @property
    def _begun(self) -> bool:
        return self._job.is_file() and self._data.exists()

    def check(self, processes: int) -> set[int]:
        """Refuse what can't be written. Returns the numbers of the blocks that an earlier run finished."""
        header = self._target / ".zattrs"
        if not (self._zarr and self._target.exists()):
            check_output(self._path, GRID_SUFFIXES)
        elif not (header.is_file() and FORMAT in header.read_text()):
            raise InputError(
                f"{str(self._path)!r} exists and is no diffgal grid; move it, or choose another name"
            )
        if processes > 1 and not self._zarr:
            raise InputError("several processes can't share one .nc file; write .zarr")
        foreign = self._folder.exists() and not self._marks.is_dir() and any(self._folder.iterdir())
        if foreign or (self._begun and self._job.read_text() != self._fingerprint):
            raise InputError(
                f"{self._path}.partial holds another unfinished run; repeat that run's command to finish it, "
                "or delete the folder"
            )
        done = {int(mark.name) for mark in self._marks.iterdir()} if self._begun else set()
        needed = self._schema.bytes - len(done) * self._schema.bytes // self._schema.block_count
        free = shutil.disk_usage(self._target.parent).free
        if needed > free:
            raise InputError(
                f"{self._path} needs {size_in_words(needed)} for {math.prod(self._schema.shape):.3g} points, "
                f"and its disk has {size_in_words(free)} free; ask for fewer points, or make room"
            )
        return done

    def create(self) -> None:
        """Lay the empty store out, unless an earlier run did."""
        if self._begun:
            return
        if self._folder.exists():
            shutil.rmtree(self._folder)
        self._marks.mkdir(parents=True)
        (create_zarr if self._zarr else create_netcdf)(self._data, self._schema)
        with atomic_path(self._job) as scratch:
            scratch.write_text(self._fingerprint)

    @contextmanager
    def writer(self) -> Iterator[Callable[[int, Region, Mapping[str, np.ndarray]], None]]:
        """Yield a function that stores a numbered block, and then marks it as done."""
        try:
            with (zarr_writer if self._zarr else netcdf_writer)(self._data, self._schema) as write:

                def keep(number: int, region: Region, block: Mapping[str, np.ndarray]) -> None:
                    write(region, block)
                    (self._marks / str(number)).touch()

                yield keep
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            reason = (
                f"no room left; the finished blocks are kept in {self._folder.name}, so make room and repeat"
            )
            raise OSError(error.errno, reason, str(self._path)) from None

    def finish(self) -> None:
        """Give the store its name, in place of any earlier grid."""
        if self._zarr:
            # What Zarr was writing when a run was killed.
            for leftover in self._data.glob("*/*.partial"):
                leftover.unlink()
            if self._target.exists():
                self._target.replace(self._folder / "replaced")
        self._data.replace(self._target)
        self._job.unlink()
        shutil.rmtree(self._folder)
