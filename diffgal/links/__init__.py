"""Links, which carry a rank from one redshift to another."""

from diffgal.links.base import Link
from diffgal.links.halo import HaloLink
from diffgal.links.named import LINKS, named_link
from diffgal.links.simple import ConstantLink, SlopeLink
from diffgal.links.simulation import SimulationLink

__all__ = ["LINKS", "ConstantLink", "HaloLink", "Link", "SimulationLink", "SlopeLink", "named_link"]
