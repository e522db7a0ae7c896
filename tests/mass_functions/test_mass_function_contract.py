"""What holds for every mass function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import diffgal as dg


class FromRanks(dg.MassFunction):
    """A user's class, with its own constructor, that knows only cumulative counts."""

    knee: jax.Array

    def __init__(self, mass):
        self.knee = jnp.log10(mass)

    def log_n(self, log_m, z):
        return -2.5 - 0.2 * z - 0.4 * (log_m - self.knee) - 10 ** (0.6 * (log_m - self.knee))


def naive_formula(log_m, z):
    x = 10 ** (log_m - 10.8 + 0.1 * z)
    return jnp.log10(3e-3 * x**-0.3 * jnp.exp(-x))


TABLE_MASSES, TABLE_REDSHIFTS = np.linspace(7, 12.5, 12), np.array([0.0, 1.0, 4.0])
EVOLVING_KNEE = dg.Evolving(10.8, p4=-0.1)
FUNCTIONS = {
    "rp25": lambda: dg.load_gsmf(),
    "modified-schechter": lambda: dg.ModifiedSchechter(-3.0, EVOLVING_KNEE, lambda z: -1.2 - 0.1 * z, 0.8),
    "double-power-law": lambda: dg.DoublePowerLaw(-3.0, EVOLVING_KNEE, -1.4, -4.0),
    "formula": lambda: dg.CustomMassFunction(naive_formula),
    "subclass": lambda: FromRanks(5e10),
    "table": lambda: dg.TabulatedMassFunction(
        TABLE_MASSES, TABLE_REDSHIFTS, naive_formula(TABLE_MASSES, TABLE_REDSHIFTS[:, None])
    ),
    "binned": lambda: dg.load_gsmf("tomczak14"),
    "illustris": lambda: dg.load_gsmf("illustris"),
    "convolved": lambda: dg.convolve(dg.Schechter(-3.0, EVOLVING_KNEE, -1.3), dg.RandomError()),
    "halos": lambda: dg.HaloMassFunction(subhalos=True),
}


@pytest.fixture(scope="module", params=FUNCTIONS)
def function(request):
    return FUNCTIONS[request.param]()


@jax.jit
def everything(function, log_m, z):
    log_n = function.log_n(log_m, z)
    return log_n, function.log_phi(log_m, z), function.log_mass(log_n, z)


@given(st.floats(8, 11.4), st.lists(st.floats(0, 2.9), min_size=2, max_size=2))
def test_ranks_fall_invert_and_integrate_the_density(function, log_m, z):
    masses = log_m + np.array([-0.01, 0, 0.01, np.nan, 3e10])[:, None]
    log_n, log_phi, back = map(np.asarray, everything(function, masses, np.array([*z, -1.0])))
    good = np.s_[:3, :2]
    for values in (log_n, log_phi, back):
        assert values.shape == (5, 3)
        assert np.isfinite(values[good]).all() and np.isfinite(values).sum() == 6
    assert_allclose(back[good], np.tile(masses[:3], 2), atol=1e-4)
    assert_allclose(np.log10((10 ** log_n[0, :2] - 10 ** log_n[2, :2]) / 0.02), log_phi[1, :2], atol=0.005)


def test_derivatives_meet_finite_differences_beside_a_bad_row(function):
    leaves, structure = jax.tree.flatten(function)
    rng = np.random.default_rng(0)
    directions = [rng.uniform(0.5, 1, np.shape(leaf)) * np.abs(leaf) / 10 for leaf in leaves]
    traces = []

    def total(step):
        traces.append(step)
        moved = structure.unflatten([leaf + step * d for leaf, d in zip(leaves, directions, strict=True)])
        return jnp.nansum(moved.log_mass(jnp.array([-3.0 + step, np.nan, 40.0]), 1.3 + step))

    both = jax.jit(lambda step: jax.jvp(jax.value_and_grad(total), (step,), (1.0,)))
    ((below, slope_below), _), ((_, slope), (_, curvature)), ((above, slope_above), _) = map(
        both, (-1e-4, 0.0, 1e-4)
    )
    assert len(traces) == 1
    assert_allclose(slope, (above - below) / 2e-4, rtol=0.01)
    assert_allclose(curvature, (slope_above - slope_below) / 2e-4, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("name", ["rp25", "binned"])
def test_a_redshift_for_each_galaxy_changes_nothing(name):
    function, rng = FUNCTIONS[name](), np.random.default_rng(1)
    log_m, z = rng.uniform(8, 11.5, 3000), rng.uniform(0, 3, 3000)
    log_n = function.log_n(log_m, z)
    assert_allclose(log_n[:16], function.log_n(log_m[:16], z[:16]), atol=1e-3)
    assert_allclose(function.log_mass(log_n, z), log_m, atol=1e-4)
