"""The hidden folder, beside an output, in which it is written. Its lock keeps two runs apart."""

import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from diffgal.errors import InputError


def _lock(file: IO[bytes]) -> bool:
    """Take a lock that ends with this process, however it ends. False if another holds it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _clear_abandoned(parent: Path, mark: str) -> None:
    """Only this machine's folders: some shared file systems don't show one machine's locks to another."""
    for marker in parent.glob(f".diffgal-*/{mark}"):
        with suppress(OSError), marker.with_name("lock").open("rb+") as lock:
            if _lock(lock):
                shutil.rmtree(marker.parent)


@contextmanager
def scratch_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that no other run writing `target` has, and clear what killed runs left."""
    folder = target.with_name(f".diffgal-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}")
    mark = f"on-{platform.node()}"
    _clear_abandoned(target.parent, mark)
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("ab") as lock:
        with suppress(OSError):  # Some parallel file systems are mounted without locks.
            if not _lock(lock):
                raise InputError(f"another run is writing {target}; wait for it, or choose another name")
            (folder / mark).touch()
        try:
            shutil.rmtree(folder / "files", ignore_errors=True)
            (folder / "files").mkdir()
            yield folder / "files"
        finally:
            # NFS and Windows keep an open file, and so its folder, until it is closed.
            shutil.rmtree(folder / "files", ignore_errors=True)
            lock.close()
            shutil.rmtree(folder, ignore_errors=True)
