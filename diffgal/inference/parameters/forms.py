"""The shapes that can be fitted: their parameters, default priors, and how values become a mass function."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from diffgal.errors import InputError, known_name
from diffgal.inference.parameters.priors import Prior, lognormal, normal
from diffgal.inference.parameters.space import Parameter, Values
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
    named_gsmf,
)

# Which of Evolving's p1 to p4 a trend has, by its number of anchors.
_TERMS = {2: (0, 1), 3: (0, 1, 3), 4: (0, 1, 2, 3)}


def _basis(z: Any) -> np.ndarray:
    z = np.asarray(z, float)
    return np.stack([np.ones_like(z), z / (1 + z), -np.log10(1 + z), z], axis=-1)


@dataclass(frozen=True)
class _Trend:
    """An `Evolving` parameter, given by its values at anchor redshifts, which data pin down separately."""

    name: str
    priors: tuple[tuple[int, Prior], ...]

    def parameters(self) -> list[Parameter]:
        return [Parameter(f"{self.name}_z{z}", prior, "shape") for z, prior in self.priors]

    def build(self, values: Values) -> Evolving:
        anchors = [z for z, _ in self.priors]
        terms = list(_TERMS[len(anchors)])
        solver = np.zeros((4, len(anchors)))
        solver[terms] = np.linalg.inv(_basis(anchors)[:, terms])
        at_anchors = jnp.stack([values[f"{self.name}_z{z}"] for z in anchors])
        return Evolving(*jnp.sum(solver * at_anchors, axis=1))


@cache
def _rp25_trends() -> tuple[_Trend, ...]:
    """Centred on the published intrinsic fit. The quiescent priors are narrower: totals barely see them."""
    widths = {
        "log_phi_sf": {0: 0.3, 1: 0.3, 3: 0.4, 7: 0.6},
        "alpha": {0: 0.2, 2: 0.2, 7: 0.3},
        "log_mc": {0: 0.25, 1: 0.25, 3: 0.3, 7: 0.5},
        "log_phi_q": {0: 0.2, 1: 0.2, 2: 0.25, 4: 0.4},
        "d_log_mc": {0: 0.15, 2: 0.15},
    }
    trends = []
    for name, by_anchor in widths.items():
        published = Template.of(getattr(named_gsmf("rp25-intrinsic"), name)).numbers
        priors = [(z, normal(round(_basis(z) @ published, 4), sd)) for z, sd in by_anchor.items()]
        trends.append(_Trend(name, tuple(priors)))
    return tuple(trends)


@dataclass(frozen=True)
class FiveComponents:
    """The form of Rodríguez-Puebla et al. (2025)."""

    def parameters(self) -> list[Parameter]:
        published: Any = named_gsmf("rp25-intrinsic")
        ratio = 1 + published.d_beta_q3 / published.beta
        return [
            *(parameter for trend in _rp25_trends() for parameter in trend.parameters()),
            Parameter("beta", lognormal(published.beta, 0.3), "shape", *_BETA_BOUNDS),
            *(Parameter(d, normal(getattr(published, d), 0.2), "shape") for d in ("d_sf2", "d_q1", "d_q3")),
            # A ratio, because the published difference could make this exponent negative.
            Parameter("beta_q3_ratio", lognormal(round(ratio, 5), 0.2), "shape", low=0.0),
        ]

    def build(self, values: Values) -> MassFunction:
        trends: dict[str, Any] = {trend.name: trend.build(values) for trend in _rp25_trends()}
        return RP25(
            **trends,
            **{name: values[name] for name in ("beta", "d_sf2", "d_q1", "d_q3")},
            d_beta_q3=values["beta"] * (values["beta_q3_ratio"] - 1),
        )

    def to_json(self) -> Any:
        return "rp25"


_BETA_BOUNDS = (0.1, 6.0)
_SIMPLE_FORMS: dict[str, tuple[type[MassFunction], dict[str, Prior]]] = {
    "schechter": (
        Schechter,
        {"log_phi_star": normal(-3.5, 2), "log_mc": normal(10.7, 1), "alpha": normal(-1.4, 1)},
    ),
    "modified-schechter": (
        ModifiedSchechter,
        {
            "log_phi_star": normal(-3.5, 2),
            "log_mc": normal(10.7, 1),
            "alpha": normal(-1.4, 1),
            "beta": lognormal(1, 0.5),
        },
    ),
    "double-schechter": (
        DoubleSchechter,
        {
            "log_mc": normal(10.7, 1),
            "log_phi_star1": normal(-3, 1),
            "alpha1": normal(-0.5, 0.5),
            "log_phi_star2": normal(-3.5, 1),
            "alpha2": normal(-1.5, 0.3),
        },
    ),
    "double-power-law": (
        DoublePowerLaw,
        {
            "log_phi_star": normal(-3, 2),
            "log_mc": normal(10.7, 1),
            "alpha1": normal(-1.4, 0.5),
            "alpha2": normal(-4, 1),
        },
    ),
}
FORMS = ("rp25", *_SIMPLE_FORMS)


@dataclass(frozen=True)
class SimpleForm:
    """An analytic form by name. If it evolves, each parameter but β has anchors at z = 0, 2 and 6."""

    name: str
    evolves: bool

    def _trends(self) -> dict[str, _Trend]:
        priors = _SIMPLE_FORMS[self.name][1]
        names = [name for name in priors if self.evolves and name != "beta"]
        return {name: _Trend(name, tuple((z, priors[name]) for z in (0, 2, 6))) for name in names}

    def parameters(self) -> list[Parameter]:
        trends, parameters = self._trends(), []
        for name, prior in _SIMPLE_FORMS[self.name][1].items():
            bounds = _BETA_BOUNDS if name == "beta" else ()
            parameters += (
                trends[name].parameters() if name in trends else [Parameter(name, prior, "shape", *bounds)]
            )
        return parameters

    def build(self, values: Values) -> MassFunction:
        trends, (cls, priors) = self._trends(), _SIMPLE_FORMS[self.name]
        fields: dict[str, Any] = {
            name: trends[name].build(values) if name in trends else values[name] for name in priors
        }
        return cls(**fields)

    def to_json(self) -> Any:
        return {"name": self.name, "evolves": self.evolves}


@dataclass(frozen=True)
class GivenForm:
    """Any mass function, whose numbers are freed about their present values."""

    template: Template

    def parameters(self) -> list[Parameter]:
        return [
            self._parameter(*pair) for pair in zip(self.template.names, self.template.numbers, strict=True)
        ]

    @staticmethod
    def _parameter(name: str, value: float) -> Parameter:
        last = name.rsplit("_", 1)[-1]
        if last in ("beta", "sigma", "tau", "dof", "taper", "cap") and value > 0:
            return Parameter(name, lognormal(value, 0.5), "shape", low=0.0)
        if last in ("p2", "p3", "p4") and value == 0:
            return Parameter(name, 0.0, "shape")  # a term that its trend leaves out
        return Parameter(name, normal(value, 0.2 if last == "p4" else 1.0), "shape")

    def build(self, values: Values) -> MassFunction:
        return self.template.build(values)

    def to_json(self) -> Any:
        return encode(self.template.build())


Form = FiveComponents | SimpleForm | GivenForm


def choose_form(form: str | MassFunction, data: Measurements) -> Form:
    """A form by name, or around a mass function. A simple one evolves if the data span redshifts."""
    if isinstance(form, MassFunction):
        if form.kind == "halo":
            raise InputError("the form is a halo mass function; give a stellar one")
        return GivenForm(Template.of(form))
    if not isinstance(form, str):
        raise InputError(
            f"the form is a {type(form).__name__}; give a mass function or one of {', '.join(FORMS)}"
        )
    name = known_name(form, FORMS, "form")
    span = np.ptp(np.log1p((data.z_min + data.z_max) / 2))
    return FiveComponents() if name == "rp25" else SimpleForm(name, bool(span > 0.1))


def form_from_json(saved: Any) -> Form:
    """The inverse of a form's `to_json`."""
    if saved == "rp25":
        return FiveComponents()
    return GivenForm(Template.of(decode(saved))) if "class" in saved else SimpleForm(**saved)
