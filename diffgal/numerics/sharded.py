"""Elementwise calls on arrays that are sharded over a mesh's explicit axes, as `jax.make_mesh` makes them."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, auto_axes, use_abstract_mesh


def is_explicitly_sharded(argument: Any) -> bool:
    """Whether an array's type carries a mesh, under which a table look-up would raise."""
    return isinstance(argument, jax.Array) and bool(jax.typeof(argument).sharding.mesh.explicit_axes)


def call_sharded(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """In `jit`: let XLA split the work, and shard each full-size result as the arguments' sum would be."""
    arrays, rest = eqx.partition(list(arguments), eqx.is_array)

    def call(arrays: list[Any]) -> Any:
        return function(*eqx.combine(arrays, rest))

    whole = jax.typeof(sum(argument for argument in arrays if eqx.is_array(argument)))
    replicated = NamedSharding(whole.sharding.mesh, PartitionSpec())
    with use_abstract_mesh(AbstractMesh((), ())):
        results = jax.eval_shape(call, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays))
    shardings = jax.tree.map(lambda x: whole.sharding if x.shape == whole.shape else replicated, results)
    return auto_axes(call, out_sharding=shardings)(arrays)
