"""What is on disk, and a disk that is full."""

import resource
from contextlib import contextmanager


def contents(path):
    """The bytes of a file, or of each file in a folder."""
    files = [path] if path.is_file() else path.rglob("*")
    return {file.relative_to(path): file.read_bytes() for file in files if file.is_file()}


@contextmanager
def files_capped_at(size):
    """The system itself then fails every write past this byte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
