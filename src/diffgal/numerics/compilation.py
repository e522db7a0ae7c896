"""How public functions are compiled: once for all parameter values, and once for many catalogue lengths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import numpy as np

from diffgal.numerics.arrays import as_float, fresh
from diffgal.numerics.blocks import BLOCK_POINTS, call_in_blocks
from diffgal.numerics.sharded import call_sharded, is_explicitly_sharded

F = TypeVar("F", bound=Callable[..., Any])

_TRACED_TYPES = (jax.Array, np.ndarray, np.generic, float)


def _split(arguments: Any) -> tuple[tuple[Any, tuple[Any, ...]], list[Any]]:
    """Arrays and floats are traced; the structure, and any other leaf of a user's module, is static."""
    leaves, structure = jax.tree.flatten(arguments)
    traced = [
        fresh(leaf) if type(leaf) is np.ndarray else leaf if isinstance(leaf, _TRACED_TYPES) else None
        for leaf in leaves
    ]
    return (
        structure,
        tuple(leaf if t is None else None for leaf, t in zip(leaves, traced, strict=True)),
    ), traced


def compiled(function: F) -> F:
    """`jax.jit`, for arguments that may include a user's own modules."""

    def run(static: tuple[Any, tuple[Any, ...]], traced: list[Any]) -> Any:
        structure, fixed = static
        args, kwargs = structure.unflatten(f if t is None else t for f, t in zip(fixed, traced, strict=True))
        return function(*args, **kwargs)

    run.__name__ = function.__name__
    jitted = jax.jit(run, static_argnums=0)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return jitted(*_split((args, kwargs)))

    return cast(F, call)


def pointwise(function: F, block_points: int = BLOCK_POINTS) -> F:
    """Compile a function that treats each element of its broadcast array arguments alone.

    Arguments other than modules become float arrays. A catalogue of a new length seldom compiles anew.
    On a CPU, long calls run `block_points` at a time, and build any tables again for each block.
    """

    @compiled
    @functools.wraps(function)
    def jitted(*values: Any) -> Any:
        return (
            call_sharded(function, values) if any(map(is_explicitly_sharded, values)) else function(*values)
        )

    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        values = [arg if isinstance(arg, eqx.Module) else as_float(arg) for arg in args]
        return call_in_blocks(jitted, values, block_points)

    return cast(F, call)
