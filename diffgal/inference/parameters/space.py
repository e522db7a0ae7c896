"""Named parameters, and the standard normal coordinates in which they are optimised and sampled."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from scipy import special

from diffgal.errors import InputError, known_name
from diffgal.inference.parameters.priors import Prior

Values = Mapping[str, Any]
"""Every parameter's value, by name."""


@dataclass(frozen=True)
class Parameter:
    """A number of the model.

    Attributes:
        prior: Its prior, or the value at which it is fixed.
        role: "shape", "scatter", "survey", "cosmology" or "term".
        low, high: Where the model is defined. A prior is cut to these bounds.
    """

    name: str
    prior: Prior | float
    role: str
    low: float = -math.inf
    high: float = math.inf

    def with_prior(self, prior: Prior | float) -> "Parameter":
        """This parameter under another prior, or fixed at a number."""
        low, high = (prior.low, prior.high) if isinstance(prior, Prior) else (prior, prior)
        if high < self.low or low > self.high:
            raise InputError(
                f"{self.name} = {prior} is outside its bounds; keep it from {self.low:g} to {self.high:g}"
            )
        return replace(self, prior=prior.within(self.low, self.high) if isinstance(prior, Prior) else prior)


@dataclass(frozen=True)
class ParameterSpace:
    """All parameters of a model.

    A *position* is a vector with one element for each free parameter: the normal deviate of its prior
    quantile. So every prior is a unit normal there, and every position is within the bounds.
    """

    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, defaults: Iterable[Parameter], priors: Mapping[str, Prior | float]) -> "ParameterSpace":
        """The default parameters, with the priors that the user gave in place of theirs."""
        parameters: dict[str, Parameter] = {}
        for parameter in defaults:
            if parameters.setdefault(parameter.name, parameter) is not parameter:
                raise InputError(f"two parameters are named {parameter.name!r}; rename a survey or a term")
        for given, prior in priors.items():
            name = given if given in parameters else known_name(given, parameters, "parameter")
            parameters[name] = parameters[name].with_prior(prior)
        return cls(tuple(parameters.values()))

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The priors of the free parameters, in the order of a position's elements."""
        return {p.name: p.prior for p in self.parameters if isinstance(p.prior, Prior)}

    @cached_property
    def fixed(self) -> dict[str, float]:
        return {p.name: p.prior for p in self.parameters if not isinstance(p.prior, Prior)}

    @property
    def names(self) -> list[str]:
        """The free parameters."""
        return list(self.priors)

    def has_role(self, role: str) -> np.ndarray:
        """Which of the free parameters have this role, shape (free,)."""
        return np.array([p.role == role for p in self.parameters if p.name in self.priors], bool)

    def free_values(self, position: jax.Array | np.ndarray) -> jax.Array:
        """The free parameters' values at positions, both of shape (..., free)."""
        position = jnp.asarray(position)
        priors = list(self.priors.values())
        flat = np.array([prior.flat for prior in priors], bool)
        edges = np.array([(-np.inf, np.inf) if p.flat else p.standard_bounds for p in priors]).reshape(-1, 2)
        cut = np.isfinite(edges).any(axis=1)
        origin = np.array([p.scaled_bounds[0] if p.flat else p.location for p in priors])
        scale = np.array([np.ptp(p.scaled_bounds) if p.flat else p.width for p in priors])
        logarithmic = np.array([prior.logarithmic for prior in priors], bool)

        standard = position
        if flat.any():
            standard = jnp.where(flat, ndtr(position), standard)
        if cut.any():
            standard = jnp.where(cut, _truncated_normal(position, *edges.T), standard)
        scaled = origin + scale * standard
        return jnp.where(logarithmic, jnp.exp(jnp.where(logarithmic, scaled, 0.0)), scaled)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """`free_values`, in NumPy's float64 whatever JAX's precision."""
        with jax.enable_x64():
            return np.asarray(_free_values(self, positions))

    def values(self, position: jax.Array | np.ndarray) -> dict[str, jax.Array]:
        """Every parameter by name, the fixed ones too, at a position of shape (free,)."""
        free = dict(zip(self.priors, jnp.unstack(self.free_values(position)), strict=True))
        return {p.name: free[p.name] if p.name in free else jnp.asarray(p.prior) for p in self.parameters}


_free_values = jax.jit(ParameterSpace.free_values, static_argnums=0)


def _truncated_normal(deviate: jax.Array, low: np.ndarray, high: np.ndarray) -> jax.Array:
    """The point of a unit normal cut to (low, high) that has the quantile of an uncut deviate."""
    # Each half is counted from its own tail, where small probabilities keep their digits.
    upper = deviate > 0
    beyond = jnp.where(upper, special.ndtr(-high), special.ndtr(low))
    tail = ndtr(jnp.maximum(jnp.where(upper, -deviate, deviate), -30.0))
    point = ndtri(beyond + tail * (special.ndtr(high) - special.ndtr(low)))
    return jnp.clip(jnp.where(upper, -point, point), low, high)
