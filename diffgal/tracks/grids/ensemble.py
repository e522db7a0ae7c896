"""A family of models: one for each combination of swept parameters and posterior draw."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, known_name
from diffgal.links import HaloLink, Link, SlopeLink
from diffgal.mass_functions import MassFunction, named_gsmf
from diffgal.model import load_result, names_a_file
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.numerics.tables import MAX_REDSHIFT
from diffgal.scatter import Scatter, deconvolve
from diffgal.tracks.chain import Chain
from diffgal.tracks.medians import link_and_halos, track_ingredients

SCATTERS = ("sigma_shmr", "sigma_ran")
SWEEPABLE = (*COSMOLOGICAL, *SCATTERS, "z0", "slope")
MAX_DRAWS = 100_000


class Ensemble(eqx.Module):
    """Models by number: the sweeps' combinations in C order, and within each the draws.

    Attributes:
        scatter: What is removed from a function of `source_kind`, or None to rank it as it stands. `gsmf` is
            already deconvolved, unless the scatter is swept.
        swept, values: The swept parameters' names, and the values of each.
        drawn: A tree like (gsmf, cosmology), of arrays of shape (draws, ...) and of None for constants.
    """

    gsmf: MassFunction
    link: Link
    halos: HaloLink
    z0: Array
    scatter: Scatter | None
    source_kind: str = eqx.field(static=True)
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
    def kind(self) -> str:
        """Which stellar mass its tracks hold."""
        return self.gsmf.kind if self.scatter is None else "intrinsic"

    @property
    def latest_start(self) -> float:
        """The highest z0."""
        return float(np.max(dict(zip(self.swept, self.values, strict=True)).get("z0", self.z0)))

    def central(self) -> "Ensemble":
        """The same models without draws, at the fit's or the posterior's own mass function."""
        return replace(self, drawn=None, draws=0)

    def member(self, number: Array, descends: bool) -> tuple[Array, Chain]:
        """One model's z0 and chain. Under `vmap`, what no member changes is computed once."""
        gsmf, cosmo, link, scatter = self.gsmf, self.halos.cosmo, self.link, self.scatter
        if self.draws:
            drawn = jax.tree.map(lambda leaf: leaf[number % self.draws], self.drawn)
            gsmf, cosmo = eqx.combine(drawn, (gsmf, cosmo))
        indices = jnp.unravel_index(number // max(self.draws, 1), self.sweep_shape) if self.swept else ()
        chosen = {name: values[i] for name, values, i in zip(self.swept, self.values, indices, strict=True)}
        cosmo = replace(cosmo, **{name: chosen[name] for name in COSMOLOGICAL if name in chosen})
        halos = eqx.tree_at(lambda link: link.halos.cosmo, self.halos, cosmo)
        if scatter is not None and gsmf.kind != "intrinsic":
            gsmf = deconvolve(
                gsmf, replace(scatter, **{name: chosen[name] for name in SCATTERS if name in chosen})
            )
        link = (
            halos if isinstance(link, HaloLink) else SlopeLink(chosen["slope"]) if "slope" in chosen else link
        )
        return chosen.get("z0", self.z0), Chain(gsmf, link, halos, descends)


def make_ensemble(
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Any = None,
    link: Link | None = None,
    *,
    cosmo: Cosmology | None = None,
    scatter: Scatter | None = None,
    sweep: Mapping[str, Numeric] | None = None,
    draws: int = 0,
    seed: int = 0,
) -> Ensemble:
    """Check the arguments of `track_grid`, and gather them."""
    source = load_result(gsmf) if isinstance(gsmf, str | Path) and names_a_file(gsmf) else gsmf
    fitted = hasattr(source, "component_draws")
    own_cosmology = fitted and cosmo is None and not isinstance(link, HaloLink)
    link, halos = link_and_halos(link, source.cosmo if own_cosmology else cosmo)
    gsmf = source.gsmf if fitted else source
    if not isinstance(gsmf, MassFunction):
        gsmf = named_gsmf(gsmf or link.default_gsmf, halos.cosmo)
    sweep = {known_name(name, SWEEPABLE, "parameter"): as_float(v) for name, v in (sweep or {}).items()}
    if scatter is None and set(sweep) & set(SCATTERS):
        scatter = Scatter()
    if scatter is None:
        track_ingredients(gsmf, link)
    _check_sweep(sweep, as_float(z0), gsmf, link, halos.cosmo, scatter)

    if hasattr(source, "model_draws"):
        source.model.require_redshifts(z, sweep.get("z0", z0))

    drawn = None
    if draws:
        if not (fitted and 1 < draws <= MAX_DRAWS):
            raise InputError(f"{draws} draws: give 2 to {MAX_DRAWS}, and a fit or a posterior to draw from")
        components = source.component_draws(draws, seed)
        both = (components.gsmf, components.cosmo)
        drawn = jax.tree.map(lambda leaf: leaf if np.any(leaf != leaf[:1]) else None, both)
    kind = gsmf.kind
    if scatter is not None and not set(sweep) & set(SCATTERS):
        gsmf = deconvolve(gsmf, scatter)
    return Ensemble(
        gsmf, link, halos, as_float(z0), scatter, kind, tuple(sweep), tuple(sweep.values()), drawn, draws
    )


def _check_sweep(
    sweep: dict[str, Any], z0: Any, gsmf: MassFunction, link: Link, cosmo: Cosmology, scatter: Scatter | None
) -> None:
    """Refuse values out of range, and parameters on which nothing depends."""
    widths = {name: getattr(scatter, name) for name in SCATTERS} if scatter else {}
    for name, values in sweep.items():
        if values.ndim != 1 or not len(values) or not np.all(np.isfinite(values)):
            raise InputError(f"the sweep of {name} must be a list of finite numbers, not {values}")
    for name in widths:
        values = sweep.get(name, widths[name])
        if eqx.is_array(values) and not np.all((values >= 0) & (values <= 1)):
            raise InputError(f"{name} = {values} must be from 0 to 1 dex")
    starts = sweep.get("z0", z0)
    if z0.ndim or not np.all((starts >= 0) & (starts <= MAX_REDSHIFT)):
        raise InputError(f"z0 = {starts} must be one redshift from 0 to {MAX_REDSHIFT:g}, or a sweep of them")
    for corner in (np.min, np.max):
        ends = {name: corner(sweep[name]) for name in COSMOLOGICAL if name in sweep}
        replace(cosmo, **ends | ({"omega_b": np.max(sweep["omega_b"])} if "omega_b" in sweep else {}))
    if "slope" in sweep and not isinstance(link, SlopeLink):
        raise InputError("only the slope link has a slope to sweep")
    if scatter is not None and not (isinstance(link, HaloLink) and gsmf.kind != "intrinsic"):
        raise InputError(
            "a median track depends on the scatter only where it is deconvolved: use the halo link with an "
            "observed or true mass function, such as rp25-observed"
        )
    if "sigma_ran" in sweep and gsmf.kind == "true":
        raise InputError("true masses have no sigma_ran to remove; use an observed mass function")
