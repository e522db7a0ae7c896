import jax
import mpmath
import numpy as np
import pytest
from scipy import integrate, optimize, stats

import diffgal as dg


def along(log_mhalo0, z, z0, **options):
    return dg.baryon_limit(np.float64(log_mhalo0), z, np.float64(z0), **options)


@pytest.mark.parametrize(
    ("log_mhalo0", "z0", "first", "name", "expected"),
    [
        (12.5, 5, 5, "n_sigma_observed", (2.2, 2.3)),
        (12.5, 5, 5, "n_sigma_intrinsic", (6.2, 6.6)),
        (11.5, 5, 5, "n_sigma_observed", (2.9, 3.7)),
        (14.0, 0, 2, "n_sigma_observed", (2.35, 3.7)),
    ],
)
def test_significances_meet_a_separate_evaluation_of_the_paper(log_mhalo0, z0, first, name, expected):
    found = getattr(along(log_mhalo0, np.arange(first, 8.1), z0, model="rp25"), name)
    np.testing.assert_allclose([np.min(found), np.max(found)], expected, atol=0.05)


def test_tails_keep_their_digits():
    scatter = dg.Scatter(sigma_ran=dg.RandomError(cap=0.02))
    limit = along(12.0, np.arange(8.0), 0, scatter=scatter)
    gap = np.log10(0.048 / 0.307) + np.asarray(limit.log_mhalo) - np.asarray(limit.log_mstar)
    n_sigma = gap / np.hypot(0.15, 0.02)
    assert n_sigma.min() < 8 < n_sigma.max()
    expected = np.array([float(mpmath.ncdf(-n)) for n in n_sigma])
    np.testing.assert_allclose(limit.fraction_above, expected, rtol=1e-9)
    np.testing.assert_allclose(limit.log_fraction_above, np.log10(expected), rtol=1e-7)
    np.testing.assert_allclose(limit.envelope(n_sigma), limit.log_mbaryon)


def test_a_halo_has_no_history_before_its_own_redshift():
    limit = along(12.5, np.array([4.0, 5.0, np.nan, 12.0]), 5)
    assert limit.valid.tolist() == [False, True, False, True]
    assert limit.extrapolated.tolist() == [False, False, False, True]
    for values in (limit.log_mstar, limit.n_sigma_observed, limit.fraction_above, limit.log_fraction_above):
        assert np.isnan(values).tolist() == [True, False, True, False]


def test_heavy_tails_meet_quadrature_and_are_differentiable():
    def tail(distance, scale):
        def density(d):
            return stats.t.pdf(d / scale, 4) * np.exp(-(d**2) / 2)

        rule = {"a": -9, "b": 9, "points": [0, distance], "epsabs": 0}
        above = integrate.quad(lambda d: density(d) * stats.norm.sf(distance - d, scale=0.15), **rule)[0]
        return above / integrate.quad(density, **rule)[0]

    @jax.jit
    def found(scale):
        def figures(scale):
            limit = along(12.5, 6.0, 5, scatter=dg.Scatter(sigma_ran=dg.StudentT(scale)))
            return limit.n_sigma_observed, (
                limit.log_mbaryon - limit.log_mstar,
                limit.envelope(5) - limit.log_mstar,
            )

        return jax.jvp(figures, (scale,), (1.0,), has_aux=True)

    n_sigma, slope, (gap, envelope) = jax.tree.map(float, found(0.2))
    low, middle, high = (stats.norm.isf(tail(gap, scale)) for scale in (0.199, 0.2, 0.201))
    assert n_sigma == pytest.approx(middle, abs=0.005)
    assert slope == pytest.approx((high - low) / 0.002, rel=0.01)
    assert envelope == pytest.approx(
        optimize.brentq(lambda d: tail(d, 0.2) - stats.norm.sf(5), 1, 5, xtol=1e-3), abs=0.01
    )


def test_other_kinds_of_function_and_link_are_refused():
    with pytest.raises(dg.InputError, match="deconvolve"):
        dg.baryon_limit(12.0, 1.0, gsmf="rp25-observed")
    with pytest.raises(dg.InputError, match="HaloLink"):
        dg.baryon_limit(12.0, 1.0, link=dg.ConstantLink())


def test_sigma_shmr_may_depend_on_mass_and_redshift():
    z = np.arange(8.0)
    kernel = dg.Gaussian(dg.Evolving(0.1, p4=0.02), mass_slope=-0.1)
    limit = along(12.0, z, 0, scatter=dg.Scatter(kernel, 0.2))
    width = (0.1 + 0.02 * z) * 10 ** (-0.1 * 2 * np.tanh((np.asarray(limit.log_mstar) - 10) / 2))
    gap = limit.log_mbaryon - limit.log_mstar
    np.testing.assert_allclose(limit.n_sigma_intrinsic, gap / width)
    np.testing.assert_allclose(limit.n_sigma_observed, gap / np.hypot(width, 0.2))
