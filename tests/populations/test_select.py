import functools

import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.io import catalogs
from diffgal.io.row_filter import parse_conditions, rows_where
from diffgal.populations.slice_summary import SliceSummary

TARGET = ("--log-mstar", 10.7)
VOLUME = 2e5


@pytest.fixture
def catalog(cli):
    """A complete sample at z = 1, after four bad rows."""
    rank = np.log10((np.arange(2996) + 0.5) / VOLUME)
    log_m = np.asarray(dg.load_gsmf("rp25-observed").log_mass(rank, np.ones(2996)))
    table = Table({"name": ["=1+1", "007", "a,b", "é", *["x"] * 2996]}, meta={"imf": "Chabrier"})
    table["z"] = [np.nan, -99, 1, 1, *np.ones(2996)]
    table["logmstar"] = MaskedColumn([10, 10, 10, -99, *log_m], mask=np.arange(3000) == 2)
    table["twice"] = 2 * table["logmstar"]
    table.write("in.ecsv")
    return table


def test_keeps_every_row_and_summarises_each_slice(cli, catalog):
    slices = (
        "--z-edges",
        "0.9,1.1,2",
        "--volume",
        f"{VOLUME},1",
        "--completeness",
        10,
        "--properties",
        "twice",
    )
    outcome = cli("select", "in.ecsv", *TARGET, *slices, "-o", "out.ecsv", "--summary", "slices.ecsv")
    assert outcome.status == 0, outcome.err
    rows, summary = Table.read("out.ecsv"), Table.read("slices.ecsv")
    for name in catalog.colnames:
        np.testing.assert_array_equal(rows[name], catalog[name])
    assert rows["flag"][:5].tolist() == ["no redshift", "no redshift", "no mass", "no mass", "ok"]
    assert rows["valid"].sum() == 2996 and rows.meta["diffgal_select"]["kind"] == "observed"
    assert np.nansum(rows["probability"]) == pytest.approx(1, abs=0.02)
    assert rows["probability"][rows["in_window"]].sum() == pytest.approx(0.683, abs=0.005)

    filled, empty = summary
    good = rows[4:]
    mean = np.average(good["logmstar"], weights=good["probability"])
    assert filled["twice_mean"] == pytest.approx(2 * mean)
    above = good["probability"][good["logmstar"] > 10].sum()
    assert filled["share_below_limit"] == pytest.approx(1 - above, abs=0.01)
    assert empty["galaxies"] == 0 and np.isnan(float(np.ma.filled(empty["twice_p50"], np.nan)))


@pytest.mark.parametrize("suffix", ["csv", "fits", "h5", "parquet"])
def test_chunks_give_the_same_rows_in_every_format(cli, catalog, monkeypatch, suffix):
    whole = cli("select", "in.ecsv", *TARGET, "--volume", VOLUME, "-o", "whole.ecsv")
    monkeypatch.setattr(catalogs, "iter_catalog", functools.partial(catalogs.iter_catalog, rows=1000))
    assert cli("select", "in.ecsv", *TARGET, "--volume", VOLUME, "-o", f"out.{suffix}").out == whole.out
    rows = dg.read_catalog(f"out.{suffix}", imf="chabrier").table
    expected = Table.read("whole.ecsv")["probability"]
    np.testing.assert_allclose(np.ma.filled(rows["probability"], np.nan), np.ma.filled(expected, np.nan))
    if suffix == "csv":
        assert not Table.read("out.csv")["name"][0].startswith("=")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_property_written_as_missing_is_left_out(cli, catalog, dtype):
    catalog["sfr"] = np.resize(np.array([2, -99, -99.9, -99.99, -999], dtype), len(catalog))
    catalog.write("sfr.ecsv")
    cli("select", "sfr.ecsv", *TARGET, "--volume", VOLUME, "--properties", "sfr", "--summary", "slices.ecsv")
    assert Table.read("slices.ecsv")["sfr_mean"].tolist() == [pytest.approx(2)]


@pytest.mark.parametrize(("factor", "warned"), [(1, False), (3600, True), (1 / 3600, True)])
def test_a_volume_in_the_wrong_unit_is_questioned(cli, catalog, factor, warned):
    assert ("and its unit" in cli("select", "in.ecsv", *TARGET, "--volume", factor * VOLUME).err) == warned


def test_an_empty_catalogue_works(cli, catalog):
    catalog[:0].write("empty.ecsv")
    outcome = cli("select", "empty.ecsv", *TARGET, "--area-deg2", 1, "-o", "out.ecsv")
    assert outcome.status == 0 and "weighed 0 of 0 rows" in outcome.err
    assert "probability" in Table.read("out.ecsv").colnames


def test_milky_way_progenitors_in_zfourge(cli, shared_data, tmp_path):
    path, where = shared_data / "catalogs" / "zfourge_cosmos.ecsv", "use_3dhst & n_match == 1"
    options = ("--area-arcmin2", 125, "--where", where, "--completeness", 9, "--plot", "window.png")
    outcome = cli("select", path, *TARGET, *options)
    source = Table.read(path)
    assert f"weighed {np.sum(source['use_3dhst'] & (source['n_match'] == 1))} of 10025" in outcome.err
    slices = Table.read(outcome.out, format="ascii.basic")
    # What was found and what is too faint make up the whole, within a small field's cosmic variance.
    np.testing.assert_allclose(slices["sum_probability"] + slices["share_below_limit"], 1, atol=0.3)
    assert (tmp_path / "window.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TARGET, "exactly one of"),
        (("--log-mstar", 5e10, "--volume", 1), "did you mean 10.70"),
        ((*TARGET, "--area-deg2", -1), "must be positive"),
        ((*TARGET, "--volume", "1,2"), "one for each slice"),
        ((*TARGET, "--volume", 1, "-o", "in.ecsv"), "different files"),
        ((*TARGET, "--volume", 1, "--where", "z > 1 | z < 0"), "can't read --where"),
        ((*TARGET, "--volume", 1, "--properties", "colour", "-o", "out.csv"), "colour"),
        ((*TARGET, "--volume", 1, "--link", "illustris", "--z0", 4), "link covers"),
    ],
)
def test_bad_input_is_one_line(cli, catalog, tmp_path, options, message):
    outcome = cli("select", "in.ecsv", *options)
    assert outcome.status == 2 and message in outcome.err.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["in.ecsv"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("use", [0, 2]),
        ("not use", [1]),
        ("use & (z <= 0.1)", [0]),
        ("z != 0.1", [1]),
        ("field == 'GOODS S' and use", [2]),
        ("id == 9007199254740993", [1]),
    ],
)
def test_conditions(condition, expected):
    table = Table(
        {"use": [1, 0, 1], "z": np.float32([0.1, 2, np.nan]), "field": ["UDS", "GOODS S", "GOODS S"]}
    )
    table["id"] = 2**53 + np.arange(3)
    assert np.flatnonzero(rows_where(table, parse_conditions([condition]), "t")).tolist() == expected


@given(st.text("za1.<>=!&|()' ", max_size=12))
def test_any_condition_is_understood_or_refused(text):
    try:
        assert rows_where(Table({"z": [1.0, 0.0], "a": ["z", "1"]}), parse_conditions([text]), "t").shape == (
            2,
        )
    except dg.InputError as error:
        assert "\n" not in str(error)


def test_a_long_slice_keeps_its_percentiles():
    random, summary = np.random.default_rng(0), SliceSummary(1, ["x"])
    values, weights, yes = (
        random.normal(size=(5, 100_000)),
        random.random((5, 100_000)),
        np.ones(100_000, bool),
    )
    for x, weight in zip(values, weights, strict=True):
        summary.add(
            np.zeros(100_000, int), dg.populations.Membership(weight, weight, yes, yes, ~yes), {"x": x}
        )
    exact = np.quantile(values.ravel(), 0.841345, weights=weights.ravel(), method="inverted_cdf")
    assert summary.columns()["x_p84"][0] == pytest.approx(exact, abs=1e-3)
    assert summary.columns()["x_mean"][0] == pytest.approx(np.average(values, weights=weights))
