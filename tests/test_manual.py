"""The reference pages say what the code holds, and the notebooks are stored without outputs."""

import inspect
import json
import math
import re
from pathlib import Path

import pytest

import diffgal as dg

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_every_public_name_is_in_the_reference():
    names = {name for name in dir(dg) if name[0] != "_" and name != "Any"}
    names -= {name for name, value in vars(dg).items() if inspect.ismodule(value)}
    assert {"track", "infer"} <= names <= set(re.findall(r"`(\w+)[`(]", page("api.md")))


CALIBRATED = {
    "`rp25-intrinsic`": dg.load_gsmf(),
    "`.quiescent`": dg.load_gsmf().quiescent,
    **{f'fit="{name}"': fit for name, fit in dg.halos.HALO_FITS.items()},
    **{f'spread="{name}"': dg.HaloLink(spread=name).spread for name in ("trees", "concentration")},
    **{
        f"`{name}`": getattr(dg, name)
        for name in ("HaloHistory", "ConstantLink", "SlopeLink", "SimulationLink")
    },
}


@pytest.mark.parametrize("label", CALIBRATED)
def test_the_table_of_components_has_each_calibration(label):
    rows = [line.split("|")[1:-1] for line in page("components.md").splitlines() if line.startswith("|")]
    [(_, source, *ranges)] = [row for row in rows if label in row[0]]
    calibration = CALIBRATED[label].calibration
    assert calibration.citation in source.replace("RP25", "Rodríguez-Puebla et al. 2025")
    for cell, (low, high) in zip(ranges, (calibration.z_range, calibration.log_mass_range), strict=False):
        assert f"{low:g}–{high:g}" in cell if math.isfinite(high) else not cell.strip()


def test_notebooks_hold_no_outputs():
    cells = [
        cell for path in ROOT.glob("notebooks/*.ipynb") for cell in json.loads(path.read_bytes())["cells"]
    ]
    assert cells and not any(cell.get("outputs") for cell in cells)
