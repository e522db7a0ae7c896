"""Small files in the layouts of real ones. Each is read right, or refused with a remedy that works."""

import re
import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from diffgal.errors import InputError, naming_flags
from diffgal.io.catalogs import read_catalog
from diffgal.io.formats.raw_tables import read_table
from diffgal.io.measurements.tables import read_gsmf

CASES = Path(__file__).parent / "cases"
UNCONVERTED = ("--imf", "chabrier", "--h", 0.678, "--omega-m", 0.307)
CHABRIER = {"imf": "chabrier"}


def remedies(message):
    """Each flag that a message names with a value, as keyword arguments."""
    pairs = re.findall(r"--([a-z-]+) ('[^']*'|\S*[^\s,;])", message)
    return [{flag.replace("-", "_"): shlex.split(value)[0]} for flag, value in pairs]


def refusal(read, name, **options):
    with naming_flags(), pytest.raises(InputError) as raised:
        read(CASES / name, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "options", "z", "log_mstar"),
    [
        ("catalog_imf_in_primary_header.fits", {}, [0.8, 1.5, 2.1], np.add([10.3, 9.7, 11], -0.215)),
        ("catalog_header_mass_1e10.csv", CHABRIER, [3.2, 3.5, 3.9], [10.80, 10.95, 11.08]),
        ("catalog_unit_1e10_msun.tsv", CHABRIER, [1.2, 1.35, 1.1], [9.93, 10.32, 10.81]),
        ("catalog_hash_ids.csv", CHABRIER, [7.5, 8, 9.1], [10.9, 10, 10.4]),
        ("catalog_first_row_words.csv", CHABRIER, [np.nan, 8, 9], [np.nan, 10, 10]),
        ("catalog_sextractor.cat", CHABRIER, [0.8, 1.5, 2.1], [10.3, 9.7, 11]),
        ("catalog_lephare_numbered_header.out", CHABRIER, [1.204, 1.351, 1.098], [10.12, 9.71, 10.44]),
        ("catalog_vizier_join_repeats_a_name.tsv", CHABRIER, [1.21, 1.34, 1.09], [10.15, 9.72, 9.31]),
        ("catalog_vizier_rule_narrow_first_column.tsv", CHABRIER, [1.2, 1.35, 1.1], [9.85, 10.1, 10.4]),
        ("catalog_votable_long_preamble.vot", CHABRIER, [0.8, 1.5, 2.1], [10.3, 9.7, 11]),
        ("catalog_wide_cigale_names.csv", CHABRIER, [1.2, 1.4], np.log10([1.3e10, 5e9])),
        ("catalog_ab_mag_unit.ecsv", CHABRIER, [1.2, 1.35, 1.1], [10.1, 9.7, 10.4]),
        ("bad_keywords_meta.ecsv", CHABRIER, [7], [10]),
    ],
)
def test_catalogues_are_read(name, options, z, log_mstar):
    catalog = read_catalog(CASES / name, **options)
    np.testing.assert_allclose([catalog.z, catalog.log_mstar], [z, log_mstar], atol=5e-3)
    assert len(catalog.table) == len(z)


def test_a_stated_h_is_as_a_given_one():
    stated = read_catalog(CASES / "catalog_header_states_h1.csv")
    given = read_catalog({"z": [7.5, 9.1], "log_mstar": [10.9, 10.4]}, imf="chabrier", h=1, omega_m=0.3)
    np.testing.assert_array_equal(stated.log_mstar, given.log_mstar)
    np.testing.assert_allclose(stated.log_mstar, np.add([10.9, 10.4], -2 * np.log10(0.678)), atol=0.01)


@pytest.mark.parametrize(
    ("name", "options", "z", "log_mstar"),
    [
        ("catalog_mass_in_1e10.csv", CHABRIER, 3.2, np.log10(7.9e10)),
        # At h = 0.7, and then 0.024 dex more in the model's cosmology.
        ("catalog_header_mass_over_h.txt", CHABRIER, 1.2, 10.024),
        ("catalog_Z_metallicity_beside_z_phot.csv", CHABRIER, 2.1, 10.6),
        ("catalog_imf_converted_from_salpeter.csv", {}, 7.5, 10.9),
    ],
)
def test_an_unclear_catalogue_is_refused_and_the_remedy_works(name, options, z, log_mstar):
    catalog = read_catalog(CASES / name, **options, **remedies(refusal(read_catalog, name, **options))[0])
    np.testing.assert_allclose([catalog.z[0], catalog.log_mstar[0]], [z, log_mstar], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("catalog_mrt_upper_and_lower_errors.txt", (0.6, 0.1)),
        ("catalog_errors_err_low_err_upp.txt", (0.15, 0.2)),
        ("catalog_errors_percentiles_16_50_84.csv", (0.15, 0.2)),
        ("catalog_errors_med_l68_u68.csv", (0.15, 0.2)),
        ("catalog_fast_best_fit_outside_interval.fout", (0.15, 0)),
    ],
)
def test_errors_on_masses_are_found(name, errors):
    catalog = read_catalog(CASES / name, imf="chabrier")
    np.testing.assert_allclose([catalog.log_mstar_err_lo[0], catalog.log_mstar_err_hi[0]], errors)


def test_offsets_given_as_an_interval():
    name = "catalog_offsets_given_as_interval.csv"
    assert "not used: mass_l1, mass_u1" in read_catalog(CASES / name, imf="chabrier").notes[0]
    (remedy,) = remedies(refusal(read_catalog, name, imf="chabrier", interval_columns="mass_l1,mass_u1"))
    assert remedy == {"error_columns": "mass_l1,mass_u1"}
    assert read_catalog(CASES / name, imf="chabrier", **remedy).log_mstar_err_hi.tolist() == [0.2, 0.2]


@pytest.fixture
def table(cli):
    def run(name, *options):
        outcome = cli("table", CASES / name, *options, "-o", "out.ecsv")
        assert outcome.status == 0, outcome.err
        return read_table("out.ecsv"), outcome.err

    return run


@pytest.mark.parametrize(
    ("name", "options", "log_mstar", "log_phi", "rows"),
    [
        ("gsmf_phi_scale_key_9_bins.csv", (), 9.5, -2.514, 9),
        ("gsmf_unit_in_header_name.csv", (), 9.5, -3.092, 3),
        ("gsmf_mass_in_1e9_msun.txt", (*UNCONVERTED, "--redshift", 1), 9, -2.1, 5),
        ("gsmf_imf_after_comma.csv", (*UNCONVERTED[2:], "--redshift", 1), 10, -3.6, 3),
        ("gsmf_aastex.tex", UNCONVERTED, 9.5, -2.3, 4),
        ("gsmf_latex_plain.tex", (*UNCONVERTED, "--redshift", 1), 9.5, -2.3, 3),
        ("gsmf_ipac.txt", UNCONVERTED, 9.5, -2.3, 4),
        ("gsmf_no_error_column.txt", (*UNCONVERTED, "--redshift", 1), 9, -2, 4),
    ],
)
def test_mass_functions_are_read(table, name, options, log_mstar, log_phi, rows):
    read, _ = table(name, *options)
    np.testing.assert_allclose([read["log_mstar"][0], read["log_phi"][0]], [log_mstar, log_phi], atol=5e-4)
    assert len(read) == rows


@pytest.mark.parametrize("name", ["zero", "m999p9", "err99"])
def test_a_row_of_sentinels_is_left_out_and_named(table, name):
    read, said = table(f"gsmf_sentinel_{name}.csv")
    assert read["log_mstar"].tolist() == [9.5, 10, 10.5, 11]
    assert "row 5: no " in said


def test_a_table_without_errors_takes_them_from_an_option(table):
    options = (*UNCONVERTED, "--redshift", 1)
    read, said = table("gsmf_no_error_column.txt", *options)
    assert "each bin is given 0.1 dex" in said
    assert table("gsmf_no_error_column.txt", *options, "--log-phi-err", 0.03)[0]["log_phi_err_hi"][0] == 0.03
    # The first bin holds 10 galaxies, whose upper limit is 14.267 (Gehrels 1986).
    read, _ = table("gsmf_no_error_column.txt", *options, "--volume", 2000)
    np.testing.assert_allclose(read["log_phi_err_hi"][0], np.log10(1.4267), atol=1e-4)


def test_a_zero_upper_error_is_an_upper_limit(table):
    read, _ = table("gsmf_zero_upper_error.txt", *UNCONVERTED)
    assert (read["upper_limit"].tolist(), read["log_phi"][2]) == ([False, False, True], -5.1)


def test_errors_that_may_be_dex_are_asked_about():
    name = "gsmf_dex_errors_named_phi_err.csv"
    dex, linear = (read_gsmf(CASES / name, **remedy) for remedy in remedies(refusal(read_gsmf, name)))
    assert dex.log_phi_err_hi.tolist() == [0.05, 0.05, 0.06, 0.1]
    np.testing.assert_allclose(linear.log_phi_err_hi[0], 1.04, atol=5e-3)


def test_blocks_at_two_redshifts_need_a_layout():
    name = "gsmf_blocks_by_comment_redshift.txt"
    assert "its own rows and redshift" in refusal(read_gsmf, name)
    parts = [{"rows": [1, 2], "redshift": [0.5, 1]}, {"rows": [3, 4], "redshift": [3.5, 4.5]}]
    assert read_gsmf(CASES / name, layout={"part": parts}).z_min.tolist() == [0.5, 0.5, 3.5, 3.5]


def test_surveys_named_by_numbers_stay_apart():
    assert list(read_gsmf(CASES / "text_survey_numeric.csv").surveys) == ["2013.1", "2013.10"]


def test_carried_columns_keep_their_text():
    catalog = read_catalog(CASES / "text_ids.csv", imf="chabrier")
    for cells in (catalog.arrow, catalog.text):
        kept = [cells[name].to_pylist() for name in ("dotted", "expo", "na", "neg0", "sp")]
        assert [row[0] for row in kept] == ["1.10", "12E3", "NA", "-007", "a, b"]
        assert kept[-1][2] == " c"
    assert catalog.arrow["bigblank"].to_pylist() == [1234567890123456789, None, 3]
    assert catalog.table["bignan"][2] == "1234567890123456788"


@pytest.mark.parametrize("name", ["bad_ecsv_no_datatype.ecsv", "bad_surveys_meta.ecsv", "limit_nested.toml"])
def test_a_malformed_file_gets_one_line(cli, name):
    outcome = cli("table", CASES / name)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert name in outcome.err


def test_one_long_cell_costs_only_its_length():
    tracemalloc.start()
    catalog = read_catalog(CASES / "limit_one_long_text_cell.csv", imf="chabrier")
    assert (len(catalog.table["note"][0]) > 4000, catalog.passing("note == a").sum()) == (True, 20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_a_table_that_a_layout_names_is_not_replaced(cli, tmp_path):
    shutil.copytree(CASES / "layout_output_overwrites_input", tmp_path, dirs_exist_ok=True)
    before = Path("mine.csv").read_bytes()
    assert cli("table", "mine.toml", "-o", "mine.csv").status == 2
    assert Path("mine.csv").read_bytes() == before
