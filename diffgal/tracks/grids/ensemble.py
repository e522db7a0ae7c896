"""A family of models: one for each combination of swept parameters and posterior draw."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import COSMOLOGICAL
from diffgal.errors import InputError, keyword, known_name
from diffgal.links import Link, SlopeLink
from diffgal.mass_functions import KINDS
from diffgal.model import Model, Resolved, resolve
from diffgal.model.model import with_fields
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.numerics.redshifts import MAX_REDSHIFT
from diffgal.tracks.medians import kind_of_tracks, tracks_of
from diffgal.tracks.of_populations import PopulationTracks
from diffgal.tracks.of_ranks import RankTracks

SCATTERS = ("sigma_shmr", "sigma_ran")
SWEEPABLE = (*COSMOLOGICAL, *SCATTERS, "z0", "slope")
MAX_DRAWS, BAND_DRAWS = 100_000, 200


class Ensemble(eqx.Module):
    """Models by number: the sweeps' combinations in C order, and within each the draws.

    Attributes:
        kind: Which stellar mass its tracks hold.
        of_populations: Whether they are the medians of populations.
        swept, values: The swept parameters' names, and the values of each.
        drawn: A tree like the model, of arrays of shape (draws, ...) and of None for constants.
    """

    model: Model
    link: Link
    z0: Array
    kind: str = eqx.field(static=True)
    of_populations: bool = eqx.field(static=True)
    swept: tuple[str, ...] = eqx.field(static=True, default=())
    values: tuple[Array, ...] = ()
    drawn: Any = None
    draws: int = eqx.field(static=True, default=0)

    @property
    def sweep_shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.values)

    @property
    def size(self) -> int:
        return math.prod(self.sweep_shape) * max(self.draws, 1)

    @property
    def latest_start(self) -> float:
        """The highest z0."""
        return float(np.max(dict(zip(self.swept, self.values, strict=True)).get("z0", self.z0)))

    @property
    def scatters_used(self) -> tuple[str, ...]:
        """The scatters on which its tracks depend."""
        ends = KINDS.index(self.kind), KINDS.index(self.model.given.kind)
        if self.of_populations:
            return SCATTERS[: max(ends)]
        return () if getattr(self.model, self.kind) is not None else SCATTERS[min(ends) : max(ends)]

    def central(self) -> "Ensemble":
        """The same models without draws, at the fit's or the posterior's own values."""
        return replace(self, drawn=None, draws=0)

    def deconvolved(self) -> "Ensemble":
        """The same, with an intrinsic function that all the members share worked out once."""
        if self.kind != "intrinsic" or set(self.swept) & set(SCATTERS):
            return self
        return replace(self, model=with_fields(self.model, intrinsic=self.model.gsmf))

    def member(self, number: Array, descends: bool) -> tuple[Array, RankTracks | PopulationTracks]:
        """One model's z0 and tracks. Under `vmap`, what no member changes is computed once."""
        model = self.model
        if self.draws:
            model = eqx.combine(jax.tree.map(lambda leaf: leaf[number % self.draws], self.drawn), model)
        indices = jnp.unravel_index(number // max(self.draws, 1), self.sweep_shape) if self.swept else ()
        chosen = {name: values[i] for name, values, i in zip(self.swept, self.values, indices, strict=True)}
        link = SlopeLink(chosen["slope"]) if "slope" in chosen else self.link
        found = Resolved(with_parameters(model, chosen), link, self.kind)
        return chosen.get("z0", self.z0), tracks_of(
            found, self.kind if self.of_populations else None, descends
        )


def with_parameters(model: Model, values: Mapping[str, Any]) -> Model:
    """The model with whichever of these are parameters of its cosmology or its scatter."""
    return model.replace(
        cosmo=replace(model.cosmo, **{name: values[name] for name in COSMOLOGICAL if name in values}),
        scatter=replace(model.scatter, **{name: values[name] for name in SCATTERS if name in values}),
    )


def make_ensemble(
    z: Numeric,
    z0: Numeric,
    mass: str | None,
    sweep: Mapping[str, Numeric] | None,
    draws: int | None,
    seed: int,
    **model: Any,
) -> tuple[Ensemble, dict[str, Any]]:
    """Check the arguments of `track_grid`, and gather them; with the settings that name the model.

    `draws` of None is `BAND_DRAWS` for the median tracks of a fit or a posterior, and otherwise none.
    """
    given = {known_name(name, SWEEPABLE, "parameter"): as_float(v) for name, v in (sweep or {}).items()}
    found = _resolve_with(given, **model)
    if "z0" in given and np.any(np.asarray(z0) != 0):
        raise InputError("z0 is both given and swept; give it once")
    sweep = {name: values for name, values in given.items() if values.ndim}
    z0 = z0 if "z0" in sweep else given.get("z0", z0)
    kind, of_populations = kind_of_tracks(found, mass)
    if draws is None:
        draws = BAND_DRAWS if found.fitted and found.fitted.has_draws and not of_populations else 0
    drawn = None
    if draws:
        if not 1 < draws <= MAX_DRAWS:
            raise InputError(f"{draws} draws: give 2 to {MAX_DRAWS}, and a fit or a posterior to draw from")
        drawn = jax.tree.map(
            lambda leaf: leaf if np.any(leaf != leaf[:1]) else None, found.draws(draws, seed)
        )
    ensemble = Ensemble(
        found.model,
        found.link,
        as_float(z0),
        kind,
        of_populations,
        tuple(sweep),
        tuple(sweep.values()),
        drawn,
        draws,
    )
    _check_sweep(sweep, ensemble)
    _check_scatters(found.replaced, ensemble)
    found.model.require_redshifts(z, sweep.get("z0", z0))
    settings: dict[str, Any] = {
        "model": found.label,
        "gsmf": f"rp25-{kind}" if found.kind is None else found.label,
    }
    settings |= {"seed": seed} if draws else {}
    return ensemble, settings | ({"converged": "no"} if found.fitted and not found.fitted.converged else {})


def _resolve_with(parameters: Mapping[str, Any], **model: Any) -> Resolved:
    """The model, with each parameter that has one value. A swept scatter counts as given."""
    fixed = {name: value for name, value in parameters.items() if not value.ndim}
    found = resolve(**model)
    if "slope" in parameters and not isinstance(found.link, SlopeLink):
        raise InputError(f"only the slope link has a {keyword('slope')}; add {keyword('link', 'slope')}")
    for name in parameters.keys() & found.replaced.values():
        raise InputError(f"{name} is both given and swept; give it once")
    changed = with_parameters(found.model, fixed)
    replaced = {name: name for name in SCATTERS if name in parameters}
    if fixed.keys() & COSMOLOGICAL:
        replaced["cosmo"] = "sweep"
        if found.fitted is None and "cosmo" not in found.replaced:
            # A published function is converted to the cosmology as it is named.
            model["cosmo"] = changed.cosmo
            changed = with_parameters(resolve(**model).model, fixed)
    link = SlopeLink(fixed["slope"]) if "slope" in fixed else found.rule
    return replace(found, model=changed, rule=link, replaced=found.replaced | replaced)


def _check_sweep(sweep: dict[str, Any], ensemble: Ensemble) -> None:
    """Refuse values out of range."""
    for name, values in sweep.items():
        if values.ndim != 1 or not len(values) or not np.all(np.isfinite(values)):
            raise InputError(f"the sweep of {name} must be a list of finite numbers, not {values}")
    starts = sweep.get("z0", ensemble.z0)
    if ensemble.z0.ndim or not np.all((starts >= 0) & (starts <= MAX_REDSHIFT)):
        raise InputError(f"z0 = {starts} must be one redshift from 0 to {MAX_REDSHIFT:g}, or a sweep of them")
    for corner in (np.min, np.max):
        ends = {name: corner(values) for name, values in sweep.items()}
        with_parameters(ensemble.model, ends)
        with_parameters(
            ensemble.model, ends | ({"omega_b": np.max(sweep["omega_b"])} if "omega_b" in sweep else {})
        )


def _check_scatters(replaced: Mapping[str, str], ensemble: Ensemble) -> None:
    """Refuse a scatter on which nothing depends."""
    used = ensemble.scatters_used
    for name in SCATTERS:
        if name not in used and (
            replaced.get(name) == name or (replaced.get(name) == "scatter" and not used)
        ):
            raise InputError(
                f"these tracks of {ensemble.kind} masses, from a function of {ensemble.model.given.kind} "
                f"ones, do not depend on {keyword(name)}; it counts for {keyword('mass', 'observed')}, or "
                f"where an observed function is deconvolved, as with {keyword('gsmf', 'rp25-observed')}"
            )
