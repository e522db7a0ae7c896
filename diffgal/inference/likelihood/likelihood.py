"""The posterior density that both the optimiser and the sampler work on."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError
from diffgal.inference.fit.lockstep import Objective
from diffgal.inference.likelihood.forward_model import Lattice
from diffgal.inference.likelihood.growth import log_growth_prior
from diffgal.inference.likelihood.noise import ErrorModel, Noise
from diffgal.inference.likelihood.overlap import independent_rows
from diffgal.inference.parameters.forms import FiveComponents, choose_form
from diffgal.inference.parameters.parametrisation import COSMOLOGICAL, Components, Parametrisation
from diffgal.inference.parameters.priors import Priors, lognormal, normal, read_priors
from diffgal.inference.parameters.scatter_form import ScatterForm
from diffgal.inference.parameters.space import Parameter, ParameterSpace, Values
from diffgal.inference.terms.base import Term
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.numerics.arrays import Numeric
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Scatter
from diffgal.scatter.banded import MAX_SCATTER

MAX_PARAMETERS = 400
LOG_MASS_LIMITS = (4.0, 13.5)
MAX_REDSHIFT = 20.0

_POSITIONS_A_CALL = 32
_SURVEY_PRIORS = {"mass_offset": normal(0, 0.07), "phi_offset": normal(0, 0.05)}
_COSMOLOGY_BOUNDS = {
    "omega_m": (0.1, 0.9),
    "omega_b": (0.01, 0.09),
    "h": (0.4, 1.0),
    "n_s": (0.7, 1.3),
    "sigma8": (0.4, 1.5),
}


class Model(eqx.Module):
    """Measured mass functions, any other terms, and the priors. Made by `build_model`.

    Its data are leaves, so that other data of the same layout reuse the compiled programs.
    """

    lattice: Lattice
    noise: Noise
    survey: Numeric
    """Each row's place in `survey_labels`."""
    terms: tuple[Term, ...]
    survey_labels: tuple[str, ...] = eqx.field(static=True)
    parametrisation: Parametrisation = eqx.field(static=True)
    growth_prior: bool = eqx.field(static=True)

    @property
    def space(self) -> ParameterSpace:
        return self.parametrisation.space

    def predict(self, values: Values) -> jax.Array:
        """Each bin's expected log10 φ, with its survey's offsets, for every parameter's value; (rows,)."""
        gsmf, scatter, _ = self.parametrisation.components(values)
        mass_offset, phi_offset = (
            jnp.stack([values[f"{kind}_{label}"] for label in self.survey_labels])[self.survey]
            for kind in _SURVEY_PRIORS
        )
        return self.lattice.log_phi(gsmf, scatter, mass_offset) + phi_offset

    def term_rows(self, values: Values) -> dict[str, jax.Array]:
        """The log likelihood of each row of each optional term."""
        components = self.parametrisation.components(values)
        return {
            term.name: term.log_likelihood(*components, {name: values[name] for name in term.priors()})
            for term in self.terms
        }

    def log_likelihoods(self, values: Values) -> dict[str, jax.Array]:
        """The log likelihood of the mass functions ("gsmf") and of each term; -inf where undefined."""
        totals = {"gsmf": self.noise.log_likelihood(self.predict(values))}
        totals |= {name: jnp.sum(rows) for name, rows in self.term_rows(values).items()}
        return {name: jnp.where(jnp.isnan(total), -jnp.inf, total) for name, total in totals.items()}

    def log_growth_prior(self, values: Values) -> jax.Array:
        """The part of the prior that is not a product over parameters."""
        return (
            log_growth_prior(self.parametrisation.form.build(values)) if self.growth_prior else jnp.zeros(())
        )

    def cost(self, position: jax.Array) -> jax.Array:
        """Minus the log posterior, up to a constant, at a position of `ParameterSpace`."""
        values = self.space.values(position)
        return (
            jnp.sum(position**2) / 2
            - self.log_growth_prior(values)
            - sum(self.log_likelihoods(values).values())
        )

    def objective(self) -> Objective:
        """The cost and its gradient, compiled in float64, for NumPy positions. Threads may share it."""
        with jax.enable_x64():
            # Taking the model apart at every call would cost a third as much as the arithmetic.
            leaves, structure = jax.tree.flatten(jax.device_put(self))
            example = np.zeros((_POSITIONS_A_CALL, len(self.space.names)))
            program = _costs_and_gradients.lower(structure, leaves, example, np.int32(1)).compile()

        def of_part(part: np.ndarray) -> np.ndarray:
            padded = example.copy()
            padded[: len(part)] = part
            with jax.enable_x64():
                return np.asarray(program(leaves, padded, np.int32(len(part))))[: len(part)]

        def objective(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = np.atleast_2d(positions)
            parts = [of_part(rows[i : i + len(example)]) for i in range(0, len(rows), len(example))]
            both = np.concatenate(parts).reshape(*positions.shape[:-1], -1)
            return np.where(np.isfinite(both).all(axis=-1), both[..., 0], np.inf), both[..., 1:]

        return objective


@partial(jax.jit, static_argnums=0)
def _costs_and_gradients(
    structure: Any, leaves: list[jax.Array], positions: jax.Array, count: int
) -> jax.Array:
    """A row for each of the first `count` positions: the cost, and then its gradient."""

    def fill(row: int, table: jax.Array) -> jax.Array:
        cost, gradient = jax.value_and_grad(structure.unflatten(leaves).cost)(positions[row])
        return table.at[row].set(jnp.concatenate([cost[None], gradient]))

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(positions), positions.shape[1] + 1)))


def build_model(
    data: Measurements,
    *,
    form: str | MassFunction = "rp25",
    scatter: str | Scatter = "gaussian",
    priors: Priors = None,
    terms: Sequence[Term] = (),
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    free_scatter: bool = True,
    growth_prior: bool = True,
) -> tuple[Model, Measurements]:
    """Return the model, and the rows that it fits: those of `data`, with no galaxy counted twice.

    Args:
        data: In the cosmology `cosmo`.
        form: One of `FORMS`, or any mass function, whose numbers are then freed.
        scatter: A kernel's name, or a `Scatter`: the fixed widths, or the centres of their priors.
        priors: By parameter name: a prior, its text, or a number that fixes it. Or a TOML file of those.
        free_scatter: Whether σ_SHMR, σ_ran and `cutoff_blur` are free unless `priors` fix them.
        growth_prior: Whether the form rp25 is kept from shrinking galaxies.
    """
    cosmo, given = as_cosmology(cosmo), read_priors(priors)
    shape, scatter_form = choose_form(form, _checked(data)), ScatterForm.of(scatter, given)
    surveys = np.unique(data.survey)
    labels = tuple(re.sub(r"\W", "_", name) for name in surveys)
    defaults = [
        *scatter_form.parameters(free_scatter),
        # Mass functions can't tell this from σ_SHMR, which the form's cut-off would otherwise seem to set.
        Parameter("cutoff_blur", lognormal(0.1, 0.7) if free_scatter else 0.0, "shape", 0.0, 0.4),
        *shape.parameters(),
        # A lone survey sets its own scales.
        *(
            Parameter(f"{kind}_{label}", prior if len(labels) > 1 else 0.0, "survey", -0.3, 0.3)
            for kind, prior in _SURVEY_PRIORS.items()
            for label in labels
        ),
        *(
            Parameter(name, float(getattr(cosmo, name)), "cosmology", *_COSMOLOGY_BOUNDS[name])
            for name in COSMOLOGICAL
        ),
        *(Parameter(name, prior, "term") for term in terms for name, prior in term.priors().items()),
    ]
    space = ParameterSpace.of(defaults, given)
    _check_space(space, terms, cosmo)
    if any(name.startswith("sigma_ran") for name in space.names):
        scatter_form = scatter_form.rounded()
    parametrisation = Parametrisation(space, shape, scatter_form)
    with jax.enable_x64():
        central = parametrisation.at({name: prior.quantile(0.5) for name, prior in space.priors.items()})  # type: ignore[misc]
        rows = independent_rows(data) if hasattr(central.gsmf, "quiescent") else _one_population(data)
        if not space.has_role("cosmology").any():
            terms = [term.for_cosmology(central.cosmo) for term in terms]
        _check_components(central)
        lattice = Lattice(rows, central.scatter, cosmo)
    noise = Noise(rows, errors or ErrorModel())
    survey, growing = (
        np.searchsorted(surveys, rows.survey),
        growth_prior and isinstance(shape, FiveComponents),
    )
    return Model(lattice, noise, survey, tuple(terms), labels, parametrisation, growing), rows


def _one_population(data: Measurements) -> Measurements:
    """The rows that a form without star-forming and quiescent parts can describe."""
    if len(set(data.population)) == 1:
        return data
    if "all" not in data.population:
        raise InputError(
            "this form has one population, but the data are star-forming and quiescent; "
            "keep one, or use the form rp25"
        )
    return data[data.population == "all"]


def _checked(data: Measurements) -> Measurements:
    if not len(data):
        raise InputError("there are no bins to fit; give a table that has some")
    measured = ~data.upper_limit & ~(np.isfinite(data.count) & (data.volume * data.bin_width > 0))
    low, high = LOG_MASS_LIMITS
    faults = {
        f"its mass is not within {low:g} to {high:g}, or its width 0 to 3 dex": ~(
            (data.log_mstar >= low) & (data.log_mstar <= high) & (data.bin_width >= 0) & (data.bin_width <= 3)
        ),
        f"its redshifts are not in order within 0 to {MAX_REDSHIFT:g}": ~(
            (data.z_min >= 0) & (data.z_min <= data.z_max) & (data.z_max <= MAX_REDSHIFT)
        ),
        "its density is missing": ~np.isfinite(data.log_phi) & (measured | np.isnan(data.count)),
        "its errors are not positive": measured
        & ~((data.log_phi_err_lo > 0) & (data.log_phi_err_hi > 0) & np.isfinite(data.log_phi_err_hi)),
    }
    for fault, rows in faults.items():
        if rows.any():
            row = int(np.argmax(rows))
            raise InputError(
                f"can't fit {data.survey[row]}'s bin at log M* = {data.log_mstar[row]:g}, "
                f"z = {data.z_min[row]:g} to {data.z_max[row]:g}: {fault}; correct or remove it"
            )
    return data


def _check_components(central: Components) -> None:
    widest = float(np.max(_total_scatter(central.scatter, np.linspace(0, 10, 11))))
    if not widest <= MAX_SCATTER:
        raise InputError(
            f"σ_SHMR and σ_ran reach {widest:.2f} dex in quadrature, "
            f"over the limit of {MAX_SCATTER}; lower one"
        )


_total_scatter = compiled(Scatter.total)


def _check_space(space: ParameterSpace, terms: Sequence[Term], cosmo: Cosmology) -> None:
    if not space.names:
        raise InputError("every parameter is fixed, so there is nothing to fit; give one a prior")
    if len(space.names) > MAX_PARAMETERS:
        raise InputError(
            f"{len(space.names)} free parameters (two for each survey) are over the limit of "
            f"{MAX_PARAMETERS}; join files into one survey, or fix some"
        )
    if space.has_role("cosmology").any() and not any(term.uses_cosmology for term in terms):
        name = space.names[int(np.argmax(space.has_role("cosmology")))]
        raise InputError(f"nothing in this model depends on {name}; fix it, or add a lensing or a bias term")
    for name in ("h", "omega_m"):
        if space.fixed.get(name, getattr(cosmo, name)) != getattr(cosmo, name):
            raise InputError(
                f"the tables were converted to another {name}; set it with cosmo= in Python, not as a prior"
            )
    if len({"gsmf", *(term.name for term in terms)}) <= len(terms):
        raise InputError("two terms have one name, or one is named 'gsmf'; join their tables, or rename one")
