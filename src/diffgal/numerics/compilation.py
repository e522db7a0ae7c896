"""How public functions are compiled: once for all parameter values, and once for many catalogue lengths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import numpy as np

from diffgal.numerics.arrays import as_float, is_traced

F = TypeVar("F", bound=Callable[..., Any])

_TRACED_TYPES = (jax.Array, np.ndarray, np.generic, float)
_SHORT_LENGTHS = (16, 128, 256, 8192, 65536)


def compiled(function: F) -> F:
    """`jax.jit`, with arrays and floats traced, and any other leaf of a user's module held static."""

    def run(static: tuple[Any, tuple[Any, ...]], traced: list[Any]) -> Any:
        structure, fixed = static
        args, kwargs = structure.unflatten(f if t is None else t for f, t in zip(fixed, traced, strict=True))
        return function(*args, **kwargs)

    run.__name__ = function.__name__
    jitted = jax.jit(run, static_argnums=0)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        traced = [leaf if isinstance(leaf, _TRACED_TYPES) else None for leaf in leaves]
        fixed = tuple(leaf if t is None else None for leaf, t in zip(leaves, traced, strict=True))
        return jitted((structure, fixed), traced)

    return cast(F, call)


def padded_length(length: int) -> int:
    """The next of a few standard lengths; beyond the short ones they are at most a third too long."""
    for standard in _SHORT_LENGTHS:
        if length <= standard:
            return standard
    step = 1 << ((length - 1).bit_length() - 2)
    return -(-length // step) * step


def _row_count(data: list[Any]) -> int | None:
    """The length of a catalogue: arguments that are all scalars or equal columns, on the host."""
    shapes = {array.shape for array in data if array.ndim}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        return None
    on_host = all(
        isinstance(array, np.ndarray) or [device.platform for device in array.devices()] == ["cpu"]
        for array in data
    )
    return shape[0] if on_host else None


def _pad(argument: Any, length: int) -> Any:
    if not getattr(argument, "ndim", 0):
        return argument
    # JAX takes a NumPy array without copying it only if it is aligned to 64 bytes.
    spare = np.empty(length + 8)
    start = -spare.ctypes.data % 64 // 8
    padded = spare[start : start + length]
    padded[: len(argument)] = argument
    padded[len(argument) :] = np.nan
    return padded


def _trim(result: Any, rows: int, length: int) -> Any:
    if result.shape[:1] != (length,):
        return result
    if is_traced(result) or jax.default_backend() != "cpu":
        return result[:rows]
    # Slicing in JAX would compile a program for each length.
    return jax.device_put(np.asarray(result)[:rows])


def pointwise(function: F) -> F:
    """Compile a function that treats each element of its broadcast array arguments alone.

    Arguments other than modules become float arrays. Columns are padded with NaN to a standard length,
    so that a catalogue of a new length seldom needs a new program.
    """
    jitted = compiled(function)
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        values = [arg if isinstance(arg, eqx.Module) else as_float(arg) for arg in args]
        data = [value for value in values if not isinstance(value, eqx.Module)]
        rows = None if is_traced(data) else _row_count(data)
        if rows is None or rows == (length := padded_length(rows)) or is_traced(values):
            return jitted(*values)
        results = jitted(*(_pad(value, length) for value in values))
        return jax.tree.map(lambda result: _trim(result, rows, length), results)

    return cast(F, call)
