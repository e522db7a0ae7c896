"""The links against true progenitors, and against the counting identity."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import diffgal as dg
from diffgal.halos.spread import HistorySpread

trees = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "trees.py")))


@pytest.fixture(scope="module")
def illustris(shared_data):
    return trees.Illustris(shared_data / "trees")


def test_wellons_and_torreys_three_methods_score_as_expected(illustris):
    samples, torrey = illustris.samples(trees.FROM_TODAY), dg.SimulationLink("illustris")
    assert len(samples) == 16
    assert trees.distances_of_median(dg.ConstantLink(), samples).mean() == pytest.approx(0.585, abs=0.002)
    assert trees.distances_of_median(torrey, samples).mean() == pytest.approx(0.351, abs=0.002)
    assert trees.distances(torrey, samples).mean() == pytest.approx(0.083, abs=0.002)


@pytest.mark.parametrize("pairs", [trees.FROM_TODAY, ((1, 2), (1, 2.9))], ids=["fitted", "not fitted"])
def test_halo_link_predicts_true_progenitors(illustris, pairs):
    assert trees.distances(dg.HaloLink(illustris.cosmo), illustris.samples(pairs)).mean() <= 0.07


def test_halo_spread_carries_to_redshifts_that_it_was_not_fitted_at(shared_data):
    bins = trees.HaloBins((3, 4), shared_data / "trees")
    spread = HistorySpread(merger_boost=1.0, merger_delay=1.0)
    growth = trees.halo_growth(
        dg.HaloLink(bins.cosmo, None, 0.0, spread=spread), bins.log_mhalo0, bins.z, bins.z0
    )
    ratios = (growth[:, 1] - growth[:, 3]) / (bins.growth[:, 1] - bins.growth[:, 3])
    assert ratios.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("late", "early"), [(0, 0.3), (0, 10), (2, 3), (6, 8), (9.5, 10)])
def test_counting_pairs_gives_the_stated_survival(late, early):
    link, log_n = dg.HaloLink(), np.linspace(-6, -1, 6)
    counted = trees.implied_survival(link, late, early, log_n)
    assert counted.max() <= 1.02
    np.testing.assert_allclose(link.survival(log_n, np.full(6, late), np.full(6, early)), counted, atol=0.01)


def test_descendants_count_the_same_pairs_as_progenitors():
    link, step = dg.HaloLink(), 0.01
    late, early = np.linspace(-3.8, -2.6, 6), np.full(6, -3.0)
    z_late, z_early = np.full(6, 0.5), np.full(6, 3.0)

    def density(log_n, *start):
        return (link.cdf(log_n + step, *start) - link.cdf(log_n - step, *start)) / (2 * step)

    forwards = density(late, early, z_late, z_early) * link.survival(early, z_late, z_early)
    np.testing.assert_allclose(
        forwards, density(early, late, z_early, z_late) * 10 ** (late - early), rtol=0.02
    )
