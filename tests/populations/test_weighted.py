import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import diffgal as dg
from diffgal import weighted

rows = st.lists(st.tuples(st.integers(-20, 20), st.integers(1, 4)), min_size=1, max_size=20)


@given(rows, rows)
def test_whole_weights_act_as_repeats(sample, other):
    (values, weights), (others, other_weights) = np.transpose(sample), np.transpose(other)
    repeated = np.repeat(values, weights)
    assert weighted.mean(values, weights) == pytest.approx(repeated.mean())
    assert weighted.exceedance(values, weights, 3) == pytest.approx(np.mean(repeated > 3))
    assert weighted.quantile(values, weights, 0.3137) == np.quantile(repeated, 0.3137, method="inverted_cdf")
    edges = [-20, 0, 5, 20]
    shares = np.histogram(repeated, edges)[0] / len(repeated)
    np.testing.assert_allclose(weighted.histogram(values, weights, edges)[0], shares, atol=1e-12)
    distance = stats.ks_2samp(repeated, np.repeat(others, other_weights)).statistic
    assert weighted.ks_distance(values, others, weights, other_weights) == pytest.approx(distance, abs=1e-12)
    cdf = stats.norm(0, 8).cdf
    assert weighted.ks_distance(values, cdf, weights) == pytest.approx(stats.kstest(repeated, cdf).statistic)


def test_missing_rows_are_left_out():
    values = np.ma.array([1.0, 3.0, 50.0, 70.0, np.nan], mask=[0, 0, 1, 0, 0])
    assert weighted.mean(values, [1, 1, 1, np.nan, 1]) == 2
    assert weighted.effective_count([2, 2, np.nan, 0]) == 2
    assert weighted.recovery_fraction([0.2, 0.3, 0.5], [True, False, True]) == pytest.approx(0.7)


@pytest.mark.parametrize(("values", "weights"), [([], []), ([1.0], [0.0]), ([np.nan], [1.0])])
def test_no_weight_gives_nan(values, weights):
    assert np.isnan(weighted.mean(values, weights))
    assert np.isnan(weighted.quantile(values, weights, 0.5))
    assert np.isnan(weighted.exceedance(values, weights, 0.0))
    assert np.isnan(weighted.histogram(values, weights)[0]).all()
    assert np.isnan(weighted.ks_distance(values, [1.0], weights))


@pytest.mark.parametrize(
    ("weights", "q", "message"),
    [([1, -1], 0.5, "negative"), ([1, 1, 1], 0.5, "a weight each"), ([1, 1], 84, "100")],
)
def test_bad_input_is_refused(weights, q, message):
    with pytest.raises(dg.InputError, match=message):
        weighted.quantile([1, 2], weights, q)
