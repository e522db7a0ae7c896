"""Progenitors and descendants as distributions, and the galaxies of a catalogue that belong to them."""

from diffgal.populations import selections, weighted
from diffgal.populations.galaxy_types import TypeTracks, type_tracks
from diffgal.populations.masses import Population, population
from diffgal.populations.membership import Membership, Target, weights
from diffgal.populations.mocks import MockSample, mock_sample
from diffgal.populations.slices import slice_volumes

__all__ = [
    "Membership",
    "MockSample",
    "Population",
    "Target",
    "TypeTracks",
    "mock_sample",
    "population",
    "selections",
    "slice_volumes",
    "type_tracks",
    "weighted",
    "weights",
]
