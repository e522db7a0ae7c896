"""The shapes that can be fitted: their parameters, default priors, and how values become a mass function."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffgal.errors import InputError, known_name
from diffgal.inference.parameters.priors import Prior, lognormal, normal
from diffgal.inference.parameters.space import NamedParameter, Values
from diffgal.inference.parameters.templates import Template, decode, encode
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import (
    RP25,
    DoublePowerLaw,
    DoubleSchechter,
    Evolving,
    MassFunction,
    ModifiedSchechter,
    Schechter,
    TabulatedMassFunction,
    rp25,
)

# Which of Evolving's p1 to p4 a trend has, by its number of anchors.
_TERMS = {2: (0, 1), 3: (0, 1, 3), 4: (0, 1, 2, 3)}


def _basis(z: Any) -> np.ndarray:
    z = np.asarray(z, float)
    return np.stack([np.ones_like(z), z / (1 + z), -np.log10(1 + z), z], axis=-1)


def _evolving(name: str, anchors: list[int], values: Values) -> Evolving:
    """A trend from its values at anchor redshifts, which data pin down separately."""
    terms = list(_TERMS[len(anchors)])
    solver = np.zeros((4, len(anchors)))
    solver[terms] = np.linalg.inv(_basis(anchors)[:, terms])
    return Evolving(*jnp.sum(solver * jnp.stack([values[f"{name}_z{z}"] for z in anchors]), axis=1))


# The priors' widths at each anchor. The quiescent ones are narrower: totals barely see them.
_RP25_TRENDS = {
    "log_phi_sf": {0: 0.3, 1: 0.3, 3: 0.4, 7: 0.6},
    "alpha": {0: 0.2, 2: 0.2, 7: 0.3},
    "log_mc": {0: 0.25, 1: 0.25, 3: 0.3, 7: 0.5},
    "log_phi_q": {0: 0.2, 1: 0.2, 2: 0.25, 4: 0.4},
    "d_log_mc": {0: 0.15, 2: 0.15},
}
_RP25_RATIOS = ("d_sf2", "d_q1", "d_q3")
_BETA_BOUNDS = (0.1, 6.0)


@dataclass(frozen=True)
class FiveComponents:
    """The form of Rodríguez-Puebla et al. (2025), with priors centred on their intrinsic fit or another."""

    centre: Any = field(default=rp25.PUBLISHED["rp25-intrinsic"], compare=False, repr=False)

    def parameters(self) -> list[NamedParameter]:
        centre, priors = self.centre, dict[str, Prior]()
        for name, widths in _RP25_TRENDS.items():
            trend = np.array(jax.tree.leaves(getattr(centre, name)), float)
            priors |= {f"{name}_z{z}": normal(round(_basis(z) @ trend, 4), sd) for z, sd in widths.items()}
        # A ratio, because the published difference could make this exponent negative.
        ratio = round(1 + float(centre.d_beta_q3) / float(centre.beta), 5)
        return [
            *(NamedParameter(name, prior, "shape") for name, prior in priors.items()),
            NamedParameter("beta", lognormal(centre.beta, 0.3), "shape", *_BETA_BOUNDS),
            *(NamedParameter(name, normal(getattr(centre, name), 0.2), "shape") for name in _RP25_RATIOS),
            NamedParameter("beta_q3_ratio", lognormal(ratio, 0.2), "shape", low=0.0),
        ]

    def build(self, values: Values) -> MassFunction:
        fields = {name: values[name] for name in ("beta", *_RP25_RATIOS)}
        fields |= {name: _evolving(name, list(widths), values) for name, widths in _RP25_TRENDS.items()}
        return RP25(**fields, d_beta_q3=values["beta"] * (values["beta_q3_ratio"] - 1))

    def to_json(self, values: Values) -> Any:
        return "rp25"


_KNEE = {"log_mc": normal(10.7, 1)}
_SCHECHTER = {"log_phi_star": normal(-3.5, 2), **_KNEE, "alpha": normal(-1.4, 1)}
_FIRST = {"log_phi_star1": normal(-3, 1), "alpha1": normal(-0.5, 0.5)}
_SECOND = {"log_phi_star2": normal(-3.5, 1), "alpha2": normal(-1.5, 0.3)}
_SLOPES = {"alpha1": normal(-1.4, 0.5), "alpha2": normal(-4, 1)}

ANALYTIC_FORMS: dict[str, tuple[type[MassFunction], dict[str, Prior]]] = {
    "schechter": (Schechter, _SCHECHTER),
    "modified-schechter": (ModifiedSchechter, _SCHECHTER | {"beta": lognormal(1, 0.5)}),
    "double-schechter": (DoubleSchechter, _KNEE | _FIRST | _SECOND),
    "double-power-law": (DoublePowerLaw, {"log_phi_star": normal(-3, 2)} | _KNEE | _SLOPES),
}
"""By name: a class whose fields may be functions of z, and the default prior of each field."""


@dataclass(frozen=True)
class AnalyticForm:
    """One of `ANALYTIC_FORMS`. If it evolves, each parameter but β has anchors at z = 0, 2 and 6."""

    name: str
    evolves: bool

    def _anchors(self, name: str) -> list[int]:
        return [0, 2, 6] if self.evolves and name != "beta" else []

    def parameters(self) -> list[NamedParameter]:
        return [
            NamedParameter(label, prior, "shape", *(_BETA_BOUNDS if name == "beta" else ()))
            for name, prior in ANALYTIC_FORMS[self.name][1].items()
            for label in [f"{name}_z{z}" for z in self._anchors(name)] or [name]
        ]

    def build(self, values: Values) -> MassFunction:
        cls, priors = ANALYTIC_FORMS[self.name]
        fields: dict[str, Any] = {
            name: _evolving(name, anchors, values) if (anchors := self._anchors(name)) else values[name]
            for name in priors
        }
        return cls(**fields)

    def to_json(self, values: Values) -> Any:
        return {"name": self.name, "evolves": self.evolves}


_TABLE_MASSES = np.linspace(3.0, 13.5, 106)
_TABLE_REDSHIFTS = np.expm1(np.linspace(0, np.log(21), 121))


@dataclass(frozen=True)
class GivenForm:
    """Any mass function, whose numbers are freed about their present values."""

    template: Template

    def parameters(self) -> list[NamedParameter]:
        return list(map(self._parameter, self.template.names, self.template.numbers))

    @staticmethod
    def _parameter(name: str, value: float) -> NamedParameter:
        last = name.rsplit("_", 1)[-1]
        if last in ("beta", "sigma", "tau", "dof", "taper", "cap") and value > 0:
            return NamedParameter(name, lognormal(value, 0.5), "shape", low=0.0)
        if last in ("p2", "p3", "p4") and value == 0:
            return NamedParameter(name, 0.0, "shape")  # a term that its trend leaves out
        return NamedParameter(name, normal(value, 0.2 if last == "p4" else 1.0), "shape")

    def build(self, values: Values) -> MassFunction:
        return self.template.build(values)

    def table(self, values: Values) -> np.ndarray:
        """log φ at these values, shape (redshifts, masses); with one row if it does not evolve."""
        with jax.enable_x64():
            log_phi = np.asarray(self.build(values).log_phi(_TABLE_MASSES, _TABLE_REDSHIFTS[:, None]))
        # A table must be finite, and fall at its end, even where the formula underflows.
        log_phi = np.where(np.isfinite(log_phi), log_phi, -330 - _TABLE_MASSES).round(6)
        log_phi[:, -1] = np.minimum(log_phi[:, -1], log_phi[:, -2] - 1e-3)
        return log_phi[:1] if (log_phi == log_phi[0]).all() else log_phi

    def to_json(self, values: Values) -> Any:
        try:
            return encode(self.template.build())
        except InputError:  # It holds the user's own code.
            return {"own": type(self.template.build()).__name__, "log_phi": self.table(values).tolist()}


@dataclass(frozen=True, eq=False)
class TabulatedForm:
    """What a file keeps of the user's own form: its name, and `GivenForm.table` at the central values."""

    own: str
    log_phi: np.ndarray = field(repr=False)

    def build(self, values: Values) -> MassFunction:
        return TabulatedMassFunction(_TABLE_MASSES, _TABLE_REDSHIFTS[: len(self.log_phi)], self.log_phi)

    def table(self, values: Values) -> np.ndarray:
        return self.log_phi

    def to_json(self, values: Values) -> Any:
        return {"own": self.own, "log_phi": self.log_phi.tolist()}


Form = FiveComponents | AnalyticForm | GivenForm


def choose_form(form: str | MassFunction, data: Measurements) -> Form:
    """A form by name, or around a mass function. An analytic one evolves if the data span redshifts."""
    if isinstance(form, MassFunction) and form.kind != "halo":
        return GivenForm(Template.of(form))
    names = ("rp25", *ANALYTIC_FORMS)
    if not isinstance(form, str):
        raise InputError(
            f"the form is a {type(form).__name__}; give a stellar mass function or one of {', '.join(names)}"
        )
    name = known_name(form, names, "form")
    span = np.ptp(np.log1p((data.z_min + data.z_max) / 2))
    return FiveComponents() if name == "rp25" else AnalyticForm(name, bool(span > 0.1))


def form_around(gsmf: MassFunction) -> Form:
    """The form of a model's mass function, with the priors centred on it."""
    trends = {name: type(part) for name, part in vars(gsmf).items() if callable(part)}
    if type(gsmf) is RP25 and gsmf.population == "all" and trends == dict.fromkeys(_RP25_TRENDS, Evolving):
        return FiveComponents(gsmf)
    return GivenForm(Template.of(gsmf))


def form_from_json(saved: Any) -> Form | TabulatedForm:
    """The inverse of a form's `to_json`."""
    if saved == "rp25":
        return FiveComponents()
    if "own" in saved:
        return TabulatedForm(saved["own"], np.array(saved["log_phi"], float))
    return GivenForm(Template.of(decode(saved))) if "class" in saved else AnalyticForm(**saved)
