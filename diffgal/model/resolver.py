"""From a job's arguments to the one model that they describe. None is ignored: two that disagree raise."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.halos import HaloModel
from diffgal.links import HaloLink, Link, named_link
from diffgal.mass_functions import MassFunction, gsmf_names, named_gsmf, rp25
from diffgal.model.fitted import FittedModel, load_result, names_a_file
from diffgal.model.model import Model
from diffgal.numerics.arrays import fresh, is_traced
from diffgal.scatter import Convolved, Deconvolved, Scatter
from diffgal.scatter.scatters import as_width

MODELS = {"default": Model, "rp25": lambda: Model(halos=HaloModel.as_printed())}

# A `Model`, a name, a path, a `Fit` or a `Posterior`.
Source = Any


@dataclass(frozen=True)
class Resolved:
    """What a job's arguments come to.

    Attributes:
        link: The model's own halo link, unless another kind was asked for.
        fitted: The fit or posterior that the model comes from, if any.
        label: The model's name or path, as it was given.
        kind: That of the mass function that was given or named; None for a model as a whole.
        replaced: The parts that were given apart from the model, by name.
    """

    model: Model
    link: Link
    fitted: FittedModel | None
    label: str
    kind: str | None
    replaced: dict[str, Any]

    def draws(self, count: int, seed: int) -> Model:
        """Draws of the fitted model, each with the same parts replaced. Every leaf has a leading axis."""
        if self.fitted is None or "gsmf" in self.replaced:
            raise InputError(f"{count} draws need a fit or a posterior to draw from, and its mass function")
        draws = self.fitted.model_draws(count, seed)
        for name in self.replaced:
            part = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), _PARTS[name](self.model))
            draws = eqx.tree_at(_PARTS[name], draws, part, is_leaf=lambda node: node is None)
        return draws


_PARTS = {
    "cosmo": lambda model: model.cosmo,
    "sigma_shmr": lambda model: model.scatter.sigma_shmr,
    "sigma_ran": lambda model: model.scatter.sigma_ran,
    "fit": lambda model: model.halos.fit,
    "subhalos": lambda model: model.halos.subhalos,
    "history": lambda model: model.halos.history,
    "spread": lambda model: model.halos.spread,
}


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
    return jax.tree.map(fresh, named_gsmf(str(source), cosmo, as_published=as_published))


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
    if not isinstance(link, Link | None):
        raise InputError(
            f"link = {link!r} is not a link; pass one such as dg.HaloLink() or dg.ConstantLink()"
        )
    if not isinstance(scatter, Scatter | None):
        raise InputError("scatter must be a dg.Scatter, such as dg.Scatter(sigma_shmr=0.2, sigma_ran=0.3)")

    parts = _Parts()
    parts.add("cosmo", "cosmo", None if cosmo is None else as_cosmology(cosmo))
    parts.add("fit", "halo_fit", None if halo_fit is None else HaloModel(fit=halo_fit).fit)
    for name, width in (("sigma_shmr", sigma_shmr), ("sigma_ran", sigma_ran)):
        parts.add(name, name, None if width is None else as_width(width))
        parts.add(name, "scatter", getattr(scatter, name, None))
    from_link = _stated_by(link) if isinstance(link, HaloLink) else {}
    for name, value in from_link.items():
        parts.add(name, "link", value)

    fitted = load_result(model) if names_a_file(model) else model if isinstance(model, FittedModel) else None
    if fitted is not None and not fitted.converged:
        warnings.warn(
            f"{label or 'this result'} did not converge, so nothing from it can be trusted", stacklevel=3
        )
    base, kind = (fitted.model, "intrinsic") if fitted else _named(model, link, parts.get("cosmo"))
    for name in ("cosmo", "sigma_shmr") if model is not None else ():
        if parts.sources.get(name) == "link" and not _same(parts[name], _PARTS[name](base)):
            raise _conflict(name, "model", "link")

    found = base.replace(
        gsmf=gsmf,
        cosmo=parts.get("cosmo"),
        scatter=_with(base.scatter, parts),
        halos=_with(base.halos, parts),
    )
    if "gsmf" in from_link:
        if gsmf is None and model is None:
            found = found.replace(gsmf=from_link["gsmf"])
        elif not _related(found.given, from_link["gsmf"]):
            raise _conflict("mass function", "model" if gsmf is None else "gsmf", "link")
        elif getattr(found, from_link["gsmf"].kind) is None:
            slot = from_link["gsmf"].kind
            found = eqx.tree_at(
                lambda m: getattr(m, slot), found, from_link["gsmf"], is_leaf=lambda x: x is None
            )
    if gsmf is not None:
        parts["gsmf"] = gsmf
        kind = (named_gsmf(gsmf) if isinstance(gsmf, str) else gsmf).kind
    label = label or ("default" if model is None and gsmf is None else "the one given")
    if link is None or type(link) is HaloLink:
        link = found.link
    elif isinstance(link, HaloLink):
        link = eqx.tree_at(_link_parts, link, _link_parts(found.link))
    return Resolved(found, link, fitted, label, kind, dict(parts))


def _link_parts(link: HaloLink) -> tuple[Any, ...]:
    return link.halos, link.history, link.spread, link.gsmf, link.scatter


class _Parts(dict):
    """Parts of a model by name, with the argument that first gave each."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def add(self, name: str, source: str, value: Any) -> None:
        if value is None and source != "link":
            return
        if name in self and not _same(self[name], value):
            raise _conflict(name, self.sources[name], source)
        self.setdefault(name, value)
        self.sources.setdefault(name, source)


def _with(component: Any, parts: _Parts) -> Any:
    """The component with whichever of its fields are among the parts; None if none is."""
    own = {name: parts[name] for name in vars(component) if name in parts}
    return replace(component, **own) if own else None


def _named(source: Source, link: Link | None, cosmo: Cosmology | None) -> tuple[Model, str | None]:
    """The model before any part is replaced, and the kind of its mass function if that stands for it."""
    if isinstance(source, Model):
        held = [each.kind for each in (source.intrinsic, source.true, source.observed) if each is not None]
        return source, held[0] if len(held) == 1 else None
    if source is None and isinstance(link, HaloLink):
        # The link's own numbers, even if they are the defaults, so that gradients reach them.
        halos = HaloModel(link.halos.fit, link.halos.subhalos, link.history, link.spread)
        model = Model(None, link.scatter, link.cosmo, halos)
        return eqx.tree_at(
            lambda m: m.intrinsic, model, link.gsmf
        ) if link.gsmf.kind == "intrinsic" else model, None
    if source is None or isinstance(source, str):
        source = known_name(source or "default", (*MODELS, *gsmf_names()), "model")
        if source in MODELS:
            return MODELS[source](), None
    elif not isinstance(source, MassFunction):
        raise InputError(
            f"model is a {type(source).__name__}; give a dg.Model, a name, a fit or a posterior, or its path"
        )
    model = Model(source, cosmo=cosmo if isinstance(source, str) else None)
    return model, model.given.kind


def _stated_by(link: HaloLink) -> dict[str, Any]:
    """The parts that a link was given, or that have been changed since."""

    def parts(link: HaloLink) -> dict[str, Any]:
        halos = {"fit": link.halos.fit, "subhalos": link.halos.subhalos, "cosmo": link.cosmo}
        return halos | {name: getattr(link, name) for name in ("history", "spread", "gsmf", "sigma_shmr")}

    defaults = parts(HaloLink())
    return {
        name: value
        for name, value in parts(link).items()
        if name in link.stated or not (is_traced(value) or _same(value, defaults[name]))
    }


def _same(first: Any, second: Any) -> bool:
    """Whether two components are known to be equal, to float32's rounding."""
    (ours, structure), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and all(  # type: ignore[operator]
        a is b or (not is_traced(a, b) and np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-6, 0))
        for a, b in zip(ours, theirs, strict=True)
    )


def _related(first: MassFunction, second: MassFunction) -> bool:
    """Whether two functions are one, or one is the other with a scatter added or removed."""

    def lineage(gsmf: MassFunction) -> list[MassFunction]:
        parent = gsmf.source if isinstance(gsmf, Convolved | Deconvolved) else None
        return [gsmf, rp25.least_scattered(gsmf), *([] if parent is None else lineage(parent))]

    if first.kind == second.kind:
        return _same(first, second)
    return any(
        _same(a, b)
        for one, other in ((first, second), (second, first))
        for a in [one]
        for b in lineage(other)
    )


def _conflict(name: str, first: str, second: str) -> InputError:
    return InputError(
        f"{first} and {second} each give a {name}, and the two differ (or, being traced, can't be compared); "
        "give it once"
    )
