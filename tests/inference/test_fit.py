from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.optimize import rosen_hess

import diffgal as dg
from diffgal.inference.fit.optimise import Minimiser, starting_points
from diffgal.inference.fit.result import FitError
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.likelihood import loss_and_prediction
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.simulation import expected_log_phi, join, observe, survey_layout
from diffgal.io.measurements.tables import as_table

QUOTED_ONLY = ErrorModel(0, 0, 0, 0, 0, np.inf)
MASSES = np.arange(8.5, 11.5, 0.2)


def schechter(log_m, log_phi_star, log_mc, alpha):
    x = 10 ** (log_m - log_mc)
    return np.log10(np.log(10) * 10**log_phi_star * x ** (alpha + 1)) - x / np.log(10)


@pytest.fixture(scope="module")
def one_bin():
    layout = survey_layout([(1.0, 1.0)], MASSES, bin_width=0.0)
    return observe(layout, schechter(MASSES, -3.0, 10.8, -1.3), QUOTED_ONLY, np.random.default_rng(1))


@pytest.fixture(scope="module")
def real_fit(shared_data):
    return dg.fit(sorted((shared_data / "gsmf").glob("*.ecsv")), starts=12)


@pytest.mark.parametrize("form", ["schechter", dg.Schechter(-2.7, 10.6, -1.1)], ids=["named", "given"])
def test_one_schechter_function_meets_least_squares(one_bin, form):
    fit = dg.fit(one_bin, form=form, scatter=dg.Scatter(0.0, 0.0), errors=QUOTED_ONLY)
    best, covariance = optimize.curve_fit(
        schechter, MASSES, one_bin.log_phi, (-3.0, 11, -1), sigma=one_bin.log_phi_err_hi, absolute_sigma=True
    )
    assert fit.names == ["log_phi_star", "log_mc", "alpha"]
    np.testing.assert_allclose([fit.values[name] for name in fit.names], best, atol=0.003)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=0.05)
    np.testing.assert_allclose(np.cov(list(fit.sample(5000).values())), covariance, rtol=0.12)
    assert fit.gsmf.kind == "intrinsic"
    assert fit.gsmf.extrapolated(np.array([10, 8, 12, 10]), np.array([1, 1, 1, 2])).tolist() == [0, 1, 1, 1]


def recentred(data, position):
    likelihood, centre = data
    loss, predicted = loss_and_prediction(likelihood, position)
    return loss - position @ centre, predicted


def test_simulated_surveys_return_their_parameters_within_the_errors():
    """The truth is the published fit, and each realisation has its own survey offsets and noise."""
    near, far = (
        [(0.0, 0.2), (0.4, 0.8), (1.0, 1.5), (2.0, 3.0)],
        [(0.5, 1.0), (3.0, 4.0), (5.0, 6.0), (7.0, 8.0)],
    )
    layout = join(
        *(survey_layout(near, MASSES, survey="near", population=p) for p in ("star_forming", "quiescent")),
        survey_layout(far, MASSES - 0.7, survey="far"),
    )
    published, random, pulls = dg.load_gsmf("rp25-intrinsic"), np.random.default_rng(0), []
    truth = {f"{name}_z{z}": float(getattr(published, name)(z)) for name, z in ANCHORS}
    truth |= {"beta": 1.01977, "d_sf2": 0.502357}
    for _ in range(20):
        offsets, is_near = random.normal(0, [[0.07], [0.05]], (2, 2)), (layout.survey == "near").astype(int)
        shifted = replace(layout, log_mstar=layout.log_mstar - offsets[0, is_near])
        expected = expected_log_phi(shifted, published, dg.Scatter()) + offsets[1, is_near]
        model = build_model(observe(layout, expected, ErrorModel(), random), free_scatter=False)[0]
        # The priors are centred on the truth. Each is moved by a draw of itself, so as not to give it away.
        centre = random.standard_normal(len(model.space.names)) * model.space.has_role("shape")
        best = Minimiser(recentred, (model, centre)).minimise(centre)
        low, value, high = model.space.at(
            best.position + np.outer([-1, 0, 1], np.sqrt(np.diag(np.linalg.inv(best.hessian))))
        )
        wanted = truth | {"mass_offset_far": offsets[0, 0], "phi_offset_near": offsets[1, 1]}
        index = [model.space.names.index(name) for name in wanted]
        pulls.append((value[index] - list(wanted.values())) / ((high - low)[index] / 2))
    assert np.abs(pulls).max() < 4
    assert 0.75 < np.sqrt(np.mean(np.square(pulls))) < 1.2
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.9


ANCHORS = [(name, z) for name in ("log_phi_sf", "log_mc") for z in (0, 1, 3, 7)]
ANCHORS += [("alpha", 0), ("alpha", 2), ("alpha", 7), ("log_phi_q", 0), ("log_phi_q", 2), ("d_log_mc", 0)]


def test_real_surveys_have_one_optimum_and_tracks_that_grow(real_fit):
    assert real_fit.verdict.agreeing == 12 and not real_fit.verdict.warnings
    assert len(real_fit.residuals) == 15
    tracks = dg.track(np.linspace(9, 11.5, 11)[:, None], np.linspace(0, 8, 161), gsmf=real_fit.gsmf)
    assert np.all(np.diff(tracks.log_mstar, axis=1) < 0)
    # No survey counts dwarfs at z = 3, nor giants at z = 9.
    reach = real_fit.gsmf.extrapolated(np.array([10.0, 7.0, 11.5, 9.0]), np.array([0.0, 3.0, 9.0, 15.0]))
    assert reach.tolist() == [False, True, True, True]


def test_draws_map_and_carry_the_errors(real_fit):
    log_mc = jax.vmap(lambda gsmf: gsmf.log_mc(3.0))(real_fit.draws(2000, seed=1))
    laplace = stats.norm(real_fit.values["log_mc_z3"], real_fit.errors["log_mc_z3"])
    assert stats.kstest(np.asarray(log_mc), laplace.cdf).pvalue > 0.01


def test_totals_alone_leave_the_quiescent_part_in_place():
    data = dg.read_gsmf()
    fit = dg.fit(data[data.population == "all"])
    log_m, z = np.array([9.5, 10.5, 11.0]), np.array([[0.1], [1.0], [2.0]])
    published = dg.load_gsmf("rp25-intrinsic").quiescent.log_phi(log_m, z)
    assert np.abs(fit.gsmf.quiescent.log_phi(log_m, z) - published).max() < 0.5
    assert max(error for name, error in fit.errors.items() if "_q" in name) < 0.45


def test_search_finds_both_modes_and_backs_out_of_undefined_corners():
    def loss(_, position):
        x, y = position
        return jnp.where(y > 0.3, jnp.nan, 5 * (x**2 - 1) ** 2 + x / 2 + y**2), x

    found = Minimiser(loss, None).search(starting_points(2, 12, seed=0))
    roots = np.sort(np.roots([20, 0, -20, 0.5]))
    np.testing.assert_allclose([optimum.position[0] for optimum in found.optima], roots[[0, 2]], atol=2e-3)
    assert 1 < found.agreeing < 12


@pytest.mark.parametrize("size", [2, 10, 40])
def test_the_optimiser_follows_rosenbrocks_valley_to_its_end(size):
    def loss(_, x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), x

    best = Minimiser(loss, None).minimise(np.zeros(size))
    assert best.converged and best.loss < 1e-3
    np.testing.assert_allclose(best.hessian, rosen_hess(best.position), atol=0.01)


def test_a_model_that_misses_the_data_fails_loudly(one_bin, cli):
    zigzag = replace(one_bin, log_phi=one_bin.log_phi + 1.5 * (-1) ** np.arange(len(MASSES)))
    with pytest.raises(FitError, match="chi-square") as raised:
        dg.fit(zigzag, form="schechter", priors={"alpha": -1.3})
    assert not raised.value.fit.converged
    as_table(
        replace(zigzag, bin_width=zigzag.bin_width + 0.2, cosmology={"h": 0.678, "omega_m": 0.307})
    ).write("zigzag.ecsv")
    outcome = cli("fit", "zigzag.ecsv", "--form", "schechter", "--prior", "alpha=-1.3", "-o", "fit.json")
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.splitlines()[-1].startswith("error: the fit failed")
    with pytest.raises(FileNotFoundError):
        dg.load_fit("fit.json")


def test_command(one_bin, cli, tmp_path):
    named = replace(one_bin, survey=np.full(len(MASSES), r"$\my survey$"), bin_width=one_bin.bin_width + 0.2)
    as_table(replace(named, cosmology={"h": 0.678, "omega_m": 0.307})).write("one.ecsv")
    (tmp_path / "priors.toml").write_text("alpha = -1.0")
    arguments = ("--form", "schechter", "--priors", "priors.toml", "--prior", "alpha=-1.3")
    outcome = cli("fit", "one.ecsv", *arguments, "-o", "fit.json", "--plot", "fit.svg")
    assert outcome.status == 0 and "converged; 8 of 8" in outcome.out and r"$\my survey$" in outcome.out
    fit = dg.load_fit("fit.json")
    assert fit.values["alpha"] == -1.3 and fit.names == ["log_phi_star", "log_mc"]
    assert fit.values["log_mc"] < 10.8 - 0.05  # The table had no Eddington bias, yet some was removed.
    assert "my survey" in (tmp_path / "fit.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "fit.pkl"], ".json"),
        (["--form", "schecter"], "did you mean 'schechter'"),
        (["--kernel", "cauchy"], "student-t"),
        (["--prior", "beta"], "has no '='"),
        (["--prior", "bta=1"], "did you mean 'beta'"),
        (["--prior", "sigma_shmr=2"], "outside its bounds"),
        (["--prior", "sigma_shmr=0.65"], "in quadrature"),
        (["--prior", "sigma8=normal(0.8, 0.1)"], "nothing in this model depends on sigma8"),
        (["--prior", "h=0.7"], "cosmo="),
        (["--priors", "absent.toml"], "absent.toml"),
        (["--starts", "0"], "starts"),
        (["--floor", "-1"], "out of range"),
    ],
)
def test_bad_options_get_one_line(cli, arguments, words):
    outcome = cli("fit", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.splitlines()[-1].startswith("error:") and words in outcome.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("log_phi", np.nan, "density"),
        ("log_phi_err_hi", 0.0, "errors"),
        ("log_mstar", 1e10, "mass"),
        ("z_max", 25.0, "redshifts"),
    ],
)
def test_bad_rows_are_named(one_bin, column, value, words):
    spoilt = one_bin.columns[column].copy()
    spoilt[3] = value
    with pytest.raises(dg.InputError, match=f"mock's bin .* its {words}"):
        dg.fit(replace(one_bin, **{column: spoilt}))


def test_a_fit_of_one_epoch_gives_no_history(one_bin):
    fit = dg.fit(one_bin, form="schechter", errors=QUOTED_ONLY, starts=2)
    with pytest.raises(dg.InputError, match="does not evolve"):
        dg.track_grid(10.7, [0.0, 6.0], gsmf=fit)
    with pytest.raises(dg.InputError, match="does not evolve"):
        dg.tension(10.9, 7.5, area_arcmin2=38, z_edges=[7, 8], gsmf=fit)
