"""What a fit and a posterior have in common: a central function, and draws about it."""

import abc
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.parametrisation import Components, Parametrisation
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.model import FittedModel, Model
from diffgal.scatter import Scatter

MAX_DRAWS = 1_000_000

_MAPPED_AT_ONCE = 25


class Result(FittedModel):
    """An intrinsic mass function that was found from measurements, with its uncertainty.

    Attributes:
        data: The rows that were fitted, with no galaxy counted twice.
        predicted: Each row's model log10 φ, with its survey's offsets.
    """

    parametrisation: Parametrisation
    data: Measurements
    predicted: np.ndarray
    error_model: ErrorModel

    @abc.abstractmethod
    def _centre(self) -> np.ndarray:
        """The free parameters' central values, shape (free,)."""

    @abc.abstractmethod
    def _sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draws of the free parameters, shape (count, free)."""

    @property
    def names(self) -> list[str]:
        """The free parameters."""
        return self.parametrisation.space.names

    @cached_property
    def values(self) -> dict[str, float]:
        """Every parameter, fixed ones too: a fit's optimum, or a posterior's medians."""
        space = self.parametrisation.space
        central = space.fixed | dict(zip(self.names, self._centre().tolist(), strict=True))
        return {parameter.name: central[parameter.name] for parameter in space.parameters}

    @cached_property
    def _components(self) -> Components:
        return self.parametrisation.at(self.values)

    @cached_property
    def model(self) -> Model:
        return self._model_of(self._components)

    def _model_of(self, components: Components) -> Model:
        evolves = getattr(self.parametrisation.form, "evolves", True)
        return Model(*components, epoch=None if evolves else self.gsmf.calibration.z_range)

    def model_draws(self, count: int = 200, seed: int = 0) -> Model:
        draws = self._model_of(self.component_draws(count, seed))
        halos = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), draws.halos)
        return draws.replace(halos=halos)

    @property
    def gsmf(self) -> MassFunction:
        """The intrinsic function at `values`, which is `extrapolated` beyond the data's reach."""
        return self._components.gsmf

    @property
    def scatter(self) -> Scatter:
        return self._components.scatter

    @property
    def cosmo(self) -> Cosmology:
        return self._components.cosmo

    def sample(self, count: int = 200, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws of the free parameters, each of shape (count,). One seed always picks the same draws."""
        if not (1 <= count <= MAX_DRAWS and seed >= 0):
            raise InputError(
                f"can't make {count} draws with seed {seed}; ask for 1 to {MAX_DRAWS}, seeded by 0 or more"
            )
        return dict(zip(self.names, self._sample(count, np.random.default_rng(seed)).T, strict=True))

    def component_draws(self, count: int = 200, seed: int = 0) -> Components:
        """Draws of `gsmf`, `scatter` and `cosmo`, with a leading axis of `count` on every leaf."""
        return self.parametrisation.at(self.sample(count, seed))

    def draws(self, count: int = 200, seed: int = 0) -> MassFunction:
        """Draws of `gsmf`, as one pytree whose leaves have a leading axis of `count`, for `jax.vmap`."""
        return self.component_draws(count, seed).gsmf

    def map(self, quantity: Callable[[Components], Any], count: int = 200, seed: int = 0) -> Any:
        """Any quantity, for each of `count` draws: its arrays gain a leading axis.

        Args:
            quantity: A function that JAX can trace, of one draw's `.gsmf`, `.scatter` and `.cosmo`.
        """
        # Whole batches, since a remainder would be compiled a second time.
        batches = -(-count // _MAPPED_AT_ONCE)
        draws = self.component_draws(count, seed)
        padded = jax.tree.map(lambda leaf: leaf[np.arange(batches * _MAPPED_AT_ONCE) % count], draws)
        mapped = jax.lax.map(quantity, padded, batch_size=_MAPPED_AT_ONCE)
        return jax.tree.map(lambda leaf: leaf[:count], mapped)
