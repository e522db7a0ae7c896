"""Links by the names that the command line uses."""

from diffgal.cosmology import Cosmology
from diffgal.errors import known_name
from diffgal.links.base import Link
from diffgal.links.halo import HaloLink
from diffgal.links.simple import ConstantLink, SlopeLink
from diffgal.links.simulation import SIMULATIONS, SimulationLink
from diffgal.numerics.arrays import as_float

LINK_NAMES = ("halo", "constant", "slope", *SIMULATIONS)


def named_link(
    name: str, cosmo: Cosmology | None = None, *, halo_fit: str = "tinker-behroozi", slope: float = 0.16
) -> Link:
    """The link of this name; each takes only the settings that concern it."""
    name = known_name(name, LINK_NAMES, "link")
    if name == "halo":
        return HaloLink(cosmo, fit=halo_fit)
    if name in SIMULATIONS:
        return SimulationLink(name)
    return SlopeLink(as_float(slope)) if name == "slope" else ConstantLink()
