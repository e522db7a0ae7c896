"""From the options of `diffgal tracks` to the models that they name."""

from dataclasses import dataclass, replace

import numpy as np

from diffgal.cli.common import note
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, known_name
from diffgal.links import LINK_NAMES, HaloLink, named_link
from diffgal.mass_functions import gsmf_names, named_gsmf
from diffgal.model import load_result, names_a_file
from diffgal.scatter import Scatter
from diffgal.tracks.grids.ensemble import SCATTERS, Ensemble, make_ensemble


@dataclass(frozen=True)
class Settings:
    """The options.

    Attributes:
        values: Each parameter that was given: one number, or a sweep.
        draws, default_draws: As asked for, and what a fit or a posterior gets otherwise.
    """

    z: np.ndarray
    gsmf: str | None
    links: str
    halo_fit: str
    values: dict[str, np.ndarray]
    draws: int | None
    default_draws: int
    seed: int


def build_ensembles(settings: Settings) -> dict[tuple[str, str], Ensemble]:
    """The models for each link, by the names of the link and its mass function."""
    fixed = {name: values[0] for name, values in settings.values.items() if len(values) == 1}
    links = [
        known_name(name, LINK_NAMES, "link") for name in settings.links.replace(",", " ").split() or [""]
    ]
    for name, owner in {"slope": "slope", **dict.fromkeys(SCATTERS, "halo")}.items():
        if name in settings.values and owner not in links:
            raise InputError(
                f"--{name.replace('_', '-')} concerns the {owner} link alone; add --link {owner}"
            )

    saved = load_result(settings.gsmf) if settings.gsmf and names_a_file(settings.gsmf) else None
    if saved is not None and not saved.converged:
        note(f"{settings.gsmf} did not converge, so its tracks and bands can't be trusted")
    cosmo = replace(
        saved.cosmo if saved else Cosmology(), **{n: fixed[n] for n in COSMOLOGICAL if n in fixed}
    )
    draws = settings.default_draws if saved and settings.draws is None else settings.draws or 0

    ensembles = {}
    for name in dict.fromkeys(links):
        link = named_link(name, cosmo, slope=fixed.get("slope", 0.16))
        label = (
            settings.gsmf
            if saved
            else known_name(settings.gsmf or link.default_gsmf, gsmf_names(), "mass function")
        )
        gsmf = saved.gsmf if saved else named_gsmf(str(label), cosmo)
        others = {"slope"} if name == "halo" else {*SCATTERS} if name == "slope" else {"slope", *SCATTERS}
        own = {key: values for key, values in settings.values.items() if key not in others}
        halos, scatter = HaloLink(cosmo, fit=settings.halo_fit), None
        if name == "halo" and (gsmf.kind != "intrinsic" or set(own) & set(SCATTERS)):
            scatter = Scatter(**{key: fixed[key] for key in SCATTERS if key in fixed})
        ensemble = make_ensemble(
            settings.z,
            fixed.get("z0", 0.0),
            saved or gsmf,
            halos if name == "halo" else link,
            cosmo=None if name == "halo" else cosmo,
            scatter=scatter,
            sweep={key: values for key, values in own.items() if len(values) > 1},
            draws=draws,
            seed=settings.seed,
        )
        ensembles[name, str(label)] = replace(ensemble, halos=halos)
        if scatter is not None:
            if gsmf.kind == "true" and "sigma_ran" in own:
                raise InputError("true masses have no sigma_ran to remove; use an observed mass function")
            removed = "σ_SHMR and σ_ran" if gsmf.kind == "observed" else "σ_SHMR"
            note(
                f"{label} holds {gsmf.kind} masses, so it was deconvolved by {removed}: "
                "masses in and out are intrinsic"
            )
    return ensembles
