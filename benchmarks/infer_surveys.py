"""`diffgal infer` with its default settings on real data, which must converge.

Usage: infer_surveys.py FOLDER [CASE...]. The posteriors are kept in the folder.
"""

import sys
import time
from pathlib import Path

from fit_data import SHARED
from harness import finish, report

import diffgal as dg
from diffgal.cli.app import run

SURVEYS = sorted((SHARED / "gsmf").glob("*.ecsv"))
LENSING_AND_PAIRS = [
    *("--lensing", SHARED / "scatter" / "mandelbaum2016.tsv"),
    *("--mass-pairs", SHARED / "catalogs" / "zfourge_cosmos.ecsv"),
]
CASES = {
    "bundled": [],
    "surveys": SURVEYS,
    "lensing": [*SURVEYS, *LENSING_AND_PAIRS],
    "bias": [*SURVEYS, *LENSING_AND_PAIRS, "--bias", SHARED / "scatter" / "paquereau2025_bias.ecsv"],
}

if len(sys.argv) < 2:
    sys.exit(__doc__)
for case in sys.argv[2:] or CASES:
    if case != "bundled" and not SURVEYS:
        print(f"skipped {case}: it needs the third-party data in ../shared/data")
        continue
    output, start = Path(sys.argv[1]) / f"{case}.nc", (time.perf_counter(), time.process_time())
    run(["infer", *map(str, CASES[case]), "--quiet", "-o", str(output)])
    found, used = dg.load_posterior(output).report, time.process_time() - start[1]
    report(f"{case}: seconds", time.perf_counter() - start[0], detail=f"{used:.0f} s of processor time")
    report("  largest R-hat, less 1", found.max_r_hat - 1, at_most=0.01)
    report("  least bulk ESS", found.min_bulk_ess, at_least=400)
    report("  divergences", found.divergences, at_most=0, detail=f"after {found.restarts} restarts")
finish()
