"""A grid on disk. It is built in the folder `NAME.partial`, and takes its name only when it is whole."""

import errno
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from diffgal.errors import InputError
from diffgal.io.formats.atomic import atomic_path, check_output, output_path
from diffgal.io.formats.netcdf import GRID_FORMAT, POSTERIOR_FORMAT, netcdf_format
from diffgal.io.formats.scratch import scratch_folder
from diffgal.io.formats.suffixes import GRID_SUFFIXES
from diffgal.tracks.grids.formats import (
    Region,
    Schema,
    create_netcdf,
    create_zarr,
    netcdf_writer,
    zarr_writer,
)
from diffgal.tracks.grids.job import Job, source_digest

_HEADER_BYTES = 1 << 16


def size_in_words(size: float) -> str:
    """A number of bytes, such as "5.2 GB"."""
    power = min(int(math.log10(max(size, 1)) // 3), 5)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def check_disk(path: Path, points: int) -> None:
    """Refuse, before its axes are made, a grid whose masses alone would fill the whole disk."""
    folder = output_path(path).resolve().parent
    if folder.is_dir() and 8 * points > (whole := shutil.disk_usage(folder).total):
        raise InputError(
            f"{path} needs over {size_in_words(8 * points)} for {points:.3g} points, and its whole disk "
            f"holds {size_in_words(whole)}; ask for fewer points"
        )


class GridStore:
    """One job's output. Its folder holds the data, the job's record, and a mark for each block done."""

    def __init__(self, path: Path, schema: Schema, fingerprint: str) -> None:
        path = output_path(path)
        self._path, self._target, self._schema = path, path.resolve(), schema
        self._zarr = path.suffix.lower() == ".zarr"
        self._folder = self._target.with_name(f"{self._target.name}.partial")
        self._data, self._marks, self._job = (self._folder / name for name in ("data", "done", "job"))
        self._wanted = Job(fingerprint, schema.settings, source_digest())

    @property
    def _begun(self) -> bool:
        return self._job.is_file() and self._data.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs off this grid. A distributed job is one run, whose first process holds the lock."""
        self._check_target()
        with ExitStack() as stack:
            held = False
            try:
                if jax.process_index() == 0:
                    stack.enter_context(scratch_folder(self._target))
                held = True
            finally:
                # The others must hear of a refusal, or they would wait for the first process.
                held = bool(broadcast_one_to_all(np.array(held))) if jax.process_count() > 1 else held
            if not held:
                raise InputError(f"another run is writing {self._path}; wait for it, or choose another name")
            yield

    def check(self, processes: int) -> set[int]:
        """Refuse what can't be written. Returns the numbers of the blocks that an earlier run finished."""
        if processes > 1 and not self._zarr:
            raise InputError("several processes can't share one .nc file; write .zarr")
        done = self._finished_blocks()
        needed = self._schema.bytes - len(done) * self._schema.bytes // self._schema.block_count
        free = shutil.disk_usage(self._target.parent).free
        if needed > free:
            raise InputError(
                f"{self._path} needs {size_in_words(needed)} for {math.prod(self._schema.shape):.3g} points, "
                f"and its disk has {size_in_words(free)} free; ask for fewer points, or make room"
            )
        if not self._zarr:
            self._check_file_size()
        return done

    def _check_file_size(self) -> None:
        """A file system or `ulimit` may cap one file's size, and HDF5 crashes on meeting that."""
        size = self._schema.bytes + sum(axis.nbytes for axis in self._schema.axes.values()) + _HEADER_BYTES
        with tempfile.TemporaryFile(dir=self._target.parent) as probe:
            try:
                probe.truncate(size)
            except OSError as error:
                raise InputError(
                    f"{self._path} needs one file of {size_in_words(size)}, which its disk refuses "
                    f"({error.strerror}); write .zarr, or choose another disk"
                ) from None

    def _check_target(self) -> None:
        name, header = repr(str(self._path)), self._target / ".zattrs"
        if not (self._zarr and self._target.exists()):
            check_output(self._path, GRID_SUFFIXES)
        elif not (header.is_file() and GRID_FORMAT in header.read_text()):
            raise InputError(f"{name} exists and is no diffgal grid; move it, or choose another name")
        if not self._zarr and netcdf_format(self._target) == POSTERIOR_FORMAT:
            raise InputError(f"{name} is a posterior, whose draws would be lost; choose another name")

    def _finished_blocks(self) -> set[int]:
        folder = f"{self._path}.partial"
        foreign = InputError(
            f"{folder} is no unfinished grid, or is damaged; move it, or choose another name"
        )
        if self._folder.exists() and not self._marks.is_dir() and any(self._folder.iterdir()):
            raise foreign
        if not self._begun:
            return set()
        # A file manager may have left files of its own among the marks.
        done = {int(mark.name) for mark in self._marks.iterdir() if mark.name.isdecimal()}
        try:
            conflict = Job.from_text(self._job.read_text()).conflict(self._wanted)
        except (ValueError, TypeError, KeyError):
            raise foreign from None
        if conflict:
            raise InputError(
                f"{folder} holds another unfinished run, {conflict}, or delete the folder, with its "
                f"{len(done)} finished block(s), to start afresh"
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
        with atomic_path(self._job, at_once=True) as scratch:
            scratch.write_text(self._wanted.to_text())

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
