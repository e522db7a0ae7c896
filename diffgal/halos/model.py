"""The choices that, with a cosmology, describe the haloes."""

import equinox as eqx

from diffgal.errors import known_name
from diffgal.halos.assembly import HaloHistory
from diffgal.halos.concentration import ConcentrationSpread
from diffgal.halos.multiplicity import Multiplicity, as_multiplicity
from diffgal.halos.spread import HistorySpread
from diffgal.halos.subhalos import Subhalos, as_subhalos

Spread = HistorySpread | ConcentrationSpread
SPREADS: dict[str, Spread] = {"trees": HistorySpread(), "concentration": ConcentrationSpread()}


def as_spread(spread: str | Spread) -> Spread:
    """A spread of histories, or the one of this name."""
    return SPREADS[known_name(spread, SPREADS, "spread")] if isinstance(spread, str) else spread


class HaloModel(eqx.Module):
    """How many haloes there are and how they grew, in any cosmology.

    Attributes:
        fit: The distinct haloes: "tinker-behroozi", "rodriguez-puebla16", "yung25" or any `Multiplicity`.
        subhalos: Whether satellites' subhaloes are counted too, or a `Subhalos` model of them.
        history: The median history.
        spread: The scatter about it: "trees", as calibrated on merger trees; or "concentration", RP25's far
            narrower recipe, which has progenitors only. Or a `HistorySpread` or `ConcentrationSpread`.
    """

    fit: Multiplicity = eqx.field(converter=as_multiplicity, default="tinker-behroozi")
    subhalos: Subhalos | None = eqx.field(converter=as_subhalos, default=True)
    history: HaloHistory = eqx.field(default_factory=HaloHistory)
    spread: Spread = eqx.field(converter=as_spread, default="trees")

    @classmethod
    def as_printed(cls) -> "HaloModel":
        """With the subhaloes and histories of Rodríguez-Puebla et al. (2025), to reproduce that paper."""
        return cls(subhalos=Subhalos.as_printed(), history=HaloHistory(follows_spectrum=False))
