"""The posterior as a plain NumPyro model, to condition, extend, or run under any sampler."""

import math

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from diffgal.inference.likelihood.likelihood import Model
from diffgal.inference.parameters.priors import Prior


def numpyro_model(model: Model) -> dict[str, jax.Array]:
    """One sample site for each free parameter, and one factor for each likelihood. Run it in float64.

    Args:
        model: From `build_model`.

    Returns:
        Every parameter's value. `model.parametrisation.components` turns them into a mass function, its
        scatter and a cosmology, on which a larger model can put its own data.
    """
    values = {name: jnp.asarray(value) for name, value in model.space.fixed.items()}
    values |= {name: numpyro.sample(name, distribution(prior)) for name, prior in model.space.priors.items()}
    numpyro.factor("growth", model.log_growth_prior(values))
    for name, log_likelihood in model.log_likelihoods(values).items():
        numpyro.factor(name, log_likelihood)
    return values


def distribution(prior: Prior) -> dist.Distribution:
    """A prior as a NumPyro distribution."""
    if prior.flat:
        return (dist.LogUniform if prior.logarithmic else dist.Uniform)(prior.low, prior.high)
    low, high = (bound if math.isfinite(bound) else None for bound in prior.scaled_bounds)
    if low is None and high is None:
        return (dist.LogNormal if prior.logarithmic else dist.Normal)(prior.location, prior.width)
    scaled = dist.TruncatedNormal(prior.location, prior.width, low=low, high=high)
    return (
        dist.TransformedDistribution(scaled, dist.transforms.ExpTransform()) if prior.logarithmic else scaled
    )
