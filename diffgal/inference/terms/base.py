"""What the model asks of an optional likelihood term."""

from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.inference.parameters.priors import Prior
from diffgal.mass_functions import MassFunction
from diffgal.model import Model
from diffgal.scatter import Scatter


class Term(eqx.Module):
    """A measurement other than a mass function. Its data are NumPy arrays in fields; the rest is static.

    A subclass defines `evaluate`; or `log_likelihood`, if it needs no haloes. A term is traced, so that other
    data of the same shape need no new compilation. The sampler takes about 10^5 gradients of it.

    Attributes:
        name: Names its log likelihood in the NumPyro model and in a saved posterior.
        uses_cosmology: Whether it depends on the cosmology, whose parameters may then be freed.
    """

    name: eqx.AbstractVar[str]
    uses_cosmology: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if type(self).evaluate is Term.evaluate and type(self).log_likelihood is Term.log_likelihood:
            raise TypeError(f"{type(self).__name__} must define evaluate(model, nuisance)")

    def priors(self) -> Mapping[str, Prior | float]:
        """Its own nuisance parameters: default priors, or fixed values, under names unique in the model."""
        return {}

    def for_model(self, model: Model) -> "Term":
        """This term with whatever the cosmology and haloes settle worked out. Called if they are fixed."""
        return self.for_cosmology(model.cosmo)

    def for_cosmology(self, cosmo: Cosmology) -> "Term":
        """As `for_model`, for a term that needs no haloes."""
        return self

    def evaluate(self, model: Model, nuisance: Mapping[str, Array]) -> Array:
        """The natural log likelihood of each row, shape (rows,); they are summed. NaN rejects the draw.

        Args:
            model: Its `gsmf` is intrinsic. That function's `log_n` and `log_mass` are cheap at a few
                redshifts, but its `log_phi` is a full convolution, and costs about a microsecond a point.
            nuisance: A scalar for each name in `priors`.
        """
        return self.log_likelihood(model.gsmf, model.scatter, model.cosmo, nuisance)

    def log_likelihood(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, nuisance: Mapping[str, Array]
    ) -> Array:
        """As `evaluate`, from a model's other parts than its haloes."""
        return self.evaluate(Model(gsmf, scatter, cosmo), nuisance)
