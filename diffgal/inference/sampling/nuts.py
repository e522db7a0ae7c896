"""A block of transitions of NumPyro's NUTS, for every chain at once."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec
from numpyro.infer import NUTS

from diffgal.devices import local_mesh
from diffgal.inference.fit.optimise import Minimiser, Point
from diffgal.inference.likelihood.likelihood import Likelihood, loss_and_prediction
from diffgal.inference.sampling.geometry import Geometry
from diffgal.numerics.cores import usable_cores

BLOCK = 50
MAX_TREE_DEPTH = 8


def _chain_block(
    likelihood: Likelihood,
    geometry: Geometry,
    tuning: dict[str, Any],
    chain: tuple[jax.Array, Point, jax.Array],
) -> dict[str, jax.Array]:
    """`chain` is its point, the loss and its gradient at that position, and its seed."""
    point, start, seed = chain
    # The geometry stands in for a mass matrix, and the step is tuned over all chains together.
    kernel = NUTS(
        potential_fn=lambda point: likelihood.loss(geometry.position(point)),
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=MAX_TREE_DEPTH,
    )
    # With these two given, the likelihood is compiled once here and not twice.
    (gradient,) = jax.vjp(geometry.position, point)[1](start.gradient)
    state = kernel.init(jax.random.key(seed), 0, point)._replace(potential_energy=start.loss, z_grad=gradient)

    def transition(carry: tuple[Any, jax.Array], _: None) -> tuple[tuple[Any, jax.Array], dict]:
        state, step = carry
        state = kernel.sample(state._replace(adapt_state=state.adapt_state._replace(step_size=step)), (), {})
        record = {
            "point": state.z,
            "gradient": state.z_grad,
            "potential": state.potential_energy,
            "energy": state.energy,
            "diverging": state.diverging,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "tree_depth": jnp.frexp(state.num_steps)[1],
            "step_size": step,
        }
        return (state, step * jnp.exp(tuning["gain"] * (state.accept_prob - tuning["target_accept"]))), record

    return jax.lax.scan(transition, (state, jnp.exp(tuning["log_step"])), length=BLOCK)[1]


_one_chain = jax.jit(_chain_block)


@partial(jax.jit, static_argnums=0)
def _sharded_chains(mesh: Mesh, shared: tuple[Any, ...], chains: Any) -> dict:
    """Each device's share as one vectorised program, which waits for no other device's trees."""

    def on_one_device(shared: tuple[Likelihood, Geometry, dict], chains: Any) -> dict:
        return jax.vmap(partial(_chain_block, *shared))(chains)

    split = PartitionSpec("chain")
    specs = (PartitionSpec(), split)
    # NumPyro's loops start from constants, which the check takes for a change of type.
    sharded = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return sharded(shared, chains)


def _stack(trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _threaded_chains(shared: tuple[Any, ...], chains: list[Any]) -> dict:
    program = _one_chain.lower(*shared, chains[0]).compile()  # Once, and not by every thread.

    def run(chain: Any) -> dict[str, np.ndarray]:
        with jax.enable_x64():  # The setting belongs to a thread.
            return jax.device_get(program(*shared, chain))

    with ThreadPoolExecutor(usable_cores()) as pool:
        return _stack(pool.map(run, chains))


def run_block(
    likelihood: Likelihood,
    geometry: Geometry,
    tuning: dict[str, Any],
    positions: np.ndarray,
    seeds: np.ndarray,
    vectorised: bool,
) -> dict[str, np.ndarray]:
    """Move every chain from its position, and return records of shape (chains, BLOCK, ...) to every process.

    Chains are dealt out evenly over the processes. Each shards its share over its devices if `vectorised`,
    and otherwise runs one program on threads, whose draws are the same to the last bit wherever it runs.
    """
    devices = jax.local_device_count() if vectorised else 1
    share = math.ceil(len(positions) / (devices * jax.process_count())) * devices
    mine = (jax.process_index() * share + np.arange(share)) % len(positions)
    points, at = geometry.point(positions), Minimiser(loss_and_prediction, likelihood).at
    chains = [(points[index], at(positions[index]), seeds[index]) for index in mine]
    shared = (likelihood, geometry, {name: np.asarray(value, float) for name, value in tuning.items()})
    with jax.enable_x64():
        if vectorised:
            records = jax.device_get(_sharded_chains(local_mesh("chain"), shared, _stack(chains)))
        else:
            records = _threaded_chains(shared, chains)
        records = multihost_utils.process_allgather(records, tiled=True)
    return {name: column[: len(positions)] for name, column in records.items()}
