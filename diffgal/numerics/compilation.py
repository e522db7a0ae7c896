"""How public functions are compiled: once for all parameter values, and once for many catalogue lengths."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast, dataclass_transform

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.numerics.arrays import as_float, is_being_compiled, is_traced, new_view, on_host
from diffgal.numerics.batching import in_batches, standard_length
from diffgal.numerics.sharded import call_sharded, is_explicitly_sharded

F = TypeVar("F", bound=Callable[..., Any])

_Static = tuple[Any, tuple[Any, ...]]
_TRACED_TYPES = (jax.Array, np.ndarray, np.generic, float)

# On a CPU a long call runs in batches that fit in the cache, since fresh memory costs more than arithmetic.
_COLUMN_BATCH, _GRID_BATCH = 1 << 17, 1 << 19


@dataclass_transform(frozen_default=True, field_specifiers=(eqx.field,))
class Record:
    """A frozen dataclass and a pytree, for what a call makes and drops: a module is slow to build."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))


class PerPoint(Record):
    """Arrays that broadcast with the other array arguments of a `pointwise` function."""


def _split(arguments: Any) -> tuple[_Static, list[Any]]:
    """Arrays and floats are traced; the structure, and any other leaf of a user's module, is static."""
    leaves, structure = jax.tree.flatten(arguments)
    traced = [
        new_view(leaf) if type(leaf) is np.ndarray else leaf if isinstance(leaf, _TRACED_TYPES) else None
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


def pointwise(function: F, *, shortest: int = 0) -> F:
    """Compile a function that treats each element of its broadcast array arguments alone.

    Arguments other than modules become float arrays, and every result takes their broadcast shape. A column
    is padded to a standard length, of at least `shortest`, so that a new one seldom compiles anew. A long one
    runs in batches, so costly tables belong among the arguments.
    """

    def run(static: _Static, traced: list[Any], points: list[Any]) -> Any:
        def of_points(points: list[Any]) -> Any:
            pairs = zip(_join(static, traced), points, strict=True)
            result = function(*(point if module is None else module for module, point in pairs))
            shape = jnp.broadcast_shapes(*(array.shape for array in jax.tree.leaves(points)))
            return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape), result)

        sharded = any(map(is_explicitly_sharded, jax.tree.leaves(points)))
        return call_sharded(of_points, points) if sharded else of_points(points)

    run.__name__ = function.__name__
    program, signature = jax.jit(run, static_argnums=0), inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        shared = [isinstance(arg, eqx.Module | Record) and not isinstance(arg, PerPoint) for arg in args]
        static, traced = _split(
            [arg if is_shared else None for arg, is_shared in zip(args, shared, strict=True)]
        )
        arrays, structure = jax.tree.flatten(
            [
                None if is_shared else arg if isinstance(arg, PerPoint) else as_float(arg)
                for arg, is_shared in zip(args, shared, strict=True)
            ]
        )
        arrays = [new_view(array) if type(array) is np.ndarray else array for array in arrays]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        long = {i: array for i, array in enumerate(arrays) if array.ndim == len(shape) > 0 and len(array) > 1}

        def of_rows(rows: dict[int, Any]) -> Any:
            return program(
                static, traced, jax.tree.unflatten(structure, [rows.get(i, x) for i, x in enumerate(arrays)])
            )

        if not long or 0 in shape or is_traced(traced) or not all(map(on_host, arrays)):
            return of_rows(long)
        size = _batch_length(shape, shortest)
        if size == shape[0] or is_being_compiled():
            return of_rows(long)
        traced = jax.device_put(traced) if size < shape[0] else traced
        return in_batches(of_rows, long, size)

    return cast(F, call)


def _batch_length(shape: tuple[int, ...], shortest: int) -> int:
    width = math.prod(shape[1:])
    length = standard_length(shape[0] if width > 1 else max(shape[0], shortest), width)
    if jax.default_backend() != "cpu":
        return length
    return min(length, _COLUMN_BATCH if width == 1 else -(-_GRID_BATCH // width))
