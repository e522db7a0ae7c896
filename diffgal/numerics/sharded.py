"""Elementwise calls on arrays that are sharded over a mesh's explicit axes, as `jax.make_mesh` makes them."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import auto_axes


def is_explicitly_sharded(argument: Any) -> bool:
    """Whether an array's type carries a mesh, under which a table look-up would raise."""
    return isinstance(argument, jax.Array) and bool(jax.typeof(argument).sharding.mesh.explicit_axes)


def call_sharded(function: Callable[[Any], Any], arrays: Any) -> Any:
    """In `jit`: let XLA split the work, and shard each result as the sum of a tree's arrays would be."""
    return auto_axes(function, out_sharding=jax.typeof(sum(jax.tree.leaves(arrays))).sharding)(arrays)
