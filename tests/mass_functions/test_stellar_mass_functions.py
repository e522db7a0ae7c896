import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from references import reference
from scipy.integrate import quad
from scipy.stats import norm
from slow_model import intrinsic_phi

import diffgal as dg


@pytest.mark.parametrize("population", ["all", "quiescent"])
@pytest.mark.parametrize("kind", ["intrinsic", "true", "observed"])
def test_rp25_reference_values(kind, population):
    rows = reference("gsmf")
    rows = rows[(rows["kind"] == kind) & (rows["population"] == population) & (rows["log_n"] > -9)]
    gsmf = dg.load_gsmf(f"rp25-{kind}")
    gsmf = gsmf.quiescent if population == "quiescent" else gsmf
    assert gsmf.kind == kind
    assert_allclose(gsmf.log_phi(rows["log_mstar"], rows["z"]), rows["log_phi"], atol=1e-5)
    assert_allclose(gsmf.log_n(rows["log_mstar"], rows["z"]), rows["log_n"], atol=1e-4)


def test_parts_add_up():
    gsmf, log_m = dg.load_gsmf(), np.linspace(8, 12, 9)
    total = sum(10 ** part.log_phi(log_m, 1.0) for part in (gsmf.star_forming, gsmf.quiescent))
    assert_allclose(total, intrinsic_phi(log_m, 1.0))


convolved = jax.jit(lambda sigma, log_m, z: dg.convolve(dg.load_gsmf(), sigma).log_phi(log_m, z))


def test_convolved_reference_values():
    for row in reference("convolved"):
        found = convolved(float(row["sigma"]), float(row["log_mstar"]), float(row["z"]))
        assert_allclose(found, row["log_phi"], atol=0.002)


@pytest.mark.parametrize(("sigma", "log_m"), [(1.0, 14.0), (0.3, 13.5), (0.05, 12.2), (1.0, 9.0)])
def test_convolution_far_down_the_tail(sigma, log_m):
    def integrand(m):
        return intrinsic_phi(m, 3.0) * norm.pdf(log_m, m, sigma)

    expected = quad(integrand, 1, 13, points=np.arange(9, 13, 0.1), epsabs=0, limit=500)[0]
    assert_allclose(convolved(sigma, log_m, 3.0), np.log10(expected), atol=0.005)


def test_no_scatter_changes_nothing_and_has_a_gradient():
    value, slope = jax.value_and_grad(convolved)(0.0, 11.0, 1.0)
    assert_allclose(value, np.log10(intrinsic_phi(11.0, 1.0)), atol=1e-4)
    assert abs(slope) < 1e-3


def test_survey_bins():
    rows = reference("survey_bins")
    observed = dg.Scatter().apply(dg.load_gsmf())
    found = dg.bin_average(observed, *(rows[name] for name in ("log_mstar", "bin_width", "z_min", "z_max")))
    assert observed.kind == "observed"
    assert_allclose(found, rows["log_phi"], atol=0.002)


def test_bound_methods_can_be_jitted():
    assert_allclose(jax.jit(dg.load_gsmf().log_phi)(10.0, 1.0), np.log10(intrinsic_phi(10.0, 1.0)))
    assert jax.jit(dg.Cosmology().growth)(0.0) == pytest.approx(1)
    assert jax.jit(dg.SlopeLink(0.5).median)(-3.0, 2.0) == -2


def test_analytic_forms():
    x, ln10 = 10**0.3, np.log(10)
    forms = {
        dg.Schechter: ((-3.0, 10.7, -1.2), ln10 * 1e-3 * x**-0.2 * np.exp(-x)),
        dg.ModifiedSchechter: ((-3.0, 10.7, -1.2, 0.6), ln10 * 1e-3 * x**-0.2 * np.exp(-(x**0.6))),
        dg.DoubleSchechter: ((10.7, -3.0, -1.5, -2.0, 0.0), ln10 * (1e-3 * x**-0.5 + 1e-2 * x) * np.exp(-x)),
        dg.DoublePowerLaw: ((-3.0, 10.7, -1.5, -4.0), 1e-3 / (x**0.5 + x**3)),
    }
    for form, (parameters, phi) in forms.items():
        assert_allclose(form(*parameters).log_phi(11.0, 0.0), np.log10(phi))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: dg.load_gsmf("rp52-true"), "did you mean 'rp25-true'.*known: rp25-intrinsic"),
        (lambda: dg.load_gsmf("table.ecsv"), "diffgal fit"),
        (lambda: dg.convolve(dg.load_gsmf(), -0.1), "0 dex or more"),
        (lambda: dg.TabulatedMassFunction([9, 10, 11], 0.0, [-3, -2, -1]), "must be falling"),
        (lambda: dg.TabulatedMassFunction([1e9, 1e10, 1e11], 0.0, [-1, -2, -3]), "from 0 to 15"),
    ],
)
def test_bad_input(build, cause):
    with pytest.raises(dg.InputError, match=cause):
        build()
