"""The banded convolution, against the exact one and against closed forms."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.scatter.banded import Band, mixtures, smear_to

GSMF, Z, STEP = dg.Schechter(-3.0, 10.7, -1.4, kind="intrinsic"), np.array([0.5, 4.0]), 0.05
LOG_M = np.arange(3.0, 14.0, STEP)
TESTED = np.arange(90, 181, 10)


class WiderForGiants(dg.Gaussian):
    def stretch(self, log_m):
        return 1 + 0.3 * jnp.tanh(log_m - 10.5)


SERIES = {
    "heavy tails": [dg.StudentT(0.15), dg.Gaussian(dg.RandomError())],
    "first by mass": [dg.Gaussian(dg.Evolving(0.2, 0.0, 0.0, 0.03), mass_slope=-0.15), dg.Gaussian(0.1)],
    "both by mass": [WiderForGiants(0.15), dg.Gaussian(0.2, mass_slope=0.1)],
}


@pytest.mark.parametrize("name", SERIES)
def test_densities_and_ranks_meet_the_exact_convolution(name):
    @eqx.filter_jit
    def banded(values, kernels, ranks):
        series, targets = mixtures(kernels, Z), np.tile(LOG_M[TESTED], 2)
        on_lattice = Band(STEP, 96, 48).smear(values[:, None], LOG_M, series, ranks)[:, 0, TESTED]
        row = np.repeat([0, 1], len(TESTED))
        return on_lattice, smear_to(targets, row, STEP * values[:, None], LOG_M, series, ranks).reshape(2, -1)

    exact = functools.reduce(dg.convolve, SERIES[name], GSMF)
    for method in ("log_phi", "log_n"):
        values, expected = (np.asarray(getattr(each, method)(LOG_M, Z[:, None])) for each in (GSMF, exact))
        on_lattice, at_points = np.log10(banded(10**values, SERIES[name], method == "log_n"))
        np.testing.assert_allclose(on_lattice, expected[:, TESTED], atol=5e-4)
        np.testing.assert_allclose(at_points, expected[:, TESTED], atol=0.002)


@eqx.filter_jit
def spread_of_one_galaxy(widths):
    series = mixtures([dg.Gaussian(width) for width in widths], Z[:1])
    return Band(STEP, 96, 96).smear(1.0 * (LOG_M[110] == LOG_M)[None, None], LOG_M, series)[0, 0]


@given(st.lists(st.floats(0, 0.05) | st.floats(0, 0.45), min_size=2, max_size=2))
def test_any_width_keeps_every_galaxy_and_adds_its_variance(widths):
    shares, offsets = np.asarray(spread_of_one_galaxy(np.array(widths))), LOG_M - LOG_M[110]
    assert shares.min() >= 0
    moments = [shares @ offsets**power for power in range(3)]
    np.testing.assert_allclose(moments, [1, 0, np.sum(np.square(widths))], atol=1e-7)


def test_a_subclass_of_a_form_has_its_own_density():
    class Halved(dg.RP25):
        def log_phi(self, log_m, z):
            return super().log_phi(log_m, z) - np.log10(2)

    whole = dg.load_gsmf()
    found = Halved(**vars(whole)).density(LOG_M[TESTED], Z[:, None])
    np.testing.assert_allclose(found, 10 ** whole.log_phi(LOG_M[TESTED], Z[:, None]) / 2)
    np.testing.assert_allclose(whole.density(LOG_M[TESTED], Z[:, None]), 2 * found)
