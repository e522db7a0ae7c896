import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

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
