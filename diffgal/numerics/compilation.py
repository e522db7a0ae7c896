"""How public functions are compiled: once for all parameter values, and once for many catalogue lengths."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.numerics.arrays import as_float, fresh, is_traced
from diffgal.numerics.blocks import call_in_blocks, of_block
from diffgal.numerics.hoisting import BEING_HOISTED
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


def pointwise(function: F) -> F:
    """Compile a function that treats each element of its broadcast array arguments alone.

    Arguments other than modules become float arrays. A catalogue of a new length seldom compiles anew.
    """

    def of_arrays(static: _Static, traced: list[Any], *arrays: Any) -> Any:
        given = iter(arrays)
        return function(*(next(given) if module is None else module for module in _join(static, traced)))

    def run(static: _Static, traced: list[Any], arrays: list[Any]) -> Any:
        bound = functools.partial(of_arrays, static, traced)
        return call_sharded(bound, arrays) if any(map(is_explicitly_sharded, arrays)) else bound(*arrays)

    def prepare(static: _Static, traced: list[Any], shared: list[Any], block: list[Any]) -> Any:
        return of_block(functools.partial(of_arrays, static, traced), shared, block)

    run.__name__ = function.__name__
    programs = [jax.jit(each, static_argnums=0) for each in (run, prepare)]
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(signature.parameters):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        modules = _split([arg if isinstance(arg, eqx.Module) else None for arg in args])
        arrays = [as_float(arg) for arg in args if not isinstance(arg, eqx.Module)]
        arrays = [fresh(array) if type(array) is np.ndarray else array for array in arrays]
        if BEING_HOISTED.get():
            return of_arrays(*modules, *map(jnp.asarray, arrays))
        whole, blockwise = (functools.partial(program, *modules) for program in programs)
        return whole(arrays) if is_traced(modules[1]) else call_in_blocks(whole, blockwise, arrays)

    return cast(F, call)
