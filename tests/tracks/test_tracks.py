import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import reference
from slow_model import SlowModel

import diffgal as dg

ROWS = reference("tracks")
POINTS = ROWS["log_mstar0"], ROWS["z"], ROWS["z0"]
OTHER = {"omega_m": 0.25, "omega_b": 0.04, "h": 0.74, "n_s": 1.0, "sigma8": 0.92}
CATALOG = 80_000
MANY_MASSES, REDSHIFTS = np.linspace(8, 11.75, 751), np.array([0.0, 0.5, 1, 2, 3, 5, 7, 10, 15])


def few(log_mstar0, z, z0, **model):
    """Tracks of up to 128 points, all by one compiled program."""
    padded = (np.resize(values, 128) for values in np.broadcast_arrays(log_mstar0, z, z0))
    count = np.broadcast(log_mstar0, z, z0).size
    return jax.tree.map(lambda values: values[:count] if values.ndim else values, dg.track(*padded, **model))


def catalog(log_mstar0, z, z0, **model):
    """The same points in a catalogue, whose redshifts are interpolated."""
    result = dg.track(*(np.resize(values, CATALOG) for values in (log_mstar0, z, z0)), **model)
    return jax.tree.map(lambda values: values[: len(z)] if values.ndim else values, result)


def assert_meets(result, rows, tolerance=0.002):
    for name in ("log_mstar", "log_mhalo", "log_n"):
        assert_allclose(getattr(result, name), rows[name], atol=tolerance)


def grid(log_mstar0, z, z0, **model):
    """The same points on a grid of many masses for each z0, whose whole chain is a table."""
    masses, redshifts = np.union1d(log_mstar0, np.linspace(8, 11.7, 700)), np.resize(np.unique(z), 16)
    grids = {start: dg.track(masses[:, None], redshifts, start, **model) for start in np.unique(z0)}
    stacked = jax.tree.map(lambda *values: np.array(values), *grids.values())
    axes = (np.unique(z0), z0), (masses, log_mstar0), (np.unique(z), z)
    picked = tuple(np.searchsorted(axis, values) for axis, values in axes)
    return jax.tree.map(lambda values: values[picked[: values.ndim]], stacked)


@pytest.mark.parametrize("path", [few, catalog, grid])
@pytest.mark.parametrize(("model", "name"), [("default", "tracks"), ("rp25", "tracks_rp25")])
def test_reference_tracks(path, model, name):
    rows = reference(name)
    result = path(rows["log_mstar0"], rows["z"], rows["z0"], model=model)
    assert_meets(result, rows)
    assert result.kind == "intrinsic" and result.valid.all()


@pytest.mark.parametrize("path", [few, catalog, grid])
def test_reference_tracks_in_other_cosmologies(path):
    table = reference("tracks_cosmologies")
    for parameters in np.unique(table[list(OTHER)]):
        rows = table[table[list(OTHER)] == parameters]
        assert_meets(path(rows["log_mstar0"], rows["z"], rows["z0"], cosmo=dg.Cosmology(*parameters)), rows)


@pytest.mark.parametrize("float64", [True, False])
def test_reference_tracks_on_a_grid(float64):
    rows = ROWS[ROWS["z0"] == 0]
    with jax.enable_x64(float64):
        result = dg.track(MANY_MASSES[:, None], REDSHIFTS)
        assert result.log_mstar.dtype == (np.float64 if float64 else np.float32)
    picked = np.searchsorted(MANY_MASSES, rows["log_mstar0"] - 1e-6), np.searchsorted(REDSHIFTS, rows["z"])
    assert_meets(
        jax.tree.map(lambda values: np.asarray(values)[picked] if values.ndim else values, result), rows
    )
    assert_allclose(result.log_mstar[:, 0], MANY_MASSES, atol=1e-4)


@pytest.mark.parametrize("path", [few, catalog])
def test_reference_tracks_in_float32(path):
    with jax.enable_x64(False):
        assert_meets(path(*POINTS), ROWS, 0.005)


def test_another_cosmology_on_every_path():
    rng, link = np.random.default_rng(3), dg.HaloLink(dg.Cosmology(**OTHER))
    z0 = np.array([0, 0, 0, 0.37, 1.6, 4.2])
    points = rng.uniform(8.2, 11, 6), z0 + rng.uniform(0, 10, 6), z0
    slow = SlowModel(**OTHER)
    values = np.transpose([slow.track(*point) for point in zip(*points, strict=True)])
    expected = dict(zip(("log_mstar", "log_mhalo", "log_n"), values, strict=True))
    assert_meets(few(*points, link=link), expected)
    assert_meets(catalog(*points, link=link), expected)
    masses, redshifts = np.resize(points[0], len(MANY_MASSES)), np.resize(points[1], len(REDSHIFTS))
    assert_allclose(
        np.diag(dg.track(masses[:, None], redshifts, link=link).log_mstar)[:3], values[0, :3], atol=0.002
    )


def test_constant_density_tracks_meet_the_authors_table(shared_data):
    table = np.loadtxt(shared_data / "matcha" / "sham_lognormal_distributions.dat")
    table = table[(table[:, 2] <= 10) & (table[:, 4] > 6) & (table[:, 7] > 6)]
    for gsmf, column in (("rp25-observed", 4), ("rp25-true", 7)):
        found = dg.track(table[:, 10], table[:, 2], gsmf=gsmf, link=dg.ConstantLink())
        assert_allclose(found.log_mstar, table[:, column], atol=0.002)


@given(st.floats(6, 11.3), st.floats(0, 6), st.floats(0.01, 8))
def test_tracks_start_at_their_mass_and_keep_their_order(log_mstar0, z0, step):
    start, lighter, heavier = few(
        log_mstar0 + np.array([0, 0, 0.1]), z0 + np.array([0, step, step]), z0
    ).log_mstar
    assert abs(start - log_mstar0) < 1e-9
    assert lighter < heavier


def test_each_galaxy_of_a_catalogue_starts_at_its_mass():
    rng = np.random.default_rng(0)
    log_mstar0, z0 = rng.uniform(7, 11.3, CATALOG), rng.uniform(0, 8, CATALOG)
    assert_allclose(dg.track(log_mstar0, z0, z0).log_mstar, log_mstar0, atol=1e-9)


@pytest.mark.parametrize("path", [few, catalog])
def test_a_bad_element_is_nan_and_alone(path):
    log_mstar0 = np.array([10.5, np.nan, 3e10, 10.5, 10.5, 10.5, np.inf])
    result = path(log_mstar0, np.array([2, 2, 2, -1, np.nan, 2, 2]), np.array([0, 0, 0, 0, 0, -0.5, 0]))
    assert result.valid.tolist() == [True] + [False] * 6
    assert not result.extrapolated.any()
    for values in (result.log_mstar, result.log_n, result.log_mhalo, result.efficiency):
        assert_array_equal(np.isfinite(values), result.valid)


def test_masked_elements_are_not_valid():
    assert (
        dg.track(
            np.ma.array(np.full(128, 10.0), mask=np.arange(128) == 1), np.ones(128), np.zeros(128)
        ).valid.sum()
        == 127
    )


def test_extrapolation_is_flagged():
    # Inside; beyond the haloes' z; the progenitor too light; too heavy at z0; the halo too light.
    result = few([10.5, 11.5, 9.0, 12.1, 7.5], [2, 8.5, 5, 1, 0], 0.0)
    assert result.valid.all() and result.extrapolated.tolist() == [False, True, True, True, True]
    assert {name: np.flatnonzero(where).tolist() for name, where in result.reasons.items()} == {
        "mass_function": [2, 3],
        "density": [3],
        "halo_counts": [1],
        "halo_history": [4],
    }


@pytest.mark.parametrize("path", [few, catalog, grid])
def test_a_density_that_no_survey_reaches_is_flagged(path):
    """At z0, even where the progenitor is common, and at z."""
    result = path(np.array([10.95, 10.6, 9.0]), np.array([7.0, 8.0, 7.0]), np.full(3, 7.0))
    assert result.log_n[0] < -11 and result.reasons["density"].tolist() == [True, True, False]
    assert result.why()[0].startswith("density: such galaxies are rarer")
    assert dg.load_gsmf().extrapolated(11.5, 3.0) and not dg.load_gsmf("rp25-observed").extrapolated(
        11.5, 3.0
    )


def test_other_links_carry_the_rank_and_keep_the_halo():
    halo = few(10.5, [0, 2], 0)
    for link, kind, slope in ((dg.ConstantLink(), "true", 0), (dg.SlopeLink(), "observed", 0.16)):
        result, gsmf = few(10.5, [0, 2], 0, link=link), dg.load_gsmf(f"rp25-{kind}")
        assert result.kind == kind
        assert_allclose(gsmf.log_n(result.log_mstar, [0, 2]), gsmf.log_n(10.5, 0) + slope * np.array([0, 2]))
        assert_allclose(result.log_mhalo, halo.log_mhalo, atol=0.03)


def test_descendants_grow_and_follow_the_link():
    result = few(10.0, [0, 1, 1.9999, 2, 2.0001, 3], 2.0)
    assert np.all(np.diff(result.log_mstar) < 0) and np.all(np.diff(result.log_mhalo) < 0)
    assert_allclose(result.log_mstar[2:5], 10.0, atol=2e-4)
    assert_allclose(result.log_n[:2], dg.HaloLink().median(result.log_n[3], [0, 1], 2.0), atol=1e-3)
    # Most haloes with so heavy a progenitor are heavier than the median halo's descendant.
    assert few(result.log_mstar[0], 2.0, 0.0).log_mstar < 10.0


def test_observed_function_is_refused_on_the_halo_link():
    with pytest.raises(dg.InputError, match=r"dg\.deconvolve"):
        dg.track(10.0, 1.0, gsmf=dg.load_gsmf("rp25-observed"))


def test_stellar_to_halo_relation_and_efficiency():
    assert_allclose(dg.stellar_mass(ROWS["log_mhalo"], ROWS["z"]), ROWS["log_mstar"], atol=0.002)
    assert_allclose(dg.halo_mass(ROWS["log_mstar"], ROWS["z"]), ROWS["log_mhalo"], atol=0.002)
    expected = 10 ** (ROWS["log_mstar"] - ROWS["log_mhalo"]) * 0.307 / 0.048
    assert_allclose(few(*POINTS).efficiency, expected, rtol=0.005)


def test_growth_rate_is_the_slope_against_age():
    z = np.array([0.0, 0.5, 3.0, 8.0])
    masses = [10 ** few(10.5, z + step, 0.0).log_mstar for step in (0, 1e-4)]
    ages = [FlatLambdaCDM(67.8, 0.307).age(z + step).to_value("yr") for step in (0, 1e-4)]
    assert_allclose(dg.growth_rate(10.5, z), (masses[0] - masses[1]) / (ages[0] - ages[1]), rtol=0.01)


def total_mass(point, gsmf, link):
    """A progenitor, a descendant, a galaxy at its own z0, and a bad row."""
    log_mstar0, z, z0 = point
    redshifts = jnp.array([z, z0 / 2, z0, z])
    masses = log_mstar0 + jnp.array([0, 0, 0, np.nan])
    return jnp.nansum(dg.track(masses, redshifts, z0, gsmf, link).log_mstar)


def test_every_gradient_meets_finite_differences_without_recompiling():
    model = ((10.4, 4.3, 0.6), dg.load_gsmf(), dg.HaloLink())
    start, rebuild = jax.flatten_util.ravel_pytree(model)
    traces = []

    @jax.jit
    @jax.value_and_grad
    def value_and_gradient(vector):
        traces.append(vector)
        return total_mass(*rebuild(vector))

    gradient = value_and_gradient(start)[1]
    steps = 1e-6 * np.eye(len(start))
    differences = [
        (value_and_gradient(start + d)[0] - value_and_gradient(start - d)[0]) / 2e-6 for d in steps
    ]
    assert_allclose(gradient, differences, rtol=0.01, atol=1e-6)
    assert len(traces) == 1
    point, gsmf, link = rebuild(gradient)
    assert all(leaf != 0 for leaf in jax.tree.leaves((point, link.cosmo, gsmf.log_mc, gsmf.beta)))


def test_hessian_meets_finite_differences():
    def mass(x):
        gsmf = eqx.tree_at(lambda gsmf: gsmf.beta, dg.load_gsmf(), x[2])
        return jnp.nansum(
            dg.track(
                x[0], jnp.array([x[1], 0.0, np.nan]), 0.0, gsmf, dg.HaloLink(dg.Cosmology(x[3]))
            ).log_mstar
        )

    point, steps = np.array([10.5, 2.0, 1.0, 0.3]), np.diag([0.02, 0.02, 0.005, 0.003])
    hessian, value = jax.jit(jax.hessian(mass))(point), jax.jit(mass)

    def difference(a, b):
        corners = (i * j * value(point + i * a + j * b) for i in (1, -1) for j in (1, -1))
        return sum(corners) / (4 * a.sum() * b.sum())

    assert_allclose(hessian, hessian.T, rtol=1e-6)
    assert_allclose(hessian, [[difference(a, b) for a in steps] for b in steps], rtol=0.02, atol=2e-3)


def test_the_readmes_gradient():
    """A universe with more power is further on, so its haloes were heavier by z = 2."""
    slope = jax.grad(lambda cosmo: dg.track(10.7, 2.0, cosmo=cosmo).log_mhalo)(dg.Cosmology()).sigma8
    up, down = (
        SlowModel(0.307, 0.048, 0.678, 0.96, 0.823 + step).track(10.7, 2, 0)[1] for step in (0.01, -0.01)
    )
    assert slope == pytest.approx((up - down) / 0.02, abs=0.01) and slope == pytest.approx(0.8, abs=0.05)


def test_empty_input():
    assert dg.track([], 1.0).log_mstar.shape == (0,)
