"""Write a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from diffgal.errors import InputError


def check_output(path: Path, suffixes: Iterable[str]) -> None:
    """Refuse, before any work is done, a path that can't be written in one of these formats."""
    known = list(suffixes)
    if path.suffix.lower() not in known:
        raise InputError(f"can't tell the format of {str(path)!r}; end its name in one of {', '.join(known)}")
    if not path.parent.is_dir():
        raise InputError(
            f"can't write {str(path)!r}: there is no folder {str(path.parent)!r}; create it first"
        )
    if path.is_dir():
        raise InputError(f"can't write {str(path)!r}: it is a folder; give a file's name")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"can't write {str(path)!r}: its folder is read-only; choose another")


def flush_to_disk(path: Path) -> None:
    """Return once the file would survive a crash of the machine."""
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block finishes."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".diffgal-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(target)
