"""One contract for every link. Arrays have at most 16 elements, so that they share compiled programs."""

import csv
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import diffgal as dg
from diffgal.links import LINKS as NAMED_LINKS


class LogisticLink(dg.Link):
    """A user's own, which states only its median and cdf."""

    scale: jax.Array

    def median(self, log_n0, z, z0=0.0):
        return dg.ConstantLink().median(log_n0, z, z0)

    def cdf(self, log_n, log_n0, z, z0=0.0):
        return jax.nn.sigmoid((log_n - log_n0) / self.scale)


LINKS = {name: make() for name, make in NAMED_LINKS.items()}
SPREADING = ("halo", "illustris", "millennium")
every_link = pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
spreading_link = pytest.mark.parametrize("link", [LINKS[name] for name in SPREADING], ids=SPREADING)

# Three progenitors and three descendants.
N0 = np.array([-2.2, -3.1, -3.9, -2.4, -3.0, -3.6])
Z = np.array([0.6, 1.4, 2.7, 0.1, 0.4, 1.1])
Z0 = np.array([0.0, 0.0, 0.0, 1.0, 2.0, 2.8])


def test_simulation_links_meet_ndpredict():
    with (Path(__file__).parents[1] / "reference" / "simulation_links.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 36
    for row in rows:
        link, at = LINKS[row["simulation"]], [np.full(6, float(row[key])) for key in ("log_n0", "z", "z0")]
        np.testing.assert_allclose(link.median(*at), float(row["log_n"]), rtol=0, atol=1e-6)
        np.testing.assert_allclose(link.width(*at), float(row["width"]), rtol=0, atol=1e-6)


def test_illustris_survival_meets_torreys_fit():
    survival = LINKS["illustris"].survival(np.full(3, -3.0), np.zeros(3), np.array([1.0, 2.0, 3.0]))
    np.testing.assert_allclose(survival, [0.76, 0.60, 0.53], atol=0.006)


def test_simulation_link_has_no_value_where_its_polynomials_are_nonsense():
    log_n0, z, z0 = np.array([[-5, 0, 4], [-3, 3.5, 0], [-3, 2, 1], [-0.5, 1, 0], [-5, 0, 1]]).T
    assert np.isnan(LINKS["illustris"].median(log_n0, z, z0)).all()
    assert np.isnan(LINKS["millennium"].survival(N0, Z, Z0)[3:]).all()
    assert LINKS["illustris"].extrapolated(np.array([-4.3, -3.0]), 1.0, 0.0).tolist() == [True, False]


@every_link
def test_broadcasts(link):
    grid = link.cdf(np.array([[-3.0], [-2.5]]), N0, Z, Z0)
    assert grid.shape == (2, 6)
    np.testing.assert_allclose(grid[1], link.cdf(np.full(6, -2.5), N0, Z, Z0), atol=1e-12)


@every_link
def test_nothing_has_moved_at_the_starting_redshift(link):
    np.testing.assert_allclose(link.median(N0, Z0, Z0), N0, atol=1e-4)
    np.testing.assert_allclose(link.survival(N0, Z0, Z0), 1)
    np.testing.assert_array_equal(link.cdf(N0 - 1e-4, N0, Z0, Z0), 0)
    np.testing.assert_array_equal(link.cdf(N0 + 1e-4, N0, Z0, Z0), 1)


@spreading_link
def test_spread_closes_up_smoothly(link):
    widths = np.array([link.width(N0, np.full(6, z), np.zeros(6)) for z in (1e-3, 1e-2, 0.1, 1.0)])
    assert (np.diff(widths, axis=0) > 0).all()
    assert (widths[0] < 0.005).all()


@spreading_link
@given(q=st.floats(1e-6, 1 - 1e-6))
def test_quantile_inverts_cdf(link, q):
    log_n = link.quantile(np.full(6, q), N0, Z, Z0)
    np.testing.assert_allclose(link.cdf(log_n, N0, Z, Z0), q, rtol=1e-6)


@every_link
def test_is_monotonic(link):
    cdf = np.array([link.cdf(np.full(6, log_n), N0, Z, Z0) for log_n in np.linspace(-12, 3, 61)])
    assert (np.diff(cdf, axis=0) >= 0).all()
    np.testing.assert_allclose(cdf[[0, -1]], [[0] * 6, [1] * 6], atol=1e-6)
    assert (link.median(N0 + 0.05, Z, Z0) > link.median(N0, Z, Z0)).all()


@every_link
@pytest.mark.parametrize("argument", range(3))
def test_a_bad_element_is_nan_and_spoils_no_other(link, argument):
    at = [N0.copy(), Z.copy(), Z0.copy()]
    at[argument][:3] = [np.nan, np.inf, -99 if argument else -np.inf]
    for method in (link.median, link.survival, lambda *at: link.cdf(N0, *at)):
        found = np.asarray(method(*at))
        assert np.isnan(found[:3]).all()
        np.testing.assert_array_equal(found[3:], np.asarray(method(N0, Z, Z0))[3:])


@every_link
def test_gradients_meet_finite_differences_in_one_trace(link):
    """With z = z0 and a NaN row in the batch, and with the link's own parameters as arguments."""
    traces = []
    log_n0, z, z0 = np.append(N0, [-3, np.nan]), np.append(Z, [0, 1]), np.append(Z0, [0, 0])
    log_n = np.append(np.asarray(link.median(N0, Z, Z0)) + 0.1, [-2.9, -3])
    parameters, structure = jax.tree.flatten(link)

    def total(log_n0, z, z0, parameters):
        link = structure.unflatten(parameters)
        return jnp.nansum(link.cdf(log_n, log_n0, z, z0) if link.has_spread else link.median(log_n0, z, z0))

    @jax.jit
    def gradient(at):
        traces.append(1)
        return jax.value_and_grad(lambda at: total(*at))(at)

    at = (log_n0, z, z0, parameters)
    slopes = jax.tree.leaves(gradient(at)[1])
    assert all(np.isfinite(slope).all() for slope in slopes)
    random, (values, shape) = np.random.default_rng(0), jax.tree.flatten(at)
    for _ in range(3):
        # In proportion, so that z0 = 0 stays at the edge of the domain.
        step = [1e-7 * np.nan_to_num(value) * random.normal(size=np.shape(value)) for value in values]
        up, down = (
            gradient(shape.unflatten([np.asarray(v + side * s) for v, s in zip(values, step, strict=True)]))[
                0
            ]
            for side in (1, -1)
        )
        expected = sum(np.sum(np.asarray(slope) * s) for slope, s in zip(slopes, step, strict=True))
        assert (up - down) / 2 == pytest.approx(expected, rel=1e-3)
    assert len(traces) == 1


def test_hessian_of_a_normal_link():
    link = LINKS["illustris"]
    second = jax.hessian(lambda log_n: link.cdf(log_n, -3.0, 1.5))(-2.5)
    median, width = -2.7568442, 0.30830134
    assert second == pytest.approx(
        -(-2.5 - median) / width**2 * stats.norm.pdf(-2.5, median, width), rel=1e-5
    )


def test_a_users_link_inherits_quantiles_from_its_cdf():
    q = np.linspace(0.03, 0.97, 6)
    found = LogisticLink(np.asarray(0.2)).quantile(q, N0, Z, Z0)
    np.testing.assert_allclose(found, stats.logistic.ppf(q, N0, 0.2), atol=1e-3)


def test_halo_link_works_between_any_redshifts_up_to_15():
    z, z0 = np.array([[15, 0], [0, 15], [15, 14], [9, 15], [3, 1], [1, 3.0]]).T
    link = LINKS["halo"]
    assert (np.asarray(link.width(np.full(6, -3.0), z, z0)) > 0).all()
    assert (link.spread_flags(np.full(6, -3.0), z, z0) > 0).tolist() == [True] * 4 + [False] * 2


def test_stellar_scatter_and_cosmology_move_the_spread():
    widths = np.asarray(LINKS["halo"].width(N0, Z, Z0))
    assert (dg.HaloLink(sigma_shmr=0.0).width(N0, Z, Z0)[:3] < widths[:3]).all()
    assert (np.abs(dg.HaloLink(dg.Cosmology(omega_m=0.25)).width(N0, Z, Z0) - widths) > 1e-4).all()


def test_sigma_shmr_counts_at_the_galaxys_own_mass():
    """Over a short step, a trend with mass gives each rank the spread of the width at its mass."""
    z, z0, kernel = np.full(6, 0.5), np.zeros(6), dg.Gaussian(0.25, mass_slope=-0.15)
    found = dg.HaloLink(sigma_shmr=kernel).width(N0, z, z0)
    for index in (0, 2):
        local = 0.25 * 10 ** (-0.3 * np.tanh((dg.load_gsmf().log_mass(N0[index], 0.25) - 10) / 2))
        assert found[index] == pytest.approx(
            float(dg.HaloLink(sigma_shmr=local).width(N0, z, z0)[index]), rel=0.03
        )
    assert found[2] < 0.9 * dg.HaloLink(sigma_shmr=0.25).width(N0, z, z0)[2]


def test_median_descendant_is_the_middle_of_the_haloes_distribution():
    link = eqx.tree_at(lambda link: link.sigma_shmr, LINKS["halo"], np.asarray(0.0))
    middle = link.quantile(np.full(6, 0.5), N0, Z, Z0)
    np.testing.assert_allclose(link.median(N0, Z, Z0)[3:], middle[3:], atol=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dg.SimulationLink("ilustris"), "did you mean 'illustris'"),
        (lambda: dg.HaloLink(spread="wide"), "unknown spread"),
        (lambda: dg.HaloLink(sigma_shmr=-0.1), "from 0 to 1 dex"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(dg.InputError, match=message):
        make()
