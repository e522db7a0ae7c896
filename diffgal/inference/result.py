"""What a fit and a posterior have in common: a central function, and draws about it."""

import abc
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.forms import GivenForm, TabulatedForm
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.templates import Template
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.model import FittedModel, Model
from diffgal.numerics.batching import in_batches
from diffgal.scatter import Scatter

MAX_DRAWS = 1_000_000

_MAPPED_AT_ONCE = 25


class Result(FittedModel):
    """An intrinsic mass function that was found from measurements, with its uncertainty.

    Attributes:
        data: The rows that were fitted, with no galaxy counted twice. Its `skipped` names all others.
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
        return {name: float(central[name]) for name, _ in space.roles}

    @cached_property
    def model(self) -> Model:
        """At `values`, with the haloes that it was made with. Without evolution, it holds at one epoch."""
        form = self.parametrisation.form
        tabulated = isinstance(form, GivenForm | TabulatedForm)
        evolves = len(form.table(self.values)) > 1 if tabulated else getattr(form, "evolves", True)  # type: ignore[union-attr]
        return self.parametrisation.at(
            self.values, None if evolves else self.parametrisation.coverage.z_range
        )

    @property
    def gsmf(self) -> MassFunction:
        """The intrinsic function at `values`, which is `extrapolated` beyond the data."""
        return self.model.gsmf

    @property
    def scatter(self) -> Scatter:
        return self.model.scatter

    @property
    def cosmo(self) -> Cosmology:
        return self.model.cosmo

    def sample(self, count: int = 200, seed: int = 0) -> dict[str, np.ndarray]:
        """Draws of the free parameters, each of shape (count,). One seed always picks the same draws."""
        if not (1 <= count <= MAX_DRAWS and seed >= 0):
            raise InputError(
                f"can't make {count} draws with seed {seed}; ask for 1 to {MAX_DRAWS}, seeded by 0 or more"
            )
        return dict(zip(self.names, self._sample(count, np.random.default_rng(seed)).T, strict=True))

    @property
    def has_draws(self) -> bool:
        return not isinstance(self.parametrisation.form, TabulatedForm)

    def model_draws(self, count: int = 200, seed: int = 0) -> Model:
        return self.parametrisation.at(self.sample(count, seed), self.model.epoch)

    component_draws = model_draws

    def draws(self, count: int = 200, seed: int = 0) -> MassFunction:
        """Draws of `gsmf`, as one pytree whose leaves have a leading axis of `count`, for `jax.vmap`."""
        return self.model_draws(count, seed).gsmf

    def map(self, quantity: Callable[[Model], Any], count: int = 200, seed: int = 0) -> Any:
        """A function of a `Model` that JAX can trace, for each of `count` draws. Its arrays gain an axis."""
        return in_batches(eqx.filter_jit(jax.vmap(quantity)), self.model_draws(count, seed), _MAPPED_AT_ONCE)

    def with_form(self, form: MassFunction) -> Self:
        """Restore the user's own form, of which a file holds only a table. Its numbers do not matter."""
        saved, given = self.parametrisation.form, GivenForm(Template.of(form))
        if not isinstance(saved, TabulatedForm):
            raise InputError("this result has its form already; use it as it is")
        table = given.table(self.values) if set(given.template.names) <= set(self.values) else np.nan
        if not np.all((np.abs(table - saved.log_phi) < 1e-4) | (saved.log_phi < -20)):
            raise InputError(f"this {type(form).__name__} is not the {saved.own} that was fitted; give that")
        return replace(self, parametrisation=replace(self.parametrisation, form=given))  # type: ignore[type-var]

    def _rows_left_out(self) -> list[str]:
        """A line for each cause, with its count."""
        causes = Counter(line.rpartition(": ")[2] for line in self.data.skipped)
        left_out = [
            f"{n} more rows were {cause}" for cause, n in causes.items() if cause.startswith("left out")
        ]
        unread = sum(n for cause, n in causes.items() if not cause.startswith("left out"))
        return left_out + [f"{unread} more rows were skipped in reading"] * bool(unread)
