"""Every job gives one answer for one model, however it is named, in Python and on the command line."""

from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

import diffgal as dg

SAMPLES = Path(__file__).parents[1] / "inference"
LOG_M, Z = np.array([10.2, 10.5, 10.9]), np.array([0.4, 0.6, 0.8])
CATALOG = Table({"z": Z, "log_mstar": LOG_M}, meta={"imf": "Chabrier"})
SURVEY = {"area_arcmin2": 10.0, "z_edges": [0.3, 0.9], "force": True}
SURVEY_FLAGS = ("galaxies.ecsv", "--area-arcmin2", 10, "--z-edges", "0.3,0.9", "--force")

JOBS = {
    "track": lambda **model: dg.track(10.7, Z, **model).log_mstar,
    "track_grid": lambda **model: dg.track_grid(10.7, Z, **model).log_mstar.values[0],
    "halo": lambda **model: dg.track(10.7, Z, **model).log_mhalo,
    "stellar_mass": lambda **model: dg.stellar_mass(12.0, Z, **model),
    "halo_mass": lambda **model: dg.halo_mass(LOG_M, Z, **model),
    "growth_rate": lambda **model: dg.growth_rate(10.7, Z, **model),
    "type_tracks": lambda **model: dg.type_tracks(10.7, Z, quiescent_fraction=0.5, **model).upper.log_mstar,
    "baryon_limit": lambda **model: dg.baryon_limit(12.0, Z, **model).n_sigma_observed,
    "observed": lambda **model: dg.track(10.7, Z, mass="observed", **model).log_mstar,
    "population": lambda **model: dg.population(10.7, Z, **model).median,
    "cdf": lambda **model: dg.population(10.7, Z, **model).cdf(LOG_M),
    "weights": lambda **model: dg.weights(LOG_M, Z, 10.7, volume=1.0, **model),
    "bin": lambda **model: dg.selections.evolving_bin(LOG_M, Z, 10.7, volume=1e4, count=20, **model),
    "select": lambda **model: dg.select(CATALOG, 10.7, **SURVEY, **model).rows["probability"],
}


@pytest.mark.parametrize(
    "source", ["rp25", SAMPLES / "fit_v1.json", SAMPLES / "posterior_v1.nc"], ids=["name", "fit", "posterior"]
)
def test_every_job_answers_alike(source, cli):
    model, saved = dg.load_model(source), source != "rp25"
    found = {name: np.asarray(job(model=model)) for name, job in JOBS.items()}
    others = [{"gsmf": str(source)}, {"model": dg.load_result(source)}] if saved else [{"model": source}]
    if saved:
        link = dg.HaloLink(subhalos=model.halos.subhalos, history=model.halos.history)
        others.append({"gsmf": model.gsmf, "scatter": model.scatter, "cosmo": model.cosmo, "link": link})
    for arguments in others:
        for name, job in JOBS.items():
            # A grid refuses a scatter on which its tracks do not depend.
            if not (name == "track_grid" and "scatter" in arguments):
                assert_allclose(job(**arguments), found[name], rtol=1e-9, err_msg=name)

    # The jobs agree with one another.
    volume = dg.slice_volumes(Z, SURVEY["z_edges"], SURVEY["area_arcmin2"], model.cosmo)
    assert all(np.isfinite(values).all() for values in found.values())
    assert_allclose(found["track_grid"], found["track"], atol=1e-9)
    assert_allclose(dg.stellar_mass(found["halo"], Z, model=model), found["track"], atol=1e-9)
    assert_allclose(found["observed"], found["population"], atol=1e-9)
    assert_allclose(found["select"] * volume, found["weights"], rtol=1e-6)

    def written(command, column, *arguments):
        outcome = cli(command, *arguments, "--model", source, "-o", "out.ecsv")
        assert outcome.status == 0, outcome.err
        return Table.read("out.ecsv")[column]

    CATALOG.write("galaxies.ecsv")
    tracks = ("--log-mstar", 10.7, "--z", "0.4,0.6,0.8", "--draws", 0)
    assert_allclose(
        written("tracks", "log_mstar", *tracks, "--variables", "log_n"), found["track"], atol=1e-9
    )
    assert_allclose(
        written("tracks", "log_mstar", *tracks, "--mass", "observed"), found["population"], atol=1e-6
    )
    assert_allclose(written("select", "probability", *SURVEY_FLAGS, "--log-mstar", 10.7), found["select"])
    assert_allclose(
        written("select", "population_cdf", *SURVEY_FLAGS, "--log-mstar", 10.7), found["cdf"], atol=1e-3
    )
    draws = {"draws": 3} if saved else {}
    expected = dg.tension(LOG_M, Z, **SURVEY, model=source, sensitivity=False, **draws).galaxies["expected"]
    flags = ("--no-sensitivity", *(("--draws", 3) if saved else ()))
    assert_allclose(written("tension", "expected", *SURVEY_FLAGS, *flags), expected)


def test_a_posteriors_scatter_reaches_its_population():
    posterior = dg.load_posterior(SAMPLES / "posterior_v1.nc")
    whole, function_alone = (
        dg.population(10.7, Z, gsmf=each).quantile(0.84) for each in (posterior, posterior.gsmf)
    )
    assert np.all(np.abs(whole - function_alone) > 1e-3)
