"""Priors on single numbers: four families that have a text form, and any of NumPyro's as a table."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from diffgal.errors import InputError, known_name
from diffgal.io.formats.atomic import input_path
from diffgal.numerics.interpolation import Lattice

DEVIATES = Lattice(-6.0, 6.0, 241)
"""The normal deviates at which a `TabulatedPrior` holds its quantiles."""

_NODES = np.linspace(DEVIATES.low, DEVIATES.high, DEVIATES.count)


@dataclass(frozen=True)
class Prior:
    """A normal or flat distribution, of the value or of its logarithm, between two bounds.

    Attributes:
        centre: The mean, or the median if `logarithmic`, before truncation. Unused if flat.
        width: Standard deviation of the value, or of its natural logarithm; inf if flat.
        low, high: Bounds on the value.
    """

    centre: float
    width: float
    low: float
    high: float
    logarithmic: bool

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise InputError(f"the prior {self} is empty; its lower bound must be below its upper one")
        if self.logarithmic and (self.low < 0 or (self.low if self.flat else self.centre) <= 0):
            raise InputError(f"the prior {self} is of a logarithm; give it positive values")
        if self.flat and not math.isfinite(self.high - self.low):
            raise InputError(f"the prior {self} has no end; give it finite bounds")
        if not (self.width > 0 and math.isfinite(self.centre)):
            raise InputError(f"the prior {self} needs a finite centre and a positive width")
        if not self.flat and (self.standard_bounds[0] > 5 or self.standard_bounds[1] < -5):
            raise InputError(f"the prior {self} is centred far outside its bounds; move its centre")

    @property
    def flat(self) -> bool:
        return self.width == math.inf

    @property
    def family(self) -> str:
        return "log" * self.logarithmic + ("uniform" if self.flat else "normal")

    @property
    def location(self) -> float:
        """The centre, on the scale on which the prior is normal."""
        return self._scaled(self.centre)

    @property
    def scaled_bounds(self) -> tuple[float, float]:
        """The bounds, on the scale on which the prior is normal or flat."""
        return self._scaled(self.low), self._scaled(self.high)

    @property
    def standard_bounds(self) -> tuple[float, float]:
        """The bounds of a prior that is not flat, in widths from its centre."""
        low, high = self.scaled_bounds
        return (low - self.location) / self.width, (high - self.location) / self.width

    def _scaled(self, value: float) -> float:
        if not self.logarithmic:
            return value
        return math.log(value) if value > 0 else -math.inf

    def within(self, low: float, high: float) -> "Prior":
        """This prior, cut to the given bounds."""
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        """The value below which the prior holds this probability."""
        probability = np.asarray(probability, float)
        if self.flat:
            low, high = self.scaled_bounds
            scaled = low + (high - low) * probability
        else:
            low, high = special.ndtr(self.standard_bounds)
            scaled = self.location + self.width * special.ndtri(low + (high - low) * probability)
        return np.exp(scaled) if self.logarithmic else scaled

    def __str__(self) -> str:
        """Text that `parse_prior` reads back."""
        numbers = [] if self.flat else [self.centre, self.width]
        if self.flat or (self.low, self.high) != (0 if self.logarithmic else -math.inf, math.inf):
            numbers += [self.low, self.high]
        return f"{self.family}({', '.join(repr(float(number)) for number in numbers)})"


@dataclass(frozen=True)
class TabulatedPrior:
    """Any continuous distribution, as its quantiles at `DEVIATES`, which a file can hold."""

    quantiles: tuple[float, ...]
    family: ClassVar[str] = "table"

    @property
    def low(self) -> float:
        return self.quantiles[0]

    @property
    def high(self) -> float:
        return self.quantiles[-1]

    def within(self, low: float, high: float) -> "TabulatedPrior":
        fine = special.ndtr(np.linspace(DEVIATES.low, DEVIATES.high, 10 * DEVIATES.count))
        ends = np.interp([low, high], self.quantile(fine), fine, 0.0, 1.0)
        cut = self.quantile(ends[0] + np.ptp(ends) * special.ndtr(_NODES))
        return TabulatedPrior(tuple(cut.clip(low, high).tolist()))

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        from scipy.interpolate import pchip_interpolate

        return pchip_interpolate(_NODES, self.quantiles, special.ndtri(probability).clip(*_NODES[[0, -1]]))

    def __str__(self) -> str:
        return f"a distribution from {self.low:.3g} to {self.high:.3g}"


AnyPrior = Prior | TabulatedPrior


def normal(mean: float, sd: float, low: float = -math.inf, high: float = math.inf) -> Prior:
    """A normal distribution, cut at the bounds."""
    return Prior(float(mean), float(sd), float(low), float(high), logarithmic=False)


def lognormal(median: float, sd: float, low: float = 0.0, high: float = math.inf) -> Prior:
    """The natural logarithm is normal, with standard deviation `sd`."""
    return Prior(float(median), float(sd), float(low), float(high), logarithmic=True)


def uniform(low: float, high: float) -> Prior:
    """Flat between the bounds."""
    return Prior(0.0, math.inf, float(low), float(high), logarithmic=False)


def loguniform(low: float, high: float) -> Prior:
    """Flat in the logarithm between the bounds."""
    return Prior(1.0, math.inf, float(low), float(high), logarithmic=True)


_FAMILIES: dict[str, Callable[..., Prior]] = {
    family.__name__: family for family in (normal, lognormal, uniform, loguniform)
}
_SYNTAX = (
    "write a number to fix it, or normal(mean, sd[, low, high]), lognormal(median, sd[, low, high]), "
    "uniform(low, high) or loguniform(low, high)"
)

Priors = Mapping[str, Any] | str | Path | None
"""By parameter name, whatever `parse_prior` takes; or the path of a TOML file of those."""


def _from_numpyro(distribution: Any) -> AnyPrior:
    import numpyro.distributions as dist

    if distribution.shape() or distribution.is_discrete or type(distribution) is dist.ImproperUniform:
        raise InputError(
            f"this {type(distribution).__name__} won't do; give a proper, continuous prior on one number"
        )
    match type(distribution):
        case dist.Normal:
            return normal(distribution.loc, distribution.scale)
        case dist.LogNormal:
            return lognormal(math.exp(distribution.loc), distribution.scale)
        case dist.Uniform | dist.LogUniform as flat:
            return (uniform if flat is dist.Uniform else loguniform)(distribution.low, distribution.high)
    # Few distributions have an inverse CDF, but all have a density, and draws that show where to sum it.
    with jax.enable_x64():
        to_value = dist.biject_to(distribution.support)
        draws = np.asarray(to_value.inv(distribution.sample(jax.random.key(0), (1000,))))
        low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75])
        steps = middle + (high - low) * np.sinh(np.linspace(-21, 21, 84_001))
        edges = np.unique(to_value(steps))
        edges = edges[(np.abs(edges) > 1e-100) & (np.abs(edges) < 1e100)]
        density = np.exp(distribution.log_prob((edges[1:] + edges[:-1]) / 2))
    below = np.cumsum(np.nan_to_num(density, posinf=0.0) * np.diff(edges))
    return TabulatedPrior(tuple(np.interp(special.ndtr(_NODES) * below[-1], below, edges[1:]).tolist()))


def parse_prior(given: object) -> AnyPrior | float:
    """From a NumPyro distribution, text such as "uniform(0.05, 0.35)", or a number that fixes a parameter."""
    if isinstance(given, AnyPrior):
        return given
    if hasattr(given, "log_prob"):
        return _from_numpyro(given)
    call = re.fullmatch(r"\s*([A-Za-z]+)\s*\((.*)\)\s*", given) if isinstance(given, str) else None
    try:
        if call:
            return _FAMILIES[known_name(call[1], _FAMILIES, "prior")](*map(float, call[2].split(",")))
        if isinstance(given, Real | str) and not isinstance(given, bool) and math.isfinite(float(given)):
            return float(given)
    except InputError:
        raise
    except (TypeError, ValueError):
        pass
    raise InputError(f"can't read the prior {given!r}; {_SYNTAX}")


def read_priors(source: Priors) -> dict[str, AnyPrior | float]:
    """Priors by name, from a mapping or from a TOML file of `name = "normal(0, 1)"` lines."""
    if isinstance(source, str | Path):
        try:
            entries = tomllib.loads(input_path(source).read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(
                f'{source} is not TOML: {error}; write lines like sigma_shmr = "uniform(0.05, 0.35)"'
            ) from None
        origin = f"{source}: "
    else:
        entries, origin = dict(source or {}), ""
    priors = {}
    for name, given in entries.items():
        try:
            priors[name] = parse_prior(given)
        except InputError as error:
            raise InputError(f"{origin}{name}: {error}") from None
    return priors
