"""One universe: a stellar mass function, its two scatters, a cosmology and its haloes."""

import copy
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from diffgal.calibration import beyond
from diffgal.cosmology import COSMOLOGICAL, Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.halos import HaloMassFunction, HaloModel
from diffgal.links import HaloLink
from diffgal.mass_functions import KINDS, MassFunction, named_gsmf, rp25
from diffgal.numerics.arrays import Numeric, as_float, is_traced, new_view
from diffgal.scatter import Scatter, deconvolve

M = TypeVar("M", bound=eqx.Module)


class Model(eqx.Module):
    """What every job is computed from. It is a pytree, so `jax.grad` reaches each of its numbers.

    The mass function that it is given stays fixed, and those of the other kinds of mass follow from the
    scatter. By default it holds RP25's three published fits, one for each kind, which all stay fixed.

    Args:
        gsmf: A stellar mass function of any kind, or a published one's name.
        scatter: By default `Scatter()`.
        cosmo: Ours or astropy's; by default `Cosmology()`.
        halos: By default `HaloModel()`.
        epoch: For a function that does not evolve, the range of z outside which jobs refuse it.

    Attributes:
        intrinsic, true, observed: The functions that it was given, or None.
    """

    intrinsic: MassFunction | None
    true: MassFunction | None
    observed: MassFunction | None
    scatter: Scatter
    cosmo: Cosmology
    halos: HaloModel
    epoch: tuple[float, float] | None = eqx.field(static=True)

    def __init__(
        self,
        gsmf: MassFunction | str | None = None,
        scatter: Scatter | None = None,
        cosmo: Cosmology | None = None,
        halos: HaloModel | None = None,
        *,
        epoch: tuple[float, float] | None = None,
    ) -> None:
        self.scatter, self.halos = _checked("scatter", scatter, Scatter), _checked("halos", halos, HaloModel)
        self.cosmo, self.epoch = as_cosmology(cosmo), epoch
        if isinstance(gsmf, str):
            gsmf = jax.tree.map(new_view, named_gsmf(gsmf, self.cosmo))
        if gsmf is not None and not (isinstance(gsmf, MassFunction) and gsmf.kind in KINDS):
            raise InputError(f"gsmf is a {type(gsmf).__name__}; give a stellar mass function, or its name")
        given = jax.tree.map(new_view, list(rp25.PUBLISHED.values())) if gsmf is None else [gsmf]
        self.intrinsic, self.true, self.observed = map({each.kind: each for each in given}.get, KINDS)

    def __repr__(self) -> str:
        if not all(np.ndim(leaf) == 0 and not is_traced(leaf) for leaf in jax.tree.leaves(self.cosmo)):
            return f"Model({type(self.given).__name__}, ...)"
        cosmo = ", ".join(f"{name}={float(getattr(self.cosmo, name)):.4g}" for name in COSMOLOGICAL)
        source = self.given.calibration.citation or "no source"
        return f"Model({self.given.kind} {type(self.given).__name__} ({source}), {cosmo})"

    @property
    def gsmf(self) -> MassFunction:
        """The intrinsic mass function."""
        return self.mass_function("intrinsic")

    @property
    def given(self) -> MassFunction:
        """The function that it was given; of several, the one with the least scatter."""
        return next(each for each in (self.intrinsic, self.true, self.observed) if each is not None)

    def mass_function(self, kind: str) -> MassFunction:
        """The function of intrinsic, true or observed masses: as given, or convolved, or deconvolved."""
        kind = known_name(kind, KINDS, "kind of mass")
        if (held := getattr(self, kind)) is not None:
            return held
        if KINDS.index(kind) > KINDS.index(self.given.kind):
            return self.scatter.apply(self.given, kind)
        return deconvolve(self.given, self.scatter, kind=kind)

    def halo_mass_function(self, subhalos: bool = True) -> HaloMassFunction:
        """Its haloes by virial mass, with or without its subhaloes."""
        return HaloMassFunction(self.cosmo, self.halos.subhalos if subhalos else None, self.halos.fit)

    @property
    def link(self) -> HaloLink:
        """The link through its haloes' histories."""
        halos = self.halos
        link = HaloLink(
            self.cosmo,
            rp25.least_scattered(self.given),
            self.scatter.sigma_shmr,
            spread=halos.spread,
            fit=halos.fit,
            subhalos=halos.subhalos or False,
            history=halos.history,
        )
        return with_fields(link, scatter=self.scatter)

    def replace(self, **parts: Any) -> "Model":
        """This model with another `gsmf`, `scatter`, `cosmo` or `halos`. None leaves a part as it is."""
        parts = {name: part for name, part in parts.items() if part is not None}
        if not parts:
            return self
        kept: dict[str, Any] = {"gsmf": self.given, "cosmo": self.cosmo}
        checked = Model(**kept | parts)
        names = [*parts.keys() - {"gsmf"}, *((*KINDS, "epoch") if "gsmf" in parts else ())]
        return with_fields(self, **{name: getattr(checked, name) for name in names})

    def require_redshifts(self, *redshifts: Numeric) -> None:
        """Refuse to take a function that was fitted at one epoch, and has no evolution, to others."""
        known = [as_float(z) for z in redshifts if self.epoch and not is_traced(z)]
        if self.epoch and any(np.any(beyond(z, self.epoch)) for z in known):
            raise InputError(
                f"this function was fitted at z = {self.epoch[0]:g} to {self.epoch[1]:g} alone and does not "
                "evolve, so it says nothing of other redshifts; fit tables that span them, such as yours "
                "together with 'default'"
            )


def with_fields(module: M, **fields: Any) -> M:
    """A copy with these fields. Unlike `dataclasses.replace`, it does not call the constructor."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def _checked(name: str, part: Any, kind: type) -> Any:
    if not isinstance(part, kind | None):
        raise InputError(f"{name} is a {type(part).__name__}; give a dg.{kind.__name__}")
    return kind() if part is None else part
