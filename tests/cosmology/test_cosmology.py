import numpy as np
import pytest
from astropy import cosmology as astropy
from numpy.testing import assert_allclose
from references import reference
from slow_model import colossus_cosmology

import diffgal as dg

OTHER = {"omega_m": 0.24, "omega_b": 0.04, "h": 0.73, "n_s": 1.0, "sigma8": 0.9}


def test_reference_values():
    rows, cosmo = reference("cosmology"), dg.Cosmology()
    assert_allclose(cosmo.growth(rows["z"]), rows["growth"], rtol=1e-6)
    assert_allclose(cosmo.comoving_distance(rows["z"]), rows["comoving_distance"], rtol=1e-6)
    assert_allclose(cosmo.virial_overdensity(rows["z"]), rows["delta_mean"], rtol=1e-6)
    assert_allclose(dg.RandomError()(rows["z"]), rows["sigma_ran"], rtol=1e-6)
    rows = reference("sigma")
    assert_allclose(cosmo.sigma(rows["log_m"]), rows["sigma"], rtol=2e-4)


@pytest.mark.parametrize("count", [5, 3000])
def test_background_meets_astropy(count):
    cosmo, z = dg.Cosmology(**OTHER), np.geomspace(1e-4, 100, count)
    peer = astropy.FlatLambdaCDM(73, 0.24)
    for name in (
        "luminosity_distance",
        "angular_diameter_distance",
        "comoving_volume",
        "age",
        "lookback_time",
    ):
        assert_allclose(getattr(cosmo, name)(z), getattr(peer, name)(z).value, rtol=1e-6)
    assert_allclose(
        cosmo.differential_volume(z), 4 * np.pi * peer.differential_comoving_volume(z).value, rtol=1e-6
    )
    assert_allclose(cosmo.hubble_rate(z), peer.H(z).to_value("1/Gyr"), rtol=1e-6)


def test_sigma_meets_colossus():
    log_m, cosmo = np.linspace(5, 16, 12), dg.Cosmology(**OTHER)
    radius = (3 * 10**log_m / (4 * np.pi * 2.77536627e11 * 0.24 * 0.73**2)) ** (1 / 3) * 0.73
    assert_allclose(cosmo.sigma(log_m, 2.0), colossus_cosmology(**OTHER).sigma(radius, 2.0), rtol=2e-3)


def test_astropy_round_trip():
    back = dg.Cosmology.from_astropy(dg.Cosmology(**OTHER).to_astropy())
    assert {name: float(getattr(back, name)) for name in OTHER} == pytest.approx(OTHER)
    assert float(dg.Cosmology.from_astropy(astropy.Planck18).sigma8) == 0.8102


@pytest.mark.parametrize(
    ("peer", "cause"),
    [
        (astropy.LambdaCDM(70, 0.3, 0.6), "LambdaCDM.*curvature"),
        (astropy.FlatwCDM(70, 0.3, w0=-0.9), "FlatwCDM.*dark energy"),
        (astropy.FlatLambdaCDM(70, 0.3, Tcmb0=2.7, m_nu=0.3), "neutrinos"),
    ],
)
def test_other_universes_are_refused_by_name(peer, cause):
    with pytest.raises(dg.InputError, match=cause):
        dg.Cosmology.from_astropy(peer)


def test_bad_values():
    with pytest.raises(dg.InputError, match=r"did you mean 0\.7\?"):
        dg.Cosmology(h=70)
    assert np.isnan(dg.Cosmology().growth([-1.0, np.nan, 1.0])).tolist() == [True, True, False]
