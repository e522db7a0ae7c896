import json
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats
from stores import files_capped_at

import diffgal as dg
from diffgal.inference.sampling import diagnostics

# The default form, with most parameters fixed, on a mock survey, as version 1 of the format holds it.
SAMPLE = Path(__file__).with_name("posterior_v1.nc")


@pytest.fixture(scope="module")
def posterior():
    return dg.load_posterior(SAMPLE)


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return pytest.importorskip("arviz")


def test_version_1_still_means_what_it_did(posterior):
    with h5py.File(SAMPLE) as file:
        stored = {name: file["posterior"][name][()].ravel() for name in ("log_mc_z3", "sigma_shmr")}
    assert posterior.converged and posterior.gsmf.kind == "intrinsic"
    assert posterior.scatter.shmr(1.0) == np.median(stored["sigma_shmr"])
    # Every draw once, with its own scatter.
    mapped = posterior.map(lambda draw: (draw.gsmf.source.log_mc(3.0), draw.scatter.shmr(0.0)), count=600)
    order, stored_order = np.lexsort(mapped), np.lexsort(tuple(stored.values()))
    np.testing.assert_allclose(np.array(mapped)[:, order], np.array([*stored.values()])[:, stored_order])


@pytest.mark.parametrize("name", ["posterior_v1.nc", "fit_v1.json", "posterior_v2.nc", "fit_v2.json"])
def test_draws_have_a_leading_axis_on_every_leaf(name):
    result = dg.load_result(SAMPLE.with_name(name))
    draws = result.component_draws(3, seed=1)
    assert {leaf.shape[0] for leaf in jax.tree.leaves(draws)} == {3}
    assert jax.tree.all(jax.tree.map(np.array_equal, draws.gsmf, result.draws(3, seed=1)))
    assert not jax.tree.all(jax.tree.map(np.array_equal, draws.gsmf, result.draws(3, seed=2)))
    with pytest.raises(dg.InputError, match="0 draws"):
        result.draws(0)


@pytest.mark.parametrize("column", ["log_mhalo", "bias"])
def test_version_1_has_the_printed_subhaloes_only_if_a_term_used_them(posterior, tmp_path, column):
    assert posterior.model.halos.subhalos.amplitude == pytest.approx(0.4448)
    with h5py.File(shutil.copy(SAMPLE, tmp_path), "r+") as file:
        file.attrs["terms"] = json.dumps({"mine": {column: [12.0]}})
    with pytest.warns(UserWarning, match="subhaloes as printed"):
        old = dg.load_posterior(tmp_path / SAMPLE.name)
    for model in (old.model, dg.load_model(old.save(tmp_path / "new.nc"))):
        assert model.halos.subhalos.amplitude == pytest.approx(1.78) and model.halos.history.follows_spectrum


def test_version_2_keeps_its_haloes_and_a_tabulated_prior():
    """Both were made with `model="rp25"` and a prior of Gamma(1e4, 1e4 / 10.7) on log_mc."""
    for result in map(dg.load_result, (SAMPLE.with_name("posterior_v2.nc"), SAMPLE.with_name("fit_v2.json"))):
        halos, prior = result.model.halos, result.parametrisation.space.priors["log_mc"]
        assert halos.subhalos.amplitude == pytest.approx(1.78) and not halos.history.follows_spectrum
        assert prior.quantile(0.9) == pytest.approx(stats.gamma(1e4, scale=10.7e-4).ppf(0.9), abs=1e-4)
    assert result.true_values["log_mc"] > result.values["log_mc"]


def test_round_trip(posterior, tmp_path):
    odd = {"survey": np.full(12, "Pérez/$x$"), "log_phi_err_lo": np.full(12, np.inf)}
    before = replace(
        posterior, data=replace(posterior.data, **odd), term_data={"mine": {"z": np.ones((2, 1))}}
    )
    before.save(tmp_path / "again.nc")
    after = dg.load_posterior(tmp_path / "again.nc")
    assert (after.report, after.settings, after.error_model) == (
        before.report,
        before.settings,
        before.error_model,
    )
    assert after.gsmf.calibration == before.gsmf.calibration
    for part in ("samples", "sample_stats", "log_likelihood", "predicted", "term_data"):
        np.testing.assert_equal(getattr(after, part), getattr(before, part))
    np.testing.assert_equal(after.data.columns, before.data.columns)


def test_arviz_opens_it_and_agrees_with_the_report(posterior, arviz, tmp_path):
    posterior.save(tmp_path / "again.nc")
    opened = arviz.from_netcdf(tmp_path / "again.nc")
    assert opened.log_likelihood["gsmf"].dims == ("chain", "draw", "gsmf_row")
    assert opened.sample_stats["diverging"].dtype == bool and opened.posterior.attrs["converged"] == 1
    r_hat, ess = arviz.rhat(opened), arviz.ess(opened)
    for estimate in posterior.report.estimates:
        assert estimate.r_hat == pytest.approx(float(r_hat[estimate.name]), abs=0.005)
        assert estimate.bulk_ess == pytest.approx(float(ess[estimate.name]), rel=0.05)


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (1, 1), (0, 3)], ids=["mixed", "apart", "wider"])
def test_diagnostics_meet_arviz(arviz, shift, stretch):
    noise = np.random.default_rng(0).standard_t(3, (4, 1004))
    draws = sum(noise[:, lag : lag + 1000] for lag in range(5))
    draws[0] = 3 * shift + stretch * draws[0]
    assert diagnostics.r_hat(draws) == pytest.approx(arviz.rhat(draws), abs=1e-6)
    assert diagnostics.bulk_ess(draws) == pytest.approx(arviz.ess(draws), rel=0.05)
    tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    assert diagnostics.tail_ess(draws) == pytest.approx(tail, rel=0.05)


def test_a_run_that_is_far_from_its_data_has_not_converged(posterior):
    report = replace(posterior.report, chi_square=6.0 * posterior.report.bins)
    assert not report.converged and "far from the data" in str(report)


def test_a_stuck_run_has_not_converged():
    assert diagnostics.r_hat(np.ones((4, 100))) == np.inf and diagnostics.bulk_ess(np.ones((4, 100))) == 0


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [("format", "other", "not a diffgal posterior"), ("version", 3, "version 3"), ("model", "{}", "damaged")],
)
def test_bad_attributes(tmp_path, attribute, value, words):
    with h5py.File(shutil.copy(SAMPLE, tmp_path), "r+") as file:
        file.attrs[attribute] = value
    with pytest.raises(dg.InputError, match=words):
        dg.load_posterior(tmp_path / SAMPLE.name)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 0.99))
def test_a_file_cut_short_is_refused_in_words(tmp_path, share):
    whole = SAMPLE.read_bytes()
    (tmp_path / "cut.nc").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(dg.InputError, match="cut short"):
        dg.load_posterior(tmp_path / "cut.nc")


def test_text_as_the_netcdf_library_writes_it(posterior, tmp_path):
    def as_characters(_, node):
        for name, value in node.attrs.items():
            if isinstance(value, str) and name != "NAME":
                node.attrs[name] = np.bytes_(value.encode())

    with h5py.File(shutil.copy(SAMPLE, tmp_path), "r+") as file:
        as_characters("/", file)
        file.visititems(as_characters)
    again = dg.load_posterior(tmp_path / SAMPLE.name)
    assert (again.report, again.values) == (posterior.report, posterior.values)
    assert again.sample_stats["diverging"].dtype == bool


def test_a_full_disk_is_an_error_and_keeps_the_earlier_file(posterior, tmp_path):
    (tmp_path / "run.nc").write_text("earlier")
    with pytest.raises(OSError, match="too large"), files_capped_at(50_000):
        posterior.save(tmp_path / "run.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_damaged_draw_is_noticed(posterior, tmp_path):
    posterior.save(path := tmp_path / "again.nc")
    spoilt = bytearray(path.read_bytes())
    spoilt[spoilt.index(posterior.samples["sigma_shmr"][0, :2].tobytes()) + 6] ^= 1
    path.write_bytes(spoilt)
    with pytest.raises(dg.InputError, match="is damaged"):
        dg.load_posterior(path)


@pytest.mark.parametrize("mark", [b"OHDR", b"FRHP", b"FHDB", b"BTHD", b"BTLF"])
def test_a_damaged_index_is_refused_in_words(tmp_path, mark):
    (tmp_path / "bad.nc").write_bytes(SAMPLE.read_bytes().replace(mark, b"????"))
    with pytest.raises(dg.InputError, match=r"damaged|cut short"):
        dg.load_posterior(tmp_path / "bad.nc")


def test_a_grid_is_no_posterior():
    with pytest.raises(dg.InputError, match="but a grid of tracks"):
        dg.load_gsmf(SAMPLE.parents[1] / "tracks" / "grid_v1.nc")


def test_figures(posterior):
    low, median, high = np.quantile(posterior.samples["sigma_shmr"], [0.16, 0.5, 0.84])
    shmr = posterior.plot_scatter().axes[0]
    np.testing.assert_allclose(shmr.lines[0].get_ydata(), median, atol=0.003)
    np.testing.assert_allclose(
        shmr.collections[0].get_paths()[0].get_extents().intervaly, (low, high), atol=0.003
    )
    assert shmr.get_title() == "not identified by these data"

    corner = posterior.plot_corner(["sigma_shmr", "log_mc_z0"]).axes
    assert (corner[2].get_xlabel(), corner[2].get_ylabel()) == ("sigma_shmr", "log_mc_z0")
    with pytest.raises(dg.InputError, match="unknown free parameter 'beta'"):
        posterior.plot_corner(["beta"])

    nearest = posterior.plot().axes[0]
    survey, model = (band.get_paths()[0] for band in nearest.collections[-2:])
    point = (10.0, float(posterior.predicted[1]))
    assert model.contains_point(point) and survey.contains_point(point)
    assert not survey.contains_point((10.0, point[1] + 1))


def test_loading_needs_no_heavy_library():
    script = f"""
import sys, diffgal as dg
dg.load_posterior({str(SAMPLE)!r}).draws(2)
assert not {{"numpyro", "astropy", "matplotlib", "xarray"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
