from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from scipy import stats

import diffgal as dg
from diffgal.extremes.abundances import MASSES, scattered

AREA, EDGES = 38.0, [6.5, 8.0, 9.5]
SURVEY = {"area_arcmin2": AREA, "z_edges": EDGES, "sensitivity": False}
TOTAL_SCATTER = np.hypot(0.15, 0.4)

Z, LOG_M = np.arange(6.5125, 9.5, 0.025), np.arange(6.505, 13.0, 0.01)
VOLUMES = (
    FlatLambdaCDM(67.8, 0.307).differential_comoving_volume(Z).value * 0.025 * AREA * (np.pi / 10800) ** 2
)


@pytest.fixture(scope="module")
def intrinsic():
    """The number of galaxies in each cell of (Z, LOG_M)."""
    return 0.01 * VOLUMES[:, None] * 10 ** np.asarray(dg.load_gsmf().log_phi(LOG_M[None], Z[:, None]))


def test_probabilities_are_uniform_for_simulated_surveys(intrinsic):
    random, surveys = np.random.default_rng(1), 300
    cells = np.repeat(np.arange(intrinsic.size), random.poisson(surveys * intrinsic * (LOG_M > 7.3)).ravel())
    log_m = LOG_M[cells % len(LOG_M)] + random.normal(0, 0.15, len(cells)) + random.normal(0, 0.4, len(cells))
    z = Z[cells // len(LOG_M)]
    kept = log_m > 9.7 - 0.33 * (z - 6.5)
    log_m, z, survey = log_m[kept], z[kept], random.integers(surveys, size=kept.sum())
    # A galaxy's probabilities do not depend on the others, so the surveys can share calls.
    parts = np.array_split(np.arange(len(z)), len(z) // 500)
    found = np.hstack([dg.tension(log_m[part], z[part], **SURVEY).galaxies.as_array() for part in parts])

    for name, rows in (("p_survey", z > 0), ("probability", z < 8)):
        least = np.ones(surveys)
        np.minimum.at(least, survey[rows], found[name][rows])
        assert stats.kstest(least, "uniform").pvalue > 0.05


def test_counts_meet_plain_sums_far_into_the_tail(intrinsic):
    log_m = np.array([9.5, 10.7, 12.0, 13.2])
    galaxies = dg.tension(log_m, 7.3, **SURVEY).galaxies
    seen = stats.norm.sf(log_m[:, None], LOG_M, TOTAL_SCATTER)
    np.testing.assert_allclose(galaxies["expected"], seen @ intrinsic[Z < 8].sum(axis=0), rtol=0.01)
    assert galaxies["expected"][-1] < 1e-7

    halos = np.asarray(dg.HaloMassFunction().log_n(LOG_M[None] - np.log10(0.048 / 0.307), Z[:, None]))
    above = VOLUMES[Z < 8] @ 10 ** halos[Z < 8]
    expected = 0.01 * stats.norm.pdf(log_m[:, None], LOG_M, 0.4) @ above
    np.testing.assert_allclose(galaxies["expected_ceiling"], expected, rtol=0.01)
    assert galaxies["verdict"].tolist() == ["not_rare", "not_rare", "rare", "beyond_haloes"]

    # Alone, a galaxy has the slice's heaviest halo, which is as likely as not to be there.
    alone = dg.tension(10.7, Z[30], **SURVEY)
    baryons = np.interp(-np.log10(np.log(2) / VOLUMES[Z < 8].sum()), -halos[30], LOG_M)
    assert alone.galaxies["log_mhalo"][0] == pytest.approx(baryons - np.log10(0.048 / 0.307), abs=0.005)
    assert alone.galaxies["efficiency_observed"][0] == pytest.approx(10 ** (10.7 - baryons), rel=0.01)
    density = -np.diff(above) @ (10 ** (LOG_M[1:] - 0.005) * (LOG_M[1:] > 10.7)) / VOLUMES[Z < 8].sum()
    assert alone.sample["log_rho_ceiling_perfect"][0] == pytest.approx(np.log10(density), abs=0.02)
    assert alone.sample["log_rho"][0] == pytest.approx(10.7 - np.log10(VOLUMES[Z < 8].sum()), abs=0.001)


def test_true_masses_meet_bayes_theorem(intrinsic):
    errors = {"err_lo": [0.3, np.nan, 3.0], "err_hi": [0.1, np.nan, 0.2]}
    galaxies = dg.tension([10.5] * 3, Z[30], **errors, **SURVEY).galaxies
    prior = stats.norm.pdf(LOG_M[:, None], LOG_M, 0.15) @ intrinsic[30]
    for row, width in zip(galaxies, (np.where(LOG_M < 10.5, 0.3, 0.1), 0.4), strict=False):
        below = np.cumsum(prior * np.exp(-(((LOG_M - 10.5) / width) ** 2) / 2))
        expected = np.interp(stats.norm.cdf([-1, 0, 1]), below / below[-1], LOG_M + 0.005)
        found = [row[f"log_mstar_true{end}"] for end in ("_lo", "", "_hi")]
        np.testing.assert_allclose(found, expected, atol=0.005)
    assert np.isnan(galaxies["log_mstar_true"][2])


def test_a_heavy_tailed_error_that_depends_on_mass_meets_a_plain_sum():
    fine = np.arange(0.0025, 15, 0.005)
    number = 0.005 * stats.norm.pdf(fine, 9.0, 0.5)
    stretch = 10 ** (-0.2 * np.tanh((fine - 10) / 2))
    error = np.arange(-12, 12, 0.002)
    density = stats.t.pdf(error / 0.2, 4) * np.exp(-(error**2) / 2)
    tail = (np.cumsum(density[::-1])[::-1] - density / 2) / density.sum()
    expected = np.interp((MASSES[225:326:25, None] - fine) / stretch, error, tail) @ number
    above = stats.norm.sf(MASSES[None], 9.0, 0.5)
    found = scattered(above, dg.StudentT(0.2, mass_slope=-0.1), np.array([7.0]))[0, 225:326:25]
    np.testing.assert_allclose(found, expected, rtol=0.02)


def test_a_posterior_averages_the_probabilities():
    models = [
        (dg.load_gsmf(), dg.Scatter(shmr, ran), dg.Cosmology()) for shmr, ran in ((0.1, 0.1), (0.3, 0.5))
    ]
    posterior = SimpleNamespace(
        **dict(zip(("gsmf", "scatter", "cosmo"), models[0], strict=True)),
        converged=False,
        component_draws=lambda count, seed: jax.tree.map(lambda *leaves: np.stack(leaves), *models),
    )
    result = dg.tension(10.5, 7.0, gsmf=posterior, draws=2, **SURVEY)
    each = [
        dg.tension(10.5, 7.0, sigma_shmr=s.sigma_shmr, sigma_ran=s.sigma_ran, **SURVEY) for _, s, _ in models
    ]
    for name in ("probability", "p_survey", "p_survey_ceiling"):
        assert result.galaxies[name][0] == pytest.approx(np.mean([one.galaxies[name] for one in each]))
    assert result.galaxies["n_sigma_ceiling"][0] == 0
    assert "did not converge" in result.notes[0]


def test_the_command_reads_a_posterior_and_writes_everything(cli):
    Path("c.csv").write_text(
        "name,z,logmstar,logmstar_err\n$a$,7.0,10.4,0.2\nb,,9,0.1\nc,8.4,9.9,0\nd,2,11,0.1\n"
    )
    posterior = Path(__file__).parents[1] / "inference" / "posterior_v1.nc"
    options = [
        "--area-arcmin2",
        "38",
        "--z-edges",
        "6.5,8,9.5",
        "--imf",
        "chabrier",
        "--draws",
        "3",
        "--no-sensitivity",
    ]
    outcome = cli(
        "tension",
        "c.csv",
        *options,
        "--gsmf",
        posterior,
        "-o",
        "g.ecsv",
        "--summary",
        "s.csv",
        "--plot",
        "p.svg",
    )
    assert outcome.status == 0, outcome.err
    written = Table.read("g.ecsv")
    assert written["row"].tolist() == [1, 3]
    assert written["id"].tolist() == ["$a$", "c"]
    np.testing.assert_array_equal(written["err_lo"], [0.2, np.nan])
    assert "1 of 4 rows have no usable redshift or mass: 2" in outcome.err
    assert "1 of 4 rows are outside --z-edges: 4" in outcome.err
    assert Table.read("s.csv")["count"].tolist() == [1, 1]
    assert "<svg" in Path("p.svg").read_text()


def test_the_jwst_candidates_need_an_imf_and_stay_under_the_ceiling(cli, shared_data):
    arguments = ("tension", shared_data / "catalogs" / "labbe2023.ecsv", "--area-arcmin2", 38)
    refused = cli(*arguments)
    assert refused.status == 2
    assert "--imf" in refused.err
    assert cli(*arguments, "--imf", "salpeter", "-o", "g.ecsv").status == 0
    written = Table.read("g.ecsv")
    assert len(written) == 13
    assert written["log_mstar"].max() == pytest.approx(10.887 - 0.215, abs=0.001)
    rows = {row["model"]: row for row in written.meta["sensitivity"]}
    assert all(row["verdict"] != "beyond_haloes" for row in rows.values())
    assert rows["no errors"]["p_survey"] < rows["as given"]["p_survey"] < rows["student-t errors"]["p_survey"]
    assert rows["yung25 haloes"]["efficiency"] != rows["as given"]["efficiency"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_mstar": 3e10}, "log_mstar = 3e"),
        ({"z": np.nan}, "z = nan"),
        ({"z": 3.0}, "outside the z edges"),
        ({"z": [7, 7, 7], "log_mstar": [10, 10]}, "one length"),
        ({"z": np.full(1001, 7.0)}, "1 to 1000 galaxies"),
        ({"err_lo": -0.1}, "negative"),
        ({"sigma_ran": -0.1}, "sigma_ran"),
        ({"sigma_ran": "cauchy"}, "unknown kernel"),
        ({"area_arcmin2": 0.0}, "must be positive"),
        ({"gsmf": dg.HaloMassFunction()}, "stellar mass function"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(dg.InputError, match=message):
        dg.tension(**({"log_mstar": 10.0, "z": 7.0} | SURVEY | changes))
