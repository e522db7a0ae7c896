"""The posterior density that both the optimiser and the sampler work on."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.errors import InputError
from diffgal.inference.likelihood.forward_model import ForwardModel
from diffgal.inference.likelihood.growth import log_growth_prior
from diffgal.inference.likelihood.noise import Noise
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.space import ParameterSpace, Values
from diffgal.inference.terms.base import Term
from diffgal.model import Model
from diffgal.numerics.arrays import Numeric

OFFSETS = ("mass_offset", "phi_offset")


class Likelihood(eqx.Module):
    """Measured mass functions, any other terms, and the priors. Made by `build_model`.

    Its numbers are leaves, so that other data, priors or fixed values reuse the compiled programs.

    Attributes:
        survey: Each row's place in `survey_labels`.
        prior_widths: Of each element of a position: ones, unless `widened`.
    """

    forward: ForwardModel
    noise: Noise
    survey: Numeric
    terms: tuple[Term, ...]
    parametrisation: Parametrisation
    prior_widths: Numeric
    survey_labels: tuple[str, ...] = eqx.field(static=True)
    growth_prior: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        terms = "".join(f", {term.name}" for term in self.terms)
        return f"<Likelihood of {len(self.space.names)} parameters: {len(self.survey)} bins{terms}>"

    @property
    def space(self) -> ParameterSpace:
        return self.parametrisation.space

    @property
    def start(self) -> np.ndarray:
        """The position at the priors' medians, shape (free,)."""
        return np.zeros(len(self.space.names))

    def values(self, position: Numeric) -> dict[str, jax.Array]:
        """Every parameter's value at a position."""
        return self.space.values(position)

    def model(self, position: Numeric) -> Model:
        """The universe at a position."""
        return self.parametrisation.model(self.values(position))

    def loss(self, position: Numeric) -> jax.Array:
        """Minus the log posterior, up to a constant; inf where the model is undefined."""
        return loss_and_prediction(self, position)[0]

    def model_loss(self, model: Model) -> jax.Array:
        """Minus the log likelihood of the mass functions under any model, with no prior and no offsets."""
        if model.intrinsic is None:
            raise InputError("the scatter is added here, so build the mass function with kind='intrinsic'")
        if self.terms:
            raise InputError("model_loss is of the mass functions alone; build it without terms, or use loss")
        return -self.noise.log_likelihood(self.forward.log_phi(model.gsmf, model.scatter))

    def predict(self, values: Values) -> jax.Array:
        """Each bin's expected log10 φ, with its survey's offsets, for every parameter's value; (rows,)."""
        gsmf, scatter, _ = self.parametrisation.components(values)
        mass_offset, phi_offset = (
            jnp.stack([values[f"{kind}_{label}"] for label in self.survey_labels])[self.survey]
            for kind in OFFSETS
        )
        return self.forward.log_phi(gsmf, scatter, mass_offset) + phi_offset

    def term_rows(self, values: Values) -> dict[str, jax.Array]:
        """The log likelihood of each row of each optional term."""
        model = self.parametrisation.model(values)
        return {
            term.name: term.evaluate(model, {name: values[name] for name in term.priors()})
            for term in self.terms
        }

    def log_factors(self, values: Values, predicted: jax.Array) -> dict[str, jax.Array]:
        """The log likelihoods of the mass functions and of each term, and the log prior on growth."""
        totals = {"gsmf": self.noise.log_likelihood(predicted)}
        totals |= {name: jnp.sum(rows) for name, rows in self.term_rows(values).items()}
        if self.growth_prior:
            totals["growth"] = log_growth_prior(self.parametrisation.form.build(values))
        return {name: jnp.where(jnp.isnan(total), -jnp.inf, total) for name, total in totals.items()}

    def widened(self, factors: np.ndarray) -> "Likelihood":
        """With each free parameter's prior wider by a factor, in the normal deviates of a position."""
        return replace(self, prior_widths=factors)


@jax.jit
def loss_and_prediction(likelihood: Likelihood, position: Numeric) -> tuple[jax.Array, jax.Array]:
    """`Likelihood.loss`, and each bin's expected log10 φ. It is traced once for all its users."""
    values = likelihood.values(position)
    predicted = likelihood.predict(values)
    prior = jnp.sum((position / likelihood.prior_widths) ** 2) / 2
    return prior - sum(likelihood.log_factors(values, predicted).values()), predicted
