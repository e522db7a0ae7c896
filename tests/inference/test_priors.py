import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import diffgal as dg
from diffgal import InputError
from diffgal.inference.likelihood.numpyro_model import PriorDistribution
from diffgal.inference.parameters.priors import (
    lognormal,
    loguniform,
    normal,
    parse_prior,
    read_priors,
    uniform,
)
from diffgal.inference.parameters.space import NamedParameter, ParameterSpace

PAIRS = [
    (normal(1, 2), stats.norm(1, 2)),
    (normal(0.1, 0.2, low=0), stats.truncnorm(-0.5, np.inf, 0.1, 0.2)),
    (normal(0.1, 0.2, -0.1, 0.7), stats.truncnorm(-1, 3, 0.1, 0.2)),
    (lognormal(0.15, 0.5), stats.lognorm(0.5, scale=0.15)),
    (uniform(0.05, 0.35), stats.uniform(0.05, 0.3)),
    (loguniform(0.01, 1), stats.loguniform(0.01, 1)),
]
SPACE = ParameterSpace(
    tuple(NamedParameter(f"p{index}", prior, "shape") for index, (prior, _) in enumerate(PAIRS))
)


@given(st.floats(-5, 5))
def test_a_position_is_the_normal_deviate_of_each_prior_quantile(deviate):
    expected = [reference.ppf(special.ndtr(deviate)) for _, reference in PAIRS]
    np.testing.assert_allclose(SPACE.at(np.full(len(PAIRS), deviate)), expected, rtol=1e-7, atol=1e-9)
    quantiles = [prior.quantile(special.ndtr(deviate)) for prior, _ in PAIRS]
    np.testing.assert_allclose(quantiles, expected, rtol=1e-7, atol=1e-9)


@given(st.floats(-200, 200))
def test_every_position_is_finite_and_within_bounds(deviate):
    for value, (prior, _) in zip(SPACE.at(np.full(len(PAIRS), deviate)), PAIRS, strict=True):
        assert np.isfinite(value) and prior.low - 1e-12 <= value <= prior.high + 1e-12


@pytest.mark.parametrize(("prior", "reference"), PAIRS)
def test_numpyro_gets_the_same_prior(prior, reference):
    assert PriorDistribution(prior).log_prob(0.2) == pytest.approx(reference.logpdf(0.2))


@given(st.floats(0.01, 5), st.floats(0.01, 5), st.floats(0.1, 3))
def test_text_reads_back(centre, width, span):
    for prior in (
        normal(centre, width),
        lognormal(centre, width, high=centre + span),
        uniform(-centre, span),
    ):
        assert parse_prior(str(prior)) == prior


@given(
    st.text(max_size=20)
    | st.from_regex(r"(normal|uniform|lognormal)\([-0-9., einfa]{0,12}\)", fullmatch=True)
)
def test_any_text_is_read_or_refused_in_words(text):
    try:
        prior = parse_prior(text)
    except InputError as error:
        assert "prior" in str(error)
    else:
        assert np.isfinite(prior if isinstance(prior, float) else prior.quantile(0.5))


def test_toml(tmp_path):
    path = tmp_path / "priors.toml"
    path.write_text('beta = 1\nsigma_shmr = " Uniform(0.05,0.35)"\n')
    assert read_priors(path) == {"beta": 1.0, "sigma_shmr": uniform(0.05, 0.35)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("beta = uniform(0, 1)", "not TOML"),
        ('beta = "unifrom(0, 1)"', "did you mean 'uniform'"),
        ('beta = "uniform(2, 1)"', "beta: the prior .* is empty"),
        ('beta = "normal(1, 0)"', "positive width"),
        ('beta = "lognormal(-1, 1)"', "positive values"),
        ("beta = true", "can't read"),
        ("beta = nan", "can't read"),
    ],
)
def test_bad_toml(tmp_path, line, words):
    (tmp_path / "priors.toml").write_text(line)
    with pytest.raises(InputError, match=words):
        read_priors(tmp_path / "priors.toml")


def test_a_prior_is_cut_to_where_the_model_is_defined():
    defaults = [NamedParameter("sigma", 0.15, "scatter", 0.0, 0.7)]
    assert ParameterSpace.of(defaults, {"Sigma": normal(0.1, 1)}).priors == {"sigma": normal(0.1, 1, 0, 0.7)}
    with pytest.raises(InputError, match="outside its bounds"):
        ParameterSpace.of(defaults, {"sigma": -0.1})
    with pytest.raises(InputError, match="did you mean 'sigma'"):
        ParameterSpace.of(defaults, {"sigm": 0.1})


@given(st.floats(-4, 4))
def test_a_value_changes_with_its_position_as_the_densities_require(deviate):
    position = np.full(len(PAIRS), deviate)
    slopes = np.diag(_jacobian(SPACE, position))
    densities = [reference.pdf(reference.ppf(special.ndtr(deviate))) for _, reference in PAIRS]
    np.testing.assert_allclose(slopes * densities, stats.norm.pdf(deviate), rtol=1e-6)


_jacobian = jax.jit(jax.jacrev(ParameterSpace.free_values, argnums=1))


def test_default_priors_are_cut_to_their_bounds():
    space = dg.build_model()[0].space
    bounds = {
        "cutoff_blur": (0.1, 0.7, 0.4),
        "sigma_ran_cap": (0.4, 0.25, 0.7),
        "sigma_shmr": (0.15, 0.55, 0.7),
    }
    values = dict(zip(space.names, space.at(np.full(len(space.names), 3.0)), strict=True))
    for name, (median, sd, high) in bounds.items():
        cut = stats.truncnorm(-np.inf, np.log(high / median) / sd, np.log(median), sd)
        assert values[name] == pytest.approx(np.exp(cut.ppf(special.ndtr(3.0))))
    assert values["mass_offset_Baldry2012"] == pytest.approx(
        stats.truncnorm(-0.3 / 0.07, 0.3 / 0.07, 0, 0.07).ppf(special.ndtr(3.0))
    )


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda: dist.LogNormal(-2.0, 0.5), stats.lognorm(0.5, scale=np.exp(-2))),
        (lambda: dist.Uniform(-1, 0.5), stats.uniform(-1, 1.5)),
        (lambda: dist.Beta(0.7, 3.0), stats.beta(0.7, 3)),
        (lambda: dist.StudentT(3.0, 0.2, 0.1), stats.t(3, 0.2, 0.1)),
        (lambda: dist.HalfCauchy(0.3), stats.halfcauchy(0, 0.3)),
    ],
)
def test_a_numpyro_distribution_is_that_prior_within_the_bounds(make, reference):
    space = ParameterSpace.of([NamedParameter("x", 0.1, "shape", 0.0, 0.7)], read_priors({"x": make()}))
    deviates, (low, high) = np.linspace(-3.3, 3.3, 23), reference.cdf([0.0, 0.7])
    expected = reference.ppf(low + (high - low) * special.ndtr(deviates))
    np.testing.assert_allclose(space.at(deviates[:, None])[:, 0], expected, atol=1e-4)
    density = PriorDistribution(space.priors["x"]).log_prob(0.2)
    assert density == pytest.approx(reference.logpdf(0.2) - np.log(high - low), abs=2e-3)


@pytest.mark.parametrize("make", [lambda: dist.Poisson(1.0), lambda: dist.Normal(np.zeros(2), 1)])
def test_a_distribution_of_anything_but_one_real_number_is_refused(make):
    with pytest.raises(InputError, match=r"beta: .* continuous prior on one number"):
        read_priors({"beta": make()})
