"""The program as a process: its start, its streams and its cache."""

import os
import signal
import subprocess
import sys
import tracemalloc
from unittest.mock import Mock

import pytest

from diffgal.io import cache

PROGRAM = [sys.executable, "-m", "diffgal"]


@pytest.fixture
def environment(tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return plain | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}


@pytest.mark.parametrize("module", ["numpy", "jaxlib", "typer", "pyarrow"])
def test_ctrl_c_stops_the_start_without_a_traceback(environment, module, request):
    # A background job ignores the signal, and so would its children.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with subprocess.Popen(
        [*PROGRAM, "table"],
        env=environment | {"PYTHONPROFILEIMPORTTIME": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stderr if f" {module}" in line)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out) == (130, "") and "Traceback" not in err


def test_greek_letters_are_spelt_out_where_the_stream_lacks_them(environment):
    narrow = environment | {"PYTHONIOENCODING": "cp1252"}
    shown = subprocess.run([*PROGRAM, "tension", "--help"], env=narrow, capture_output=True, check=True)
    assert b"LambdaCDM" in shown.stdout


def test_a_truncated_cache_entry_heals(environment, tmp_path):
    script = """
import jax
from diffgal.cli import app, table
table.command = lambda: print(jax.jit(lambda x: x + 1)(1))
app.main()
"""

    def run():
        done = subprocess.run([sys.executable, "-c", script, "table"], env=environment, capture_output=True)
        return done.stdout.strip(), done.stderr

    assert run() == (b"2", b"")
    [entry] = (tmp_path / "diffgal" / "jax").iterdir()
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    assert run() == (b"2", b"") and entry.stat().st_size > 0.9 * size


def test_the_cache_keeps_its_latest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_COMPILED_BYTES", 250)
    monkeypatch.setattr(cache, "jax", Mock(config=Mock(values={"jax_compilation_cache_dir": None})))
    (folder := tmp_path / "diffgal" / "jax").mkdir(parents=True)
    for name, used in {"a": 3, "b": 1, "c": 4, "d": 2}.items():
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, (used, 0))
    cache.keep_compiled_programs()
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("--z", "0:10:1e8"),
        ("--log-mstar", "9:11:1e8", "-o", "tracks.fits"),
        ("--log-mstar", "9:11:1e8", "--z", "0:10:1e8", "-o", "grid.zarr"),
    ],
)
def test_too_many_points_are_refused_before_any_is_made(cli, arguments):
    cli("tracks", "--help")
    tracemalloc.start()
    outcome = cli("tracks", *arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.status == 2 and outcome.err.count("\n") == 1 and peak < 2e7
