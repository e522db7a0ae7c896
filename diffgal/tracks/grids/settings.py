"""The settings behind a set of tracks, as metadata."""

from typing import Any

import equinox as eqx

from diffgal import __version__
from diffgal.cosmology import COSMOLOGICAL
from diffgal.halos import HALO_FITS
from diffgal.links import SimulationLink, SlopeLink
from diffgal.model.arguments import same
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
    link, model = ensemble.link, ensemble.model
    settings = {
        "diffgal": __version__,
        "kind": ensemble.kind,
        "z0": float(ensemble.z0),
        "link": link.simulation if isinstance(link, SimulationLink) else type(link).__name__,
        "link_source": link.calibration.citation,
        "gsmf_source": model.given.calibration.citation,
        "gsmf_kind": (getattr(model, ensemble.kind) or model.given).kind,
        "halo_fit": next((name for name, fit in HALO_FITS.items() if same(fit, model.halos.fit)), "other"),
        "halo_source": model.halos.fit.calibration.citation,
        "subhalos": "no" if model.halos.subhalos is None else "yes",
        "histories": "follow the power spectrum" if model.halos.history.follows_spectrum else "as printed",
        **{name: float(getattr(model.cosmo, name)) for name in COSMOLOGICAL},
        **{name: _width(getattr(model.scatter, name)) for name in ensemble.scatters_used},
    }
    if isinstance(link, SlopeLink):
        settings["slope"] = float(link.slope)
    if ensemble.draws:
        settings["draws"] = ensemble.draws
    return {name: value for name, value in settings.items() if name not in ensemble.swept}
