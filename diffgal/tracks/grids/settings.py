"""The settings behind a set of tracks, as metadata."""

from typing import Any

import equinox as eqx

from diffgal import __version__
from diffgal.cosmology import COSMOLOGICAL
from diffgal.links import SimulationLink, SlopeLink
from diffgal.scatter import RandomError
from diffgal.tracks.grids.ensemble import Ensemble


def _width(sigma: Any) -> float | str:
    if isinstance(sigma, RandomError):
        trend = sigma.trend
        return (
            f"min({trend.p1:g} + {trend.p2:g} (1 - a) + {trend.p3:g} log a + {trend.p4:g} z, {sigma.cap:g})"
        )
    return float(sigma) if eqx.is_array(sigma) else eqx.tree_pformat(sigma, short_arrays=False)


def describe(ensemble: Ensemble) -> dict[str, Any]:
    """Numbers and text by name. A swept parameter is left to its axis."""
    link, halos, scatter = ensemble.link, ensemble.halos, ensemble.scatter
    settings = {
        "diffgal": __version__,
        "kind": ensemble.kind,
        "z0": float(ensemble.z0),
        "link": link.simulation if isinstance(link, SimulationLink) else type(link).__name__,
        "link_source": link.calibration.citation,
        "gsmf_source": ensemble.gsmf.calibration.citation,
        "gsmf_kind": ensemble.source_kind,
        "halo_source": halos.halos.calibration.citation,
        "subhalos": "no" if halos.halos.subhalos is None else "yes",
        **{name: float(getattr(halos.cosmo, name)) for name in COSMOLOGICAL},
    }
    if isinstance(link, SlopeLink):
        settings["slope"] = float(link.slope)
    if scatter is not None:
        settings["sigma_shmr"] = _width(scatter.sigma_shmr)
        if ensemble.source_kind == "observed":
            settings["sigma_ran"] = _width(scatter.sigma_ran)
    if ensemble.draws:
        settings["draws"] = ensemble.draws
    return {name: value for name, value in settings.items() if name not in ensemble.swept}
