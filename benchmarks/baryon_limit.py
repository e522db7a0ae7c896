"""`baryon_limit` against `track`, from one point to ten million."""

import numpy as np
from harness import finish, report, seconds, side_by_side

import diffgal as dg

random = np.random.default_rng(0)
CASES = {
    "1 point": (12.0, 3.0),
    "1e3 points": (random.uniform(11, 14, 1000), random.uniform(0, 8, 1000)),
    "1e7 points, a grid": (np.linspace(11, 14, 100_000)[:, None], np.linspace(0, 8, 100)),
    "1e7 points, a catalogue": (random.uniform(11, 14, 10_000_000), random.uniform(0, 8, 10_000_000)),
}

for name, (log_mhalo, z) in CASES.items():
    log_mstar = 9 + 0.8 * (log_mhalo - 11)
    calls = (
        lambda m=log_mhalo, z=z: dg.baryon_limit(m, z),
        lambda m=log_mstar, z=z: dg.track(m, z),
        lambda m=log_mhalo, z=z: dg.baryon_limit(m, z).fraction_above,
    )
    first = seconds(calls[0])
    limit, track, with_fraction = side_by_side(*calls, repeats=2 if np.size(log_mhalo) > 1000 else 50)
    detail = f"{1e3 * limit:.3g} ms, {1e3 * with_fraction:.3g} with fraction_above; first call {first:.2g} s"
    report(f"baryon_limit's time over track's, {name}", limit / track, at_most=1.5, detail=detail)
finish()
