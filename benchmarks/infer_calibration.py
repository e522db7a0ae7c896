"""Do the intervals of both widths hold the truth as often as they claim?

Each survey's truth is a draw of the prior of a reduced model, one evolving modified Schechter function. The
mock data come from the exact convolution. Usage: infer_calibration.py [SURVEYS]
"""

import sys
import warnings

import numpy as np
from harness import finish, report
from scipy import stats

import diffgal as dg
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.simulation import expected_log_phi, observe, survey_layout
from diffgal.inference.terms.simulation import simulate_lensing, simulate_pairs

SURVEYS = int(sys.argv[1]) if len(sys.argv) > 1 else 100
LAYOUT = survey_layout(
    [(z, z) for z in (0.1, 1.0, 3.0)], np.arange(9.5, 11.8, 0.2), bin_width=0.2, error=0.03
)
MODEL = {
    "form": dg.ModifiedSchechter(dg.Evolving(-2.7, p4=-0.3), 10.7, -1.3, 1.0),
    "priors": {
        "log_phi_star_p1": "normal(-2.7, 0.1)",
        "log_phi_star_p4": "normal(-0.3, 0.05)",
        "log_mc": "normal(10.7, 0.1)",
        "alpha": "normal(-1.3, 0.1)",
        "beta": "lognormal(1, 0.2)",
        "sigma_ran_cap": 0.4,
    },
}
WIDTHS = {"sigma_shmr": lambda scatter: scatter.shmr(0.0), "sigma_ran(z=1)": lambda scatter: scatter.ran(1.0)}


def one_survey(parametrisation, seed, with_terms):
    """Whether each width's 68% and 95% intervals hold the truth, its share of the prior, and convergence."""
    random = np.random.default_rng([seed, with_terms])
    space = parametrisation.space
    values = dict(zip(space.names, space.at(random.standard_normal(len(space.names))), strict=True))
    gsmf, scatter, _ = parametrisation.at(values)
    data = observe(LAYOUT, expected_log_phi(LAYOUT, gsmf, scatter), ErrorModel(), random)
    terms = []
    if with_terms:
        lensing = simulate_lensing(gsmf, scatter, random, mass_offset=random.normal(0, 0.07))
        terms = [lensing, simulate_pairs(scatter, random, count=800, z_range=(0.0, 3.0))]
    settings = {"chains": 2, "warmup": 200, "draws": 300, "sensitivity": False, "seed": seed}
    found = dg.infer(data, terms=terms, **MODEL, **settings).report
    rows = []
    for width in found.widths:
        if width.name in WIDTHS:
            below = WIDTHS[width.name](scatter) > np.array(width.quantiles)
            rows.append((below[1] & ~below[3], below[0] & ~below[4], width.narrowing, found.divergences > 0))
    return rows


# Runs this short seldom meet the full test of convergence. None is left out for that.
warnings.filterwarnings("ignore", message="diffgal infer: ")
parametrisation = build_model(LAYOUT, **MODEL)[0].parametrisation
for with_terms, label in ((False, "mass functions alone"), (True, "with lensing and pairs")):
    outcomes = np.array([one_survey(parametrisation, seed, with_terms) for seed in range(SURVEYS)], float)
    print(f"{SURVEYS} surveys, {label}; {outcomes[:, 0, 3].sum():.0f} had a divergence")
    for name, (*rates, share, _) in zip(WIDTHS, outcomes.mean(axis=0), strict=True):
        for claim, rate in zip((0.68, 0.95), rates, strict=True):
            # 99% for each, since there are eight such checks.
            low, high = np.array(stats.binom.interval(0.99, SURVEYS, claim)) / SURVEYS
            detail = f"{low:g} to {high:g} allowed; the data left {share:.2f} of the prior"
            report(
                f"  {claim:.0%} interval of {name} covers", rate, at_least=low, at_most=high, detail=detail
            )
finish()
