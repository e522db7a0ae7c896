"""A block of NUTS transitions, on NumPyro's tree builder, for every chain at once."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from diffgal.devices import local_mesh
from diffgal.inference.likelihood.likelihood import Model
from diffgal.inference.sampling.geometry import Geometry
from diffgal.numerics.cores import usable_cores

BLOCK = 50
MAX_TREE_DEPTH = 8


def _chain_block(
    model: Model, geometry: Geometry, settings: dict[str, jax.Array], point: jax.Array, seed: jax.Array
) -> dict[str, jax.Array]:
    def potential(point: jax.Array) -> jax.Array:
        position = geometry.position(point)
        widening = jnp.sum(position**2 * (settings["prior_widths"] ** -2 - 1)) / 2
        return model.cost(position) + widening

    _, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
    metric = jnp.ones_like(point)

    def transition(carry: tuple[Any, ...], inputs: tuple[jax.Array, ...]) -> tuple[tuple[Any, ...], dict]:
        (point, energy, gradient, log_step), (key, momentum, priming) = carry, inputs
        step = jnp.where(priming, 0.0, jnp.exp(log_step))
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            IntegratorState(point, momentum, energy, gradient),
            metric,
            step,
            key,
            max_tree_depth=(jnp.where(priming, 1, MAX_TREE_DEPTH), MAX_TREE_DEPTH),
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        log_step += jnp.where(priming, 0.0, settings["gain"] * (acceptance - settings["target_accept"]))
        record = {
            "point": tree.z_proposal,
            "gradient": tree.z_proposal_grad,
            "potential": tree.z_proposal_pe,
            "energy": tree.z_proposal_energy,
            "diverging": tree.diverging,
            "acceptance_rate": acceptance,
            "n_steps": tree.num_proposals,
            "tree_depth": tree.depth,
            "step_size": step,
        }
        return (tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad, log_step), record

    # The first transition is a step of length zero from a huge energy. It is always taken, and so finds the
    # true energy and gradient without a second copy of the model to compile.
    tree_key, momentum_key = jax.random.split(jax.random.key(seed))
    inputs = (
        jax.random.split(tree_key, BLOCK + 1),
        jax.random.normal(momentum_key, (BLOCK + 1, len(point))),
        np.arange(BLOCK + 1) == 0,
    )
    _, records = jax.lax.scan(transition, (point, 1e30, jnp.zeros_like(point), settings["log_step"]), inputs)
    return {name: column[1:] for name, column in records.items()}


_one_chain = jax.jit(_chain_block)


@partial(jax.jit, static_argnums=0)
def _sharded_chains(mesh: Mesh, shared: tuple[Any, ...], points: np.ndarray, seeds: np.ndarray) -> dict:
    """Each device's share as one vectorised program, which waits for no other device's trees."""

    def on_one_device(shared: tuple[Model, Geometry, dict], points: Any, seeds: Any) -> dict:
        return jax.vmap(partial(_chain_block, *shared))(points, seeds)

    split = PartitionSpec("chain")
    specs = (PartitionSpec(), split, split)
    # NumPyro's loops start from constants, which the check takes for a change of type.
    sharded = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return sharded(shared, points, seeds)


def _threaded_chains(shared: tuple[Any, ...], points: np.ndarray, seeds: np.ndarray) -> dict:
    program = _one_chain.lower(*shared, points[0], seeds[0]).compile()  # Once, and not by every thread.

    def run(chain: tuple[np.ndarray, np.ndarray]) -> dict[str, np.ndarray]:
        with jax.enable_x64():  # The setting belongs to a thread.
            return jax.device_get(program(*shared, *chain))

    with ThreadPoolExecutor(usable_cores()) as pool:
        return jax.tree.map(lambda *chains: np.stack(chains), *pool.map(run, zip(points, seeds, strict=True)))


def run_block(
    model: Model,
    geometry: Geometry,
    settings: dict[str, Any],
    points: np.ndarray,
    seeds: np.ndarray,
    vectorised: bool,
) -> dict[str, np.ndarray]:
    """Move every chain from its point, and return records of shape (chains, BLOCK, ...) to every process.

    Chains are dealt out evenly over the processes. Each shards its share over its devices if `vectorised`,
    and otherwise runs one program on threads, whose draws are the same to the last bit wherever it runs.
    """
    devices = jax.local_device_count() if vectorised else 1
    share = math.ceil(len(points) / (devices * jax.process_count())) * devices
    mine = (jax.process_index() * share + np.arange(share)) % len(points)
    shared = (model, geometry, {name: np.asarray(value, float) for name, value in settings.items()})
    run = partial(_sharded_chains, local_mesh("chain")) if vectorised else _threaded_chains
    with jax.enable_x64():
        records = jax.device_get(run(shared, points[mine], seeds[mine]))
        records = multihost_utils.process_allgather(records, tiled=True)
    return {name: column[: len(points)] for name, column in records.items()}
