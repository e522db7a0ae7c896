"""From named values to a mass function, its scatter and a cosmology. A saved result needs only this."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from diffgal.calibration import Calibration
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.inference.parameters.coverage import find_reach
from diffgal.inference.parameters.forms import Form, form_from_json
from diffgal.inference.parameters.priors import Prior, parse_prior
from diffgal.inference.parameters.scatter_form import ScatterForm
from diffgal.inference.parameters.space import Parameter, ParameterSpace, Values
from diffgal.inference.parameters.templates import decode, encode
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.scatter import Convolved, Gaussian, Scatter
from diffgal.scatter.banded import Blurred


class Components(NamedTuple):
    """The intrinsic mass function, the scatter that turns it into an observed one, and the cosmology."""

    gsmf: MassFunction
    scatter: Scatter
    cosmo: Cosmology


@dataclass(frozen=True)
class Parametrisation:
    """A model's parameters with their priors, and what they mean."""

    space: ParameterSpace
    form: Form
    scatter: ScatterForm
    reach: Calibration = field(default_factory=Calibration)

    def components(self, values: Values) -> Components:
        """What one set of scalar values describes. Fixed parameters may be left out. It can be traced."""
        values = {**self.space.fixed, **values}  # type: ignore[dict-item]
        gsmf = _as_intrinsic(self.form.build(values), self.reach)
        if self.space.fixed.get("cutoff_blur") != 0:
            gsmf = Blurred(gsmf, Gaussian(values["cutoff_blur"]), kind="intrinsic", calibration=self.reach)
        cosmo = Cosmology(**{name: values[name] for name in COSMOLOGICAL})
        return Components(gsmf, self.scatter.build(values), cosmo)

    def at(self, values: Values) -> Components:
        """The components for values of shape () or (draws,), as NumPy leaves of that leading shape."""
        with jax.enable_x64():
            free = {name: np.asarray(values[name], float) for name in self.space.names}
            single = all(value.ndim == 0 for value in free.values())
            return jax.tree.map(np.asarray, _components(self, free, single))

    def calibrated(self, data: Measurements, values: Values) -> "Parametrisation":
        """This, with mass functions that are `extrapolated` where the data do not reach at these values."""
        with jax.enable_x64():
            return replace(self, reach=find_reach(data, self.at(values).gsmf))

    def to_json(self) -> dict[str, Any]:
        """Plain data that `from_json` reads."""
        return {
            "form": self.form.to_json(),
            "scatter": encode(self.scatter.template.build()),
            "reach": encode(self.reach),
            "priors": {
                p.name: {"prior": str(p.prior) if isinstance(p.prior, Prior) else p.prior, "role": p.role}
                for p in self.space.parameters
            },
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Parametrisation":
        parameters = (
            Parameter(name, parse_prior(p["prior"]), p["role"]) for name, p in saved["priors"].items()
        )
        return cls(
            ParameterSpace(tuple(parameters)),
            form_from_json(saved["form"]),
            ScatterForm.of(decode(saved["scatter"])),
            decode(saved["reach"]),
        )


@eqx.filter_jit
def _components(parametrisation: Parametrisation, values: Values, single: bool) -> Components:
    return (parametrisation.components if single else jax.vmap(parametrisation.components))(values)


def _as_intrinsic(gsmf: MassFunction, reach: Calibration) -> MassFunction:
    # Not dataclasses.replace, which would call a constructor whose arguments differ from class to class.
    stamped = copy.copy(gsmf)
    object.__setattr__(stamped, "kind", "intrinsic")
    object.__setattr__(stamped, "calibration", reach)
    if isinstance(gsmf, Convolved):
        object.__setattr__(stamped, "source", _as_intrinsic(gsmf.source, reach))
    return stamped
