"""Each term against a slow evaluation that shares no quadrature with it."""

import equinox as eqx
import jax
import numpy as np
import pytest
from colossus.cosmology import cosmology as colossus_cosmology
from colossus.halo import concentration, mass_defs
from colossus.lss import bias as colossus_bias
from scipy import stats

import diffgal as dg
from diffgal.halos.bias import halo_bias
from diffgal.halos.definitions import convert_mass
from diffgal.inference.terms import GalaxyBias, LensingMasses, MassPairs, MeasuredRandomError, Term
from diffgal.inference.terms.lensing import mix_colours
from diffgal.inference.terms.simulation import simulate_lensing, simulate_pairs

COSMO, GSMF, H = dg.Cosmology(), dg.load_gsmf(), 0.678
LOG_MHALO, REDSHIFTS = np.arange(8.5, 15.8, 0.01), np.array([0.1, 3.0])


@pytest.fixture(scope="module", autouse=True)
def colossus():
    parameters = {"flat": True, "H0": 67.8, "Om0": 0.307, "Ob0": 0.048, "sigma8": 0.823, "ns": 0.96}
    colossus_cosmology.setCosmology("test", **parameters, relspecies=False, persistence="")


def colossus_mass(log_m, z, definition):
    c = concentration.concentration(10**log_m * H, "vir", z, model="dutton14", range_warning=False)
    return np.log10(mass_defs.changeMassDefinition(10**log_m * H, c, z, "vir", definition)[0] / H)


def tinker_bias(log_m, z):
    return colossus_bias.haloBias(10**log_m * H, z, "vir", model="tinker10")


@pytest.fixture(scope="module")
def halos():
    """By redshift, in fine cells: the centre, the numbers of distinct haloes and subhaloes, and M*."""
    distinct, every = (
        np.asarray(dg.HaloMassFunction(subhalos=flag).log_n(LOG_MHALO, REDSHIFTS[:, None]))
        for flag in (False, True)
    )
    stellar = np.arange(2.0, 13.5, 0.002)
    phi = 10 ** np.asarray(GSMF.log_phi(stellar, REDSHIFTS[:, None]))
    ranks = np.log10(0.002 * (np.cumsum(phi[:, ::-1], axis=1)[:, ::-1] - phi / 2) + 1e-300)
    log_mstar = [np.interp(-(n[1:] + n[:-1]) / 2, -r, stellar) for n, r in zip(every, ranks, strict=True)]
    centrals = -np.diff(10**distinct)
    return LOG_MHALO[1:] - 0.005, centrals, -np.diff(10**every) - centrals, np.array(log_mstar)


@pytest.mark.parametrize("z", [0.0, 2.0])
def test_bias_and_mass_definitions_meet_colossus(z):
    log_m = np.arange(10.5, 15.0)
    np.testing.assert_allclose(halo_bias(log_m, z), tinker_bias(log_m, z), rtol=0.005)
    for definition in ("200m", "200c", "500c"):
        np.testing.assert_allclose(
            convert_mass(log_m, z, definition), colossus_mass(log_m, z, definition), atol=0.001
        )


def test_lensing_meets_a_plain_sum(halos):
    log_mhalo, centrals, _, log_mstar = halos

    def expected(observed, sigma_shmr):
        weights = centrals[0] * stats.norm.pdf(observed[:, None], log_mstar[0], np.hypot(sigma_shmr, 0.08))
        return np.log10(weights @ 10 ** colossus_mass(log_mhalo, 0.1, "200m") / weights.sum(axis=1))

    random, noise = np.random.default_rng(0), []
    for sigma in (0.02, 0.15, 0.3):
        mock = simulate_lensing(GSMF, dg.Scatter(sigma, 0.08), random, error=1e-4, mass_offset=0.05)
        np.testing.assert_allclose(mock.log_mhalo, expected(mock.log_mstar - 0.05, sigma), atol=0.003)
    truth = mock.log_mhalo
    for _ in range(200):
        options = {"error": 0.03, "calibration": 0.04, "mass_offset": 0.05}
        noise.append(simulate_lensing(GSMF, dg.Scatter(0.3, 0.08), random, **options).log_mhalo - truth)
    np.testing.assert_allclose(np.cov(np.transpose(noise)), 0.03**2 * np.eye(7) + 0.04**2, atol=6e-4)


def test_galaxy_bias_meets_a_sum_over_hosts_and_their_subhaloes(halos):
    log_mhalo, centrals, subhalos, log_mstar = halos
    ratio = 10 ** (log_mhalo[:, None] - log_mhalo)
    per_host = np.where(ratio <= 1, ratio**-0.91 * np.exp(-6 * ratio**3), 0)
    shell, thresholds = [0, 0, 1, 1], np.array([9.0, 11.0, 8.5, 10.5])

    def expected(sigma_shmr):
        for index, threshold in zip(shell, thresholds - 0.05, strict=True):
            own = tinker_bias(log_mhalo, REDSHIFTS[index])
            hosts = per_host @ (centrals[index] * own) / (per_host @ centrals[index])
            above = stats.norm.sf(threshold, log_mstar[index], np.hypot(sigma_shmr, 0.1))
            counts = centrals[index], 1.4 * subhalos[index]
            yield above @ (counts[0] * own + counts[1] * hosts) / (above @ sum(counts))

    measured, error = np.array([1.2, 1.3, 2.5, 4.0]), np.array([0.05, 0.1, 0.1, 0.4])
    covariance = np.diag((error / measured) ** 2 + 0.03**2) + 0.07**2 * np.equal.outer(shell, shell) + 0.06**2

    def log_likelihood(sigma):
        return stats.multivariate_normal.logpdf(np.log(measured), np.log(list(expected(sigma))), covariance)

    @jax.jit
    @jax.value_and_grad
    def found(sigma, term):
        nuisance = {"bias_mass_offset": 0.05, "bias_satellites": 1.4}
        return term.evaluate(dg.Model(GSMF, dg.Scatter(sigma, 0.1)), nuisance).sum()

    value, slope = found(0.2, GalaxyBias(REDSHIFTS[shell], thresholds, measured, error).for_model(dg.Model()))
    assert value == pytest.approx(log_likelihood(0.2), abs=0.05)
    assert slope == pytest.approx((log_likelihood(0.201) - log_likelihood(0.199)) / 0.002, rel=0.05)


def test_widths_that_depend_on_mass_and_redshift_meet_sums_over_true_masses(halos):
    log_mhalo, centrals, subhalos, log_mstar = halos
    shmr = dg.Gaussian(lambda z: 0.25 + 0.03 * z, mass_slope=-0.2)
    model = dg.Model(GSMF, dg.Scatter(shmr, dg.Gaussian(0.15, mass_slope=0.15)))
    true, observed = np.arange(3.0, 14.0, 0.01)[:, None], np.array([9.0, 10.5, 11.2])
    ratio = 10 ** (log_mhalo[:, None] - log_mhalo)
    per_host = np.where(ratio <= 1, ratio**-0.91 * np.exp(-6 * ratio**3), 0)
    masses, biases = [], []
    for index, z in enumerate(REDSHIFTS):
        width = (0.25 + 0.03 * z) * 10 ** (-0.4 * np.tanh((log_mstar[index] - 10) / 2))
        to_true = stats.norm.pdf(true, log_mstar[index], width)
        error = stats.norm(true, 0.15 * 10 ** (0.3 * np.tanh((true - 10) / 2)))
        at, above = error.pdf(observed).T @ to_true * centrals[index], error.sf(observed).T @ to_true
        masses += list(np.log10(at @ 10**log_mhalo / at.sum(axis=1)))
        own = centrals[index] * tinker_bias(log_mhalo, z)
        of_hosts = subhalos[index] * (per_host @ own) / (per_host @ centrals[index])
        biases += list(above @ (own + of_hosts) / (above @ (centrals[index] + subhalos[index])))

    rows = np.repeat(REDSHIFTS, 3), np.tile(observed, 2)
    terms = LensingMasses(*rows, 12.0, 0.1, definition="vir"), GalaxyBias(*rows, 2.0, 0.1)
    found = eqx.filter_jit(lambda terms, model: [term.predict(model) for term in terms])(terms, model)
    np.testing.assert_allclose(found[0], masses, atol=0.003)
    np.testing.assert_allclose(found[1], biases, rtol=0.006)


def test_terms_use_the_models_own_haloes():
    """With next to no scatter, a galaxy's halo is the one of its rank."""
    term = LensingMasses(0.1, 9.0, 11.0, 0.1, definition="vir")
    found = []
    for name in ("default", "rp25"):
        model = dg.load_model(name).replace(scatter=dg.Scatter(0.04, 0.0))
        found.append(float(eqx.filter_jit(LensingMasses.predict)(term.for_model(model), model)[0]))
        matched = model.halo_mass_function().log_mass(GSMF.log_n(9.0, 0.1), 0.1)
        assert found[-1] == pytest.approx(float(matched), abs=0.002)
    assert found[1] - found[0] == pytest.approx(0.16, abs=0.02)


def test_a_term_may_take_a_model_or_its_parts():
    class OfParts(Term):
        name: str = eqx.field(static=True, default="mine")

        def log_likelihood(self, gsmf, scatter, cosmo, nuisance):
            return scatter.sigma_shmr * cosmo.h

    class Empty(Term):
        name: str = eqx.field(static=True, default="mine")

    model = dg.Model(scatter=dg.Scatter(0.3))
    assert OfParts().for_model(model).evaluate(model, {}) == pytest.approx(0.3 * H)
    with pytest.raises(TypeError, match="must define evaluate"):
        Empty()


def test_colours_mix_by_mass_with_the_errors_of_a_monte_carlo():
    red, blue = np.array([[11.0, 13.0, 0.05]]), np.array([[11.04, 12.5, 0.2]])
    log_mstar, log_mhalo, own, shared = np.ravel(mix_colours(red, blue, np.array([0.75])))
    assert (log_mstar, log_mhalo) == pytest.approx((11.01, np.log10(0.75e13 + 0.25 * 10**12.5)))
    first, second, odds = np.random.default_rng(0).standard_normal((3, 20000))
    assert own == pytest.approx(
        np.std(np.log10(0.75 * (1 + 0.05 * first) + 0.25 * 0.316 * (1 + 0.2 * second))), rel=0.03
    )
    fraction = 1 / (1 + np.exp(-0.5 * odds) / 3)
    assert shared == pytest.approx(np.std(np.log10(fraction + (1 - fraction) * 0.316)), rel=0.08)


@jax.jit
def rows(term, scatter):
    return term.log_likelihood(GSMF, scatter, COSMO, {})


def test_measured_errors_are_values_or_limits():
    term = MeasuredRandomError([0, 1, 1], [0.1, 0.05, 0.2], 0.02, [False, True, True])
    at_one = 0.07 + 0.005 + 0.05 * np.log10(2) + 0.08
    expected = [stats.norm.logpdf(0.1, 0.07, 0.02), *stats.norm.logsf([0.05, 0.2], at_one, 0.02)]
    np.testing.assert_allclose(rows(term, dg.Scatter()), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", [dg.Gaussian, dg.StudentT])
def test_pairs_give_calibrated_widths_despite_an_offset(kernel):
    random, widths, scores = np.random.default_rng(2), np.linspace(0.14, 0.28, 29), []
    for _ in range(100):
        errors = 0.2 * (random.standard_normal(4000) if kernel is dg.Gaussian else random.standard_t(4, 4000))
        if kernel is dg.StudentT:
            errors = errors[random.random(4000) < np.exp(-(errors**2) / 2)]
        first, second = errors[:1600].reshape(2, -1)
        term = MassPairs.from_galaxies(
            random.uniform(0, 3, 800), 10 + first, 10.3 + second, correlation=0, bins=2
        )
        posterior = np.exp([np.sum(np.asarray(rows(term, dg.Scatter(0.15, kernel(w))))) for w in widths])
        scores.append(np.interp(0.2, widths, (np.cumsum(posterior) - posterior / 2) / posterior.sum()))
    assert stats.kstest(scores, "uniform").pvalue > 0.05


def test_pairs_that_share_errors_are_a_lower_limit():
    def log_likelihoods(known):
        truth, random = dg.Scatter(sigma_ran=0.2), np.random.default_rng(3)
        term = simulate_pairs(truth, random, correlation=0.75, known=known)
        return [
            float(np.sum(rows(term, dg.Scatter(sigma_ran=width)))) for width in (0.05, 0.18, 0.2, 0.22, 0.6)
        ]

    too_small, *allowed = log_likelihoods(known=False)
    assert too_small < -100
    np.testing.assert_allclose(allowed, 0, atol=0.01)
    assert np.argmax(log_likelihoods(known=True)) == 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LensingMasses(0.1, 11, 1e13, 0.1, definition="200m"), "row 1: log_mhalo = 1e"),
        (lambda: LensingMasses(0.1, 11, 13, 0.1, definition="200"), "200m or 500c"),
        (lambda: GalaxyBias([1, 2], [9, 10, 11], 2, 0.1), "one length"),
        (lambda: MeasuredRandomError(1, 0.1, 0), "sigma_err = 0"),
        (lambda: MassPairs.from_galaxies([1, 2], 10, [10, np.nan]), "at least 20"),
        (lambda: MassPairs(0, 1, 100, 0.1, correlation=1), "correlation"),
    ],
)
def test_bad_data_are_refused(build, message):
    with pytest.raises(dg.InputError, match=message):
        build()
