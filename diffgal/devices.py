"""Several devices, and several processes started by SLURM, MPI or by hand."""

import os

import jax
from jax.sharding import AxisType, Mesh

from diffgal.errors import InputError


def join_cluster() -> None:
    """Connect to the job's other processes. It must come before any other use of JAX.

    JAX detects SLURM and Open MPI. Elsewhere, set JAX_COORDINATOR_ADDRESS (host:port), JAX_NUM_PROCESSES
    and JAX_PROCESS_ID. The coordinator listens on that address alone, not on every interface.
    """
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    try:
        count, index = (
            int(os.environ[name]) if name in os.environ else None
            for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
        )
        jax.distributed.initialize(
            address,
            count,
            index,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        )
    except ValueError as error:
        raise InputError(
            f"can't join a cluster ({error}); start under srun or mpirun, or set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID"
        ) from None


def local_mesh(axis: str) -> Mesh:
    """This process's devices in a row."""
    return Mesh(jax.local_devices(), (axis,), axis_types=(AxisType.Auto,))


def wait_for_all(name: str) -> None:
    """Return once every process has come here."""
    if jax.process_count() > 1:
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices(name)
