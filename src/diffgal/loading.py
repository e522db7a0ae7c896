"""Stellar mass functions by name or from a saved result."""

from pathlib import Path

from diffgal.mass_functions import MassFunction, named_gsmf


def load_gsmf(source: str | Path = "rp25-intrinsic") -> MassFunction:
    """A published stellar mass function by name."""
    return named_gsmf(str(source))
