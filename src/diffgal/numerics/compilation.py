"""How public functions are compiled: once for all parameter values, and once for many catalogue lengths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import numpy as np

from diffgal.numerics.arrays import as_float, fresh
from diffgal.numerics.blocks import BLOCK_POINTS, ON_ONE_CORE, Program, call_in_blocks
from diffgal.numerics.sharded import call_sharded, is_explicitly_sharded

F = TypeVar("F", bound=Callable[..., Any])

_Static = tuple[Any, tuple[Any, ...]]
_TRACED_TYPES = (jax.Array, np.ndarray, np.generic, float)


def _split(arguments: Any) -> tuple[_Static, list[Any]]:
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


def _join(static: _Static, traced: list[Any]) -> Any:
    structure, fixed = static
    return structure.unflatten(f if t is None else t for f, t in zip(fixed, traced, strict=True))


def compiled(function: F) -> F:
    """`jax.jit`, for arguments that may include a user's own modules."""

    def run(static: _Static, traced: list[Any]) -> Any:
        args, kwargs = _join(static, traced)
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

    def run(static: _Static, traced: list[Any], arrays: list[Any]) -> Any:
        given = iter(arrays)
        values = [next(given) if module is None else module for module in _join(static, traced)]
        sharded = any(map(is_explicitly_sharded, arrays))
        return call_sharded(function, values) if sharded else function(*values)

    run.__name__ = function.__name__
    programs = [jax.jit(run, static_argnums=0, compiler_options=options) for options in (None, ON_ONE_CORE)]
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        # Taken apart once, and not again for each block.
        modules = _split([arg if isinstance(arg, eqx.Module) else None for arg in args])
        arrays = [as_float(arg) for arg in args if not isinstance(arg, eqx.Module)]
        arrays = [fresh(array) if type(array) is np.ndarray else array for array in arrays]
        return call_in_blocks(Program(programs[0], programs[1], modules), arrays, block_points)

    return cast(F, call)
