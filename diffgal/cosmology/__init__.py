"""A flat ΛCDM universe: its expansion, the growth of structure, and σ(M)."""

from diffgal.cosmology.model import COLLAPSE_THRESHOLD, COSMOLOGICAL, Cosmology, as_cosmology

__all__ = ["COLLAPSE_THRESHOLD", "COSMOLOGICAL", "Cosmology", "as_cosmology"]
