"""What JAX is told under each scheduler. The tests of grids and of infer start real processes."""

import importlib.util
import os

import jax
import pytest

import diffgal as dg


@pytest.fixture
def joined(monkeypatch):
    def join(**environment):
        told = {}
        monkeypatch.setattr(os, "environ", environment)
        monkeypatch.setattr(jax.distributed, "initialize", lambda *who, **how: told.update(how, who=who))
        dg.join_cluster()
        return told

    return join


@pytest.mark.parametrize(
    ("rank", "tasks", "visible", "more", "expected"),
    [
        (0, "1(x4)", "0,1,2,3", {}, [0, 1, 2, 3]),
        (1, "2(x2)", "0,1,2,3", {}, [1, 3]),
        (3, "4,3", "4,5,6,7", {}, [3]),
        (3, "4", "3", {}, [0]),
        (1, "2", "2,3", {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        (1, "2", "0,1", {"JAX_LOCAL_DEVICE_IDS": "0"}, None),
        (1, "2", "", {}, None),
    ],
)
def test_a_slurm_task_gets_its_share_of_the_gpus(joined, rank, tasks, visible, more, expected):
    slurm = {"SLURM_LOCALID": str(rank), "SLURM_STEP_TASKS_PER_NODE": tasks, "CUDA_VISIBLE_DEVICES": visible}
    assert joined(**slurm, **more)["local_device_ids"] == expected


def test_open_mpi_5_is_joined_through_mpi4py_or_an_address(joined, monkeypatch):
    mpi = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "2"}
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(dg.InputError, match="needs mpi4py"):
        joined(**mpi)
    assert joined(**mpi, JAX_COORDINATOR_ADDRESS="127.0.0.1:1")["who"] == ("127.0.0.1:1", 4, 2)
    assert joined(**mpi, OMPI_MCA_orte_hnp_uri="version 4")["cluster_detection_method"] is None
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    assert joined(**mpi)["cluster_detection_method"] == "mpi4py"
