import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

import diffgal as dg
from diffgal.numerics.arrays import normal_cdf
from diffgal.numerics.batching import in_batches, standard_length
from diffgal.numerics.compilation import pointwise
from diffgal.numerics.interpolation import Lattice, interpolate, spline_weights
from diffgal.numerics.quadrature import integrate, log_integral_above
from diffgal.numerics.quantiles import quantiles_of
from diffgal.numerics.redshifts import Epoch, rows_for
from diffgal.numerics.roots import solve_monotonic
from diffgal.numerics.tables import Table, storable

LATTICE = Lattice(-1.0, 3.0, 41)
read = jax.jit(lambda values, x: interpolate(values, LATTICE, x))
cube_root = jax.jit(lambda a: solve_monotonic(lambda x: x**3 - a, 0.0, 10.0))


@given(st.lists(st.floats(-5, 5), min_size=4, max_size=4), st.floats(-1, 3))
def test_interpolation_is_exact_for_cubics(coefficients, x):
    found = read(np.polyval(coefficients, np.asarray(LATTICE.nodes)), x)
    assert_allclose(found, np.polyval(coefficients, x), atol=1e-10)


def test_interpolation_has_the_right_derivatives_in_values_and_position():
    nodes, x = np.asarray(LATTICE.nodes), np.linspace(-0.9, 2.9, 300_000)
    by_scale, by_x = jax.jit(jax.grad(lambda a, x: read(a * nodes**3, x).sum(), (0, 1)))(2.0, x)
    assert_allclose(by_scale, np.sum(x**3))
    assert_allclose(by_x, 6 * x**2, atol=1e-9)


def test_spline_weights_meet_scipy():
    knots, values, x = [0.0, 0.3, 1.0, 2.5, 3.0], np.array([1, -2, 0.5, 4, 3]), np.linspace(-1, 4, 23)
    found = jax.jit(lambda x: spline_weights(knots, x))(x) @ values
    assert_allclose(found, CubicSpline(knots, values, bc_type="natural")(x), atol=1e-12)


def test_integrate_broadcasts_its_limits():
    assert_allclose(integrate(jnp.cos, 0.0, np.array([1.0, 2.0])), np.sin([1.0, 2.0]))


@pytest.mark.parametrize("alpha", [-2.3, -1.0, 0.5])
def test_running_integral_meets_the_incomplete_gamma_function(alpha):
    log_x = np.linspace(-4, 2.4, 161)
    log_phi = np.log10(np.log(10)) + (alpha + 1) * log_x - 10**log_x / np.log(10)
    expected = [float(mpmath.log10(mpmath.gammainc(alpha + 1, 10**value))) for value in log_x[:131:10]]
    assert_allclose(jax.jit(log_integral_above)(log_phi, 0.04)[:131:10], expected, atol=2e-4)


@given(st.floats(1e-3, 999))
def test_roots_are_found(a):
    assert_allclose(cube_root(a), np.cbrt(a), rtol=1e-12)


def test_roots_have_implicit_derivatives_and_a_missing_one_spoils_nothing():
    a = np.array([8.0, 2000.0, np.nan, 27.0])
    assert_allclose(cube_root(a), [2, np.nan, np.nan, 3])
    assert_allclose(jax.grad(lambda a: jnp.nansum(cube_root(a)))(a), [1 / 12, 0, 0, 1 / 27])
    assert_allclose(jax.hessian(cube_root)(8.0), -2 / 9 * 8 ** (-5 / 3))


@given(st.integers(0, 2**32 - 1))
def test_quantiles_meet_numpy(seed):
    values = np.random.default_rng(seed).normal(size=(17, 3, 2))
    values[3, 1, 1] = np.nan
    levels = (0.0, 0.16, 0.5, 1.0)
    found = jax.jit(quantiles_of, static_argnums=1)(values, levels)
    assert_allclose(found, np.quantile(values, levels, axis=0))


@given(st.integers(1, 10**8), st.integers(1, 300))
def test_padding_is_bounded(rows, width):
    length = standard_length(rows, width)
    assert rows <= length <= max(1.25 * rows + 1, 65536 / width)


def test_lengths_share_compilations():
    traces = []

    @pointwise
    def product(x, y):
        traces.append(x.shape)
        return x * y

    y = np.array([1.0, 2.0, 3.0])
    for rows in (*range(300, 310), 200_001, 700_001):
        x = np.arange(float(rows))[:, None]
        assert_array_equal(product(x, y), x * y)
    assert len(set(traces)) == 2


@given(st.integers(0, 40), st.booleans())
def test_batches_of_one_shape_give_the_whole_result(count, compiled):
    shapes = set()

    def double(batch):
        shapes.add(batch["x"].shape)
        return 2 * jnp.asarray(batch["x"]), batch["x"][:, 0]

    x = np.arange(3.0 * count).reshape(count, 3)
    doubled, first = (jax.jit if compiled else lambda f: f)(lambda x: in_batches(double, {"x": x}, 8))(x)
    assert_array_equal(doubled, 2 * x)
    assert_array_equal(first, x[:, 0])
    assert len(shapes) == 1


@pytest.mark.parametrize("float64", [True, False])
def test_a_long_call_builds_its_table_once_and_keeps_its_precision(float64):
    rows = []

    class Counted(dg.Schechter):
        def log_n_on_lattice(self, z):
            jax.debug.callback(lambda z: rows.append(len(z)), z)
            return super().log_n_on_lattice(z)

    log_m = np.linspace(8, 11.5, 300_003)
    with jax.enable_x64(float64):
        found = Counted(-3.0, 11.0, 0.0).log_n(log_m, log_m - 8)
    assert found.dtype == (np.float64 if float64 else np.float32)
    assert_allclose(found, -3 - 10 ** (log_m - 11) / math.log(10), atol=1e-4)
    assert sum(rows) == 160


def test_the_normal_tail_keeps_its_digits():
    scores = np.linspace(-30, 8, 39)
    assert_allclose(normal_cdf(scores), ndtr(scores), rtol=1e-12)


@pytest.mark.parametrize("own_rows", [True, False])
def test_many_roots_meet_the_exact_inverse_beyond_its_table_and_where_that_fails(own_rows):
    """Of -a (x^3 + x / 50), whose inverse is too sharp near zero for a table."""
    random, masses, points = np.random.default_rng(0), Lattice(-3.0, 3.0, 201), 100_000
    x, z = random.uniform(-2.9, 2.9, points), 1.0 if own_rows else random.uniform(0, 5, points)
    x[:2] = np.nan, 4.0

    def falling(x, z, a=1.0):
        return -a * (1 + z) * (x**3 + x / 50)

    def total(a, target, z):
        at = Epoch.of(z)
        [rows] = rows_for(lambda z: storable(falling(masses.nodes, z[:, None], a)), at)
        roots = Table(rows, masses).with_roots(points, at).invert(target, at)
        return jnp.nansum(roots**2), roots

    slope, found = jax.jit(jax.grad(total, has_aux=True))(1.0, falling(x, z), z)
    assert np.isnan(found[:2]).all()
    assert_allclose(found[2:], x[2:], atol=2e-4)
    assert_allclose(
        slope, np.sum(-2 * x[2:] * (x[2:] ** 3 + x[2:] / 50) / (3 * x[2:] ** 2 + 1 / 50)), rtol=1e-4
    )
