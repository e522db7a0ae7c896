"""Stream 2e8 points to each format, in the current folder, against writing as many bytes to a plain file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import finish, report

POINTS = 2 * 10**8
BYTES = 26 * POINTS


def plain_write(path):
    block, start = os.urandom(1 << 25), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(BYTES // len(block)):
            file.write(block)
        os.fsync(file.fileno())
    return time.perf_counter() - start


def stream(path):
    """Seconds, and peak memory in GiB."""
    start = time.perf_counter()
    options = ["--log-mstar", f"8.5:11.7:{POINTS // 100}", "--z", "0:10:100", "-o", path]
    _, status, usage = os.wait4(
        subprocess.Popen([sys.executable, "-m", "diffgal", "tracks", *options]).pid, 0
    )
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


with tempfile.TemporaryDirectory(dir=".") as folder:
    floor = plain_write(Path(folder, "plain"))
for name in ("grid.zarr", "grid.nc"):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        seconds, memory = stream(Path(folder, name))
    detail = f"{seconds:.1f} s in all, against {floor:.1f} s for a plain file"
    report(f"2e8 points to {name}, peak GiB", memory, at_most=2, detail=detail)
finish()
