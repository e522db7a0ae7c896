"""Grids from real processes: killed, on several devices, and in a cluster on loopback."""

import os
import socket
import subprocess
import sys
import time

import pytest
import xarray
from stores import contents

from diffgal.io.formats.scratch import scratch_folder

COMMAND = [
    sys.executable,
    "-m",
    "diffgal",
    "tracks",
    "--log-mstar",
    "9:11.5:1001",
    "--z",
    "0:10:8",
    "--block-points",
    "160",
]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    shared = os.environ | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "JAX_PLATFORMS": "cpu"}
    started = []

    def start(*arguments, command=COMMAND, **environment):
        started.append(
            subprocess.Popen(
                [*command, *arguments], env=shared | environment, stderr=subprocess.PIPE, text=True
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(process):
    messages = process.communicate(timeout=600)[1]
    assert process.returncode == 0, messages
    return messages


@pytest.fixture(scope="module")
def alone(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for name in ("grid.zarr", "grid.nc"):
        finish(start("-o", folder / name))
    return folder


@pytest.mark.parametrize("name", ["grid.zarr", "grid.nc"])
def test_a_killed_run_resumes_to_the_same_bytes(start, alone, tmp_path, name):
    process = start("-o", tmp_path / name)
    while process.poll() is None and len(list(tmp_path.glob("*.partial/done/*"))) < 2:
        time.sleep(0.001)
    process.kill()
    process.communicate()
    assert not (tmp_path / name).exists()
    assert "taking up" in finish(start("-o", tmp_path / name))
    assert contents(tmp_path / name) == contents(alone / name)


def test_several_devices_equal_one(start, alone, tmp_path):
    finish(start("-o", tmp_path / "grid.zarr", JAX_NUM_CPU_DEVICES="4"))
    xarray.testing.assert_allclose(
        *(xarray.open_zarr(folder / "grid.zarr") for folder in (tmp_path, alone)), atol=1e-12, rtol=0
    )


def start_two(start, path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    return [start("-o", path, "--distributed", JAX_PROCESS_ID=i, **cluster) for i in "01"]


def test_every_process_hears_that_another_run_has_the_grid(start, tmp_path):
    with scratch_folder(tmp_path / "grid.zarr"):
        for process in start_two(start, tmp_path / "grid.zarr"):
            assert "another run is writing" in process.communicate(timeout=120)[1]


def test_two_processes_equal_one(start, alone, tmp_path):
    for process in start_two(start, tmp_path / "grid.zarr"):
        finish(process)
    assert contents(tmp_path / "grid.zarr") == contents(alone / "grid.zarr")


SHARDED = """
import jax, numpy as np, diffgal as dg
from jax.sharding import NamedSharding, PartitionSpec

masses, z = np.linspace(9, 11.5, 16)[:, None], np.array([0.0, 2.0])
spread = jax.device_put(masses, NamedSharding(jax.make_mesh((2,), ("galaxies",)), PartitionSpec("galaxies")))
found = dg.track(spread, z).log_mstar
assert [shard.data.shape for shard in found.addressable_shards] == [(8, 2)] * 2
np.testing.assert_allclose(found, dg.track(masses, z).log_mstar, atol=1e-4)
"""


def test_track_takes_sharded_arrays(start):
    finish(start("-c", SHARDED, command=[sys.executable], JAX_NUM_CPU_DEVICES="2"))
