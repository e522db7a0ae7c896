"""The fit of 15 real surveys: one optimum, predictions of a survey left out, and tracks that grow."""

import numpy as np
from fit_data import uniform_tables
from harness import finish, report

import diffgal as dg
from diffgal.inference.simulation import expected_log_phi

data = uniform_tables()
if data is None:
    finish()

fit = dg.fit(data, starts=40)
report("share of 40 starts that reach the best optimum", fit.verdict.agreeing / 40, at_least=1)
report("condition number of the Hessian", np.linalg.cond(fit.position_covariance))
report("chi-square a bin", fit.chi_square / len(fit.data))

z = np.linspace(0, 8, 321)
for name, gsmf in (("15 surveys", fit.gsmf), ("bundled data", dg.fit().gsmf)):
    tracks = dg.track(np.linspace(9, 11.5, 26)[:, None], z, gsmf=gsmf).log_mstar
    detail = f"10^11.5 Msun grew {11.5 - tracks[-1, 40]:.3f} dex after z = 1"
    slowest = np.min(-np.diff(tracks, axis=1) / np.diff(z))
    report(f"slowest growth of any track, dex per unit z, {name}", slowest, at_least=0, detail=detail)

# Every detection of the survey is predicted, with no offset for it.
found = data[~data.upper_limit]
left_out = np.empty(len(found))
for survey in data.surveys:
    rows, others = found.survey == survey, dg.fit(data[data.survey != survey])
    left_out[rows] = expected_log_phi(found, others.gsmf, others.scatter)[rows]
predictions = {
    "left out": left_out,
    "published": expected_log_phi(found, dg.load_gsmf("rp25-intrinsic"), dg.Scatter()),
    "published observed": expected_log_phi(found, dg.load_gsmf("rp25-observed"), dg.Scatter()),
}
misses = {name: np.abs(predicted - found.log_phi) for name, predicted in predictions.items()}
print(f"{'median miss, dex':<22}", *(f"{name:>18}" for name in misses))
groups = {survey: found.survey == survey for survey in data.surveys}
for label, rows in (groups | {"totals only": found.population == "all", "all bins": slice(None)}).items():
    print(f"{label:<22}", *(f"{np.median(miss[rows]):18.3f}" for miss in misses.values()))
published = min(np.median(misses["published"]), np.median(misses["published observed"]))
report("median miss on a survey left out, dex", np.median(misses["left out"]), at_most=round(published, 4))
finish()
