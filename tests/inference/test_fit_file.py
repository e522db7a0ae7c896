import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import diffgal as dg
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.parameters.parametrisation import Parametrisation
from diffgal.inference.parameters.templates import encode
from diffgal.inference.simulation import survey_layout

# A fit of the default form to a mock survey, as version 1 of the format holds it.
SAMPLE = Path(__file__).with_name("fit_v1.json")


def test_version_1_still_means_what_it_did():
    saved, fit = json.loads(SAMPLE.read_text())["values"], dg.load_fit(SAMPLE)
    # At z = 0 the star-forming part is two modified Schechter functions of the saved numbers.
    x = 10 ** (10.5 - saved["log_mc_z0"])
    first = (
        np.log(10)
        * 10 ** saved["log_phi_sf_z0"]
        * x ** (saved["alpha_z0"] + 1)
        * np.exp(-(x ** saved["beta"]))
    )
    assert 10 ** fit.gsmf.star_forming.log_phi(10.5, 0.0) == pytest.approx(
        first * (1 + x * 10 ** saved["d_sf2"])
    )
    assert fit.gsmf.kind == "intrinsic" and fit.scatter.shmr(1.0) == 0.15 and fit.cosmo.h == 0.678


def test_round_trip_is_strict_json_and_keeps_unbounded_errors(tmp_path):
    fit = dg.load_fit(SAMPLE)
    fit = replace(fit, data=replace(fit.data, log_phi_err_lo=np.full(len(fit.data), np.inf)))
    fit.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    again = dg.load_fit(tmp_path / "fit.json")
    assert again.summary() == fit.summary() and again.gsmf.calibration == fit.gsmf.calibration
    for name, column in fit.data.columns.items():
        np.testing.assert_array_equal(again.data.columns[name], column)
    np.testing.assert_array_equal(again.draws(3, seed=2).beta, fit.draws(3, seed=2).beta)


@pytest.mark.parametrize(
    "options",
    [
        {"form": "double-schechter", "scatter": "gaussian-lorentzian"},
        {
            "scatter": "student-t",
            "priors": {"sigma_ran_mass_slope": "normal(0, 0.1)", "sigma_shmr_evolution": 0.2},
        },
        {"form": dg.TabulatedMassFunction([9, 10, 11], [0, 1], [[-2, -2.4, -4], [-2.2, -2.7, -5]])},
    ],
)
def test_every_form_and_kernel_is_saved(options):
    before = build_model(survey_layout([(0, 1), (1, 2)], [9, 10]), **options)[0].parametrisation
    values = {name: prior.quantile(0.7) for name, prior in before.space.priors.items()}
    after = Parametrisation.from_json(json.loads(json.dumps(before.to_json(values), allow_nan=False)))
    assert after.space.priors == before.space.priors
    assert jax.tree.all(jax.tree.map(np.array_equal, before.at(values), after.at(values)))


def test_a_fit_that_another_program_sorted_and_retyped_is_the_same(tmp_path):
    (tmp_path / "fit.json").write_text(
        json.dumps(json.loads(SAMPLE.read_text(), parse_int=float), sort_keys=True)
    )
    fit, again = dg.load_fit(SAMPLE), dg.load_fit(tmp_path / "fit.json")
    assert (again.names, again.values, again.errors) == (fit.names, fit.values, fit.errors)
    np.testing.assert_equal(again.sample(3), fit.sample(3))


def test_code_is_never_saved():
    with pytest.raises(dg.InputError, match="holds no code"):
        encode(dg.Scatter(lambda z: 0.1 + 0 * z))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:500], "cut short"),
        (lambda text: "[]", "not a diffgal fit"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3"),
        (lambda text: text.replace('"Scatter"', '"Popen"'), "damaged"),
        (
            lambda text: text.replace('"values": {"sigma_shmr": 0.15', '"values": {"sigma_shmr": 0.2'),
            "sigma_shmr",
        ),
        (lambda text: text.replace('"failures": []', '"failures": ["no minimum"]'), "failed fit"),
    ],
)
def test_bad_files(tmp_path, edit, words):
    (tmp_path / "fit.json").write_text(edit(SAMPLE.read_text()))
    with pytest.raises(dg.InputError, match=words):
        dg.load_fit(tmp_path / "fit.json")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(
        ["model", "position", "position_covariance", "data", "verdict", "predicted", "error_model"]
    ),
    st.none() | st.integers() | st.text(max_size=3) | st.lists(st.floats(0, 1), max_size=2),
)
def test_a_spoilt_entry_is_refused_in_words(tmp_path, key, junk):
    (tmp_path / "fit.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | {key: junk}))
    with pytest.raises(dg.InputError, match="damaged"):
        dg.load_fit(tmp_path / "fit.json")


def test_fitting_and_loading_need_neither_float64_nor_heavy_libraries():
    script = f"""
import sys, jax, diffgal as dg
saved = dg.load_fit({str(SAMPLE)!r})
fit = dg.fit(saved.data[saved.data.z_min == 0], form="schechter")
assert fit.position.dtype == "float64" and not jax.config.jax_enable_x64
assert saved.gsmf.log_phi(10.0, 1.0).dtype == "float32"
assert not {{"numpyro", "astropy", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
