"""σ_SHMR and σ_ran as named parameters."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from diffgal.inference.parameters.priors import lognormal
from diffgal.inference.parameters.space import NamedParameter, Values
from diffgal.inference.parameters.templates import Template
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.scatter import GaussianLorentzian, RandomError, Scatter
from diffgal.scatter.banded import MAX_SCATTER
from diffgal.scatter.kernels import as_kernel

# The widths that inference frees, and the standard deviations of their natural logarithms.
_SAMPLED = {
    r"sigma_shmr(_tau)?": 0.55,
    r"sigma_ran(_tau)?(_0)?": 0.5,
    r"sigma_ran(_tau)?_slope": 0.4,
    "sigma_ran_cap": 0.25,
}
_BOUNDS = {
    r"sigma_shmr(_tau)?|sigma_ran(_tau)?(_0|_slope|_cap)?": (0.0, MAX_SCATTER),
    r"sigma_(shmr|ran)_(taper|sigma)": (0.01, 1.5),
    r"sigma_(shmr|ran)_dof": (1.0, 1000.0),
    r"sigma_(shmr|ran)_mass_slope": (-0.3, 0.3),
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
    def of(cls, scatter: Scatter, named: Collection[str] = ()) -> "ScatterForm":
        """A trend with mass or redshift is added where its parameter is `named`."""
        named = {name.lower() for name in named}
        for name in ("sigma_shmr", "sigma_ran"):
            kernel = as_kernel(getattr(scatter, name))
            if f"{name}_mass_slope" in named and kernel.mass_slope is None:
                scatter = replace(scatter, **{name: replace(kernel, mass_slope=as_float(0.0))})
        if "sigma_shmr_evolution" in named and not callable(width := _shmr_width(scatter)):
            scatter = eqx.tree_at(_shmr_width, scatter, PowerOfRedshift(width, np.zeros(())))
        template = Template.of(scatter)
        return cls(replace(template, names=tuple(_short_name(name, scatter) for name in template.names)))

    def parameters(self, sampled: bool) -> list[NamedParameter]:
        """Fixed at the given values, or if `sampled`, with the main widths lognormal about them."""
        parameters = []
        for name, value in zip(self.template.names, self.template.numbers, strict=True):
            bounds = next((pair for pattern, pair in _BOUNDS.items() if re.fullmatch(pattern, name)), ())
            parameter = NamedParameter(name, value, "scatter", *bounds).with_prior(value)
            width = next((sd for pattern, sd in _SAMPLED.items() if re.fullmatch(pattern, name)), None)
            if sampled and width and value:
                parameter = replace(parameter, prior=lognormal(value, width))
            parameters.append(parameter)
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


def _shmr_width(scatter: Scatter) -> Any:
    """The number, or function of z, that scales σ_SHMR."""
    kernel = scatter.sigma_shmr
    return getattr(kernel, "tau", getattr(kernel, "sigma", kernel))


def _short_name(path: str, scatter: Scatter) -> str:
    """`sigma_ran_0` for `sigma_ran_sigma_trend_p1`, and so on."""
    for name, width in vars(scatter).items():
        path = path if isinstance(width, GaussianLorentzian) else path.replace(f"{name}_sigma", name)
    path = path.replace("_trend", "").removesuffix("_value").replace("shmr_tau_evolution", "shmr_evolution")
    return path.replace("sigma_shmr_p1", "sigma_shmr").replace("_p1", "_0").replace("_p4", "_slope")
