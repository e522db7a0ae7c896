"""From named values to a `Model`. A saved result needs only this."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from diffgal.calibration import Calibration
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError
from diffgal.halos import HaloModel
from diffgal.inference.parameters.coverage import find_coverage
from diffgal.inference.parameters.forms import Form, TabulatedForm, form_from_json
from diffgal.inference.parameters.priors import Prior, TabulatedPrior, parse_prior
from diffgal.inference.parameters.scatter_form import ScatterForm
from diffgal.inference.parameters.space import NamedParameter, ParameterSpace, Values
from diffgal.inference.parameters.templates import decode, encode
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.model import Model
from diffgal.scatter import Convolved, Gaussian, Scatter
from diffgal.scatter.banded import Blurred


class Parametrisation(eqx.Module):
    """A model's parameters with their priors, and what they mean.

    Attributes:
        blurred: Whether `cutoff_blur` may be other than zero.
        coverage: Beyond it, the mass functions of `at` are `extrapolated`.
    """

    space: ParameterSpace
    halos: HaloModel
    form: Form | TabulatedForm = eqx.field(static=True)
    scatter: ScatterForm = eqx.field(static=True)
    coverage: Calibration = eqx.field(static=True, default=Calibration())
    blurred: bool = eqx.field(static=True, init=False)

    def __post_init__(self) -> None:
        self.blurred = bool(self.space.fixed.get("cutoff_blur") != 0)

    def components(self, values: Values) -> tuple[MassFunction, Scatter, Cosmology]:
        """The intrinsic function, scatter and cosmology at scalar values, less any that are fixed."""
        values = {**self.space.fixed, **values}
        gsmf = _as_intrinsic(self.form.build(values), self.coverage)
        if self.blurred:
            gsmf = Blurred(gsmf, Gaussian(values["cutoff_blur"]), kind="intrinsic", calibration=self.coverage)
        return gsmf, self.scatter.build(values), Cosmology(**{name: values[name] for name in COSMOLOGICAL})

    def model(self, values: Values) -> Model:
        """Those, with the haloes. It can be traced."""
        return Model(*self.components(values), self.halos)

    def at(self, values: Values, epoch: tuple[float, float] | None = None) -> Model:
        """The model for values of shape () or (draws,), as NumPy leaves of that leading shape."""
        free = {name: np.asarray(values[name], float) for name in self.space.names}
        shape = np.shape(free[self.space.names[0]])
        if shape and isinstance(self.form, TabulatedForm):
            raise InputError(
                f"a file holds no code, so it has the best {self.form.own} alone; ask for no draws, or in "
                f"Python restore the form with dg.load_result(path).with_form({self.form.own}(...))"
            )
        with jax.enable_x64():
            # The coverage differs from fit to fit, and would compile anew.
            parts = _components(replace(self, coverage=Calibration()), free)
        gsmf, scatter, cosmo = jax.tree.map(np.asarray, parts)
        halos = jax.tree.map(lambda leaf: np.broadcast_to(leaf, shape + np.shape(leaf)), self.halos)
        return Model(_as_intrinsic(gsmf, self.coverage), scatter, cosmo, halos, epoch=epoch)

    def widths(self, values: Values, z: np.ndarray) -> np.ndarray:
        """The rms σ_SHMR and σ_ran, dex, for draws of the free parameters; shape (2, redshifts, draws)."""
        with jax.enable_x64():
            return np.asarray(_widths(self, values, z))

    def calibrated(self, data: Measurements, values: Values) -> "Parametrisation":
        """This, with mass functions that are `extrapolated` where the data do not reach at these values."""
        with jax.enable_x64():
            return replace(self, coverage=find_coverage(data, self.at(values).gsmf))

    def without_shmr(self) -> "Parametrisation":
        """With no σ_SHMR, so that the form describes true masses."""
        others = [p for p in self.space.parameters if not p.name.startswith("sigma_shmr")]
        space = ParameterSpace([NamedParameter("sigma_shmr", 0.0, "scatter"), *others])
        scatter = ScatterForm.of(replace(self.scatter.template.build(), sigma_shmr=0.0))
        return replace(self, space=space, scatter=scatter)

    def to_json(self, values: Values) -> dict[str, Any]:
        """Plain data that `from_json` reads. The user's own form becomes a table, at these values."""

        def plain(prior: Any) -> Any:
            return str(prior) if isinstance(prior, Prior) else getattr(prior, "quantiles", prior)

        return {
            "form": self.form.to_json(values),
            "scatter": encode(self.scatter.template.build()),
            "halos": encode(self.halos),
            "coverage": encode(self.coverage),
            "priors": {p.name: {"prior": plain(p.prior), "role": p.role} for p in self.space.parameters},
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Parametrisation":
        def prior(plain: Any) -> Any:
            return TabulatedPrior(tuple(plain)) if isinstance(plain, list) else parse_prior(plain)

        return cls(
            ParameterSpace(
                NamedParameter(name, prior(p["prior"]), p["role"]) for name, p in saved["priors"].items()
            ),
            decode(saved["halos"]),
            form_from_json(saved["form"]),
            ScatterForm.of(decode(saved["scatter"])),
            decode(saved["coverage"]),
        )


@jax.jit
def _components(parametrisation: Parametrisation, values: Values) -> Any:
    several = any(value.ndim for value in values.values())
    return (jax.vmap(parametrisation.components) if several else parametrisation.components)(values)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, None), out_axes=-1)
def _widths(parametrisation: Parametrisation, values: Values, z: np.ndarray) -> jax.Array:
    scatter = parametrisation.scatter.build({**parametrisation.space.fixed, **values})
    return jax.numpy.stack([scatter.shmr(z), scatter.ran(z)])


def _as_intrinsic(gsmf: MassFunction, coverage: Calibration) -> MassFunction:
    # Not dataclasses.replace, which would call a constructor whose arguments differ from class to class.
    stamped = copy.copy(gsmf)
    object.__setattr__(stamped, "kind", "intrinsic")
    object.__setattr__(stamped, "calibration", coverage)
    if isinstance(gsmf, Convolved):
        object.__setattr__(stamped, "source", _as_intrinsic(gsmf.source, coverage))
    return stamped
