import numpy as np

import diffgal as dg

Z = np.array([0.5, 1, 2, 3, 4])
# This stellar mass has a halo of about 10^12.1 Msun today.
LOG_MSTAR0 = 10.55


def test_the_concentration_recipe_has_the_papers_width():
    link = dg.HaloLink(spread="concentration")
    log_n0 = link.halos.log_n(np.full(5, 12.1), Z * 0)
    high, low = (
        link.halos.log_mass(link.quantile(np.full(5, q), log_n0, Z, Z * 0), Z) for q in (0.1587, 0.8413)
    )
    np.testing.assert_allclose((high - low) / 2, [0.012, 0.023, 0.047, 0.070, 0.093], atol=0.002)


def test_the_default_has_the_width_of_tng100s_trees():
    tracks = dg.type_tracks(LOG_MSTAR0, Z)
    half_width = (tracks.upper.log_mhalo - tracks.lower.log_mhalo) / 2
    np.testing.assert_allclose(half_width, [0.107, 0.174, 0.249, 0.306, 0.329], rtol=0.12)
    assert (tracks.quiescent.log_mstar > tracks.median.log_mstar).all()
    assert (tracks.star_forming.log_mstar < tracks.median.log_mstar).all()
    gsmf = dg.load_gsmf()
    fraction = 10 ** (gsmf.quiescent.log_phi(LOG_MSTAR0, 0.0) - gsmf.log_phi(LOG_MSTAR0, 0.0))
    np.testing.assert_allclose(tracks.quiescent_fraction, fraction)


def test_a_given_fraction_picks_the_matching_percentile():
    """The median of the earliest 31.7% is the 84th percentile of all."""
    tracks = dg.type_tracks(LOG_MSTAR0, Z, quiescent_fraction=0.317311)
    np.testing.assert_allclose(tracks.quiescent.log_mstar, tracks.upper.log_mstar, atol=1e-5)
    assert not tracks.extrapolated[0]
    assert dg.type_tracks(LOG_MSTAR0, Z, quiescent_fraction=0.999).extrapolated.all()
    only_quiescent = dg.type_tracks(LOG_MSTAR0, Z, quiescent_fraction=1.0)
    np.testing.assert_allclose(only_quiescent.quiescent.log_mstar, tracks.median.log_mstar)
    assert np.isnan(only_quiescent.star_forming.log_mstar).all()
    assert not only_quiescent.valid.any() and only_quiescent.quiescent.valid.all()


def test_a_point_is_valid_only_if_every_history_has_a_value():
    tracks = dg.type_tracks(LOG_MSTAR0, Z, np.full(5, 2.0))
    assert tracks.valid.tolist() == [False, False, True, True, True]
    assert np.isfinite(tracks.quiescent.log_mstar).tolist() == tracks.valid.tolist()
    assert tracks.median.valid.all()


def test_a_quiescent_share_that_no_survey_measured_is_flagged():
    tracks = dg.type_tracks(np.array([11.5, 11.35, 10.5, 10.5, 10.5]), np.full(5, 3.5), np.full(5, 3.0))
    assert tracks.quiescent_fraction[0] > 0.9
    assert tracks.reasons["galaxy_type"].tolist() == [True, True, False, False, False]
