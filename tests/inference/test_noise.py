"""The likelihood of bins, and which bins enter it."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from diffgal.inference.likelihood.noise import ErrorModel, Noise
from diffgal.inference.likelihood.overlap import independent_rows
from diffgal.inference.simulation import join, survey_layout

QUOTED_ONLY = ErrorModel(0, 0, 0, 0, 0, np.inf)
log_likelihood, residuals = jax.jit(Noise.log_likelihood), jax.jit(Noise.residuals)


def bins(masses, population="all", **columns):
    layout, columns = survey_layout([(1.0, 1.5)], masses, population=population), {"log_phi": 0.0} | columns
    return replace(layout, **{name: np.broadcast_to(value, len(layout)) for name, value in columns.items()})


def test_shared_errors_are_marginalised_as_a_multivariate_normal():
    shells, masses = [(0.2, 0.5), (1.0, 2.0)], [9.0, 10.0, 11.0, 11.5]
    data = join(
        survey_layout(shells, masses), survey_layout(shells, masses, population="quiescent", error=0.2)
    )
    data = join(data, survey_layout(shells, masses, survey="other"))
    data, errors = replace(data, log_phi=np.zeros(len(data))), ErrorModel(tails=np.inf)
    floor, shared = errors.widths(data)
    together = (data.survey == data.survey[:, None]) & (data.z_min == data.z_min[:, None])
    covariance = np.diag(data.log_phi_err_hi**2 + floor**2) + together * (shared @ shared.T)
    normal, noise = stats.multivariate_normal(cov=covariance), Noise(data, errors)
    model = np.random.default_rng(0).normal(0, 0.2, len(data))
    assert log_likelihood(noise, model) == pytest.approx(
        normal.logpdf(model) - normal.logpdf(0 * model), 1e-6
    )
    assert noise.chi_square(model) == pytest.approx(model @ np.linalg.solve(covariance, model), 1e-6)

    others = stats.multivariate_normal(cov=covariance[1:, 1:]).logpdf(model[1:])
    in_errors = normal.logpdf(model) - others + np.log(covariance[0, 0]) / 2
    assert noise.pointwise(model)[0] == pytest.approx(in_errors, 1e-6)


@given(st.floats(0.005, 2) | st.just(np.inf), st.floats(0.005, 2))
def test_each_end_of_an_error_bar_is_one_error_away(low, high):
    noise = Noise(bins(np.full(42, 10.0), log_phi_err_lo=low, log_phi_err_hi=high), QUOTED_ONLY)
    found = residuals(noise, np.concatenate([[-min(low, 1e6), high], np.linspace(-3, 3, 40)]))
    np.testing.assert_allclose(found[:2], [-1, 1], atol=1e-5)
    assert np.all(np.diff(found[2:]) > 0)


def test_tails_are_johnsons_su():
    noise, law = (
        Noise(bins([10.0]), ErrorModel(0, 0, 0, 0, 0, tails=2)),
        stats.johnsonsu(0, 2, scale=2 * 0.05),
    )
    for miss in (0.03, 0.5, -4.0):
        assert log_likelihood(noise, np.array([miss])) == pytest.approx(law.logpdf(miss) - law.logpdf(0))


@given(st.integers(0, 500), st.floats(0.3, 3) | st.just(1.0))
def test_counts_are_poisson(count, ratio):
    data = bins([10.0], count=float(count), volume=1e6, upper_limit=count == 0, log_phi=-5.0)
    noise, mean = Noise(data, ErrorModel(0, 0, 0, 0, 0)), max(count, 1) * ratio
    model = np.log10([mean / (1e6 * 0.25)])
    expected = stats.poisson.logpmf(count, mean) - stats.poisson.logpmf(count, count)
    assert log_likelihood(noise, model) == pytest.approx(expected, rel=1e-4, abs=1e-8)
    slope = jax.jit(jax.grad(Noise.log_likelihood, 1))(noise, model)
    assert slope[0] == pytest.approx(np.log(10) * (count - mean), rel=1e-4, abs=1e-7)


def test_an_upper_limit_is_an_84_percent_bound():
    limit = bins([11.0], upper_limit=True, log_phi=-5.0, log_phi_err_lo=np.nan, log_phi_err_hi=np.nan)
    noise = Noise(limit, QUOTED_ONLY)
    assert np.exp(log_likelihood(noise, np.array([-5.0]))) == pytest.approx(stats.norm.sf(1), 1e-3)
    assert log_likelihood(noise, np.array([-12.0])) == pytest.approx(0, abs=1e-6)


def described(data):
    return sorted(
        zip(
            data.population.tolist(),
            data.log_mstar.tolist(),
            np.round(10**data.log_phi, 6).tolist(),
            strict=True,
        )
    )


def test_no_galaxy_counts_twice():
    totals = bins([9.0, 10.0, 10.5, 11.0, 11.5], log_phi=1.0)
    forming = bins([9.0, 10.0], "star_forming", log_phi=np.log10([9.9, 7]))
    quiescent = bins([10.0, 10.5, 11.0], "quiescent", log_phi=np.log10([3, 4, 9.5]))
    assert described(independent_rows(join(totals, forming, quiescent))) == [
        ("all", 9.0, 10),
        ("all", 11.5, 10),
        ("quiescent", 10.0, 3),
        ("quiescent", 10.5, 4),
        ("quiescent", 11.0, 9.5),
        ("star_forming", 10.0, 7),
        ("star_forming", 10.5, 6),
    ]


def test_another_survey_or_shell_is_no_overlap():
    others = survey_layout([(1.0, 1.5)], [10.0], survey="other"), survey_layout([(1.5, 2.0)], [10.0])
    assert len(independent_rows(join(bins([10.0], "star_forming"), bins([10.0], "quiescent"), *others))) == 4
