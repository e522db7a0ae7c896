"""`dg.select` and its command. Volumes come from astropy, and mock surveys follow the mass function."""

import csv
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import MaskedColumn, Table, vstack
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.io.formats.raw_tables import read_table
from diffgal.populations.slice_summary import SliceSummary
from diffgal.populations.slices import Slices

CASES = Path(__file__).parents[1] / "io" / "cases"
TARGET = ("--log-mstar", 10.7)
VOLUME, ROWS = 2e5, 3000
SKY = 41252.96 * 3600


def shell(low, high, area, h=0.678, omega_m=0.307):
    return np.diff(FlatLambdaCDM(100 * h, omega_m).comoving_volume([low, high]).value)[0] * area / SKY


def masses(log_n, z):
    return np.asarray(dg.load_gsmf("rp25-observed").log_mass(log_n, z))


def light_cone(low, high, area, density=0.05):
    """Every galaxy down to a number density, spread evenly in volume and in rank."""
    grid = np.linspace(low, high, 60)
    inside = np.array([shell(low, z, area) for z in grid])
    count = int(density * inside[-1])
    z = np.interp((np.arange(count) * 0.6180339887) % 1, inside / inside[-1], grid)
    log_m = masses(np.log10(density * (np.arange(count) + 0.5) / count), z)
    return Table({"z": z, "logmstar": log_m}, meta={"imf": "Chabrier"})


@pytest.fixture(scope="module")
def thin():
    return light_cone(0.9, 1.1, 300)


@pytest.fixture(scope="module")
def deep():
    return light_cone(0.2, 3.0, 300)


@pytest.fixture
def catalog(cli):
    """A complete sample at z = 1, after four bad rows."""
    log_m = masses(np.log10((np.arange(ROWS - 4) + 0.5) / VOLUME), np.ones(ROWS - 4))
    table = Table({"name": ["=1+1", "007", "a,b", "é", *["x"] * (ROWS - 4)]}, meta={"imf": "Chabrier"})
    table["z"] = [np.nan, -99, 1, 1, *np.ones(ROWS - 4)]
    table["logmstar"] = MaskedColumn([10, 10, 10, -99, *log_m], mask=np.arange(ROWS) == 2)
    table["twice"] = 2 * table["logmstar"]
    table.write("in.ecsv")
    return table


def test_keeps_every_row_and_summarises_each_slice(cli, catalog):
    slices = ("--z-edges", "0.9,1.1,2", "--volume", f"{VOLUME},1", "--properties", "twice")
    outcome = cli("select", "in.ecsv", *TARGET, *slices, "-o", "out.ecsv", "--summary", "slices.ecsv")
    assert outcome.status == 0, outcome.err
    rows, summary = Table.read("out.ecsv"), Table.read("slices.ecsv")
    for name in catalog.colnames:
        np.testing.assert_array_equal(rows[name], catalog[name])
    assert rows["flag"][:5].tolist() == ["no redshift", "no redshift", "no mass", "no mass", "ok"]
    assert rows["valid"].sum() == ROWS - 4 and rows.meta["diffgal_select"]["kind"] == "observed"
    assert np.nansum(rows["probability"]) == pytest.approx(1, abs=0.02)
    assert rows["probability"][rows["in_window"]].sum() == pytest.approx(0.683, abs=0.005)

    filled, empty = summary
    mean = np.average(rows["logmstar"][4:], weights=rows["probability"][4:])
    assert filled["twice_mean"] == pytest.approx(2 * mean)
    assert empty["galaxies"] == 0 and np.isnan(empty["twice_p50"])

    result = dg.select(catalog, 10.7, z_edges=[0.9, 1.1, 2], volume=[VOLUME, 1], properties=["twice"])
    assert result.rows.colnames == rows.colnames and len(repr(result)) < 100
    np.testing.assert_array_equal(result.rows["probability"], rows["probability"])
    np.testing.assert_array_equal(result.slices["twice_p50"], summary["twice_p50"])


def test_a_thin_shell_counts_no_empty_volume(thin):
    strays = Table({"z": [0.1, 3.2], "logmstar": [10.0, 10.0]})
    result = dg.select(vstack([thin, strays]), 10.7, area_arcmin2=300)
    np.testing.assert_allclose(result.slices["volume"], [shell(0.9, 1, 300), shell(1, 1.1, 300)], rtol=0.01)
    np.testing.assert_allclose(result.slices["sum_probability"], 1, atol=0.03)
    assert result.rows["flag"][-2:].tolist() == ["outside slices"] * 2
    assert "counts as searched" in " ".join(dg.select(thin, 10.7, area_arcmin2=300, z_edges=[0.7, 1.3]).notes)


def test_one_volume_for_a_light_cone_is_shared_among_its_slices(deep):
    whole = dg.select(deep, 10.7, volume=shell(0.2, 3, 300))
    by_area = dg.select(deep, 10.7, area_deg2=300 / 3600, z_edges=[0.2, 0.5, 1, 1.5, 2, 2.5, 3])
    np.testing.assert_allclose(whole.rows["probability"], by_area.rows["probability"], rtol=0.01)
    np.testing.assert_allclose(whole.slices["sum_probability"][:3], 1, atol=0.03)


def test_a_volume_that_the_catalogue_does_not_settle_is_asked_for(thin, deep):
    snapshots = vstack([thin, thin])
    snapshots["z"], snapshots["v"] = np.repeat([1.0, 2.0], len(thin)), VOLUME
    for table, extent in (
        (snapshots, {"volume": VOLUME}),
        (snapshots, {"volume_column": "v"}),
        (snapshots[: len(thin)], {"area_deg2": 1}),
        (deep[:12], {"area_arcmin2": 300}),
    ):
        with pytest.raises(dg.InputError, match="give those redshifts as z_edges"):
            dg.select(table, 10.7, **extent)


def test_volumes_are_in_the_models_cosmology(thin):
    cosmo = dg.Cosmology(h=0.74, omega_m=0.25)
    result = dg.select(thin, 10.7, area_arcmin2=300, z_edges=[0.9, 1.1], model=dg.Model(cosmo=cosmo))
    assert result.slices["volume"][0] == pytest.approx(shell(0.9, 1.1, 300, 0.74, 0.25), rel=1e-3)


@pytest.mark.parametrize(("above", "factor"), [(0, 3600), (0, 1 / 3600), (0, 1 / 8.5), (11, 1 / 3600)])
def test_counts_far_from_the_mass_function_stop_the_run(cli, deep, above, factor):
    deep[deep["logmstar"] > above].write("in.fits")
    command = ("select", "in.fits", *TARGET, "-o", "out.fits", "--area-arcmin2")
    outcome = cli(*command, 300 * factor)
    assert outcome.status == 2 and "--force" in outcome.err and not Path("out.fits").exists()
    assert cli(*command, 300 * factor, "--force").status == cli(*command, 300).status == 0


def test_completeness_cuts(deep):
    result = dg.select(deep, 10.7, area_arcmin2=300, completeness=10)
    slices, faint = result.slices, deep["logmstar"] < 10
    np.testing.assert_allclose(slices["sum_probability"] + slices["share_below_limit"], 1, atol=0.03)
    assert np.nanmin(slices["log_mstar_p16"]) > 10
    assert set(result.rows["flag"][faint]) == {"below limit"} and not result.rows["valid"][faint].any()


def test_a_slice_with_almost_none_of_the_population_has_no_statistics(deep):
    for force in (False, True):
        slices = dg.select(deep[deep["logmstar"] > 10.5], 10.7, area_arcmin2=300, force=force).slices
        assert slices["sum_probability"][-1] < 0.05 and np.isnan(slices["log_mstar_p50"][-1])
        assert slices["sum_probability"][0] > 0.3 and slices["log_mstar_p50"][0] > 10.5


@pytest.mark.parametrize("suffix", ["csv", "fits", "h5", "parquet"])
def test_chunks_give_the_same_rows_in_every_format(catalog, suffix):
    whole = dg.select("in.ecsv", 10.7, volume=VOLUME)
    streamed = dg.select("in.ecsv", 10.7, volume=VOLUME, output=f"out.{suffix}", rows=1000)
    assert streamed.rows is None
    np.testing.assert_allclose(streamed.slices["log_mstar_p50"], whole.slices["log_mstar_p50"])
    rows = read_table(f"out.{suffix}")
    np.testing.assert_allclose(np.ma.filled(rows["probability"], np.nan), whole.rows["probability"])
    assert rows["name"].tolist() == catalog["name"].tolist()
    if suffix == "csv":
        assert not Table.read("out.csv")["name"][0].startswith("=")


FEW = (*TARGET, "--imf", "chabrier", "--z-edges", "0.9,1.4", "--volume", 1000)


@pytest.mark.parametrize("suffix", ["csv", "ecsv", "fits", "h5", "parquet"])
def test_carried_columns_keep_their_text(cli, suffix):
    outcome = cli("select", CASES / "text_ids.csv", *FEW, "-o", f"out.{suffix}")
    assert outcome.status == 0, outcome.err
    source = list(csv.DictReader((CASES / "text_ids.csv").read_text("utf-8").splitlines()))
    if suffix == "csv":
        written = list(csv.DictReader(Path("out.csv").read_text("utf-8").splitlines()))
        assert [row.pop("formula") for row in written] == [f"'{row.pop('formula')}" for row in source]
        assert [{name: row[name] for name in source[0]} for row in written] == source
        return
    rows = read_table(f"out.{suffix}")
    for name in (
        "formula",
        "zero",
        "big",
        "big20",
        "bigneg",
        "bignan",
        "uni",
        "dotted",
        "expo",
        "na",
        "jname",
    ):
        assert [str(cell) for cell in rows[name]] == [row[name] for row in source], name
    assert rows["bigblank"].tolist() == [1234567890123456789, None, 3] and rows["z"].dtype == float


def test_a_column_that_turns_to_text_in_a_later_chunk_keeps_its_spelling(cli):
    lines = ["z,log_mstar,id,sfr", "1,10,1.50,", "1.1,NA,2.0,1.250", "1.2,10,7b,-3"]
    Path("in.csv").write_text("\n".join(lines))
    result = dg.select("in.csv", 10.7, volume=1000, imf="chabrier", rows=2, output="out.csv", keep_rows=True)
    assert [line.rsplit(",", 6)[0] for line in Path("out.csv").read_text().splitlines()] == lines
    for rows in (result.rows, read_table("out.csv")):
        assert rows["id"].tolist() == ["1.50", "2.0", "7b"] and rows["sfr"].tolist() == [None, 1.25, -3]
        assert rows["log_mstar"].tolist() == [10, None, 10]


def test_parquet_keeps_its_types(cli):
    columns = {"z": [1.0], "log_mstar": np.float32([10]), "n": np.uint8([3]), "raw": [b"\xff"]}
    source = pyarrow.table(columns | {"seen": np.array(["2020-01-01"], "M8[ms]"), "bands": [[1, 2]]})
    pyarrow.parquet.write_table(source, "in.parquet")
    assert cli("select", "in.parquet", *FEW, "-o", "out.parquet").status == 0
    assert pyarrow.parquet.read_table("out.parquet", columns=source.column_names).equals(source)
    assert cli("select", "in.parquet", *FEW, "-o", "out.fits").status == 0
    assert fits.getdata("out.fits")["bands"].tolist() == [[1, 2]]


def test_a_unit_that_fits_lacks_is_written(cli):
    assert cli("select", CASES / "catalog_ab_mag_unit.ecsv", *FEW, "-o", "out.fits").status == 0
    data = fits.getdata("out.fits")
    assert data["mag"].tolist() == [23.4, 24.6, 22.8] and data.columns["mag"].unit == "AB mag"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_property_written_as_missing_is_left_out(catalog, dtype):
    catalog["sfr"] = np.resize(np.array([2, -99, -99.9, -99.99, -999], dtype), len(catalog))
    assert dg.select(catalog, 10.7, volume=VOLUME, properties="sfr").slices["sfr_mean"] == pytest.approx([2])


def test_what_an_unconverged_result_gives_is_marked(cli, catalog, monkeypatch):
    monkeypatch.setattr(dg.Posterior, "converged", False)
    posterior = Path(__file__).parents[1] / "inference" / "posterior_v1.nc"
    outputs = ("-o", "out.ecsv", "--summary", "slices.fits", "--force")
    outcome = cli("select", "in.ecsv", *TARGET, "--volume", VOLUME, "--model", posterior, *outputs)
    assert outcome.err.count("did not converge") == 1 and outcome.err.startswith("warning: ")
    assert "not converged" in outcome.out and fits.getheader("slices.fits", 1)["CONVERGED"] is False
    assert Table.read("out.ecsv").meta["diffgal_select"]["converged"] is False


def test_milky_way_progenitors_in_zfourge(cli, shared_data, tmp_path):
    path, where = shared_data / "catalogs" / "zfourge_cosmos.ecsv", "use_3dhst & n_match == 1"
    options = ("--area-arcmin2", 125, "--where", where, "--completeness", 9, "--plot", "window.png")
    outcome = cli("select", path, *TARGET, *options)
    source = Table.read(path)
    used = source["use_3dhst"] & (source["n_match"] == 1) & (source["logmstar"] >= 9)
    assert f"weighed {used.sum()} of 10025" in outcome.err
    slices = Table.read(outcome.out, format="ascii.basic")
    # What was found and what is too faint make up the whole, within a small field's cosmic variance.
    np.testing.assert_allclose(slices["sum_probability"] + slices["share_below_limit"], 1, atol=0.3)
    assert (tmp_path / "window.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TARGET, "exactly one of --area-arcmin2"),
        (("--log-mstar", 5e10, "--volume", 1), "did you mean 10.70"),
        ((*TARGET, "--area-deg2", -1), "must be positive"),
        ((*TARGET, "--volume", "1,2"), "one for each slice"),
        ((*TARGET, "--volume", 1, "--where", "z > 1 | z < 0"), "can't read --where"),
        ((*TARGET, "--volume", 1, "--properties", "colour"), "colour"),
        ((*TARGET, "--volume", 1, "--link", "illustris", "--z0", 4), "link covers"),
        ((*TARGET, "--volume", 1, "--where", "z > 5"), "2996 filtered out"),
        ((*TARGET, "--volume", 1, "--z-edges", "2,3"), "2996 outside slices"),
        ((*TARGET, "--volume", VOLUME, "--summary", "out.ecsv"), "two outputs"),
        ((*TARGET, "--volume", VOLUME, "--summary", "in.ecsv"), "replace the input"),
        ((*TARGET, "--volume", VOLUME, "--properties", "σ", "--summary", "slices.fits"), "FITS can't hold"),
    ],
)
def test_bad_input_is_one_line_and_replaces_nothing(cli, catalog, tmp_path, options, message):
    catalog["σ"] = 1.0
    catalog.write("in.ecsv", overwrite=True)
    Path("out.ecsv").write_text("old")
    outcome = cli("select", "in.ecsv", *options, "-o", "out.ecsv")
    assert outcome.status == 2 and message in outcome.err and outcome.err.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.ecsv", "out.ecsv"]
    assert Path("out.ecsv").read_text() == "old"


def test_an_empty_catalogue_and_an_unused_argument_are_refused(catalog):
    with pytest.raises(dg.InputError, match="give the masses' error as sigma_ran"):
        dg.select(catalog, 10.7, volume=VOLUME, error_columns="twice")
    with pytest.raises(dg.InputError, match="it has none"):
        dg.select(catalog[:0], 10.7, area_deg2=1)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("use", [0, 2]),
        ("not use", [1]),
        ("use & (x <= 0.1)", [0]),
        ("x != 0.1", [1]),
        ("field == 'GOODS S' and use", [2]),
        ("id == 9007199254740993", [1]),
    ],
)
def test_conditions(condition, expected):
    assert np.flatnonzero(to_filter().passing(condition)).tolist() == expected


@given(st.text("zx1.<>=!&|()' ", max_size=12))
def test_any_condition_is_understood_or_refused(text):
    try:
        assert to_filter().passing(text).shape == (3,)
    except dg.InputError as error:
        assert "\n" not in str(error)


def to_filter():
    columns = {"use": [1, 0, 1], "x": np.float32([0.1, 2, np.nan]), "field": ["UDS", "GOODS S", "GOODS S"]}
    columns |= {"id": 2**53 + np.arange(3), "z": [1.0] * 3, "log_mstar": [10.0] * 3}
    return dg.read_catalog(columns, imf="chabrier")


def test_a_long_slice_keeps_its_percentiles():
    random, ones = np.random.default_rng(0), np.ones(100_000)
    slices = Slices(np.array([0.5, 1.5]), np.array([True]), ones[:1], np.array([-np.inf]), ())
    summary, yes = SliceSummary(slices, ["x"]), ones > 0
    values, weights = random.normal(size=(5, 100_000)), random.random((5, 100_000))
    for x, weight in zip(values, weights, strict=True):
        rows = {
            "probability": weight,
            "cdf": weight,
            "slice": 0 * yes,
            "z": ones,
            "log_mstar": ones,
            "volume": ones,
        }
        summary.add(rows | dict.fromkeys(("in_window", "valid", "extrapolated"), yes), {"x": x})
    exact = np.quantile(values.ravel(), 0.841345, weights=weights.ravel(), method="inverted_cdf")
    [row] = summary.table(None, dg.Cosmology(), force=False)
    assert row["x_p84"] == pytest.approx(exact, abs=1e-3)
    assert row["x_mean"] == pytest.approx(np.average(values, weights=weights))
