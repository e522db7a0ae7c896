"""Slices derived from a catalogue hold no volume that it did not search."""

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.populations.slices import Redshifts, slice_index, survey_area


@given(st.floats(0, 8), st.floats(0.02, 5), st.integers(200, 5000), st.integers(0, 5), st.integers(0, 99))
def test_derived_slices_end_where_the_search_did(low, width, count, strays, seed):
    random = np.random.default_rng(seed)
    z = random.uniform(low, low + width, count)
    edges, _ = Redshifts([*z, *random.uniform(low + 2 * width + 1, 25, strays)]).slices()
    np.testing.assert_allclose(edges[[0, -1]], [low, low + width], atol=0.05 * width)
    assert (slice_index(z, edges) >= 0).all()


def test_a_gap_between_two_windows_is_a_slice_of_its_own():
    random = np.random.default_rng(0)
    z = [*random.uniform(0.55, 0.65, 500), *random.uniform(0.85, 1.2, 900)]
    edges, filled = Redshifts(z).slices()
    np.testing.assert_allclose(edges, [0.55, 0.65, 0.85, 1, 1.2], atol=0.003)
    assert filled.tolist() == [True, False, True, True]


@pytest.mark.parametrize("z", [[7.5], np.linspace(7, 9, 13), np.ones(999), np.repeat([1.0, 2, 3], 99)])
def test_a_few_galaxies_or_snapshots_settle_no_volume(z):
    with pytest.raises(dg.InputError, match="give those redshifts as z_edges"):
        Redshifts(z).slices()


def test_an_area_keeps_its_unit():
    assert [survey_area(None, 2), survey_area(2 * u.deg**2, None)] == pytest.approx([7200, 7200])
