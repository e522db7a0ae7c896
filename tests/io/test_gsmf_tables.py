from dataclasses import replace

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError, naming_flags
from diffgal.io.formats.suffixes import TABLE_SUFFIXES
from diffgal.io.measurements.tables import MAX_ROWS, read_gsmf
from diffgal.mass_functions.conventions import cosmology_shifts, imf_name
from diffgal.model import Model

UNCONVERTED = Cosmology(omega_m=0.3, h=0.7)
STATED = "# imf: Chabrier\n# h: 0.7\n# omega_m: 0.3\n"
HEADER = "z_min,z_max,log_mstar,bin_width,log_phi,log_phi_err_lo,log_phi_err_hi\n"
ROWS = ["1,2,9.25,0.5,-2,0.30103,0.17609\n", "1,2,9.75,0.5,-3,inf,0.30103\n"]


@pytest.fixture
def read(tmp_path):
    def read_text(text, name="t.csv", **options):
        (tmp_path / name).write_text(text)
        return read_gsmf(tmp_path / name, **{"cosmo": UNCONVERTED} | options)

    return read_text


def assert_same(data, other, atol=1e-5):
    for name, values in data.columns.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, other.columns[name], atol=atol, rtol=0, err_msg=name)
        else:
            assert values.tolist() == other.columns[name].tolist()


def test_cosmology_shifts_meet_the_published_table():
    z = [0.1, 1, 2, 4, 8]
    mass, density = cosmology_shifts(z, z, (0.7, 0.3), (0.678, 0.307))
    np.testing.assert_allclose(mass, [0.0273, 0.0242, 0.0226, 0.0214, 0.0207], atol=6e-5)
    np.testing.assert_allclose(density, [-0.0407, -0.0346, -0.0320, -0.0304, -0.0296], atol=6e-5)
    np.testing.assert_allclose(cosmology_shifts(0, 0, (1, 0.2), (0.5, 0.4)), np.log10([4, 1 / 8]))


def test_conversion_meets_astropy(read):
    data = read(HEADER + "".join(ROWS), imf="Salpeter (1955)", h=0.73, omega_m=0.25, cosmo=None)
    old, new = FlatLambdaCDM(73, 0.25), FlatLambdaCDM(67.8, 0.307)
    distances = (new.luminosity_distance(1.5) / old.luminosity_distance(1.5)).value
    volumes = (np.diff(old.comoving_volume([1, 2])) / np.diff(new.comoving_volume([1, 2]))).value
    np.testing.assert_allclose(data.log_mstar, np.array([9.25, 9.75]) + np.log10(0.61 * distances**2))
    np.testing.assert_allclose(data.log_phi, np.array([-2, -3]) + np.log10(volumes))
    assert data.surveys["t"]["imf"] == "Salpeter"
    assert_same(read_gsmf(read_gsmf(data, cosmo=UNCONVERTED)), data, atol=1e-12)
    assert_same(read_gsmf(replace(data, cosmology=None), cosmo=UNCONVERTED), data, atol=0)


@pytest.mark.parametrize(
    "text", ["kroupa", "Kroupa+2001", "KROUPA01", "Kroupa (2001) IMF", "Kroupa et al. 2001"]
)
def test_imf_spellings(text):
    assert imf_name(text) == "Kroupa"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "ZLO;Z hi;LogM [Msun];Log Phi;log_phi_err_low;log_phi_err_up\n"
            "1;2;9,75;-3;-inf;0,30103\n1;2;9,25;-2;-0,30103;0,17609\n",
            {},
        ),
        (
            "9.25 100 50\n9.75 10 10\n",
            {"columns": "log_mstar,phi,phi_err", "phi_scale": 1e-4, "redshift": "1,2"},
        ),
        (
            "1.5 1 9 9.5 x .01 .005 .015\n1.5 1 9.5 10 y .001 -1e-4 .002\n",
            {"columns": "z,z_width,log_mstar_min,log_mstar_max,-,phi,phi_lower_bound,phi_upper_bound"},
        ),
        (
            "z,M,P,a,b\n1 < z < 2,1.778279e9,-2,-2.30103,-1.82391\n1-2,5.623413e9,-3,-inf,-2.69897\n",
            {"columns": "mstar=m,log_phi=p,log_phi_lower_bound=a,log_phi_upper_bound=5"},
        ),
        (HEADER + ROWS[0] + ROWS[1].replace("inf", "0"), {"zero_errors": "unbounded"}),
        (HEADER + ROWS[0] + ROWS[1].replace("inf", "9.999"), {"layout": {"unbounded": 9}}),
        (
            "#zlow: 1\n#zhigh: 2\n#errors: linear\n9.25 .01 .005 .005\n9.75 .001 .001 .001\n",
            {"name": "t.smf"},
        ),
        ("#zlow: 1\n#zhigh: 2\n9.25 -2 0.17609 0.30103\n9.75 -3 0.30103 inf\n", {"name": "t.smf"}),
    ],
)
def test_layouts_give_the_native_table(read, text, options):
    native = read(STATED + HEADER + "".join(ROWS))
    assert native.log_phi_err_lo.tolist() == [0.30103, np.inf]
    assert_same(read(STATED + text, **options), native)


def test_tables_in_memory_and_units(read):
    native = read(STATED + HEADER + "".join(ROWS))
    columns = {
        "z_min": [1, 1],
        "z_max": [2, 2],
        "log_mstar": [9.25, 9.75],
        "phi": [100, 10],
        "phi_err": [50, 10],
    }
    table = Table(columns, meta={"IMF": "Chabrier03", "cosmology": {"H0": 70.0, "Omega_m": 0.3}})
    table["phi"].unit = u.Unit("1e-4 Mpc-3 dex-1")
    assert_same(read_gsmf(table, survey="t", cosmo=UNCONVERTED), native)
    options = {"imf": "chabrier", "h": 0.7, "omega_m": 0.3, "phi_scale": 1e-4, "survey": "t"}
    assert_same(read_gsmf(pd.DataFrame(columns), cosmo=UNCONVERTED, **options), native)


def test_a_row_of_units_and_pasted_names(read):
    text = "survey,z_min,z_max,log_mstar,phi,phi_err\n,,,dex,1e-4 Mpc-3,1e-4 Mpc-3\n"
    text += "A b,1,2,9.25,1,.5\na\xa0B,1,2,9.75,.1,.1\n"
    data = read(STATED + text + "A b,1,2,10.25,~0.1,.1\n")
    assert data.survey.tolist() == ["A b"] * 2
    np.testing.assert_allclose(data.log_phi, [-4, -5])
    assert data.skipped[0].endswith("row 3: no density (phi = '~0.1' is not a number)")


@pytest.mark.parametrize("name", ["t.fits", "t.mrt", "t.dat"])
def test_journal_and_fits_tables(read, tmp_path, name):
    native = read(STATED + HEADER + ROWS[0])
    table = Table.read(HEADER + ROWS[0], format="ascii.csv")
    if name == "t.fits":
        table.meta = {"IMF": "chabrier", "H": 0.7, "OMEGA_M": 0.3}
        Table(table, names=HEADER.strip().upper().split(","), dtype=["f4"] * 7).write(tmp_path / name)
    else:
        table["log_mstar"].unit, table["log_phi"].unit = u.dex(u.solMass), u.dex(u.Mpc**-3)
        table.write(tmp_path / name, format="ascii.mrt")
    if name == "t.dat":
        # VizieR keeps the description in a ReadMe beside the rows.
        *description, row = (tmp_path / name).read_text().splitlines()
        (tmp_path / "ReadMe").write_text("\n".join(description).replace("table.dat", name))
        (tmp_path / name).write_text(row + "\n")
    assert_same(read_gsmf(tmp_path / name, imf="chabrier", h=0.7, omega_m=0.3, cosmo=UNCONVERTED), native)


def test_a_layout_file_is_a_source(tmp_path):
    (tmp_path / "wide.txt").write_text("9 -2 0.1 -3 0.2\n10 -2.5 0.1 -99 0\n")
    (tmp_path / "mine.toml").write_text(
        'file = "wide.txt"\nimf = "Chabrier"\nh = 0.7\nomega_m = 0.3\nredshift = [1, 2]\n'
        "columns = { log_mstar = 1 }\n"
        "eddington_corrected = true\n[[part]]\ncolumns = { log_phi = 2, log_phi_err = 3 }\n"
        '[[part]]\npopulation = "Q"\ncolumns = { log_phi = 4, log_phi_err = 5 }\n'
    )
    data = read_gsmf(tmp_path / "mine.toml", cosmo=UNCONVERTED)
    assert list(zip(data.survey, data.population, data.log_phi, strict=True)) == [
        ("mine", "all", -2),
        ("mine", "all", -2.5),
        ("mine", "quiescent", -3),
    ]
    assert data.eddington_corrected.all()
    assert data.skipped == (f"{tmp_path / 'wide.txt'}, row 2: no density",)


def test_counts_give_gehrels_intervals_and_empty_bins_limits(read):
    data = read(
        STATED + "z,log_mstar,bin_width,count,volume\n1,9,0.5,10,2000\n1,10,0.5,1,2000\n1,11,0.5,0,2000\n"
    )
    np.testing.assert_allclose(10**data.log_phi * 1000, [10, 1, 1.841], atol=1e-3)
    np.testing.assert_allclose(
        10 ** (data.log_phi - data.log_phi_err_lo)[:2] * 1000, [6.891, 0.173], atol=1e-3
    )
    np.testing.assert_allclose(
        10 ** (data.log_phi + data.log_phi_err_hi)[:2] * 1000, [14.267, 3.300], atol=1e-3
    )
    assert data.upper_limit.tolist() == [False, False, True]
    converted = read_gsmf(data)
    np.testing.assert_allclose((10**converted.log_phi * converted.volume * 0.5)[:2], [10, 1])


def test_unusable_rows_are_named(read):
    bad = [
        "1,2,,0.5,-2,.1,.1\n",
        "2,1,9,0.5,-2,.1,.1\n",
        "1,2,8,0.5,-2,.1,-.1\n",
        "1,2,7,0.5,-2,,\n",
        ROWS[0],
    ]
    data = read(STATED + HEADER + "".join(ROWS + bad))
    assert len(data) == 2
    causes = [
        "row 3: no mass",
        "row 4: redshifts",
        "row 5: a negative error",
        "row 6: no error",
        "row 7: repeats",
    ]
    assert all(cause in line for cause, line in zip(causes, data.skipped, strict=True))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEADER + ROWS[0], {}, "does not state its IMF; give --imf"),
        (HEADER + ROWS[0], {"imf": "kroupa", "omega_m": 0.3}, "give --h"),
        (HEADER + ROWS[0], {"imf": "kroupa", "h": 0.7}, "give --omega-m"),
        (HEADER + ROWS[0], {"h": 70}, "h: 70 is not a number from 0.4 to 1"),
        (HEADER + ROWS[0], {"imf": "diet Salpeter"}, "unknown IMF"),
        (
            STATED + HEADER + ROWS[0],
            {"imf": "kroupa"},
            "states its own imf .Chabrier., which --imf contradicts",
        ),
        (STATED + HEADER + ROWS[0], {"redshift": 3}, "--redshift contradicts"),
        (STATED + HEADER + ROWS[0], {"layout": {"phi_scal": 1}}, "did you mean 'phi_scale'"),
        (STATED + "# edington_corrected: true\n" + HEADER + ROWS[0], {}, "meant to be 'eddington_corrected'"),
        (STATED + HEADER.replace("width", "widht") + ROWS[0], {}, "meant to be 'bin_width'"),
        (
            STATED + HEADER + ROWS[0] + "1,2,10,0.5,-2,0,0.1\n",
            {},
            "row 2: log_phi_err_lo = '0'.* --zero-errors",
        ),
        (STATED + HEADER + "1,2,1e10,0.5,-2,.1,.1\n", {}, "1e.10, .*--columns mstar=log_mstar"),
        (STATED + HEADER + "1,2,10,0.5,0.01,.1,.1\n", {}, "row 1: .*--columns phi=log_phi"),
        (STATED + HEADER.replace("log_phi,", "phi,") + ROWS[0], {}, "row 1: .*--columns log_phi=phi"),
        (STATED + "z,log_mstar,phi,phi_err\n1,9,155,39\n1,10,15,4\n", {}, "--phi-scale"),
        (
            STATED + "z,log_mstar,phi,phi_lo,phi_hi\n1,9,.1,.01,.01\n1,10,.1,.01,.01\n",
            {},
            "offsets or the ends",
        ),
        (STATED + HEADER + ROWS[0] + ROWS[0].replace("-2", "-3"), {}, "one bin two densities"),
        (STATED + HEADER, {}, "no rows"),
    ],
)
def test_ambiguity_is_refused_with_its_remedy(read, text, options, message):
    with naming_flags(), pytest.raises(InputError, match=message):
        read(text, **options)


def test_options_fill_gaps_and_layouts_override(read, tmp_path):
    read(STATED + HEADER + ROWS[0], name="a.csv")
    (tmp_path / "b.csv").write_text("# h = 0.7, Omega_m = unknown\n" + HEADER + ROWS[0])
    data = read_gsmf([tmp_path / "a.csv", tmp_path / "b.csv"], imf="salpeter", cosmo=UNCONVERTED)
    np.testing.assert_allclose(data.log_mstar, [9.25, 9.25 - 0.215], atol=1e-3)
    assert "b.csv: omega_m is given as unknown, so the usual 0.3" in data.notes[0]
    assert "a.csv: its own imf is used" in data.notes[1]
    assert read_gsmf(tmp_path / "b.csv", imf="kroupa", omega_m=0.25).surveys["b"]["omega_m"] == 0.25
    assert read_gsmf(tmp_path / "a.csv", layout={"imf": "kroupa"}).surveys["a"]["imf"] == "Kroupa"


def test_one_files_layout_leaves_a_native_table_alone(read, tmp_path):
    native = read(STATED + HEADER + "".join(ROWS), name="a.csv")
    (tmp_path / "b.dat").write_text("9.25 100 50\n9.75 10 10\n")
    options = {"columns": "log_mstar,phi,phi_err", "phi_scale": 1e-4, "redshift": "1,2", "imf": "chabrier"}
    data = read_gsmf(
        [tmp_path / "a.csv", tmp_path / "b.dat"], h=0.7, omega_m=0.3, cosmo=UNCONVERTED, **options
    )
    np.testing.assert_allclose(data.log_phi, [*native.log_phi] * 2)
    assert "a.csv: a native table" in data.notes[0]


def test_the_row_limit():
    with pytest.raises(InputError, match="limit of 100,000"):
        read_gsmf({"log_mstar": np.ones(MAX_ROWS + 1)})


@given(order=st.permutations(range(6)), case=st.sampled_from([str.upper, str.lower, str.title]))
def test_row_order_and_letter_case_change_nothing(order, case):
    columns = {
        "population": np.repeat(["all", "star_forming"], 3),
        "z": np.ones(6),
        "log_mstar": np.tile([9.0, 9.5, 10.0], 2),
        "log_phi": -np.arange(1.0, 7),
        "log_phi_err": np.full(6, 0.1),
    }
    table = Table({case(name): values[list(order)] for name, values in columns.items()})
    table[case("population")] = [case(name) for name in table[case("population")]]
    data = read_gsmf(table, imf=case("chabrier"), h=0.7, omega_m=0.3, cosmo=UNCONVERTED)
    assert data.log_phi.tolist() == columns["log_phi"].tolist()
    assert data.population.tolist() == columns["population"].tolist()
    assert (data.bin_width == 0.5).all()


def test_every_uniform_table_is_read_whole(shared_data):
    paths = sorted((shared_data / "gsmf").glob("*.ecsv"))
    data = read_gsmf(paths, cosmo=UNCONVERTED)
    assert (len(data.surveys), data.skipped) == (15, ())
    for path in paths:
        table = Table.read(path)
        rows = data[data.survey == table["survey"][0]]
        shift = {"Chabrier": 0, "Kroupa": -0.034, "Salpeter": -0.215}[table.meta["imf"]]
        np.testing.assert_allclose(np.sort(rows.log_mstar), np.sort(table["log_mstar"]) + shift, atol=4e-4)
        for name in ("log_phi", "log_phi_err_lo", "log_phi_err_hi", "upper_limit"):
            np.testing.assert_allclose(np.sort(rows.columns[name]), np.sort(table[name]), atol=1e-9)


def test_a_real_smf_equals_its_uniform_table(shared_data):
    path = shared_data / "gsmf/as-published/Tomczak2014/trinity/tomczak_z0.5_z0.75.smf"
    uniform = read_gsmf(shared_data / "gsmf/tomczak2014.ecsv")
    data = read_gsmf(path, imf="chabrier", h=0.7, omega_m=0.3, survey="Tomczak2014")
    assert_same(data, uniform[(uniform.z_min == 0.5) & (uniform.population == "all")])


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_the_command_writes_what_it_reads_back(cli, suffix):
    assert cli("table", "-o", f"t{suffix}").status == 0
    assert_same(read_gsmf(f"t{suffix}"), read_gsmf(), atol=1e-9)
    assert read_gsmf(f"t{suffix}").surveys == read_gsmf().surveys
    assert "would replace the input" in cli("table", f"t{suffix}", "-o", f"t{suffix}").err


def test_the_command_converts_to_a_models_cosmology(cli):
    mine = Model(cosmo=UNCONVERTED)
    assert_same(
        read_gsmf("Baldry2012", model=mine), read_gsmf("Baldry2012", cosmo=FlatLambdaCDM(70, 0.3, Ob0=0.05))
    )
    assert "h: 0.678" in cli("table", "Baldry2012", "--model", "rp25").out
    assert "unknown model" in cli("table", "--model", "rp52").err


def test_the_command_shows_draws_and_notes(cli, tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + "".join(ROWS) + "1,2,,,,,\n")
    shown = cli(
        "table",
        "t.csv",
        "--imf",
        "kroupa",
        "--h",
        0.678,
        "--omega-m",
        0.307,
        "--survey",
        r"$\a$ b",
        "--plot",
        "t.png",
    )
    assert "skipped 1 of 3 rows:\n  t.csv, row 3: no mass" in shown.err
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "shown.txt").write_text(shown.out)
    again = read_gsmf("shown.txt")
    np.testing.assert_allclose(again.log_mstar, [9.216, 9.716], atol=5e-4)
    assert again.survey.tolist() == [r"$\a$ b"] * 2
    refused = cli("table", "t.csv")
    assert (refused.status, refused.out, refused.err.count("\n")) == (2, "", 1)
