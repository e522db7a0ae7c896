"""σ_SHMR and σ_ran as named parameters."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from diffgal.errors import InputError, known_name
from diffgal.inference.parameters.priors import lognormal
from diffgal.inference.parameters.space import Parameter, Values
from diffgal.inference.parameters.templates import Template
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.scatter import GaussianLorentzian, RandomError, Scatter
from diffgal.scatter.banded import MAX_SCATTER
from diffgal.scatter.scatters import KERNELS

# The widths that inference frees, and the standard deviations of their natural logarithms.
_SAMPLED = {
    r"sigma_shmr": 0.55,
    r"sigma_ran(_tau)?(_0)?": 0.5,
    r"sigma_ran(_tau)?_slope": 0.4,
    "sigma_ran_cap": 0.25,
}
_BOUNDS = {
    r"sigma_shmr|sigma_ran(_tau)?(_0|_slope|_cap)?": (0.0, MAX_SCATTER),
    r"sigma_ran_(taper|sigma)": (0.01, 1.5),
    r"sigma_ran_dof": (1.0, 1000.0),
    r"sigma_ran_mass_slope": (-0.3, 0.3),
}
_ROUNDING = 0.015  # dex


class PowerOfRedshift(eqx.Module):
    """value × (1 + z)^evolution."""

    value: Numeric
    evolution: Numeric

    def __call__(self, z: Array) -> Array:
        return self.value * (1 + z) ** self.evolution


class RoundedRandomError(RandomError):
    """The same trend, which meets its cap in a curve, 0.01 dex inside the corner.

    A corner that moves with the parameters would put kinks in the posterior, and trap its optimum on one.
    """

    def __call__(self, z: Numeric) -> Array:
        return self.cap - _ROUNDING * jax.nn.softplus((self.cap - self.trend(z)) / _ROUNDING)


@dataclass(frozen=True)
class ScatterForm:
    """A `Scatter` whose numbers are parameters."""

    template: Template

    @classmethod
    def of(cls, scatter: Scatter | str, named: Collection[str] = ()) -> "ScatterForm":
        """From a `Scatter` or a kernel's name. An optional trend is added if its parameter is `named`."""
        if isinstance(scatter, str):
            scatter = KERNELS[known_name(scatter, KERNELS, "kernel")]
        if not isinstance(scatter, Scatter):
            raise InputError(
                f"scatter is a {type(scatter).__name__}; give a dg.Scatter, or one of {', '.join(KERNELS)}"
            )
        named = {name.lower() for name in named}
        if "sigma_shmr_evolution" in named and not callable(scatter.sigma_shmr):
            scatter = replace(scatter, sigma_shmr=PowerOfRedshift(scatter.sigma_shmr, np.zeros(())))
        if "sigma_ran_mass_slope" in named and scatter.kernel.mass_slope is None:
            scatter = replace(scatter, sigma_ran=replace(scatter.kernel, mass_slope=as_float(0.0)))
        template = Template.of(scatter)
        has_envelope = isinstance(scatter.kernel, GaussianLorentzian)
        return cls(replace(template, names=tuple(_short_name(name, has_envelope) for name in template.names)))

    def parameters(self, sampled: bool) -> list[Parameter]:
        """Fixed at the given values, or if `sampled`, with the main widths lognormal about them."""
        parameters = []
        for name, value in zip(self.template.names, self.template.numbers, strict=True):
            bounds = next((pair for pattern, pair in _BOUNDS.items() if re.fullmatch(pattern, name)), ())
            parameter = Parameter(name, value, "scatter", *bounds).with_prior(value)
            width = next((sd for pattern, sd in _SAMPLED.items() if re.fullmatch(pattern, name)), None)
            parameters.append(
                replace(parameter, prior=lognormal(value, width))
                if sampled and width and value
                else parameter
            )
        return parameters

    def rounded(self) -> "ScatterForm":
        """This form with `RoundedRandomError` for every `RandomError`."""

        def is_capped(node: object) -> bool:
            return isinstance(node, RandomError)

        def round_off(node: Any) -> Any:
            return RoundedRandomError(*jax.tree.leaves(node)) if is_capped(node) else node

        return ScatterForm.of(jax.tree.map(round_off, self.template.build(), is_leaf=is_capped))

    def build(self, values: Values) -> Scatter:
        return self.template.build(values)


def _short_name(path: str, has_envelope: bool) -> str:
    """`sigma_ran_0` for `sigma_ran_sigma_trend_p1`, and so on."""
    name = path if has_envelope else path.replace("sigma_ran_sigma", "sigma_ran")
    name = name.replace("_trend", "").removesuffix("_value").replace("sigma_shmr_p1", "sigma_shmr")
    return name.replace("_p1", "_0").replace("_p4", "_slope")
