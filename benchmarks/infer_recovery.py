"""The default model on mock surveys of a known σ_SHMR.

With lensing and pairs it must be recovered. With mass functions alone, of a shape that the model does not
have, the report must not rule it out. Usage: infer_recovery.py [recovery|wrong_shape]
"""

import sys

import numpy as np
from harness import finish, report

import diffgal as dg
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.simulation import expected_log_phi, observe, survey_layout
from diffgal.inference.terms.simulation import simulate_lensing, simulate_pairs

SHELLS = [(0.0, 0.2), (0.2, 0.5), (0.5, 1.0), (1.0, 1.5), (1.5, 2.0), (2.0, 3.0), (3.0, 4.0), (4.0, 6.0)]
LAYOUT = survey_layout(SHELLS, np.arange(8.9, 12.0, 0.2), bin_width=0.2, error=0.03)
# The bins in which a large survey would find galaxies.
LAYOUT = LAYOUT[expected_log_phi(LAYOUT, dg.load_gsmf("rp25-intrinsic"), dg.Scatter()) > -6.5]
# Seven bins at z = 0.1 alone leave an error of 0.03 to 0.04 dex, which is no test of 0.03.
LENSES = {
    "z": np.repeat([0.1, 0.35, 0.75], 9),
    "log_mstar": np.tile(np.linspace(9.75, 11.75, 9), 3),
    "error": 0.02,
}


def double_power_law(massive_slope):
    return dg.DoublePowerLaw(
        dg.Evolving(-2.4, p4=-0.4), 11.0, dg.Evolving(-1.3, p4=-0.1), massive_slope, kind="intrinsic"
    )


def run(gsmf, sigma_shmr, seed, with_terms):
    scatter, random = dg.Scatter(sigma_shmr), np.random.default_rng([seed, round(100 * sigma_shmr)])
    data = observe(LAYOUT, expected_log_phi(LAYOUT, gsmf, scatter), ErrorModel(), random)
    terms = []
    if with_terms:
        terms = [simulate_lensing(gsmf, scatter, random, **LENSES), simulate_pairs(scatter, random)]
    posterior = dg.infer(data, terms=terms, seed=seed, sensitivity=not with_terms)
    width = posterior.report.widths[0]
    quantiles, allowed = np.round(width.quantiles, 3), np.round(width.allowed, 3)
    print(f"  truth {sigma_shmr}: {quantiles}, allowed {allowed}, identified: {width.identified}", flush=True)
    print(f"    {posterior!r}")
    return width


def recovery():
    for truth in (0.10, 0.25):
        width = run(dg.load_gsmf("rp25-intrinsic"), truth, seed=0, with_terms=True)
        miss = abs(width.quantiles[2] - truth)
        report(f"miss of σ_SHMR = {truth}, with lensing and pairs, dex", miss, at_most=0.03)


def wrong_shape():
    for truth, slope, label in ((0.25, -9.0, "sharp"), (0.08, -3.5, "soft")):
        width = run(double_power_law(slope), truth, seed=1, with_terms=False)
        ruled_out = width.identified or not width.allowed[0] <= truth <= width.allowed[1]
        report(f"σ_SHMR = {truth} is ruled out, for a {label} power law", ruled_out, at_most=0)


for part in (recovery, wrong_shape):
    if sys.argv[1:] in ([], [part.__name__]):
        part()
finish()
