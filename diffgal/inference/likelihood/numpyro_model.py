"""The posterior as a plain NumPyro model, to condition, extend, or run under any sampler."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy import stats
from scipy import special

from diffgal.inference.likelihood.likelihood import Likelihood
from diffgal.inference.parameters.priors import AnyPrior, Prior
from diffgal.inference.parameters.space import NamedParameter, ParameterSpace


def numpyro_model(model: Likelihood) -> dict[str, jax.Array]:
    """One sample site for each free parameter, and one factor for each likelihood. Run it in float64.

    Args:
        model: From `build_model`.

    Returns:
        Every parameter's value. `model.parametrisation.model` turns them into a `Model`, on which a larger
        model can put its own data.
    """
    values = {name: jnp.asarray(value) for name, value in model.space.fixed.items()}
    values |= {name: numpyro.sample(name, PriorDistribution(p)) for name, p in model.space.priors.items()}
    for name, factor in model.log_factors(values, model.predict(values)).items():
        numpyro.factor(name, factor)
    return values


class _PriorSupport(dist.constraints.Constraint):
    """A prior's bounds. NumPyro starts within 2 of zero in unconstrained space, here the prior's 68%."""

    def __init__(self, prior: AnyPrior) -> None:
        self.prior = prior

    def __call__(self, value: jax.Array) -> jax.Array:
        return (value >= self.prior.low) & (value <= self.prior.high)

    def feasible_like(self, prototype: jax.Array) -> jax.Array:
        return jnp.full_like(prototype, self.prior.quantile(0.5))

    def tree_flatten(self) -> tuple:
        return (), ((), {"prior": self.prior})


@dist.biject_to.register(_PriorSupport)
def _scaled_to_prior(support: _PriorSupport) -> dist.transforms.Transform:
    low, high = support.prior.low, support.prior.high
    to_range = {
        (True, True): dist.constraints.interval(low, high),
        (True, False): dist.constraints.greater_than(low),
        (False, True): dist.constraints.less_than(high),
    }.get((np.isfinite(low), np.isfinite(high)), dist.constraints.real)
    bijection = dist.biject_to(to_range)
    with jax.ensure_compile_time_eval():
        below, middle, above = np.asarray(bijection.inv(support.prior.quantile(special.ndtr([-1, 0, 1]))))
    scaling = dist.transforms.AffineTransform(middle, abs(above - below) / 4)
    return dist.transforms.ComposeTransform([scaling, bijection])


class PriorDistribution(dist.Distribution):
    """A prior as a NumPyro distribution."""

    pytree_aux_fields = ("prior",)

    def __init__(self, prior: AnyPrior) -> None:
        self.prior = prior
        super().__init__()

    @property
    def support(self) -> _PriorSupport:
        return _PriorSupport(self.prior)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        space = ParameterSpace([NamedParameter("value", self.prior, "shape")])
        return space.free_values(jax.random.normal(key, (*sample_shape, 1)))[..., 0]

    def log_prob(self, value: jax.Array) -> jax.Array:
        prior = self.prior
        if not isinstance(prior, Prior):
            deviates = np.linspace(-5.9, 5.9, 1181)
            below, at, above = (prior.quantile(special.ndtr(deviates + step)) for step in (-0.01, 0, 0.01))
            density = stats.norm.logpdf(deviates) - np.log(np.maximum(above - below, 1e-300) / 0.02)
            return jnp.where(self.support(value), jnp.interp(value, at, density), -jnp.inf)
        scaled = jnp.log(value) if prior.logarithmic else value
        if prior.flat:
            density = -np.log(np.ptp(prior.scaled_bounds))
        else:
            within = np.ptp(special.ndtr(prior.standard_bounds))
            density = stats.norm.logpdf(scaled, prior.location, prior.width) - np.log(within)
        return jnp.where(self.support(value), density - prior.logarithmic * scaled, -jnp.inf)
