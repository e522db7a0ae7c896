from pathlib import Path

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from scipy import optimize, stats

import diffgal as dg
from diffgal.extremes.abundances import MASSES, scattered
from diffgal.extremes.evidence import chance_of_counts
from diffgal.extremes.sample import SearchedVolume, from_arrays
from diffgal.model import FittedModel

AREA, EDGES = 38.0, [6.5, 8.0, 9.5]
SURVEY = {"area_arcmin2": AREA, "z_edges": EDGES, "sensitivity": False}
OPTIONS = "--area-arcmin2 38 --z-edges 6.5,8,9.5 --imf chabrier --no-sensitivity".split()  # noqa: SIM905
TOTAL_SCATTER = np.hypot(0.15, 0.4)

Z, LOG_M = np.arange(6.5125, 9.5, 0.025), np.arange(6.505, 13.0, 0.01)
VOLUMES = (
    FlatLambdaCDM(67.8, 0.307).differential_comoving_volume(Z).value * 0.025 * AREA * (np.pi / 10800) ** 2
)


@pytest.fixture(scope="module")
def intrinsic():
    """The number of galaxies in each cell of (Z, LOG_M)."""
    return 0.01 * VOLUMES[:, None] * 10 ** np.asarray(dg.load_gsmf().log_phi(LOG_M[None], Z[:, None]))


@pytest.fixture(scope="module")
def ceiling():
    """The number of haloes in each cell of (Z, LOG_M), by their baryons."""
    edges = np.append(LOG_M - 0.005, 13.0) - np.log10(0.048 / 0.307)
    return -VOLUMES[:, None] * np.diff(10 ** np.asarray(dg.HaloMassFunction().log_n(edges[None], Z[:, None])))


def draw_surveys(counts, surveys, random, scatter):
    """Every galaxy of many surveys, one by one: its survey, redshift, observed mass and quoted errors."""
    cells = np.repeat(np.arange(counts.size), random.poisson(surveys * counts).ravel())
    size, z = len(cells), Z[cells // len(LOG_M)]
    true = LOG_M[cells % len(LOG_M)] + random.uniform(-0.005, 0.005, size) + random.normal(0, scatter, size)
    # From 0.05 to 0.5 dex, lopsided, and larger with redshift. One in five has σ_ran, and quotes none.
    below = np.exp(random.uniform(np.log(0.05), np.log(0.35), size)) * (1 + 0.15 * (z - 6.5))
    errors = np.array([below, below * random.uniform(0.5, 1.5, size)])
    errors[:, lacking := random.random(size) < 0.2] = 0.4
    overestimated = random.random(size) < errors[0] / errors.sum(axis=0)
    log_m = true + np.abs(random.standard_normal(size)) * np.where(overestimated, errors[0], -errors[1])
    return random.integers(surveys, size=size), z, log_m, np.where(lacking, np.nan, errors)


@pytest.mark.parametrize("suffix", ["", "_ceiling"])
def test_probabilities_are_uniform_for_simulated_surveys_with_unequal_errors(intrinsic, ceiling, suffix):
    random, surveys = np.random.default_rng(1), 100 if suffix else 400
    counts, scatter, cut = (ceiling, 0.0, 10.5) if suffix else (intrinsic, 0.15, 9.5)
    within_reach = cut - 1.8 - 0.33 * (Z[:, None] - 6.5) < LOG_M
    survey, z, log_m, errors = draw_surveys(counts * within_reach, surveys, random, scatter)
    kept = np.flatnonzero(log_m > cut - 0.33 * (z - 6.5))
    # A galaxy's probabilities do not depend on the others, so the surveys can share calls.
    options = {"force": True, **SURVEY}
    found = np.hstack(
        [
            dg.tension(
                log_m[rows], z[rows], err_lo=errors[0, rows], err_hi=errors[1, rows], **options
            ).galaxies
            for rows in np.array_split(kept, len(kept) // 900 + 1)
        ]
    )
    survey, z, least = survey[kept], z[kept], []
    for index in range(surveys):
        own, sample = (
            found[survey == index],
            from_arrays(SearchedVolume.of(EDGES, AREA), 9.0, z[survey == index], 0, 0),
        )
        first_slice = own[f"probability{suffix}"][own["z"] < 8]
        counts = chance_of_counts(sample, own[f"expected{suffix}"])[1]
        least.append([own[f"p_survey{suffix}"].min(), first_slice.min(initial=1), counts])
    assert stats.kstest(least, "uniform").pvalue.min() > 0.01


def test_the_verdict_on_the_counts_allows_for_every_try():
    """Against a million Poisson surveys, far enough into the tail to matter."""
    sample = from_arrays(SearchedVolume.of(EDGES, AREA), 9.0, [7.0] * 7 + [9.0] * 3, 0, 0)
    least, chance = chance_of_counts(sample, np.array([5, 0.3, 0.5, 0.45, 0.52, 9, 12, 0.01, 3, 4]))
    assert least == pytest.approx(stats.poisson.sf(3, 0.52))
    arrivals = np.random.default_rng(0).exponential(size=(10**6, 2, 10)).cumsum(axis=-1)
    worse = (arrivals < stats.gamma.ppf(least, np.arange(1, 11))).any(axis=(1, 2))
    assert chance == pytest.approx(worse.mean(), rel=0.02)


def test_one_set_of_errors_gives_the_verdict_and_the_efficiency(intrinsic, ceiling, cli):
    Path("one.csv").write_text("z,logmstar,logmstar_err\n7.5125,11.8,0.05\n")
    outcome = cli("tension", "one.csv", *OPTIONS, "-o", "g.ecsv", "--sigma-ran", 0.4)
    assert outcome.status == 0, outcome.err
    [galaxy] = Table.read("g.ecsv")

    def n_sigma(counts, width):
        expected = counts[40] @ stats.norm.sf(11.8, LOG_M, width) * VOLUMES.sum() / VOLUMES[40]
        return stats.norm.isf(-np.expm1(-expected))

    assert galaxy["verdict"] == "beyond_haloes"
    assert galaxy["n_sigma_ceiling"] == pytest.approx(n_sigma(ceiling, 0.05), abs=0.01)
    assert galaxy["n_sigma"] == pytest.approx(n_sigma(intrinsic, np.hypot(0.15, 0.05)), abs=0.01)
    needed = optimize.brentq(lambda error: n_sigma(intrinsic, np.hypot(0.15, error)) - 2, 0.1, 0.9)
    for_haloes = optimize.brentq(lambda error: n_sigma(ceiling, error) - 2, 0.1, 0.9)
    np.testing.assert_allclose(
        tuple(galaxy["error_needed", "error_needed_ceiling"]), [needed, for_haloes], atol=0.01
    )

    random = np.random.default_rng(0)
    posterior = (
        stats.norm.pdf(LOG_M[:, None], LOG_M, 0.15) @ intrinsic[40] * stats.norm.pdf(LOG_M, 11.8, 0.05)
    )
    above = (np.cumsum(ceiling[40, ::-1]) - ceiling[40, ::-1] / 2) * VOLUMES[Z < 8].sum() / VOLUMES[40]
    heaviest = np.interp(random.exponential(size=10**5), above, LOG_M[::-1])
    ratios = 10 ** (random.choice(LOG_M, 10**5, p=posterior / posterior.sum()) - heaviest)
    assert galaxy["efficiency"] == pytest.approx(np.median(ratios), rel=0.02)

    lines = outcome.out.splitlines()
    assert len(lines) < 12
    assert lines[0].startswith("Beyond what the haloes allow")
    assert f"needs an efficiency of {galaxy['efficiency']:.3g}" in lines[2]
    assert f"mass errors of {galaxy['error_needed']:.2f} dex for the galaxy to be ordinary" in outcome.out
    assert f"or {n_sigma(ceiling, 0.4):.1f}σ for the haloes" in lines[-1]

    same = dg.tension(Table.read("one.csv"), imf="chabrier", sigma_ran=0.4, **SURVEY)
    assert str(same) + "\n" == outcome.out
    assert len(repr(same)) < 80
    assert dg.tension(11.8, 7.5125, err_lo=0.05, own_errors=False, **SURVEY).verdict == "rare"


def test_a_cut_off_does_not_hide_the_galaxy_that_refutes_it():
    sharp = dg.ModifiedSchechter(-4.0, 9.5, -1.8, 2.0, kind="true")
    [galaxy] = dg.tension(11.8, 7.5, err_lo=0.05, gsmf=sharp, **SURVEY).galaxies
    assert galaxy["verdict"] == "beyond_haloes"
    assert galaxy["log_mstar_true"] > 11.7


def test_an_observed_function_is_counted_as_it_stands_unless_errors_are_quoted(intrinsic):
    observed = dg.Scatter().apply(dg.load_gsmf())
    found = dg.tension(10.0, 7.0, err_lo=[np.nan, 0.25], gsmf=observed, **SURVEY).galaxies["expected"]
    seen = stats.norm.sf(10.0, LOG_M, np.hypot(0.15, [[0.4], [0.25]]))
    np.testing.assert_allclose(found, seen @ intrinsic[Z < 8].sum(axis=0), rtol=0.02)


def test_a_function_with_no_value_gives_no_verdict():
    lacking = dg.Schechter(lambda z: jax.numpy.where(z > 7, np.nan, -4.0), 10.0, -1.8, kind="true")
    result = dg.tension([10.0, 9.8], 7.5, err_lo=[0.1, np.nan], gsmf=lacking, **SURVEY)
    assert result.verdict == "undefined"


def test_the_searched_redshifts_are_never_guessed(cli):
    Path("one.csv").write_text("z,logmstar\n7.5,11.0\n")
    refused = cli("tension", "one.csv", "--area-arcmin2", 38, "--imf", "chabrier")
    assert refused.status == 2
    assert "--z-edges" in refused.err


def test_a_wrong_unit_of_area_stops_the_run_unless_forced(intrinsic):
    _, z, log_m, errors = draw_surveys(intrinsic * (LOG_M > 7.5), 1, np.random.default_rng(2), 0.15)
    rows = np.argsort(log_m)[-20:]
    survey = {"log_mstar": log_m[rows], "z": z[rows], "err_lo": errors[0, rows], **SURVEY}
    assert dg.tension(**survey).verdict == "not_rare"
    for area in (AREA / 3600, AREA * 3600):
        with pytest.raises(dg.InputError, match=r"check the area.*force=True"):
            dg.tension(**survey | {"area_arcmin2": area})
    assert dg.tension(**survey | {"area_arcmin2": AREA / 3600}, force=True).verdict == "beyond_haloes"
    assert dg.tension([11.8, 11.7, 11.6], 7.5, err_lo=0.05, **SURVEY).verdict == "beyond_haloes"


def test_sigma_shmr_may_depend_on_mass_and_redshift(intrinsic):
    shmr = dg.Gaussian(dg.Evolving(0.1, 0.0, 0.0, 0.02), mass_slope=-0.15)
    widths = np.hypot((0.1 + 0.02 * Z[:, None]) * 10 ** (-0.3 * np.tanh((LOG_M - 10) / 2)), 0.1)
    expected = [np.sum((intrinsic * stats.norm.sf(mass, LOG_M, widths))[Z < 8]) for mass in (10.0, 11.0)]
    found = dg.tension([10.0, 11.0], 7.0, err_lo=0.1, model=dg.Model(scatter=dg.Scatter(shmr)), **SURVEY)
    np.testing.assert_allclose(found.galaxies["expected"], expected, rtol=0.01)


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
    models = [dg.Model("rp25-intrinsic", dg.Scatter(shmr, ran)) for shmr, ran in ((0.1, 0.1), (0.3, 0.5))]

    class TwoDraws(FittedModel):
        model, converged = models[0], False

        def model_draws(self, count, seed):
            return jax.tree.map(lambda *leaves: np.stack(leaves), *models)

    with pytest.warns(UserWarning, match="did not converge"):
        result = dg.tension(10.5, 7.0, gsmf=TwoDraws(), draws=2, **SURVEY)
    each = [dg.tension(10.5, 7.0, model=model, **SURVEY) for model in models]
    for name in ("probability", "p_survey", "p_survey_ceiling"):
        assert result.galaxies[name][0] == pytest.approx(np.mean([one.galaxies[name] for one in each]))
    assert result.galaxies["n_sigma_ceiling"][0] == 0
    assert "did not converge" in result.answer[-1]
    assert result.galaxies.meta["converged"] is result.sample.meta["converged"] is False


def test_the_command_reads_a_posterior_and_writes_everything(cli):
    Path("c.csv").write_text(
        "name,z,logmstar,logmstar_err\n$a$,7.0,10.4,0.2\nb,,9,0.1\nc,8.4,9.9,0\nd,2,11,0.1\n"
    )
    posterior = Path(__file__).parents[1] / "inference" / "posterior_v1.nc"
    outputs = "-o", "g.ecsv", "--summary", "s.csv", "--plot", "p.svg", "--tables"
    outcome = cli("tension", "c.csv", *OPTIONS, "--model", posterior, "--draws", 3, *outputs)
    assert outcome.status == 0, outcome.err
    written = Table.read("g.ecsv")
    assert written["row"].tolist() == [1, 3]
    assert written["id"].tolist() == ["$a$", "c"]
    np.testing.assert_array_equal(written["err_lo"], [0.2, np.nan])
    assert "1 of 4 rows have no usable redshift or mass: 2" in outcome.err
    assert "1 of 4 rows are outside --z-edges: 4" in outcome.err
    assert Table.read("s.csv")["count"].tolist() == [1, 1]
    assert "<svg" in Path("p.svg").read_text()
    assert "n_sigma_ceiling" in outcome.out
    assert "would replace the input" in cli("tension", "c.csv", *OPTIONS, "-o", "c.csv").err


def test_the_jwst_candidates_need_an_imf_and_stay_under_the_ceiling(cli, shared_data):
    arguments = ("tension", shared_data / "catalogs" / "labbe2023.ecsv", *OPTIONS[:4])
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


def test_the_jwst_candidates_are_too_many_although_none_is_rare(shared_data, intrinsic):
    labbe = Table.read(shared_data / "catalogs" / "labbe2023.ecsv")
    result = dg.tension(labbe, imf="chabrier", own_errors=False, **SURVEY)
    fourth = np.sort(labbe["mass"][labbe["z"] > 8])[-4]
    expected = intrinsic[Z > 8].sum(axis=0) @ stats.norm.sf(fourth, LOG_M, TOTAL_SCATTER)
    assert result.sensitivity["p_count"][0] == pytest.approx(stats.poisson.sf(3, expected), rel=0.03)
    assert set(result.galaxies["verdict"]) == {"not_rare"}
    assert result.verdict == "rare"
    assert f"Too many for the mass function? Yes: 4 found at z = 8 to 9.5 where {expected:.2g}" in str(result)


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
        ({"sigma_ran": "gaussian", "kernel": "student-t"}, "leave out kernel"),
        ({"gsmf": "rp25-true", "sigma_shmr": 0.2}, "already holds"),
        ({"z_edges": None}, "z_edges="),
        ({"z": None}, "redshifts z"),
        ({"imf": "salpeter"}, "imf can't be used with arrays"),
        ({"draws": 5}, "need a fit or a posterior"),
        ({"area_arcmin2": 0.0}, "must be positive"),
        ({"gsmf": dg.HaloMassFunction()}, "stellar mass function"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(dg.InputError, match=message):
        dg.tension(**({"log_mstar": 10.0, "z": 7.0} | SURVEY | changes))
