"""From a job's arguments to the one model that they describe. None is ignored: two that disagree raise."""

import functools
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, keyword, known_name
from diffgal.halos import HaloModel
from diffgal.links import HaloLink, Link, named_link
from diffgal.mass_functions import KINDS, MassFunction, gsmf_names, named_gsmf
from diffgal.model.arguments import PARTS, Parts, conflict, related, same, stated_by
from diffgal.model.fitted import FittedModel, load_result, names_a_file
from diffgal.model.model import Model, with_fields
from diffgal.numerics.arrays import new_view
from diffgal.scatter import Scatter
from diffgal.scatter.scatters import as_width

MODELS = {"default": Model, "rp25": lambda: Model(halos=HaloModel.as_printed())}

# A `Model`, a name, a path, a `Fit` or a `Posterior`.
Source = Any


@dataclass(frozen=True)
class Resolved:
    """What a job's arguments come to.

    Attributes:
        rule: The link that was asked for, if any. `link` is the one to use.
        kind: That of the model's mass function; None if it holds several.
        label: The model's name or path, as it was given.
        fitted: The fit or posterior that the model comes from, if any.
        replaced: For each part that was given apart from the model, the argument that gave it.
    """

    model: Model
    rule: Link | None = None
    kind: str | None = None
    label: str = "default"
    fitted: FittedModel | None = None
    replaced: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def halo_link(self) -> HaloLink:
        """The link through the model's haloes."""
        link = self.model.link
        return with_fields(self.rule, **vars(link)) if isinstance(self.rule, HaloLink) else link

    @property
    def link(self) -> Link:
        return self.halo_link if isinstance(self.rule, HaloLink | None) else self.rule

    def matched_to_halos(self) -> tuple[MassFunction, HaloLink]:
        """The intrinsic function and the halo link, for a job whose masses are intrinsic."""
        if self.link is not self.halo_link:
            raise InputError(f"this follows haloes, so {keyword('link')} must be a dg.HaloLink, or left out")
        self.require_intrinsic()
        return self.model.gsmf, self.halo_link

    def require_intrinsic(self) -> None:
        """Refuse to deconvolve a `gsmf` unasked: its user may well mean masses of its own kind."""
        if self.kind != "intrinsic" and self.replaced.keys() & {"gsmf", "sigma_shmr", "sigma_ran"} == {
            "gsmf"
        }:
            raise InputError(
                f"haloes are matched to intrinsic masses, and this mass function is of {self.kind} ones. "
                f"Say which your masses are: {keyword('mass', self.kind)}, or {keyword('mass', 'intrinsic')} "
                f"to deconvolve it. (In Python, model= or dg.deconvolve does that for any job; a function "
                "with no scatter is built with kind='intrinsic'.)"
            )

    def draws(self, count: int, seed: int) -> Model:
        """Draws of the fitted model, each with the same parts replaced. Every leaf has a leading axis."""
        if self.fitted is None or "gsmf" in self.replaced:
            raise InputError(f"{count} draws need a fit or a posterior to draw from, and its mass function")
        draws = self.fitted.model_draws(count, seed)
        for name in self.replaced:
            where = PARTS[name]
            part = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), where(self.model))
            if name == "cosmo":  # A parameter that was left as fitted keeps its uncertainty.
                fitted = self.fitted.model.cosmo, draws.cosmo
                part = jax.tree.map(lambda new, old, drawn: np.where(new == old, drawn, new), part, *fitted)
            draws = eqx.tree_at(where, draws, part, is_leaf=lambda node: node is None)
        return draws


def load_model(source: Source = "default") -> Model:
    """A model by name, or a saved result's.

    Args:
        source: "default"; "rp25", the paper as printed; a published mass function's name; the path of a fit
            or a posterior; or a `Fit`, a `Posterior` or a mass function.

    >>> load_model("tomczak14").given.kind
    'observed'
    """
    return resolve(source).model


def load_gsmf(
    source: str | Path = "rp25-intrinsic", cosmo: Cosmology | None = None, *, as_published: bool = False
) -> MassFunction:
    """A published stellar mass function by name (see `gsmf_names`), or a saved result's intrinsic one.

    A survey's published fit is converted to a Chabrier IMF and to `cosmo`, unless `as_published`. RP25's
    fits, a simulation's and saved results stay in their own cosmology.

    >>> load_gsmf("rp25-observed").kind
    'observed'
    """
    if names_a_file(source):
        return load_result(source).gsmf
    return jax.tree.map(new_view, named_gsmf(str(source), cosmo, as_published=as_published))


def resolve(
    model: Source = None,
    *,
    gsmf: Source = None,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
    sigma_shmr: Any = None,
    sigma_ran: Any = None,
    halo_fit: Any = None,
    link: Link | str | None = None,
) -> Resolved:
    """The model, with each part that is given apart in place of its own.

    `gsmf` may be a saved result, and then stands for that whole model. What a `HaloLink` was given counts as
    given here, but its cosmology, mass function and σ_SHMR must agree with those of a `model`.
    """
    label = next((str(each) for each in (gsmf, model) if isinstance(each, str | Path)), None)
    if names_a_file(gsmf) or isinstance(gsmf, FittedModel | Model):
        if model is not None:
            raise InputError("model and gsmf each give a whole model; give one, or gsmf=dg.load_gsmf(path)")
        model, gsmf = gsmf, None
    link = named_link(link) if isinstance(link, str) else link
    parts = _parts(link, scatter, cosmo, halo_fit, sigma_shmr=sigma_shmr, sigma_ran=sigma_ran)
    if model is None and gsmf is None and not parts and not isinstance(link, HaloLink):
        return _default() if link is None else Resolved(_default().model, link)

    fitted = load_result(model) if names_a_file(model) else model if isinstance(model, FittedModel) else None
    if fitted is not None and not fitted.converged:
        warnings.warn(
            f"{label or 'this result'} did not converge, so nothing from it can be trusted", stacklevel=3
        )
    base = fitted.model if fitted else _of_link(link) if model is None else _named(model, parts.get("cosmo"))
    for name in ("cosmo", "sigma_shmr") if model is not None else ():
        if parts.arguments.get(name) == "link" and not same(parts[name], PARTS[name](base)):
            raise conflict(name, "model", "link")

    of_link = parts.pop("gsmf", None)
    found = base.replace(
        gsmf=of_link if gsmf is None and model is None else gsmf,
        cosmo=parts.get("cosmo"),
        scatter=_with(base.scatter, parts),
        halos=_with(base.halos, parts),
    )
    held = [kind for kind in KINDS if getattr(found, kind) is not None]
    if of_link is not None and not related(found.given, of_link):
        raise conflict("mass function", "model" if gsmf is None else "gsmf", "link")
    if of_link is not None and of_link.kind not in held:
        found = with_fields(found, **{of_link.kind: of_link})
    replaced = {name: parts.arguments[name] for name in parts} | ({} if gsmf is None else {"gsmf": "gsmf"})
    label = label or ("default" if model is None and gsmf is None else "the one given")
    return Resolved(found, link, held[0] if len(held) == 1 else None, label, fitted, replaced)


_default = functools.cache(lambda: Resolved(Model()))


def _parts(link: Link | None, scatter: Scatter | None, cosmo: Any, halo_fit: Any, **widths: Any) -> Parts:
    if not isinstance(link, Link | None):
        raise InputError(
            f"link = {link!r} is not a link; pass one such as dg.HaloLink() or dg.ConstantLink()"
        )
    if not isinstance(scatter, Scatter | None):
        raise InputError("scatter must be a dg.Scatter, such as dg.Scatter(sigma_shmr=0.2, sigma_ran=0.3)")
    parts = Parts()
    if cosmo is not None:
        parts.add("cosmo", "cosmo", as_cosmology(cosmo))
    if halo_fit is not None:
        parts.add("fit", "halo_fit", HaloModel(fit=halo_fit).fit)
    for name, width in widths.items():
        if width is not None:
            parts.add(name, name, as_width(width))
        if scatter is not None:
            parts.add(name, "scatter", getattr(scatter, name))
    for name, value in stated_by(link).items() if isinstance(link, HaloLink) else ():
        parts.add(name, "link", value)
    return parts


def _with(component: Any, parts: Parts) -> Any:
    """The component with whichever of its fields are among the parts; None if none is."""
    own = {name: parts[name] for name in vars(component) if name in parts}
    return replace(component, **own) if own else None


def _of_link(link: Link | None) -> Model:
    """The default model; with a halo link's own numbers, so that gradients reach them."""
    if not isinstance(link, HaloLink):
        return _default().model
    halos = HaloModel(link.halos.fit, link.halos.subhalos, link.history, link.spread)
    own = {link.gsmf.kind: link.gsmf, "scatter": link.scatter, "cosmo": link.cosmo, "halos": halos}
    return with_fields(_default().model, **own)


def _named(source: Source, cosmo: Cosmology | None) -> Model:
    if isinstance(source, str):
        name = known_name(source, (*MODELS, *gsmf_names()), "model")
        return MODELS[name]() if name in MODELS else Model(name, cosmo=cosmo)
    if not isinstance(source, Model | MassFunction):
        raise InputError(
            f"model is a {type(source).__name__}; give a dg.Model, a name, a fit or a posterior, or its path"
        )
    return source if isinstance(source, Model) else Model(source)
