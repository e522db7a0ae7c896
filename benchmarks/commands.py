"""Every command from start to exit, on small and large input, with an empty and a filled cache.

Words of their names, as arguments, pick some. It writes about 2 GB in the current folder.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AREA = "--area-arcmin2 1e6 --z-edges 1:3:5"
MODEL = "--imf chabrier --h 0.678 --omega-m 0.307"
SELECT = f"--log-mstar 10.7 {AREA} {MODEL} --force"
SQUARE = "--log-mstar 9:11.5:100 --z 0:10:100"
JOBS = {
    "tracks, 1 point": "tracks --log-mstar 10 --z 2",
    "tracks, 10³ printed": "tracks --log-mstar 9:11:10 --z 0:10:100",
    "tracks, 10⁷ to FITS": "tracks --log-mstar 9:11:100000 --z 0:10:100 -o out.fits",
    "tracks, 10⁷ to Zarr": "tracks --log-mstar 9:11:100000 --z 0:10:100 -o out.zarr",
    "tracks, 10⁷ over 1,000 cosmologies": f"tracks {SQUARE} --omega-m 0.25:0.35:1000 -o out.nc",
    "table, bundled": "table",
    "table, 20,000 bins": f"table bins.csv {MODEL} -o out.ecsv",
    "fit, bundled": "fit -o out.json",
    "fit, 20,000 bins": f"fit bins.csv {MODEL} -o out.json",
    "tracks, quantiles of 10⁷ over 1,000 draws": f"tracks {SQUARE} --gsmf fit.json --draws 1000 "
    "--quantiles 0.16,0.5,0.84 -o out.nc",
    "infer, bundled": "infer -o posterior.nc",
    "select, 1 galaxy": f"select 1.csv {SELECT} -o out.csv",
    "select, 10³": f"select 1000.csv {SELECT} -o out.csv",
    "select, 10⁷ in Parquet": f"select 10000000.parquet {SELECT} -o out.parquet",
    "select, 10⁷ in CSV": f"select 10000000.csv {SELECT} -o out.csv",
    "tension, 1 galaxy": f"tension 1.csv {AREA} {MODEL}",
    "tension, 10³": f"tension 1000.csv {AREA} {MODEL} --force",
}


def write_inputs():
    """In a process of its own, since a child's peak memory would start from its parent's."""
    import numpy as np
    import pyarrow as pa
    from fit_data import mock
    from pyarrow import csv, parquet

    import diffgal as dg

    random = np.random.default_rng(0)
    for count in (1, 1000, 10**7):
        galaxies = pa.table({"z": random.uniform(1, 3, count), "log_mstar": random.uniform(9, 11, count)})
        csv.write_csv(galaxies, f"{count}.csv")
    parquet.write_table(galaxies, f"{count}.parquet")
    bins, names = mock(20_000), "survey population z_min z_max log_mstar bin_width log_phi"
    names = [*names.split(), "log_phi_err_lo", "log_phi_err_hi"]
    csv.write_csv(pa.table({name: getattr(bins, name) for name in names}), "bins.csv")
    dg.fit().save("fit.json")


def python(arguments, folder, cache):
    """Seconds, and peak memory in GiB."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment | {"XDG_CACHE_HOME": cache},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        assert status == 0, output.read()[-2000:]
    return seconds, usage.ru_maxrss / 2**20


def main(chosen):
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        python([Path(__file__).resolve(), "--write-inputs"], folder, folder)
        floor = min(python(["-c", "import jax, equinox"], folder, folder)[0] for _ in range(3))
        print(f"Importing JAX and Equinox takes {floor:.2f} s.\n")
        print("| Command | Cold, s | Warm, s | Warm, in imports | Peak, GiB |\n|---|---|---|---|---|")
        for name, command in JOBS.items():
            if not chosen or any(word in name for word in chosen):
                cache = tempfile.mkdtemp(dir=folder)
                cold, warm = (python(["-m", "diffgal", *command.split()], folder, cache) for _ in range(2))
                figures = cold[0], warm[0], warm[0] / floor, max(cold[1], warm[1])
                print("|", " | ".join([name, *(f"{float(f'{x:.2g}'):g}" for x in figures)]), "|", flush=True)


if sys.argv[1:] == ["--write-inputs"]:
    write_inputs()
else:
    main(sys.argv[1:])
