"""The front door: its names, what importing it does, and the examples in the docs."""

import doctest
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import diffgal as dg

ROOT = Path(__file__).parents[1]
MODULES = [
    module.name for module in pkgutil.walk_packages(dg.__path__, "diffgal.") if "__main__" not in module.name
]


PUBLIC = """
Calibration ConstantLink Cosmology CustomMassFunction DoublePowerLaw DoubleSchechter ErrorModel Evolving Fit
FitError Gaussian GaussianLorentzian HaloHistory HaloLink HaloMassFunction HaloModel InputError Link
MassFunction Model ModifiedSchechter Population Posterior RP25 RandomError Scatter Schechter SimulationLink
SlopeLink StudentT TabulatedMassFunction Target Track baryon_limit bin_average build_model convolve
deconvolve fit growth_rate gsmf_names halo_mass infer iter_catalog join_cluster load_fit load_gsmf
load_model load_posterior load_result mock_sample numpyro_model population read_catalog read_gsmf select
selections slice_volumes stellar_mass table_writer tension track track_grid track_table type_tracks weighted
weights
"""


def test_public_names_are_a_contract():
    assert sorted(dg.__all__) == PUBLIC.split()
    for name in MODULES:
        importlib.import_module(name)
    # A module of the same name would have replaced a function.
    modules = {name for name in dg.__all__ if isinstance(getattr(dg, name), type(dg))}
    assert modules == {"selections", "weighted"}


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import diffgal
assert jax.config.values == before
print(*set(sys.modules) & {"astropy", "matplotlib", "numpyro", "xarray", "pyarrow"})
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_help_lists_every_command(cli):
    outcome = cli("--help")
    assert all(name in outcome.out for name in ("tracks", "table", "fit", "infer", "select", "tension"))
    assert "known: tracks" in cli("trakcs").err


FEATURES = {
    "track": lambda m: dg.track(m, 1.0, 2.0).log_mstar,
    "binned": lambda m: dg.track(m, 1.0, gsmf="tomczak14", link=dg.SimulationLink()).log_mstar,
    "deconvolve": lambda m: dg.deconvolve(dg.load_gsmf("rp25-observed")).log_n(m, 1.0),
    "bin_average": lambda m: dg.bin_average(dg.load_gsmf(), m, 0.2, 1.0, 2.0),
    "weights": lambda m: dg.weights(m, 1.0, log_mstar0=10.7, volume=1e6),
    "baryon_limit": lambda m: dg.baryon_limit(m + 2, 3.0).n_sigma_observed,
}


@pytest.mark.parametrize("name", FEATURES)
def test_one_process_can_use_both_precisions(name):
    feature = jax.jit(FEATURES[name])
    for float64 in (False, True):
        with jax.enable_x64(float64):
            program = feature.lower(np.array(10.5))
        assert ("xf64>" in program.as_text()) == float64 != ("xf32>" in program.as_text())


def run_examples(tests):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    results = [runner.run(test) for test in tests if test.examples]
    assert results and not any(result.failed for result in results)


def has_examples(path):
    return ">>>" in Path(path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name", [name for name in MODULES if has_examples(importlib.util.find_spec(name).origin)]
)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(doctest.DocTestFinder().find(importlib.import_module(name)))


@pytest.mark.parametrize(
    "page", list(filter(has_examples, sorted(ROOT.glob("docs/*.md")))), ids=lambda page: page.name
)
def test_manual_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8").replace("\n```", "\n\n```")
    run_examples([doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)])
