"""Links, which carry a rank from one redshift to another."""

from diffgal.links.base import Link
from diffgal.links.halo import HaloLink
from diffgal.links.named import LINK_NAMES, named_link
from diffgal.links.simple import ConstantLink, SlopeLink

__all__ = ["LINK_NAMES", "ConstantLink", "HaloLink", "Link", "SlopeLink", "named_link"]
