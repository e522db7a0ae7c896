"""`diffgal fit`, `diffgal infer` and effective samples a second, against another copy of the package.

python benchmarks/infer_release.py FOLDER     # the folder that holds the other diffgal/
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import finish, report, seconds

import diffgal as dg

SAMPLING = """
import dataclasses, time, numpy, diffgal as dg
data, ess = dataclasses.replace(dg.read_gsmf(), **numpy.load("rows.npz")), 0
dg.infer(data, sensitivity=False, warmup=100, draws=50)
start = time.process_time()
for seed in range(1, 9):
    ess += dg.infer(data, seed=seed, sensitivity=False).report.min_bulk_ess
print(ess / (time.process_time() - start))
"""
COPIES = (Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve())


def python(copy, folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(copy), "JAX_COMPILATION_CACHE_DIR": folder}
    command = [sys.executable, "-W", "ignore", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True).stdout


def first_and_later_run(copy, command):
    with tempfile.TemporaryDirectory() as folder:
        return [seconds(lambda: len(python(copy, folder, "-m", "diffgal", command))) for _ in range(2)]


for command in ("fit", "infer"):
    times = np.min([[first_and_later_run(copy, command) for copy in COPIES] for _ in range(2)], axis=0)
    for label, (ours, theirs) in zip(("first", "later"), times.T, strict=True):
        detail = f"{ours:.1f} s against {theirs:.1f} s"
        report(f"diffgal {command}, {label} run, over theirs", ours / theirs, at_most=1.2, detail=detail)

with tempfile.TemporaryDirectory() as folder:
    np.savez(Path(folder) / "rows.npz", **dg.read_gsmf().columns)  # The same rows for both.
    ours, theirs = (float(python(copy, folder, "-c", SAMPLING)) for copy in COPIES)
report(
    "least ESS a second, over theirs", ours / theirs, at_least=1, detail=f"{ours:.0f} against {theirs:.0f}"
)
finish()
