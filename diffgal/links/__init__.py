"""Links, which carry a rank from one redshift to another."""

from diffgal.links.base import Link
from diffgal.links.halo import HaloLink
from diffgal.links.named import LINK_NAMES, named_link
from diffgal.links.simple import ConstantLink, SlopeLink
from diffgal.links.simulation import SimulationLink

__all__ = ["LINK_NAMES", "ConstantLink", "HaloLink", "Link", "SimulationLink", "SlopeLink", "named_link"]
