"""Named parameters, and the standard normal coordinates in which they are optimised and sampled."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from scipy import special

from diffgal.errors import InputError, known_name
from diffgal.inference.parameters.priors import DEVIATES, AnyPrior, Prior, TabulatedPrior
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.interpolation import interpolate

Values = Mapping[str, Any]
"""Every parameter's value, by name."""


@dataclass(frozen=True)
class NamedParameter:
    """A number of the model.

    Attributes:
        prior: Its prior, or the value at which it is fixed.
        role: "shape", "scatter", "survey", "cosmology" or "term".
        low, high: Where the model is defined.
    """

    name: str
    prior: AnyPrior | float
    role: str
    low: float = -math.inf
    high: float = math.inf

    def with_prior(self, prior: AnyPrior | float) -> "NamedParameter":
        """This parameter under a prior, which is cut to its bounds; or fixed at a number."""
        low, high = (prior.low, prior.high) if isinstance(prior, AnyPrior) else (prior, prior)
        if high < self.low or low > self.high:
            raise InputError(
                f"{self.name} = {prior} is outside its bounds; keep it from {self.low:g} to {self.high:g}"
            )
        return replace(
            self, prior=prior.within(self.low, self.high) if isinstance(prior, AnyPrior) else prior
        )


class ParameterSpace(eqx.Module):
    """All parameters of a model. Priors and fixed values are leaves, so that new ones compile nothing.

    A *position* is a vector with one element for each free parameter: the normal deviate of its prior
    quantile. So every prior is a unit normal there, and every position is within the bounds.

    Attributes:
        roles: Pairs of every parameter's name and role.
        free, families: Of the free parameters, in the order of a position's elements.
        definitions, tables: The four numbers of each `Prior`, and the quantiles of each `TabulatedPrior`.
        coefficients: See `_coefficients`; shape (5, free).
    """

    roles: tuple[tuple[str, str], ...] = eqx.field(static=True)
    free: tuple[str, ...] = eqx.field(static=True)
    families: tuple[str, ...] = eqx.field(static=True)
    fixed_values: Numeric
    definitions: Numeric
    tables: dict[str, Numeric]
    coefficients: Numeric

    def __init__(self, parameters: Iterable[NamedParameter]) -> None:
        parameters = list(parameters)
        priors = {p.name: p.prior for p in parameters if isinstance(p.prior, AnyPrior)}
        self.roles, self.free = tuple((p.name, p.role) for p in parameters), tuple(priors)
        self.families = tuple(prior.family for prior in priors.values())
        self.fixed_values = np.array([p.prior for p in parameters if p.name not in priors], float)
        self.tables = {name: np.array(p.quantiles) for name, p in priors.items() if not isinstance(p, Prior)}
        self.definitions = np.array([astuple(p)[:4] for p in priors.values() if isinstance(p, Prior)])
        self.coefficients = np.reshape([_coefficients(prior) for prior in priors.values()], (-1, 5)).T

    @classmethod
    def of(
        cls, defaults: Iterable[NamedParameter], priors: Mapping[str, AnyPrior | float], cut: bool = True
    ) -> "ParameterSpace":
        """The defaults, `cut` to their bounds, with the priors that the user gave in place of theirs."""
        parameters: dict[str, NamedParameter] = {}
        for parameter in defaults:
            if parameters.setdefault(parameter.name, parameter) is not parameter:
                raise InputError(f"two parameters are named {parameter.name!r}; rename a survey or a term")
        chosen: dict[str, AnyPrior | float] = {
            name: p.prior for name, p in parameters.items() if cut and isinstance(p.prior, AnyPrior)
        }
        for given, prior in priors.items():
            chosen[given if given in parameters else known_name(given, parameters, "parameter")] = prior
        return cls(p.with_prior(chosen[name]) if name in chosen else p for name, p in parameters.items())

    @property
    def names(self) -> list[str]:
        return list(self.free)

    @property
    def priors(self) -> dict[str, AnyPrior]:
        """The priors of the free parameters, in the order of a position's elements."""
        rows = iter(self.definitions.tolist())
        return {
            name: TabulatedPrior(tuple(self.tables[name].tolist()))
            if name in self.tables
            else Prior(*next(rows), logarithmic=family.startswith("log"))  # type: ignore[misc]
            for name, family in zip(self.free, self.families, strict=True)
        }

    @property
    def fixed(self) -> dict[str, Numeric]:
        names = [name for name, _ in self.roles if name not in self.free]
        return dict(zip(names, self.fixed_values, strict=True))

    @property
    def parameters(self) -> list[NamedParameter]:
        priors = self.priors | {name: float(value) for name, value in self.fixed.items()}
        return [NamedParameter(name, priors[name], role) for name, role in self.roles]

    def has_role(self, role: str) -> np.ndarray:
        """Which of the free parameters have this role, shape (free,)."""
        return np.array([own == role for name, own in self.roles if name in self.free], bool)

    def free_values(self, position: Numeric) -> jax.Array:
        """The free parameters' values at positions, both of shape (..., free)."""
        origin, scale, *tails = self.coefficients
        flat = np.array([family.endswith("uniform") for family in self.families])
        logarithmic = np.array([family.startswith("log") for family in self.families])
        standard = _truncated_normal(position, *tails)
        scaled = origin + scale * (jnp.where(flat, ndtr(position), standard) if flat.any() else standard)
        values = jnp.where(logarithmic, jnp.exp(jnp.where(logarithmic, scaled, 0.0)), scaled)
        for name, table in self.tables.items():
            index, table = self.free.index(name), jnp.asarray(table)
            value = interpolate(table, DEVIATES, jnp.clip(position[..., index], DEVIATES.low, DEVIATES.high))
            values = values.at[..., index].set(jnp.clip(value, table[0], table[-1]))
        return values

    def at(self, positions: np.ndarray) -> np.ndarray:
        """`free_values`, in NumPy's float64 whatever JAX's precision."""
        with jax.enable_x64():
            return np.asarray(_free_values(self, positions))

    def values(self, position: Numeric) -> dict[str, jax.Array]:
        """Every parameter by name, the fixed ones too, at a position of shape (free,)."""
        return self.fixed | dict(zip(self.free, jnp.unstack(self.free_values(position)), strict=True))


_free_values = jax.jit(ParameterSpace.free_values)


def _coefficients(prior: AnyPrior) -> tuple[float, ...]:
    """The origin and scale of a prior, and the probabilities below, above and within its bounds."""
    if not isinstance(prior, Prior):
        return 0.0, 1.0, 0.0, 0.0, 1.0
    if prior.flat:
        return prior.scaled_bounds[0], np.ptp(prior.scaled_bounds), 0.0, 0.0, 1.0
    low, high = prior.standard_bounds
    below, above = special.ndtr([low, -high])
    return prior.location, prior.width, below, above, special.ndtr(high) - below


@jax.custom_jvp
def _truncated_normal(deviate: Numeric, below: Numeric, above: Numeric, within: Numeric) -> jax.Array:
    """The point of a cut unit normal that has the quantile of an uncut deviate."""
    # Each half is counted from its own tail, where small probabilities keep their digits.
    beyond, tail = jnp.where(deviate > 0, above, below), within * ndtr(-jnp.abs(deviate))
    point = jnp.where(deviate > 0, -1, 1) * ndtri(beyond + tail)
    return jnp.where(jnp.isfinite(point) & (below + above > 0), point, deviate)


@_truncated_normal.defjvp
def _slope(primals: tuple[Numeric, ...], tangents: tuple[Numeric, ...]) -> tuple[jax.Array, jax.Array]:
    """The ratio of two normal densities, which is far less to compile than the derivative of `ndtri`."""
    point, deviate, within = _truncated_normal(*primals), primals[0], primals[-1]
    return point, tangents[0] * within * jnp.exp((point - deviate) * (point + deviate) / 2)
