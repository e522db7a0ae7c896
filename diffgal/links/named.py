"""Links by the names that the command line uses."""

from collections.abc import Callable
from functools import partial

from diffgal.errors import known_name
from diffgal.links.base import Link
from diffgal.links.halo import HaloLink
from diffgal.links.simple import ConstantLink, SlopeLink
from diffgal.links.simulation import SIMULATIONS, SimulationLink

LINKS: dict[str, Callable[[], Link]] = {
    "halo": HaloLink,
    "constant": ConstantLink,
    "slope": SlopeLink,
    **{name: partial(SimulationLink, name) for name in SIMULATIONS},
}


def named_link(name: str) -> Link:
    """The link of this name, with its default settings."""
    return LINKS[known_name(name, LINKS, "link")]()
