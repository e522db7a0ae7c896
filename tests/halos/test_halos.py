import warnings

import numpy as np
import pytest
from astropy.table import Table
from colossus.halo import concentration
from colossus.lss import mass_function
from numpy.testing import assert_allclose
from references import reference
from scipy.optimize import brentq
from slow_model import SlowModel, colossus_cosmology, default_model

import diffgal as dg
from diffgal.halos import Subhalos
from diffgal.halos.concentration import log_concentration

OTHER = {"omega_m": 0.27, "omega_b": 0.045, "h": 0.71, "n_s": 0.95, "sigma8": 0.78}


@pytest.mark.parametrize(
    ("subhalos", "column"),
    [
        (False, "log_n_distinct"),
        (True, "log_n_with_subhalos"),
        (Subhalos.as_printed(), "log_n_with_rp25_subhalos"),
    ],
)
def test_reference_counts(subhalos, column):
    rows = reference("halo_counts")
    rows = rows[rows[column] > -9]
    assert_allclose(
        dg.HaloMassFunction(subhalos=subhalos).log_n(rows["log_m"], rows["z"]), rows[column], atol=0.002
    )


@pytest.mark.parametrize(
    ("fit", "model", "redshifts"),
    [("rodriguez-puebla16", "rodriguezpuebla16", [0.0, 3.0, 7.0]), ("yung25", "yung25", [6.0, 12.0, 20.0])],
)
def test_other_fits_meet_colossus(fit, model, redshifts):
    colossus_cosmology(**OTHER)
    log_m = np.linspace(7, 15, 9)
    ours = dg.HaloMassFunction(dg.Cosmology(**OTHER), fit=fit).log_phi(log_m[:, None], redshifts)
    for z, found in zip(redshifts, np.transpose(ours), strict=True):
        per_ln_m = mass_function.massFunction(10**log_m * 0.71, z, mdef="vir", model=model, q_out="dndlnM")
        expected = np.log10(per_ln_m * 0.71**3 * np.log(10) + 1e-300)
        assert_allclose(found[expected > -7], expected[expected > -7], atol=0.01)


def test_default_fit_meets_hmf():
    from astropy.cosmology import FlatLambdaCDM
    from hmf import MassFunction
    from hmf.cosmology.growth_factor import GrowthFactor

    background = FlatLambdaCDM(71, 0.27, Ob0=0.045, Tcmb0=2.7255, Neff=0, name="other")

    class WithoutRadiation(GrowthFactor):
        def growth_factor(self, z):
            return colossus_cosmology(**OTHER).growthFactor(z)

    halos = dg.HaloMassFunction(dg.Cosmology(**OTHER), fit=dg.halos.TinkerBehroozi(correction=0.0))
    for z in (0.0, 0.5):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peer = MassFunction(
                z=z,
                Mmin=8,
                Mmax=17,
                dlog10m=0.02,
                hmf_model="Tinker08",
                mdef_model="SOVirial",
                transfer_model="EH_BAO",
                cosmo_model=background,
                sigma_8=0.78,
                n=0.95,
                growth_model=WithoutRadiation,
            )
            expected = np.log10(peer.ngtm[:300:20] * 0.71**3)
        assert_allclose(halos.log_n(np.log10(peer.m[:300:20] / 0.71), z), expected, atol=0.005)


def test_densities_of_a_long_catalogue_equal_those_of_a_short_one():
    rng, halos = np.random.default_rng(0), dg.HaloMassFunction()
    log_m, z = rng.uniform(6, 15, 60_000), rng.uniform(0, 15, 60_000)
    expected = halos.log_phi(log_m[:256], z[:256])
    assert_allclose(halos.log_phi(log_m, z)[:256][expected > -9], expected[expected > -9], atol=0.001)


def test_a_fit_beyond_its_last_redshift_has_no_value():
    found = dg.HaloMassFunction(fit="rodriguez-puebla16").log_n(9.0, [12.0, 13.5])
    assert np.isnan(found).tolist() == [False, True]


def test_unknown_fit_lists_the_known_ones():
    with pytest.raises(dg.InputError, match="tinker-behroozi, rodriguez-puebla16, yung25"):
        dg.HaloMassFunction(fit="press")


def test_subhalos_meet_bolshoi_planck(shared_data):
    rows = Table.read(shared_data / "subhalos" / "bolshoi_planck_um.ecsv")
    rows = rows[(rows["log_mpeak"] > 10.9) & (rows["count_sub"] >= 100)]
    log_n, log_distinct = (
        dg.HaloMassFunction(subhalos=subhalos).log_n(rows["log_mpeak"], np.maximum(rows["z"], 0))
        for subhalos in (True, False)
    )
    residual = np.log10((10 ** (log_n - log_distinct) - 1) / np.asarray(rows["ratio"]))
    assert len(rows) > 500 and np.sqrt(np.mean(residual**2)) < 0.04


@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_scaling_sigma8_is_scaling_the_step_in_omega(factor):
    log_mhalo0, z, default = np.array([10.0, 12.0, 14.5]), 3.0, default_model()

    def step(z):
        return 1 / default.growth(z) - 1

    same_step = brentq(lambda other: step(other) - step(z) / factor, 0, 20, xtol=1e-10)
    scaled = dg.HaloHistory().log_mass(log_mhalo0, z, cosmo=dg.Cosmology(sigma8=0.823 * factor))
    assert_allclose(scaled, dg.HaloHistory().log_mass(log_mhalo0, same_step), atol=1e-6)
    # As printed, the history takes no notice.
    printed = dg.HaloHistory(follows_spectrum=False)
    assert_allclose(
        printed.log_mass(log_mhalo0, z, cosmo=dg.Cosmology(sigma8=0.7)), printed.log_mass(log_mhalo0, z)
    )


WMAP3 = {"omega_m": 0.238, "omega_b": 0.042, "h": 0.732, "n_s": 0.958, "sigma8": 0.761}


def test_histories_shift_with_the_cosmology_as_the_excursion_sets_do():
    other = SlowModel(**WMAP3)
    for log_mhalo0, tolerance in ((12.0, 0.04), (14.0, 0.08)):
        for z in (2.0, 6.0):
            ours = [dg.HaloHistory().log_mass(log_mhalo0, z, cosmo=dg.Cosmology(**c)) for c in (WMAP3, {})]
            theirs = [model.excursion_set_history(log_mhalo0, z) for model in (other, default_model())]
            assert_allclose(ours[0] - ours[1], theirs[0] - theirs[1], atol=tolerance)


@pytest.mark.parametrize("parameters", [WMAP3, {"sigma8": 0.95}, {"omega_m": 0.4}])
@pytest.mark.parametrize("z", [0.0, 2.0])
def test_concentrations_shift_with_the_cosmology_as_ludlows_do(parameters, z):
    log_m = np.array([11.0, 12.0, 13.0])

    def theirs(parameters):
        h = colossus_cosmology(**parameters).h
        return np.log10(concentration.concentration(10**log_m * h, "vir", z, "ludlow16"))

    ours = log_concentration(log_m, z, dg.Cosmology(**parameters)) - log_concentration(log_m, z)
    assert_allclose(ours, theirs(parameters) - theirs({}), atol=0.012)
