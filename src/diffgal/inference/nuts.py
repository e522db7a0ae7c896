"""A block of NUTS transitions, on NumPyro's tree builder, for every chain at once."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from diffgal.inference.geometry import Geometry
from diffgal.inference.model import Model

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
_all_chains = jax.jit(jax.vmap(_chain_block, in_axes=(None, None, None, 0, 0)))

Stepper = Callable[[Geometry, dict[str, Any], np.ndarray, np.ndarray], dict[str, np.ndarray]]
"""From a geometry, settings, and each chain's point and seed, to records of shape (chains, BLOCK, ...)."""


def stepper(model: Model, vectorised: bool) -> Stepper:
    """Chains as one vectorised program, or each on its own thread, which JAX runs without Python's lock."""
    with jax.enable_x64():
        model = jax.device_put(model)
    program: list[Any] = []

    def step(geometry: Geometry, settings: dict[str, Any], points: np.ndarray, seeds: np.ndarray) -> dict:
        with jax.enable_x64():
            shared = (
                model,
                *jax.device_put((geometry, {k: np.asarray(v, float) for k, v in settings.items()})),
            )
            if vectorised:
                return jax.device_get(_all_chains(*shared, points, seeds))
            if not program:  # Compiled here once, and not by every thread.
                program.append(_one_chain.lower(*shared, points[0], seeds[0]).compile())

        def run(point: np.ndarray, seed: np.ndarray) -> dict[str, np.ndarray]:
            with jax.enable_x64():  # The setting belongs to a thread.
                return jax.device_get(program[0](*shared, point, seed))

        with ThreadPoolExecutor(min(len(points), os.cpu_count() or 1)) as pool:
            chains = list(pool.map(run, points, seeds))
        return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}

    return step
