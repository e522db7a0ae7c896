"""Several devices, and several processes started by SLURM, MPI or by hand."""

import importlib.util
import os

import jax
from jax.sharding import AxisType, Mesh

from diffgal.errors import InputError


def join_cluster() -> None:
    """Connect to the job's other processes. It must come before any other use of JAX.

    It works under SLURM and Open MPI, whose version 5 needs mpi4py. Elsewhere, set JAX_COORDINATOR_ADDRESS
    (host:port), JAX_NUM_PROCESSES and JAX_PROCESS_ID. The coordinator listens on that address alone.
    """
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    # JAX knows Open MPI by a variable that version 5 no longer sets.
    new_mpi = "OMPI_COMM_WORLD_SIZE" in os.environ and "OMPI_MCA_orte_hnp_uri" not in os.environ
    try:
        count = _number("JAX_NUM_PROCESSES", "OMPI_COMM_WORLD_SIZE")
        index = _number("JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK")
        if new_mpi and not address and not importlib.util.find_spec("mpi4py"):
            raise ValueError("Open MPI 5 needs mpi4py installed")
        jax.distributed.initialize(
            address,
            count,
            index,
            local_device_ids=_own_gpus(),
            cluster_detection_method="mpi4py" if new_mpi and not address else None,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        )
    except ValueError as error:
        raise InputError(
            f"can't join a cluster ({error}); start under srun or mpirun, or set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID"
        ) from None


def _number(*names: str) -> int | None:
    """The first of these variables that is set."""
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def _own_gpus() -> list[int] | None:
    """This process's share of the GPUs that the scheduler shows it.

    JAX would take only the one of its rank on the node: too few for one task a node, and none at all for a
    later task that has been given a GPU of its own.
    """
    rank, visible = (
        _number("OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
        os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
    if rank is None or not visible or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    gpus = list(range(len(visible.split(","))))
    if "SLURM_GPUS_PER_TASK" in os.environ and "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return gpus
    # SLURM writes the nodes' numbers of tasks like "4(x2),3".
    tasks = _number("OMPI_COMM_WORLD_LOCAL_SIZE") or max(
        int(entry.partition("(")[0]) for entry in os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1").split(",")
    )
    return gpus[rank::tasks][: len(gpus) // tasks] or [rank % len(gpus)]


def local_mesh(axis: str) -> Mesh:
    """This process's devices in a row."""
    return Mesh(jax.local_devices(), (axis,), axis_types=(AxisType.Auto,))


def wait_for_all(name: str) -> None:
    """Return once every process has come here."""
    if jax.process_count() > 1:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices(name)
