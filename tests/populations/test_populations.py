import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import diffgal as dg
from diffgal.links.table import rank_at, tabulate_ranks
from diffgal.populations.slices import slice_index

LN10 = np.log(10)
M0 = np.array([10.7, 10.7, 11.2, 9.8, 10.5, 10.0])
Z = np.array([0.5, 2.0, 6.0, 3.0, 0.0, 1.0])
Z0 = np.array([0.0, 0.0, 0.0, 1.0, 2.0, 4.0])
TORREY = {"gsmf": dg.load_gsmf("illustris"), "link": dg.SimulationLink("illustris")}
# Catalogues of 257 to 8192 rows share one compiled program.
ROWS = 2000


@pytest.fixture(scope="module")
def population():
    return dg.population(M0, Z, Z0)


@pytest.fixture(scope="module")
def milky_way():
    return dg.Target(10.7)


def complete_sample(z, count=ROWS):
    """Masses, and the number of galaxies in each Mpc^3 that each stands for."""
    log_m, step = np.linspace(4, 13, count, retstep=True)
    z = np.full(count, z)
    return log_m, z, step * 10 ** np.asarray(dg.load_gsmf("rp25-observed").log_phi(log_m, z))


def test_ndpredicts_readme_case():
    gsmf = dg.load_gsmf("tomczak14", as_published=True)
    found = dg.population(10.5, 0.0, 2.0, gsmf, TORREY["link"], sigma_ran=0.0)
    assert found.median == pytest.approx(10.846, abs=1e-3)
    assert found.valid and found.extrapolated


def test_quantile_inverts_cdf(population):
    assert population.kind == "observed" and population.valid.all()
    for q in (0.003, 0.16, 0.5, 0.95):
        np.testing.assert_allclose(population.cdf(population.quantile(np.full(6, q))), q, rtol=1e-4)
    np.testing.assert_allclose(population.quantile(np.full(6, 0.5)), population.median, atol=1e-9)
    np.testing.assert_array_equal(population.cdf(np.full(6, -np.inf)), 0)
    np.testing.assert_array_equal(population.cdf(np.full(6, 99.0)), 1)


def test_only_descendants_can_have_merged(population):
    np.testing.assert_array_equal(population.survival[:4], 1)
    assert ((population.survival[4:] > 0.2) & (population.survival[4:] < 0.9)).all()


def test_samples_and_density_follow_a_normal_link():
    found = dg.population(10.8, 1.5, **TORREY)
    log_n0 = TORREY["gsmf"].log_n(10.8, 0.0)
    normal = stats.norm(TORREY["link"].median(log_n0, 1.5), TORREY["link"].width(log_n0, 1.5))
    log_m = np.asarray(found.sample(jax.random.key(0), ROWS))
    log_n = np.asarray(TORREY["gsmf"].log_n(log_m, np.full(ROWS, 1.5)))
    assert stats.kstest(log_n, normal.cdf).pvalue > 0.01
    slope = (log_n - TORREY["gsmf"].log_n(log_m + 1e-6, np.full(ROWS, 1.5))) / 1e-6
    np.testing.assert_allclose(found.pdf(log_m), normal.pdf(log_n) * slope, rtol=2e-3)


def test_random_errors_are_added_at_both_ends():
    """For n ∝ 1/M, a true mass is ln10 σ^2 under the measured one, and two measurements differ by σ√2."""
    power_law = dg.CustomMassFunction(lambda log_m, z: 7 - log_m + 0 * z)
    found = dg.population(10.0, 1.0, 0.0, power_law, dg.ConstantLink(), sigma_ran=0.2)
    q = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
    np.testing.assert_allclose(
        found.quantile(q), stats.norm.ppf(q, 10 - LN10 * 0.04, 0.2 * 2**0.5), atol=1e-3
    )


def test_bad_rows_are_flagged(population):
    found = dg.population(np.ma.array(M0, mask=[1, 0, 0, 0, 0, 0]), [0.5, -99, np.nan, *Z[3:]], Z0)
    assert found.valid.tolist() == [False] * 3 + [True] * 3
    assert np.isnan(found.cdf(M0)[:3]).all() and not found.extrapolated[:3].any()
    np.testing.assert_array_equal(found.median[3:], population.median[3:])


def test_long_calls_interpolate_what_short_ones_compute(population):
    log_mstar0 = np.append(np.linspace(9, 11.5, ROWS - 1), 10.7)
    np.testing.assert_allclose(dg.population(log_mstar0, 2.0).median[-1], population.median[1], atol=0.002)


def test_a_rank_and_a_redshift_for_each_galaxy():
    random, link = np.random.default_rng(0), TORREY["link"]
    log_n0, z0 = random.uniform(-4.2, -1.5, 50_000), random.uniform(0, 3, 50_000)
    found = rank_at(1.0, *tabulate_ranks(link, log_n0, 0.0, z0))
    np.testing.assert_allclose(found, link.median(log_n0, 0.0, z0) + link.width(log_n0, 0.0, z0), atol=1e-3)


@pytest.mark.parametrize("z", [0.0, 0.03, 0.7, 2.0, 5.0, 9.0])
def test_weights_of_a_complete_sample_sum_to_one(milky_way, z):
    log_m, z, density = complete_sample(z)
    assert np.sum(milky_way.weights(log_m, z, np.full(ROWS, 1e6)) * density * 1e6) == pytest.approx(
        1, abs=1e-3
    )


def test_descendants_weights_sum_to_one_and_follow_the_population(population):
    log_m, z, density = complete_sample(0.0)
    members = dg.Target(10.5, 2.0).membership(log_m, z, np.ones(ROWS))
    shares = np.asarray(members.probability) * density
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    assert shares[np.asarray(members.in_window)].sum() == pytest.approx(0.683, abs=0.01)
    np.testing.assert_allclose(members.cdf, np.cumsum(shares) - shares / 2, atol=1e-3)
    assert np.interp(0.5, np.asarray(members.cdf), log_m) == pytest.approx(
        float(population.median[4]), abs=1e-3
    )


def test_weights_are_wellons_and_torreys_equation_2_with_ln10():
    random = np.random.default_rng(1)
    log_m, z = random.uniform(9.5, 11.3, ROWS), random.uniform(0.3, 3, ROWS)
    gsmf, link = TORREY.values()
    log_n, log_n0 = gsmf.log_n(log_m, z), gsmf.log_n(10.8, 0.0)
    expected = stats.norm.pdf(log_n, link.median(log_n0, z), link.width(log_n0, z)) / (1e5 * 10**log_n * LN10)
    np.testing.assert_allclose(
        dg.weights(log_m, z, 10.8, volume=1e5, **TORREY), expected, rtol=2e-3, atol=1e-12
    )


def test_weights_have_gradients_beside_a_bad_row():
    log_m, z = np.array([10.2, 10.5, np.nan, 10.0]), np.array([2.0, 1.0, 1.0, -99])
    total = jax.jit(jax.value_and_grad(lambda m0: jnp.nansum(dg.weights(log_m, z, m0, volume=1.0, **TORREY))))
    slope = (total(10.8 + 1e-6)[0] - total(10.8 - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(total(10.8)[1], slope, rtol=1e-4)


def test_bad_rows_spoil_no_weight(milky_way):
    log_m, z, _ = complete_sample(1.0)
    volume = np.ones(ROWS)
    clean = np.asarray(milky_way.weights(log_m, z, volume))
    log_m = np.ma.array(log_m, mask=np.arange(ROWS) == 0)
    log_m[1:3], z[3:5], volume[5:7] = [np.nan, -99], [np.nan, -99], [0, np.nan]
    found = np.asarray(milky_way.weights(log_m, z, volume))
    assert np.isnan(found[:7]).all()
    np.testing.assert_array_equal(found[7:], clean[7:])


@pytest.mark.parametrize("z", [4.0, 8.0, 10.0, 14.0])
def test_an_impossibly_massive_galaxy_does_not_outweigh_the_rest(z):
    log_m, z, _ = complete_sample(z)
    found = np.asarray(dg.Target(11.5).weights(log_m, z, np.ones(ROWS)))
    # No more than all of the target's own kind, 1 / n, could be expected of a spread of 0.1 dex.
    assert np.nanmax(found) < 2 / 10 ** dg.load_gsmf("rp25-observed").log_n(11.5, 0.0)


def test_a_catalogue_of_a_new_length_compiles_nothing(milky_way, caplog):
    log_m, z, _ = complete_sample(1.0)
    whole = milky_way.weights(log_m, z, np.ones(ROWS))
    dg.population(M0, Z, Z0)
    with jax.log_compiles():
        part = milky_way.weights(log_m[:1234], z[:1234], np.ones(1234))
        dg.population(M0[:4], Z[:4], Z0[:4])
    assert not caplog.records
    np.testing.assert_array_equal(part, np.asarray(whole)[:1234])


def test_the_parts_of_a_long_catalogue_keep_their_order():
    log_m, z, target = (
        np.linspace(9.5, 11.3, 600_001),
        np.linspace(3, 0.3, 600_001),
        dg.Target(10.8, **TORREY),
    )
    some = np.asarray(target.weights(log_m, z, 1e5))[::300]
    np.testing.assert_allclose(some, target.weights(log_m[::300], z[::300], 1e5), rtol=1e-9)


def test_bins_hold_the_galaxies_nearest_in_rank():
    """The k-th most massive galaxy in a volume V has n = k / V."""
    gsmf, link = TORREY.values()
    rank, z = np.arange(ROWS) + 0.5, np.full(ROWS, 1.5)
    log_m, log_mstar0 = gsmf.log_mass(np.log10(rank / 1e5), z), gsmf.log_mass(-3.0, 0.0)
    given = {"volume": 1e5, "count": 50, "gsmf": gsmf}
    constant = dg.selections.constant_bin(log_m, z, log_mstar0, **given)
    evolving = dg.selections.evolving_bin(log_m, z, log_mstar0, link=link, **given)
    for found, centre in ((constant, 100), (evolving, 1e5 * 10**-2.7568442)):
        np.testing.assert_allclose(found, (np.abs(rank - centre) <= 25) / 50)


def test_slice_volumes_meet_astropy():
    from astropy.cosmology import FlatLambdaCDM

    shells = np.diff(FlatLambdaCDM(67.8, 0.307).comoving_volume([0.5, 1, 2]).value) / 41252.96
    found = dg.slice_volumes([0.5, 1.0, 2.0, 2.1, np.nan], [0.5, 1, 2], area_arcmin2=3600)
    np.testing.assert_allclose(found, [*shells[[0, 1, 1]], np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dg.population([10, 11], [1, 2, 3]), "don't broadcast"),
        (lambda: dg.population(10, 1, link=0.16), "not a link"),
        (lambda: dg.population(10, 1, gsmf="rp25-true", sigma_ran=0.1), "observed masses"),
        (lambda: dg.population(10, 1, gsmf=dg.HaloMassFunction()), "stellar mass function"),
        (lambda: dg.population(M0, Z, Z0).quantile(84), "percentile"),
        (lambda: dg.HaloLink().cdf(-3, -3, np.ones(2_000_000), np.ones(2_000_000)), "separate distributions"),
        (lambda: dg.weights(10, 1, 10.7, volume=0), "positive"),
        (lambda: dg.weights(10, 1, 10.7, volume=1, gsmf="rp25-true", link=dg.SlopeLink()), "no spread"),
        (lambda: slice_index(1.0, [2, 1]), "rising"),
        (lambda: dg.type_tracks(10.7, 1.0, link=dg.ConstantLink()), "HaloLink"),
        (lambda: dg.type_tracks(10.7, 1.0, quiescent_fraction=30), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(dg.InputError, match=message):
        call()
