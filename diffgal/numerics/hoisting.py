"""Take out of a function all that does not depend on its arguments, such as its tables.

A long call then builds them once for all its blocks. XLA does not move such work out of a loop on a CPU.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
from jax.extend.core import Var
from jax.tree_util import Partial

# Functions skip their own `jit` while this holds, since a nested call could be moved only as a whole.
BEING_HOISTED = ContextVar("BEING_HOISTED", default=False)


def _variables(operands: Iterable[Any]) -> list[Var]:
    return [operand for operand in operands if isinstance(operand, Var)]


def hoisted(function: Callable[..., Any], examples: Sequence[Any]) -> Partial:
    """Do that work now, and return the rest of the function, for arguments shaped like `examples`.

    The result is a pytree, so it can be returned from `jit` and passed to it.
    """
    token = BEING_HOISTED.set(True)
    try:
        traced, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    finally:
        BEING_HOISTED.reset(token)
    whole, structure = traced.jaxpr, jax.tree.structure(results)

    varying, once, each_time, read = set(whole.invars), [], [], _variables(whole.outvars)
    for equation in whole.eqns:
        operands = _variables(equation.invars)
        if varying.isdisjoint(operands):
            once.append(equation)
        else:
            each_time.append(equation)
            varying.update(equation.outvars)
            read += operands
    shared = [variable for variable in dict.fromkeys(read) if variable not in varying]
    first = whole.replace(constvars=[], invars=[*whole.constvars], outvars=shared, eqns=once)
    rest = whole.replace(constvars=[], invars=[*shared, *whole.invars], eqns=each_time)

    def finish(values: list[jax.Array], *arguments: jax.Array) -> Any:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(rest, [], *values, *arguments))

    return Partial(finish, jax.core.eval_jaxpr(first, [], *traced.consts))
