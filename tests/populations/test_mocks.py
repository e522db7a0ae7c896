import jax
import numpy as np
import pytest
from astropy.table import Table, join
from scipy import stats

from diffgal import mock_sample
from diffgal.populations import scaling_relations as relations

COUNT = 20_000


def test_main_sequence_meets_published_test_values():
    np.testing.assert_allclose(relations.main_sequence(10.5, [0, 1, 2]), [0.115, 1.372, 1.784], atol=1e-3)


def test_fundamental_plane_meets_published_test_values():
    masses, sizes = [11.0, 10.6, 11.0], np.log10([4.0, 2.5, 1.5])
    for z, expected in {0.063: [183.1, 138.5, 275.7], 2.0: [194.9, 147.5, 293.6]}.items():
        np.testing.assert_allclose(10 ** relations.velocity_dispersion(masses, sizes, z), expected, atol=0.06)


def test_sizes_follow_the_table_and_small_early_types_stay_flat():
    pivot = np.log10(5e10)
    median, scatter = relations.size_relation(
        [pivot, pivot + 0.5, 9.25], [1.0, 2.75, 0.25], [False, True, True]
    )
    np.testing.assert_allclose(median[:2], [0.74, -0.06 + 0.79 / 2], atol=1e-9)
    np.testing.assert_allclose(scatter, [0.165, 0.14, 0.10], atol=1e-9)
    assert median[2] == pytest.approx(0.275, abs=0.03)  # The paper's binned median.


def test_quenched_fraction_does_not_collapse():
    # The binned data at 2.5 < z < 3 give 0.31, 0.34 and 0.39; the double Schechter fits give 0.07, 0 and 0.
    np.testing.assert_allclose(
        relations.quenched_fraction([11.0, 11.25, 11.5], 2.75), [0.31, 0.34, 0.39], atol=0.15
    )
    assert (relations.quenched_fraction([6.0, 7.0, 8.0], 2.25) < 0.1).all()


def test_quenched_fraction_follows_the_binned_data(shared_data):
    table = Table.read(shared_data / "gsmf" / "tomczak2014.ecsv")
    parts = (table[table["population"] == name] for name in ("quiescent", "star_forming"))
    both = join(*parts, keys=["z_min", "z_max", "log_mstar"])
    measured = 1 / (1 + 10 ** (both["log_phi_2"] - both["log_phi_1"]))
    miss = relations.quenched_fraction(both["log_mstar"], (both["z_min"] + both["z_max"]) / 2) - np.array(
        measured
    )
    assert np.sqrt(np.mean(miss**2)) < 0.06


def test_draws_have_the_papers_distributions():
    galaxies = mock_sample(jax.random.key(1), np.full(COUNT, 10.5), 1.0, quiescent_fraction=0.3)
    quiescent = np.array(galaxies.quiescent)
    assert stats.binomtest(int(quiescent.sum()), COUNT, 0.3).pvalue > 0.01
    # 1.372 at 10.5 in Kroupa, whose masses are 0.034 dex higher and rates 1 / 0.94 times.
    sequence = 1.372 + 0.034 * (0.84 - 0.026 * 5.752) + np.log10(0.94)
    for values, distribution in [
        (galaxies.log_sfr[~quiescent], stats.norm(sequence, 0.2)),
        (galaxies.log_sfr[quiescent], stats.uniform(sequence - 3, 2.4)),
        (galaxies.log_size[~quiescent], stats.norm(0.74 + 0.22 * np.log10(10**10.5 / 5e10), 0.165)),
        (galaxies.log_size[quiescent], stats.norm(0.32 + 0.735 * np.log10(10**10.5 / 5e10), 0.115)),
    ]:
        assert stats.kstest(np.array(values), distribution.cdf).pvalue > 0.01
    assert abs(np.corrcoef(galaxies.log_sfr[~quiescent], galaxies.log_size[~quiescent])[0, 1]) < 0.03
    slope = np.polyfit(galaxies.log_size, galaxies.log_dispersion, 1)[0]
    assert slope == pytest.approx((1 - 2 * 0.84) / 1.6287)


def test_bad_rows_are_flagged_and_spoil_no_gradient():
    masses, z = np.array([10.8, np.nan, 8.0, 10.5]), np.array([1.0, 1.0, 2.9, -1.0])
    galaxies = mock_sample(jax.random.key(0), masses, z)
    assert galaxies.valid.tolist() == [True, False, True, False]
    assert np.isnan(galaxies.log_sfr).tolist() == [False, True, False, True]
    for flags in galaxies.extrapolated.values():
        assert flags.tolist() == [False, False, True, False]
    gradient = jax.grad(lambda m: mock_sample(jax.random.key(0), m, z, 0.0).log_sfr[0])(masses)
    np.testing.assert_allclose(gradient, [0.84 - 0.026 * 5.752, 0, 0, 0], atol=1e-4)


def test_a_key_draws_the_same_galaxies_with_and_without_jit():
    arguments = jax.random.key(1), np.linspace(9, 11, 301), 1.0
    plain, jitted = mock_sample(*arguments), jax.jit(mock_sample)(*arguments)
    np.testing.assert_allclose(plain.log_sfr, jitted.log_sfr, atol=1e-12)
    np.testing.assert_allclose(plain.log_size, jitted.log_size, atol=1e-12)
