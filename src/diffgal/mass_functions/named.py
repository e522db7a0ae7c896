"""Published stellar mass functions, by name."""

from diffgal.errors import known_name
from diffgal.mass_functions import rp25
from diffgal.mass_functions.base import MassFunction


def gsmf_names() -> tuple[str, ...]:
    """The names that `load_gsmf` knows."""
    return tuple(rp25.PUBLISHED)


def named_gsmf(name: str) -> MassFunction:
    """The published function of this name."""
    return rp25.PUBLISHED[known_name(name, gsmf_names(), "mass function")]
