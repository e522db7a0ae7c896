"""What the model asks of an optional likelihood term."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
from jax import Array

from diffgal.cosmology import Cosmology
from diffgal.inference.parameters.priors import Prior
from diffgal.mass_functions import MassFunction
from diffgal.scatter import Scatter


class Term(eqx.Module):
    """A measurement other than a mass function. Its data are NumPy arrays in fields; the rest is static.

    A term is traced, so that other data of the same shape need no new compilation. The sampler takes about
    10^5 gradients of it.

    Attributes:
        name: Names its log likelihood in the NumPyro model and in a saved posterior.
        uses_cosmology: Whether it depends on the cosmology, whose parameters may then be freed.
    """

    name: eqx.AbstractVar[str]
    uses_cosmology: ClassVar[bool] = False

    def priors(self) -> Mapping[str, Prior | float]:
        """Its own nuisance parameters: default priors, or fixed values, under names unique in the model."""
        return {}

    def for_cosmology(self, cosmo: Cosmology) -> "Term":
        """This term with whatever depends on the cosmology alone worked out. Called once if that is fixed."""
        return self

    @abc.abstractmethod
    def log_likelihood(
        self, gsmf: MassFunction, scatter: Scatter, cosmo: Cosmology, nuisance: Mapping[str, Array]
    ) -> Array:
        """The natural log likelihood of each row, shape (rows,); they are summed. NaN rejects the draw.

        Args:
            gsmf: The intrinsic function. Its `log_n` and `log_mass` are cheap at a few redshifts, but its
                `log_phi` is a full convolution, and costs about a microsecond a point.
            nuisance: A scalar for each name in `priors`.
        """
