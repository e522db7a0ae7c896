"""The parts of a model that a job's arguments give, and whether two arguments agree."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
import numpy as np

from diffgal.errors import InputError
from diffgal.links import HaloLink
from diffgal.mass_functions import MassFunction, rp25
from diffgal.model.model import Model
from diffgal.numerics.arrays import is_traced
from diffgal.scatter import Convolved, Deconvolved

# Each part that can be given alone, and where a model keeps it.
PARTS: dict[str, Callable[[Model], Any]] = {
    "cosmo": attrgetter("cosmo"),
    **{name: attrgetter(f"scatter.{name}") for name in ("sigma_shmr", "sigma_ran")},
    **{name: attrgetter(f"halos.{name}") for name in ("fit", "subhalos", "history", "spread")},
}


class Parts(dict):
    """Parts by name, with the argument that first gave each."""

    def __init__(self) -> None:
        self.arguments: dict[str, str] = {}

    def add(self, name: str, argument: str, value: Any) -> None:
        if name in self and not same(self[name], value):
            raise conflict(name, self.arguments[name], argument)
        self.setdefault(name, value)
        self.arguments.setdefault(name, argument)


def _parts_of(link: HaloLink) -> dict[str, Any]:
    own = {name: getattr(link, name) for name in ("cosmo", "gsmf", "sigma_shmr", "history", "spread")}
    return own | {"fit": link.halos.fit, "subhalos": link.halos.subhalos}


_default_parts = functools.cache(lambda: _parts_of(HaloLink()))


def stated_by(link: HaloLink) -> dict[str, Any]:
    """The parts that a link was given, or that have been changed since."""
    return {
        name: value
        for name, value in _parts_of(link).items()
        if name in link.stated or not (is_traced(value) or same(value, _default_parts()[name]))
    }


def same(first: Any, second: Any) -> bool:
    """Whether two components are known to be equal, to float32's rounding."""

    def equal(a: Any, b: Any) -> bool:
        if a is b or is_traced(a, b) or np.shape(a) != np.shape(b):
            return a is b
        return bool(np.all(a == b) or np.allclose(a, b, 1e-6, 0))

    (ours, structure), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and all(map(equal, ours, theirs))  # type: ignore[operator]


def related(first: MassFunction, second: MassFunction) -> bool:
    """Whether two functions are one, or one is the other with a scatter added or removed."""

    def comes_from(gsmf: MassFunction, other: MassFunction) -> bool:
        if same(gsmf, other) or same(rp25.least_scattered(gsmf), other):
            return True
        return isinstance(gsmf, Convolved | Deconvolved) and comes_from(gsmf.source, other)

    return comes_from(first, second) or comes_from(second, first)


def conflict(name: str, first: str, second: str) -> InputError:
    """The error for two arguments that disagree."""
    return InputError(
        f"{first} and {second} each give a {name}, and the two differ (or, being traced, can't be compared); "
        "give it once"
    )
