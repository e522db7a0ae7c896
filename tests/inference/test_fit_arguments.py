"""What a fit takes and gives: models, optimisers, priors and forms. Nearly all share one compiled program."""

import subprocess
import sys
from dataclasses import replace

import astropy.cosmology
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
import pytest
from scipy import optimize, stats

import diffgal as dg
from diffgal.inference.parameters.forms import ANALYTIC_FORMS
from diffgal.inference.parameters.priors import normal
from diffgal.inference.simulation import observe, survey_layout
from diffgal.io.measurements.tables import as_table

QUOTED_ONLY = dg.ErrorModel(0, 0, 0, 0, 0, np.inf)
MASSES = np.arange(8.5, 11.5, 0.2)
NAMES = ("log_phi_star", "log_mc", "alpha")
WIDE = {"log_phi_star": "normal(-3, 5)", "log_mc": "normal(10.7, 2)", "alpha": "normal(-1.3, 2)"}


def blurred(log_m, log_phi_star, log_mc, alpha, sigma=0.0):
    """A Schechter function, convolved by a plain sum; `sigma` may be a function of the unscattered mass."""
    true = np.arange(5, 13, 0.005)
    x = 10 ** (true - log_mc)
    phi = np.log(10) * 10**log_phi_star * x ** (alpha + 1) * np.exp(-x)
    width = sigma(true) if callable(sigma) else sigma
    return np.log10(stats.norm.pdf(log_m[:, None], true, width) @ phi * 0.005)


def least_squares(data, sigma):
    def curve(log_m, *shape):
        return blurred(log_m, *shape, sigma)

    errors = {"sigma": data.log_phi_err_hi, "absolute_sigma": True}
    best, covariance = optimize.curve_fit(curve, MASSES, data.log_phi, (-3, 10.8, -1.3), **errors)
    return best, np.sqrt(np.diag(covariance))


@pytest.fixture(scope="module")
def data():
    layout = survey_layout([(1.0, 1.0)], MASSES, bin_width=0.0)
    return observe(layout, blurred(MASSES, -3.0, 10.8, -1.3, 0.2), QUOTED_ONLY, np.random.default_rng(1))


def fitted(data, **options):
    defaults = {"form": "schechter", "scatter": dg.Scatter(0.15, 0.1), "priors": WIDE, "starts": 1}
    return dg.fit(data, errors=QUOTED_ONLY, **defaults | options)


@pytest.fixture(scope="module")
def fit(data):
    return fitted(data)


def shape(values):
    return [values[name] for name in NAMES]


def test_both_kinds_of_parameters_are_given_and_named(data, fit, tmp_path):
    for values, errors, sigma in (
        (fit.values, fit.errors, np.hypot(0.15, 0.1)),
        (fit.true_values, fit.true_errors, 0.1),
    ):
        best, sd = least_squares(data, sigma)
        np.testing.assert_allclose(shape(values), best, atol=1e-3)
        np.testing.assert_allclose(shape(errors), sd, rtol=0.03)
    fit.save(tmp_path / "fit.json")
    header, *rows = (line.split() for line in dg.load_fit(tmp_path / "fit.json").summary().splitlines())
    printed = dict(zip(header, next(row for row in rows if row[0] == "log_mc"), strict=True))
    assert (printed["intrinsic"], printed["true"]) == tuple(
        f"{v['log_mc']:.4f}" for v in (fit.values, fit.true_values)
    )
    assert len(repr(fit)) < 120


def test_baldrys_true_knee_is_the_published_one():
    """Baldry et al. (2012) give 10.66 ± 0.05 for h = 0.7, and removed no scatter."""
    bundled = dg.read_gsmf()
    options = {"cosmo": dg.Cosmology(h=0.7, omega_m=0.3), "form": "double-schechter", "starts": 2}
    fit = dg.fit(bundled[bundled.survey == "Baldry2012"], **options)
    assert fit.true_values["log_mc"] == pytest.approx(10.66, abs=0.05)
    assert fit.true_values["log_mc"] - fit.values["log_mc"] > 0.05


def test_new_scatters_priors_and_cosmologies_compile_nothing(data, fit, caplog):
    with jax.log_compiles():
        priors = WIDE | {"log_mc": "normal(10.6, 1.5)"}
        other = fitted(data, scatter=dg.Scatter(0.05, 0.2), priors=priors, cosmo=dg.Cosmology(h=0.7))
        assert other.model.scatter.sigma_ran == 0.2
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(shape(other.values), least_squares(data, np.hypot(0.05, 0.2))[0], atol=1e-3)


def test_wherever_the_random_error_is_capped_the_likelihood_has_one_shape():
    layout = survey_layout([(z, z + 0.5) for z in np.arange(0, 8, 0.5)], [9.0, 10.0])
    scatters = [dg.Scatter(0.15, dg.RandomError(p4=slope)) for slope in (0.01, 0.04, 0.08, 0.13, 0.3, 0.69)]
    built = [dg.build_model(layout, scatter=each, free_scatter=False)[0] for each in scatters]
    assert len({(jax.tree.structure(each), *map(np.shape, jax.tree.leaves(each))) for each in built}) == 1


def test_any_optax_optimiser_finds_the_optimum(data, fit):
    np.testing.assert_allclose(
        shape(fitted(data, optimiser=optax.adam(0.1)).values), shape(fit.values), atol=1e-3
    )
    with pytest.raises(dg.InputError, match="Optax"):
        fitted(data, optimiser="adam")
    with pytest.raises(dg.FitError, match="no start reached a minimum"):
        fitted(data, max_steps=1)


def test_the_loss_serves_a_loop_of_ones_own(data):
    likelihood, _ = dg.build_model(
        data,
        form="schechter",
        scatter=dg.Scatter(0.15, 0.1),
        priors=WIDE,
        errors=QUOTED_ONLY,
        free_scatter=False,
    )
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, 600))

    @jax.jit
    def step(position, state):
        updates, state = optimiser.update(jax.grad(likelihood.loss)(position), state)
        return optax.apply_updates(position, updates), state

    position, state = likelihood.start, optimiser.init(likelihood.start)
    for _ in range(600):
        position, state = step(position, state)
    np.testing.assert_allclose(
        shape(likelihood.values(position)), least_squares(data, np.hypot(0.15, 0.1))[0], atol=2e-3
    )

    def of_width(sigma):
        return likelihood.model_loss(
            dg.Model(dg.Schechter(-3.0, 10.8, -1.3, kind="intrinsic"), dg.Scatter(sigma, 0.0))
        )

    def by_hand(sigma):
        return np.sum(((blurred(MASSES, -3.0, 10.8, -1.3, sigma) - data.log_phi) / 0.05) ** 2) / 2

    expected = by_hand(0.25), (by_hand(0.251) - by_hand(0.249)) / 0.002
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(of_width))(0.25), expected, rtol=0.01)
    with pytest.raises(dg.InputError, match="kind='intrinsic'"):
        likelihood.model_loss(dg.Model(dg.Schechter(-3.0, 10.8, -1.3)))


def test_a_model_gives_its_scatter_cosmology_and_haloes_and_the_file_keeps_them(data, fit, tmp_path):
    halos = dg.HaloModel.as_printed()
    model = dg.Model(scatter=dg.Scatter(0.15, 0.1), cosmo=astropy.cosmology.WMAP9, halos=halos)
    fitted(data, model=model, scatter=None).save(tmp_path / "fit.json")
    again = dg.load_fit(tmp_path / "fit.json")
    np.testing.assert_allclose(shape(again.values), shape(fit.values), atol=1e-5)
    assert again.cosmo.h == pytest.approx(0.6932) and eqx.tree_equal(
        again.model.halos, halos, typematch=False
    )
    assert again.model_draws(3).halos.subhalos.amplitude.tolist() == [1.78] * 3
    assert fitted(data, cosmo=astropy.cosmology.WMAP9).model.cosmo.h == pytest.approx(0.6932)


def test_a_models_mass_function_is_the_form_and_centres_the_priors(data):
    priors = dg.build_model(data, model=dg.Model(dg.Schechter(-2.7, 10.6, -1.1)))[0].space.priors
    assert [priors[name].centre for name in NAMES] == [-2.7, 10.6, -1.1]
    assert dg.build_model(data, model="rp25-observed")[0].space.priors["log_mc_z0"].centre == 10.3495
    with pytest.raises(dg.InputError, match="give one"):
        dg.fit(data, model="tomczak14", form="schechter")


def test_the_command_takes_a_model(data, fit, cli):
    as_table(replace(data, cosmology={"h": 0.678, "omega_m": 0.307})).write("one.ecsv")
    widths = replace(fit.parametrisation, halos=dg.HaloModel.as_printed())
    replace(fit, parametrisation=widths).save("first.json")
    outcome = cli("fit", "one.ecsv", "--model", "first.json", "--form", "schechter", "-o", "second.json")
    assert outcome.status == 0, outcome.err
    second = dg.load_model("second.json")
    assert second.scatter.sigma_ran == 0.1 and second.halos.subhalos.amplitude == 1.78
    refused = cli("fit", "one.ecsv", "--model", "first.json", "-o", "first.json")
    assert refused.status == 2 and "would replace the input" in refused.err


def test_sigma_shmr_may_depend_on_mass_and_redshift(data):
    trends = {"sigma_shmr_mass_slope": -0.15, "sigma_shmr_evolution": 0.5}
    fit = fitted(data, scatter=dg.Scatter(0.15, 0.0), priors=WIDE | trends)

    def width(log_m):
        return 0.15 * 2**0.5 * 10 ** (-0.15 * 2 * np.tanh((log_m - 10) / 2))

    np.testing.assert_allclose(shape(fit.values), least_squares(data, width)[0], atol=2e-3)
    assert fit.scatter.shmr(1.0, 11.0) == pytest.approx(width(11.0))


def test_a_numpyro_prior_is_fitted_and_saved(data, tmp_path):
    """A gamma distribution this narrow is the normal one, and outweighs the data."""
    fit = fitted(data, priors=WIDE | {"log_mc": dist.Gamma(1e8, 1e8 / 10.8)})
    fit.save(tmp_path / "fit.json")
    again = dg.load_fit(tmp_path / "fit.json")
    assert again.values["log_mc"] == pytest.approx(10.8, abs=2e-4) and again.values == fit.values
    assert again.errors["log_mc"] == pytest.approx(10.8e-4, rel=0.01)


class Bent(dg.MassFunction):
    """A Schechter function by another name, which underflows, and has a fixed evolution."""

    log_phi_star: jax.Array
    log_mc: jax.Array
    alpha: jax.Array

    def log_phi(self, log_m, z):
        x = 10 ** (log_m - self.log_mc + 0.2 * (z - 1))
        return jnp.log10(np.log(10) * 10**self.log_phi_star * x ** (self.alpha + 1) * jnp.exp(-x))


def test_a_form_of_ones_own_is_saved_without_code(data, fit, tmp_path):
    own = fitted(data, form=Bent(-2.9, 10.7, -1.2))
    np.testing.assert_allclose(shape(own.values), shape(fit.values), atol=1e-4)
    own.save(path := tmp_path / "fit.json")
    again, masses, z = dg.load_fit(path), np.linspace(7, 11.2, 15), np.array([[0.0], [0.7], [3.1]])
    np.testing.assert_allclose(again.gsmf.log_phi(masses, z), own.gsmf.log_phi(masses, z), atol=2e-3)
    assert again.summary() == own.summary() and again.model.epoch is None
    with pytest.raises(dg.InputError, match=r"with_form\(Bent"):
        again.draws(3)
    with pytest.raises(dg.InputError, match="not the Bent"):
        again.with_form(dg.Schechter(-3.0, 10.8, -1.3))
    np.testing.assert_array_equal(again.with_form(Bent(0.0, 0.0, 0.0)).draws(3).log_mc, own.draws(3).log_mc)
    command = [
        sys.executable,
        "-m",
        "diffgal",
        "tracks",
        "--model",
        path,
        "--log-mstar",
        "10.5",
        "--z",
        "0,1",
    ]
    assert "10.5" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_given_form_that_does_not_evolve_holds_at_its_epoch_alone(data):
    with pytest.raises(dg.InputError, match="does not evolve"):
        fitted(data, form=dg.Schechter(-2.7, 10.6, -1.1)).model.require_redshifts(3.0)


def test_a_new_form_takes_one_line(data, monkeypatch):
    monkeypatch.setitem(ANALYTIC_FORMS, "bent", (Bent, dict.fromkeys(NAMES, normal(0, 1))))
    saved = dg.build_model(data, form="bent")[0].parametrisation
    values = dict.fromkeys(saved.space.names, 0.1) | {"cutoff_blur": 0.1, "log_mc": 10.5}
    assert type(saved).from_json(saved.to_json(values)).at(values).gsmf.source.log_mc == 10.5
