"""Tracks of true and of observed masses, and when the command line asks which is meant."""

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose
from scipy.stats import norm
from slow_model import intrinsic_phi

import diffgal as dg
from diffgal.plots.tracks import plot_tracks

M0, Z, Z0 = np.array(
    [[9.5, 2, 0], [10.7, 1, 0], [10.7, 4, 0], [10.7, 6, 0], [11.2, 6, 0], [10.5, 0, 2], [10, 6, 3]]
).T
MASSIVE = ("tracks", "--log-mstar", 11, "--z0", 4, "--z", "0,4")


@pytest.mark.parametrize("mass", ["true", "observed"])
def test_the_track_is_the_populations_median(mass):
    track, population = dg.track(M0, Z, Z0, mass=mass), dg.population(M0, Z, Z0, mass=mass)
    assert track.kind == mass
    for masses, share in ((track.log_mstar_lo, 0.1587), (track.log_mstar, 0.5), (track.log_mstar_hi, 0.8413)):
        assert_allclose(population.cdf(masses), share, atol=1e-3)
    assert_allclose(track.log_n, dg.load_gsmf(f"rp25-{mass}").log_n(track.log_mstar, Z), atol=1e-4)
    assert_allclose(track.survival, population.survival)


def test_a_measured_galaxys_halo_and_its_next_measurement_follow_bayes_theorem():
    log_m, z = np.array([[11, 4], [10, 4], [11.5, 0], [11, 2], [9, 6], [10.5, 7]]).T
    track = dg.track(log_m, z, z, model="rp25-intrinsic", mass="observed")
    grid = np.linspace(6, 12.5, 651)

    def percentiles(weights):
        return np.interp([0.1587, 0.5, 0.8413], (np.cumsum(weights) - weights / 2) / weights.sum(), grid)

    intrinsic, again = [], []
    for measured, at in zip(log_m, z, strict=True):
        error = min(0.07 + 0.01 * at / (1 + at) + 0.05 * np.log10(1 + at) + 0.08 * at, 0.4)
        prior = intrinsic_phi(grid, at)
        intrinsic.append(percentiles(prior * norm.pdf(grid, measured, np.hypot(0.15, error)))[1])
        true = (norm.pdf(grid[:, None], grid, 0.15) @ prior) * norm.pdf(grid, measured, error)
        again.append(percentiles(norm.pdf(grid[:, None], grid, error) @ true))
    assert_allclose(track.log_mhalo, dg.halo_mass(np.array(intrinsic), z), atol=0.03)
    assert_allclose([track.log_mstar_lo, track.log_mstar, track.log_mstar_hi], np.transpose(again), atol=0.06)


@pytest.mark.parametrize(("name", "value"), [("sigma8", 0.823), ("omega_m", 0.307)])
def test_a_track_and_its_population_respond_alike_to_the_cosmology(name, value):
    def masses(step):
        cosmo = dg.Cosmology(**{name: value + step})
        return np.array(
            [dg.track(M0, Z, Z0, cosmo=cosmo).log_mstar, dg.population(M0, Z, Z0, cosmo=cosmo).median]
        )

    of_track, of_population = (masses(0.005) - masses(-0.005)) / 0.01
    assert_allclose(of_track, of_population, atol=0.4)


@pytest.mark.parametrize("more", [(), ("--gsmf", "rp25-observed"), ("--model", "rp25")])
def test_the_command_asks_which_mass_is_meant(cli, more):
    outcome = cli(*MASSIVE, *more)
    assert (outcome.status, outcome.out) == (2, "") and "--mass observed" in outcome.err


def test_a_function_of_another_kind_is_not_deconvolved_unasked(cli):
    outcome = cli("tracks", "--gsmf", "rp25-true")
    assert outcome.status == 2 and "--mass true" in outcome.err and "--mass intrinsic" in outcome.err


def test_it_does_not_ask_where_the_answer_hardly_matters(cli):
    assert cli("tracks", "--log-mstar", 10.5, "--z0", 2, "--z", "2,3", "--variables", "log_n").status == 0


def test_a_massive_quiescent_galaxy_has_an_ordinary_halo_and_descendant(cli):
    outcome = cli(*MASSIVE, "--gsmf", "rp25-observed", "--mass", "observed")
    today, then = Table.read(outcome.out, format="ascii.basic")
    assert "observed stellar masses" in outcome.out and today["valid"] == "True" and today["flags"] == "-"
    assert today["log_mstar"] == pytest.approx(float(dg.population(11, 0, 4).median), abs=1e-3)
    assert today["log_mstar_lo"] < 11.37 < today["log_mstar_hi"] and abs(today["log_mstar"] - 11.37) < 0.05
    assert 11.8 < then["log_mhalo"] < 12.5 and then["survival"] == 1 > today["survival"] > 0.3


def test_the_plot_shows_the_range_and_the_survivors():
    masses, survival = plot_tracks(dg.track_table([11.0], [0.0, 4.0], 4.0, mass="observed")).axes
    assert len(masses.collections) == 1 and "observed" in masses.get_ylabel()
    assert_allclose(survival.lines[0].get_ydata(), dg.population(11, [0, 4], 4).survival)
