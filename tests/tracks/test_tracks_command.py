from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from references import reference

import diffgal as dg
from diffgal.cli.number_lists import number_list
from diffgal.io.formats.raw_tables import read_table
from diffgal.plots import style

SAMPLES = Path(__file__).parents[1] / "inference"


def assert_meets_reference(table):
    expected = {
        (row["log_mstar0"], row["z"]): row["log_mstar"] for row in reference("tracks") if row["z0"] == 0
    }
    rows = [row for row in table if (row["log_mstar0"], row["z"]) in expected]
    assert len(rows) >= 40
    assert_allclose(
        [row["log_mstar"] for row in rows],
        [expected[row["log_mstar0"], row["z"]] for row in rows],
        atol=0.002,
    )


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], style.save_figure
    monkeypatch.setattr(style, "save_figure", lambda figure, path: (saved.append(figure), save(figure, path)))
    return saved


def test_default_table_and_plot(cli, figures):
    outcome = cli("tracks", "--plot", "tracks.png")
    table = Table.read(outcome.out, format="ascii.basic")
    assert outcome.status == 0 and "intrinsic" in outcome.out
    assert sorted(set(table["log_mstar0"])) == [9, 9.5, 10, 10.5, 11, 11.5] and table["z"].max() == 10
    assert_meets_reference(table)
    assert Path("tracks.png").read_bytes().startswith(b"\x89PNG")
    solid, dashed = figures[0].axes[0].lines[-2:]
    assert dashed.get_linestyle() == "--"
    assert solid.get_xdata()[np.isfinite(solid.get_ydata())].max() == 8
    assert dashed.get_xdata()[np.isfinite(dashed.get_ydata())].min() == 8


@pytest.mark.parametrize("name", ["tracks.ecsv", "tracks.csv", "tracks.FITS"])
def test_files_hold_units_flags_and_settings(cli, name):
    outcome = cli("tracks", "-o", name)
    table = read_table(name)
    assert (outcome.status, outcome.out, len(table)) == (0, "", 606)
    assert_meets_reference(table)
    assert str(table["log_mstar"].unit) == "dex(solMass)" and table["growth_rate"].unit == "Msun/yr"
    settings = {"gsmf": "rp25-intrinsic", "link": "halo", "kind": "intrinsic", "h": 0.678, "z0": 0.0}
    assert {key: table.meta[key] for key in settings} == settings
    assert {"valid", "extrapolated", "efficiency"} < set(table.colnames)


def test_links_are_compared_each_on_its_own_function(cli, figures):
    assert (
        cli(
            "tracks", "--model", "rp25", "--link", "Halo,constant,slope", "-o", "t.ecsv", "--plot", "t.pdf"
        ).status
        == 0
    )
    table = Table.read("t.ecsv")
    assert set(zip(table["link"], table["kind"], strict=True)) == {
        ("halo", "intrinsic"),
        ("constant", "true"),
        ("slope", "observed"),
    }
    assert table.meta["links"]["slope"]["slope"] == 0.16
    at_two = table[(table["z"] == 2) & (table["log_mstar0"] == 10.5)]
    # Rodríguez-Puebla et al. (2025) find a factor of 3.
    assert_allclose(10 ** (at_two["log_mstar"][1] - at_two["log_mstar"][0]), 2.90, atol=0.01)
    assert len(figures[0].axes[0].get_legend().get_texts()) == 4


def test_settings_reach_the_model(cli):
    assert (
        cli(
            "tracks",
            "--h",
            0.72,
            "--sigma8",
            0.9,
            "--mass",
            "intrinsic",
            "--z0",
            0.5,
            "--z",
            "0.5:10:101",
            "-o",
            "t.ecsv",
        ).status
        == 0
    )
    table = Table.read("t.ecsv")[::5][:128]
    expected = dg.track(
        table["log_mstar0"], table["z"], np.full(len(table), 0.5), cosmo=dg.Cosmology(h=0.72, sigma8=0.9)
    )
    assert_allclose(table["log_mstar"], expected.log_mstar, atol=1e-4)


def test_an_observed_function_is_deconvolved(cli):
    outcome = cli(
        "tracks",
        "--gsmf",
        "rp25-observed",
        "--mass",
        "intrinsic",
        "--log-mstar",
        11,
        "--z",
        "0,2",
        "--variables",
        "log_n",
    )
    assert "intrinsic" in outcome.out
    # The paper's own, separate fit of the intrinsic function.
    assert_allclose(
        Table.read(outcome.out, format="ascii.basic")["log_mstar"], [11, dg.track(11, 2).log_mstar], atol=0.1
    )


@pytest.mark.parametrize("name", ["fit_v1.json", "posterior_v1.nc"])
def test_saved_results_give_bands(cli, name, figures):
    arguments = (
        "--log-mstar",
        10.5,
        "--z",
        "0,0.5,20",
        "--draws",
        40,
        "--variables",
        "log_n",
        "--plot",
        "t.svg",
    )
    assert cli("tracks", "--gsmf", SAMPLES / name, *arguments, "-o", "t.ecsv").status == 0
    start, middle, beyond = Table.read("t.ecsv")
    assert_allclose([start["log_mstar_p16"], start["log_mstar_p84"]], 10.5)
    assert middle["log_mstar_p2_5"] < middle["log_mstar_p16"] < middle["log_mstar"] < middle["log_mstar_p84"]
    assert beyond["extrapolated"] or not beyond["valid"]
    assert len(figures[0].axes[0].collections) == 1
    assert dg.load_gsmf(SAMPLES / name).kind == "intrinsic"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--log-mstar", "3e10"], "3e+10 is not a log10 mass in Msun; did you mean 10.48?"),
        (["--log-mstar", "nan"], "NaN"),
        (["--log-mstar", "ten"], "can't read --log-mstar 'ten'"),
        (["--z", "-1,2"], "--z -1 is not a usable redshift"),
        (["--z", "0:10:0.5"], "did you mean 0:10:21?"),
        (["--z", "0:10:1"], "did you mean 0:10:11?"),
        (["--z", "0:10:1e12"], "over the limit"),
        (["--z0", "99"], "--z0 99"),
        (["--link", "halos"], "known: halo, constant, slope, illustris, millennium"),
        (["--gsmf", "rp25"], "known: rp25-intrinsic"),
        (["--gsmf", "missing.json"], "missing.json: No such file"),
        (["--halo-fit", "press"], "known: tinker-behroozi"),
        (["--h", "70"], "did you mean 0.7?"),
        (["--omega-m", "0.3,3"], "omega_m = 3"),
        (["--slope", "0.2"], "add --link slope"),
        (["--sigma-shmr", "0.2"], "rp25-observed"),
        (["--gsmf", "rp25-true", "--sigma-shmr", "-0.2"], "0 to 1 dex"),
        (["--draws", "50"], "a fit or a posterior"),
        (["--log-mstar", "9:11:1000000"], "-o grid.zarr"),
        (["--plot", "figure.doc"], ".png, .pdf, .svg"),
        (["--bogus"], "--bogus"),
    ],
)
def test_bad_input_is_one_line_and_harms_nothing(cli, arguments, cause):
    Path("old.ecsv").write_text("precious")
    outcome = cli("tracks", *arguments, "-o", "old.ecsv")
    assert outcome.status == 2 and outcome.out == ""
    assert outcome.err.count("\n") == 1 and cause in outcome.err
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_rows_without_a_value_are_explained(cli):
    outcome = cli("tracks", "--link", "illustris", "--log-mstar", 10.5, "--z", "1,5", "--variables", "log_n")
    assert outcome.status == 0 and "z = 5" in outcome.err and "z <= 3" in outcome.err
    assert (
        cli("tracks", "--link", "illustris", "--log-mstar", 10.5, "--z", "4,5", "--variables", "log_n").status
        == 2
    )


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from([",", ", ", " "])
)
def test_lists_read_back(values, separator):
    assert number_list(separator.join(map(repr, values)), "--z", 1000).tolist() == values


@given(st.text("0123456789.,:-e na", max_size=12))
def test_any_text_is_a_list_or_an_input_error(text):
    try:
        assert np.isfinite(number_list(text, "--z", 1000)).all()
    except dg.InputError as error:
        assert "--z" in str(error)
