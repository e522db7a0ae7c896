"""Sampling. Nearly every test uses one small model, so that it is compiled once."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import initialize_model, log_density
from scipy import stats

import diffgal as dg
from diffgal.inference.sampling.checkpoints import Checkpoint
from diffgal.inference.simulation import survey_layout
from diffgal.io.measurements.tables import as_table
from diffgal.io.term_tables import read_terms

MASSES, BIN_WIDTH, ERROR = np.arange(10.2, 11.7, 0.2), 0.2, 0.05
QUOTED_ONLY = dg.ErrorModel(0, 0, 0, 0, 0, np.inf)
PRIORS = {
    "sigma_shmr": "uniform(0.05, 0.35)",
    "sigma_ran_0": "lognormal(0.1, 0.4)",
    "log_mc": "normal(10.7, 0.1)",
    "log_phi_star": -2.5,
    "alpha": -1.0,
    "cutoff_blur": 0.0,
    "sigma_ran_slope": 0.08,
    "sigma_ran_cap": 0.6,
}
FREE = ("sigma_shmr", "sigma_ran_0", "log_mc")
DISTRIBUTIONS = (stats.uniform(0.05, 0.3), stats.lognorm(0.4, scale=0.1), stats.norm(10.7, 0.1))
RAN_ERROR = 0.008
# What diffgal 0.1.0 had saved of `problem`, under these settings, after 50 draws.
CHECKPOINT = Path(__file__).with_name("checkpoint_v1.npz")
STOPPED = {"chains": 2, "warmup": 100, "draws": 200, "sensitivity": False}


def binned(sigma, log_mc):
    """A Schechter function with α = -1, convolved and averaged by plain sums; shape (..., bins)."""
    sigma, log_mc = (np.asarray(value)[..., None, None] for value in (sigma, log_mc))
    true = np.arange(7.5, 12.6, 0.02)
    phi = np.log(10) * 10**-2.5 * np.exp(-(10 ** (true - log_mc)))
    low, high = (stats.norm.cdf(MASSES[:, None] + side * BIN_WIDTH / 2, true, sigma) for side in (-1, 1))
    return np.log10(np.sum(phi * (high - low), axis=-1) * 0.02 / BIN_WIDTH)


def simulate(sigma_shmr, sigma_ran, log_mc, random, table):
    """A survey at z = 0, and a measurement of σ_ran, which is written to `table` too."""
    layout = survey_layout([(0, 0)], MASSES, bin_width=BIN_WIDTH, error=ERROR)
    log_phi = random.normal(binned(np.hypot(sigma_shmr, sigma_ran), log_mc), ERROR)
    table.write_text(
        f"lower_limit,z,sigma,sigma_err\nfalse,0,{random.normal(sigma_ran, RAN_ERROR):.5f},{RAN_ERROR}\n"
    )
    return replace(layout, log_phi=log_phi), read_terms(sigma_ran=table)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("infer")


@pytest.fixture(scope="module")
def problem(folder):
    data, terms = simulate(0.2, 0.1, 10.7, np.random.default_rng(0), folder / "ran.csv")
    return {"data": data, "terms": terms, "form": "schechter", "priors": PRIORS, "errors": QUOTED_ONLY}


@pytest.fixture(scope="module")
def posterior(problem):
    return dg.infer(**problem)


@pytest.fixture(scope="module")
def arguments(problem, folder):
    """A command line for the same model, under the default errors."""
    as_table(replace(problem["data"], cosmology={"h": 0.678, "omega_m": 0.307})).write(folder / "mock.ecsv")
    (folder / "priors.toml").write_text("\n".join(f"{name} = {prior!r}" for name, prior in PRIORS.items()))
    files = (
        folder / "mock.ecsv",
        "--priors",
        folder / "priors.toml",
        "--sigma-ran-table",
        folder / "ran.csv",
    )
    return ["infer", *map(str, files), "--form", "schechter", "--seed", "3"]


@pytest.fixture(scope="module")
def unbroken(arguments, folder):
    from diffgal.cli.app import run

    assert run([*arguments, "-o", str(folder / "unbroken.nc")]) == 0
    return dg.load_posterior(folder / "unbroken.nc")


def assert_same_draws(one, other):
    for name in FREE:
        np.testing.assert_array_equal(one.samples[name], other.samples[name])


def log_likelihood(problem, sigma_shmr, sigma_ran, log_phi):
    residuals = (log_phi - problem["data"].log_phi) / ERROR
    return -np.sum(residuals**2, axis=-1) / 2 + stats.norm.logpdf(
        problem["terms"][0].sigma[0], sigma_ran, RAN_ERROR
    )


def test_the_draws_meet_the_posterior_on_a_grid(problem, posterior):
    axes = np.arange(0.0525, 0.35, 0.005), np.linspace(0.05, 0.15, 41), np.linspace(10.55, 10.85, 61)
    shmr, ran, log_mc = grid = np.meshgrid(*axes, indexing="ij")
    totals = np.linspace(0.07, 0.39, 65)
    table = np.array([binned(total, axes[2]) for total in totals])
    where = np.interp(np.hypot(shmr, ran)[..., 0], totals, np.arange(len(totals)))
    low, share = where.astype(int), (where % 1)[..., None, None]
    log_weight = log_likelihood(problem, shmr, ran, table[low] * (1 - share) + table[low + 1] * share)
    weight = np.exp(log_weight + sum(d.logpdf(x) for d, x in zip(DISTRIBUTIONS, grid, strict=True)))
    assert posterior.converged and posterior.names == list(FREE)
    for name, values in zip(FREE, (shmr, ran, log_mc), strict=True):
        mean = np.average(values, weights=weight)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weight))
        assert posterior.samples[name].mean() == pytest.approx(mean, abs=0.12 * sd)
        assert posterior.samples[name].std() == pytest.approx(sd, rel=0.08)


def test_a_narrow_interval_from_mass_functions_alone_is_not_called_measured(posterior):
    shmr, ran = posterior.report.widths
    assert shmr.narrowing < 0.5 and not shmr.identified and ran.identified
    assert shmr.allowed[0] < 0.2 < shmr.allowed[1]
    # The posterior is nearly normal, so its profile has nearly the same 95% range.
    np.testing.assert_allclose(shmr.allowed, np.array(shmr.wide_quantiles)[[0, -1]], atol=0.01)
    text = " ".join(str(posterior).split())
    assert "sigma_shmr *" in text and "Not identified, so do not quote as measured: sigma_shmr." in text


def test_each_rows_log_likelihood_is_kept(problem, posterior):
    shmr, ran, log_mc = (posterior.samples[name][1, 7] for name in FREE)
    residuals = (binned(np.hypot(shmr, ran), log_mc) - problem["data"].log_phi) / ERROR
    np.testing.assert_allclose(
        posterior.log_likelihood["gsmf"][1, 7], stats.norm.logpdf(residuals), atol=0.02
    )


def test_intervals_cover_the_truth(problem, tmp_path):
    random, ranks = np.random.default_rng(1), []
    for seed in range(25):
        truth = [distribution.rvs(random_state=random) for distribution in DISTRIBUTIONS]
        data, terms = simulate(*truth, random, tmp_path / "ran.csv")
        with pytest.warns(UserWarning, match="not converged"):
            found = dg.infer(
                **problem | {"data": data, "terms": terms},
                **{"chains": 1, "warmup": 150, "draws": 100, "sensitivity": False, "seed": seed},
            )
        ranks.append([np.mean(found.samples[name] < x) for name, x in zip(FREE[:2], truth, strict=False)])
    for claim in (0.68, 0.95):
        low, high = stats.binom.interval(0.99, len(ranks), claim)
        covered = np.sum(np.abs(np.array(ranks) - 0.5) <= claim / 2, axis=0)
        assert np.all((low <= covered) & (covered <= high))


def test_the_numpyro_model_is_the_same_density_and_can_be_conditioned_and_extended(problem):
    model = dg.build_model(**problem)[0]

    def extended():
        values = dg.numpyro_model(model)
        _, scatter, _ = model.parametrisation.components(values)
        numpyro.sample("mine", numpyro.distributions.Normal(scatter.total(0.0), 0.05), obs=0.2)

    conditioned = numpyro.handlers.condition(extended, {"log_mc": 10.68})
    found = jax.jit(lambda values: log_density(conditioned, (), {}, values)[0])
    point, total = (0.22, 0.09, 10.68), np.hypot(0.22, 0.09)
    expected = (
        log_likelihood(problem, 0.22, 0.09, binned(total, 10.68))
        + sum(distribution.logpdf(x) for distribution, x in zip(DISTRIBUTIONS, point, strict=True))
        + stats.norm.logpdf(0.2, total, 0.05)
    )
    assert found({"sigma_shmr": 0.22, "sigma_ran_0": 0.09}) == pytest.approx(expected, abs=0.03)


def test_the_numpyro_model_starts_near_its_priors(problem):
    model = dg.build_model(**problem)[0]

    @jax.jit
    def starts(key):
        """NumPyro's default start, and the two ends of the box from which it is drawn."""
        info = initialize_model(key, dg.numpyro_model, model_args=(model,))
        return [
            info.postprocess_fn(z)
            for z in (info.param_info.z, *(dict.fromkeys(FREE, x) for x in (-2.0, 2.0)))
        ]

    start, *corners = starts(jax.random.key(0))
    for name, prior in zip(FREE, DISTRIBUTIONS, strict=True):
        low, high = (corner[name] for corner in corners)
        assert prior.ppf(0.1) < low < start[name] < high < prior.ppf(0.9)


def test_an_unconverged_run_is_kept_marked_and_fails(arguments, cli, tmp_path):
    outcome = cli(*arguments, "--draws", 50, "--quiet", "-o", "short.nc", "--plot-corner", "corner.svg")
    assert outcome.status == 1 and "NOT CONVERGED" in outcome.out and "warm-up" not in outcome.err
    assert outcome.err.splitlines()[-1].startswith("error: the run has not converged")
    kept = dg.load_posterior("short.nc")
    assert not kept.converged and kept.samples["log_mc"].shape == (4, 50)
    assert "NOT CONVERGED" in (tmp_path / "corner.svg").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {"short.nc", "corner.svg"}


def test_an_unconverged_run_replaces_nothing_and_loses_no_draws(arguments, unbroken, cli, tmp_path):
    good = unbroken.save(tmp_path / "run.nc").read_bytes()
    (tmp_path / "corner.svg").write_text("earlier")
    outcome = cli(*arguments, "--draws", 50, "--quiet", "-o", "run.nc", "--plot-corner", "corner.svg")
    assert outcome.status == 1 and "wrote run.unconverged.nc" in outcome.err
    assert (tmp_path / "run.nc").read_bytes() == good and (tmp_path / "corner.svg").read_text() == "earlier"
    short = dg.load_posterior("run.unconverged.nc")
    assert short.samples["log_mc"].shape == (4, 50) and (tmp_path / "corner.unconverged.svg").exists()
    with pytest.warns(UserWarning, match="run.nc is kept"):
        assert short.save("run.nc").name == "run.unconverged-2.nc"
    assert (tmp_path / "run.nc").read_bytes() == good


@pytest.mark.parametrize("name", ["mock.ecsv", "priors.toml", "ran.csv"])
def test_no_output_replaces_an_input(arguments, folder, cli, tmp_path, name):
    before = (folder / name).read_bytes()
    (tmp_path / "run.nc").symlink_to(folder / name)
    outcome = cli(*arguments, "-o", "run.nc")
    assert outcome.status == 2 and "would replace the input" in outcome.err
    assert (folder / name).read_bytes() == before


def start(arguments, **environment):
    command = [sys.executable, "-m", "diffgal", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | environment, **streams)


def test_a_killed_run_resumes_to_the_same_draws(arguments, unbroken, cli, tmp_path):
    arguments = [*arguments, "-o", str(tmp_path / "run.nc")]
    with start(arguments) as process:
        last = next(line for line in process.stderr if line.startswith("sampling"))
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "run.nc").exists()

    for change in (["--seed", 4], ["--floor", 0.1], ["--prior", "log_mc=normal(10.6, 0.1)"]):
        other = cli(*arguments, *change)
        assert other.status == 2 and "checkpoint of a run with other" in other.err
    resumed = cli(*arguments)
    assert resumed.status == 0 and last.startswith("sampling: 7/") and "warm-up" not in resumed.err
    assert_same_draws(dg.load_posterior("run.nc"), unbroken)
    assert not (tmp_path / "run.nc.checkpoint.npz").exists()


def test_chains_sharded_over_two_devices_give_the_draws_of_one(arguments, unbroken, tmp_path):
    with start(
        [*arguments, "--vectorised", "-o", str(tmp_path / "run.nc")], JAX_NUM_CPU_DEVICES="2"
    ) as process:
        assert "Converged." in process.communicate()[0]
    # A vectorised program rounds differently, which a model this tame does not amplify.
    sharded = dg.load_posterior(tmp_path / "run.nc")
    np.testing.assert_allclose(sharded.samples["log_mc"], unbroken.samples["log_mc"], atol=1e-6)


def test_two_processes_give_the_draws_of_one(arguments, unbroken, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    arguments = [*arguments, "--distributed", "-o", str(tmp_path / "run.nc")]
    processes = [start(arguments, JAX_PROCESS_ID=index, **cluster) for index in "01"]
    try:
        outputs = [process.communicate(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert "Converged." in outputs[0][0] and "Converged." not in outputs[1][0]
    assert_same_draws(dg.load_posterior(tmp_path / "run.nc"), unbroken)


@pytest.mark.filterwarnings("ignore:diffgal infer")
def test_a_checkpoint_of_version_1_opens_whole_and_resumes(problem, posterior, tmp_path):
    with np.load(CHECKPOINT) as archive:
        saved = dict(archive)
    del saved["fingerprint"]
    copy = shutil.copy(CHECKPOINT, tmp_path)
    np.testing.assert_equal(Checkpoint(copy).state, saved)
    edited = replace(problem["data"], log_phi=problem["data"].log_phi + 0.002)
    for other in ({"data": edited}, {"priors": PRIORS | {"alpha": -1.01}}, {"chains": 3}):
        with pytest.raises(dg.InputError, match="checkpoint of a run with other"):
            dg.infer(**problem | STOPPED | other, checkpoint=copy)

    resumed = dg.infer(**problem, **STOPPED, checkpoint=copy)
    assert_same_draws(dg.infer(**problem, **STOPPED, checkpoint=copy), resumed)
    np.testing.assert_array_equal(resumed.sample_stats["energy"][:, :50], saved["energy"])
    for index, (name, prior) in enumerate(zip(FREE, DISTRIBUTIONS, strict=True)):
        kept, new = np.split(resumed.samples[name], [50], axis=1)
        # SciPy's σ_ran is not cut at the model's bound, 4.9σ out.
        np.testing.assert_allclose(kept, prior.ppf(stats.norm.cdf(saved["positions"][..., index])), 1e-5)
        assert new.shape == (2, 150)
        assert new.mean() == pytest.approx(posterior.samples[name].mean(), abs=0.3 * new.std())
        assert new.std() == pytest.approx(posterior.samples[name].std(), rel=0.2)


def test_a_checkpoint_of_version_2_opens_whole():
    opened = Checkpoint(CHECKPOINT.with_name("checkpoint_v2.npz"))
    assert opened.version == 2 and opened.state["positions"].shape == (2, 50, 3)
    assert opened.state.keys() == Checkpoint(CHECKPOINT).state.keys()


@pytest.mark.parametrize("offset", [8, 10, 16], ids=["flags", "compression", "checksum"])
def test_a_damaged_checkpoint_is_refused_in_words(tmp_path, offset):
    spoilt = bytearray(CHECKPOINT.read_bytes())
    spoilt[spoilt.rindex(b"PK\x01\x02") + offset] ^= 1  # In the last entry of the archive's directory.
    (tmp_path / "run.npz").write_bytes(spoilt)
    with pytest.raises(dg.InputError, match="is damaged"):
        Checkpoint(tmp_path / "run.npz")


def test_a_file_that_is_no_checkpoint_is_left_alone(problem, tmp_path):
    (tmp_path / "mine.npz").write_text("notes")
    with pytest.raises(dg.InputError, match="not a checkpoint"):
        dg.infer(**problem, checkpoint=tmp_path / "mine.npz")
    assert (tmp_path / "mine.npz").read_text() == "notes"


def test_a_run_too_large_to_keep_is_refused_at_once():
    data = survey_layout([(0, 0)], np.linspace(9, 11, 3000))
    with pytest.raises(dg.InputError, match="over the limit of 5e"):
        dg.infer(data, form="schechter", chains=100, draws=2000)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "draws.json"], ".nc"),
        (["--plot-scatter", "widths.doc"], ".png"),
        (["--chains", "0"], "--chains 0"),
        (["--chains", "1000", "--draws", "1000"], "over the limit"),
        (["--target-accept", "1"], "--target-accept"),
        (["--prior", "sigma_shmr=uniform(0.3, 0.1)"], "is empty"),
        (["--prior", "sigma_shmr=uniform(-2, -1)"], "outside its bounds"),
        (["--lensing", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_options_get_one_line(arguments, cli, options, words):
    outcome = cli(*arguments, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.splitlines()[-1].startswith("error:") and words in outcome.err.splitlines()[-1]
