import warnings

import numpy as np
import pytest
from colossus.lss import mass_function
from numpy.testing import assert_allclose
from references import reference
from slow_model import colossus_cosmology

import diffgal as dg

OTHER = {"omega_m": 0.27, "omega_b": 0.045, "h": 0.71, "n_s": 0.95, "sigma8": 0.78}


@pytest.mark.parametrize(("subhalos", "column"), [(False, "log_n_distinct"), (True, "log_n_with_subhalos")])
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
