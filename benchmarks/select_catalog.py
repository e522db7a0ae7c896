"""`diffgal select` from CSV to Parquet, against pyarrow's reading and writing. Takes the rows, or 1e7."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from harness import finish, report, side_by_side

import diffgal as dg

ROWS = int(float(sys.argv[1])) if sys.argv[1:] else 10**7
EDGES = np.linspace(0.5, 3, 6)
DENSITY = 0.03


def write_survey(path, rows):
    """A light cone that follows the mass function. Returns its area in arcmin^2."""
    random, nodes = np.random.default_rng(0), np.linspace(EDGES[0], EDGES[-1], 200)
    inside = np.cumsum([0, *dg.slice_volumes(nodes[:-1], nodes, 1.0)])
    z = np.interp(random.uniform(0, inside[-1], rows), inside, nodes)
    log_mstar = np.asarray(dg.load_gsmf("rp25-observed").log_mass(np.log10(DENSITY * random.random(rows)), z))
    columns = {"id": np.arange(rows), "ra": random.uniform(0, 10, rows).round(7), "z": z.round(4)}
    columns |= {"log_mstar": log_mstar.round(3), "sfr": random.lognormal(size=rows).round(4)}
    pyarrow.csv.write_csv(pyarrow.table(columns), path)
    return rows / DENSITY / inside[-1]


def select(path, area):
    options = ["--log-mstar", "10.7", "--imf", "chabrier", "--area-arcmin2", str(area)]
    subprocess.run(
        [sys.executable, "-m", "diffgal", "select", path, *options, "-o", path.with_suffix(".parquet")],
        env=os.environ | {"XDG_CACHE_HOME": str(path.parent)},
        check=True,
        capture_output=True,
    )


with tempfile.TemporaryDirectory() as folder:
    large, small = Path(folder, "large.csv"), Path(folder, "small.csv")
    large_area, small_area = write_survey(large, ROWS), write_survey(small, 1000)
    floor, start_up, whole = side_by_side(
        lambda: pyarrow.parquet.write_table(pyarrow.csv.read_csv(large), Path(folder, "floor.parquet")),
        lambda: select(small, small_area),
        lambda: select(large, large_area),
        repeats=2,
    )
report(
    f"select on {ROWS:.0e} rows, less start-up, over pyarrow",
    (whole - start_up) / floor,
    at_most=3,
    detail=f"{whole:.1f} s, of which start-up {start_up:.1f} s, against {floor:.2f} s",
)
finish()
