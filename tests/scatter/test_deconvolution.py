import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import diffgal as dg

Z = np.array([0.0, 0.5, 1.0, 2.0, 3.7, 6.0, 8.0, 10.0])[:, None]
FINE = np.arange(4.0, 14.0, 0.01)[None]


class Lognormal(dg.MassFunction):
    """Gaussian in log mass, so that its variance adds to a Gaussian error's."""

    width: np.ndarray

    def log_phi(self, log_m, z):
        return -2 + jax.scipy.stats.norm.logpdf(log_m, 9.5, self.width) / np.log(10) + jnp.zeros_like(z)


def lognormal_mass(width, log_n):
    return 9.5 - width * special.ndtri(10.0 ** (log_n + 2))


def test_variances_subtract_and_the_gradient_in_sigma_follows():
    log_n = np.array([-2.5, -3.0, -4.0, -5.0])

    @jax.jit
    def mass_and_slope(sigma):
        def mass(sigma):
            return dg.deconvolve(Lognormal(np.array(0.5)), sigma).log_mass(log_n, 1.0)

        return jax.jvp(mass, (sigma,), (1.0,))

    for sigma in (0.0, 0.02, 0.3):
        mass, slope = mass_and_slope(sigma)
        width = np.sqrt(0.5**2 - sigma**2)
        np.testing.assert_allclose(mass, lognormal_mass(width, log_n), atol=0.003)
        np.testing.assert_allclose(slope, -sigma / width**2 * (lognormal_mass(width, log_n) - 9.5), atol=0.02)
    assert np.isnan(mass_and_slope(-0.1)[0]).all()


def test_it_undoes_a_convolution_wherever_it_is_not_flagged():
    truth = dg.load_gsmf("rp25-intrinsic")
    log_m = np.arange(7.0, 12.3, 0.1)[None]
    found = dg.deconvolve(dg.Scatter().apply(truth))

    assert found.kind == "intrinsic"
    log_n = np.asarray(truth.log_n(log_m, Z))
    log_mass = np.asarray(found.log_mass(log_n, Z))
    trusted = log_mass <= np.asarray(found.log_mass_limit(Z))
    assert trusted[log_n > -5.5].all()
    assert np.abs(log_mass - log_m)[log_n > -5.5].max() < 0.01
    assert np.abs(log_mass - log_m)[trusted].max() < 0.02


@pytest.mark.parametrize("name", ["rp25-observed", "tomczak14"])
def test_a_published_function_convolves_back_or_is_flagged(name):
    source = dg.load_gsmf(name)
    found = dg.deconvolve(source)
    phi, log_m = 10 ** np.asarray(found.log_phi(FINE, Z)), FINE[:, 400:850:5]
    kernel = stats.norm.pdf(log_m[..., None], FINE, np.asarray(dg.Scatter().total(Z))[..., None])
    back = np.log10(0.01 * np.einsum("zkm,zm->zk", kernel, phi))
    miss = back - np.asarray(source.log_phi(FINE, Z))[:, 400:850:5]
    limit = np.asarray(found.log_mass_limit(Z))

    assert limit.min() > 9.5
    assert np.abs(miss[log_m <= limit]).max() < 0.05
    # No convolution falls as fast as the cut-off does at z = 3.7.
    assert miss[4, -1] > 1
    assert found.extrapolated(11.5, 3.7)
    if name == "rp25-observed":
        near = np.abs(miss) < 0.5
        np.testing.assert_allclose(np.asarray(found.residual(log_m, Z))[near], miss[near], atol=0.01)


def test_it_undoes_a_sigma_shmr_that_depends_on_mass_and_redshift():
    truth = dg.Schechter(-3.0, 10.7, -1.4, kind="intrinsic")
    scatter = dg.Scatter(dg.Gaussian(dg.Evolving(0.25, 0.0, 0.0, 0.03), mass_slope=-0.15))
    log_m, z = np.arange(7.0, 11.3, 0.2), np.array([[0.0], [3.0]])
    found = dg.deconvolve(scatter.apply(truth, "true"), scatter).log_mass(truth.log_n(log_m, z), z)
    np.testing.assert_allclose(found - log_m, 0, atol=0.01)


def test_kinds_step_back():
    observed = dg.load_gsmf("rp25-observed")
    true = dg.deconvolve(observed, dg.Scatter(), kind="true")
    assert true.kind == "true"
    assert eqx.tree_equal(true.kernels, (dg.Scatter().kernel,))
    assert dg.deconvolve(observed, dg.RandomError()).kind == "true"


@pytest.mark.parametrize(
    ("gsmf", "arguments", "message"),
    [
        (dg.load_gsmf("rp25-intrinsic"), {}, "no scatter to remove"),
        (dg.HaloMassFunction(), {}, "not a halo one"),
        (dg.load_gsmf("rp25-true"), {"kind": "observed"}, "no scatter lies between"),
        (dg.load_gsmf("rp25-true"), {"sigma": -0.1}, "0 dex or more"),
    ],
)
def test_bad_requests_are_refused(gsmf, arguments, message):
    with pytest.raises(dg.InputError, match=message):
        dg.deconvolve(gsmf, **arguments)
