"""From the arguments of `fit` and `infer` to their likelihood."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, keyword, known_name
from diffgal.inference.likelihood.forward_model import ForwardModel
from diffgal.inference.likelihood.likelihood import OFFSETS, Likelihood
from diffgal.inference.likelihood.noise import ErrorModel, Noise
from diffgal.inference.likelihood.overlap import independent_rows, one_population
from diffgal.inference.likelihood.plausibility import check_measurements
from diffgal.inference.parameters.forms import FiveComponents, Form, choose_form, form_around
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.priors import Priors, lognormal, normal, read_priors
from diffgal.inference.parameters.scatter_form import ScatterForm
from diffgal.inference.parameters.space import NamedParameter, ParameterSpace
from diffgal.inference.terms.base import Term
from diffgal.io.measurements.bins import Measurements
from diffgal.mass_functions import MassFunction
from diffgal.model import Model, Resolved, Source, resolve
from diffgal.numerics.compilation import compiled
from diffgal.scatter import Scatter
from diffgal.scatter.banded import MAX_SCATTER, Blurred
from diffgal.scatter.scatters import KERNELS

MAX_PARAMETERS = 400

_OFFSET_PRIORS = (normal(0, 0.07), normal(0, 0.05))
_COSMOLOGY_BOUNDS = {
    "omega_m": (0.1, 0.9),
    "omega_b": (0.01, 0.09),
    "h": (0.4, 1.0),
    "n_s": (0.7, 1.3),
    "sigma8": (0.4, 1.5),
}


def build_model(
    data: Any = None,
    *,
    model: Source = None,
    form: str | MassFunction | None = None,
    scatter: str | Scatter | None = None,
    priors: Priors = None,
    terms: Sequence[Term] = (),
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    free_scatter: bool = True,
    growth_prior: bool = True,
    cut_priors: bool = True,
) -> tuple[Likelihood, Measurements]:
    """The likelihood of `fit` and `infer`, whose arguments it takes, and the rows that it uses.

    No galaxy is in two of those rows, and their `skipped` names every row that was left out.

    Args:
        free_scatter: Whether σ_SHMR, σ_ran and `cutoff_blur` are free unless `priors` fix them.
        cut_priors: False leaves the default priors uncut, as they are in a checkpoint of version 1.
    """
    with jax.enable_x64():
        if isinstance(scatter, str):
            kernel = KERNELS[known_name(scatter, KERNELS, "kernel")].sigma_ran
            resolved = resolve(model, sigma_ran=kernel, cosmo=cosmo)
        else:
            resolved = resolve(model, scatter=scatter, cosmo=cosmo)
        cosmo, given = resolved.model.cosmo, read_priors(priors)
        check_measurements(data := _in_cosmology(data, cosmo), cosmo)
        shape = _form(form, model, resolved, data)
        scatter_form, surveys = ScatterForm.of(resolved.model.scatter, given), np.unique(data.survey)
        labels = tuple(re.sub(r"\W", "_", name) for name in surveys)
        defaults = [
            *scatter_form.parameters(free_scatter),
            # Mass functions can't tell this from σ_SHMR, which the cut-off would otherwise seem to set.
            NamedParameter("cutoff_blur", lognormal(0.1, 0.7) if free_scatter else 0.0, "shape", 0.0, 0.4),
            *shape.parameters(),
            # A lone survey sets its own scales.
            *(
                NamedParameter(f"{kind}_{label}", prior if len(labels) > 1 else 0.0, "survey", -0.3, 0.3)
                for kind, prior in zip(OFFSETS, _OFFSET_PRIORS, strict=True)
                for label in labels
            ),
            *(
                NamedParameter(name, float(getattr(cosmo, name)), "cosmology", *_COSMOLOGY_BOUNDS[name])
                for name in COSMOLOGICAL
            ),
            *(NamedParameter(name, prior, "term") for term in terms for name, prior in term.priors().items()),
        ]
        space = ParameterSpace.of(defaults, given, cut_priors)
        _check_space(space, terms, cosmo)
        if any(name.startswith("sigma_ran") for name in space.names):
            scatter_form = scatter_form.rounded()
        halos = jax.tree.map(np.asarray, resolved.model.halos)
        parametrisation = Parametrisation(space, halos, shape, scatter_form)
        central = parametrisation.at({name: prior.quantile(0.5) for name, prior in space.priors.items()})
        rows = independent_rows(data) if hasattr(central.gsmf, "quiescent") else one_population(data)
        if not space.has_role("cosmology").any():
            terms = [term.for_model(central) for term in terms]
        _check_scatter(central.scatter)
        likelihood = Likelihood(
            ForwardModel(rows, central.scatter, cosmo, pad=not free_scatter),
            Noise(rows, errors or ErrorModel()),
            np.searchsorted(surveys, rows.survey),
            tuple(terms),
            parametrisation,
            np.ones(len(space.names)),
            labels,
            growth_prior and isinstance(shape, FiveComponents),
        )
    return likelihood, rows


def _form(form: str | MassFunction | None, source: Source, resolved: Resolved, data: Measurements) -> Form:
    """The one asked for, or else that of the model's mass function."""
    if form is None:
        gsmf = resolved.model.given
        return form_around(gsmf.source if isinstance(gsmf, Blurred) else gsmf)
    if resolved.kind and not (resolved.fitted or isinstance(source, Model)):
        raise InputError(
            f"{keyword('model')} is a mass function alone, and {keyword('form')} is another; give one"
        )
    return choose_form(form, data)


def _in_cosmology(data: Any, cosmo: Cosmology) -> Measurements:
    """Measurements that need no conversion need no astropy."""
    if isinstance(data, Measurements):
        stated = (data.cosmology or {}).items()
        if all(np.isclose(getattr(cosmo, name), value, atol=1e-6) for name, value in stated):
            return data
    from diffgal.io.measurements.tables import read_gsmf

    return read_gsmf(data, cosmo=cosmo)


_total_scatter = compiled(Scatter.total)


def _check_scatter(scatter: Scatter) -> None:
    z, log_m = np.meshgrid(np.linspace(0, 10, 11), [10.0, 11.5])
    if not (widest := float(np.max(np.asarray(_total_scatter(scatter, z, log_m))))) <= MAX_SCATTER:
        raise InputError(
            f"σ_SHMR and σ_ran reach {widest:.2f} dex in quadrature; keep them within {MAX_SCATTER}"
        )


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
    if len({"gsmf", "growth", *(term.name for term in terms)}) < len(terms) + 2:
        raise InputError("two terms have one name, or one is 'gsmf' or 'growth'; join or rename them")
