import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

from diffgal.errors import InputError
from diffgal.io.formats.raw_tables import read_table
from diffgal.io.formats.suffixes import CATALOG_SUFFIXES, TABLE_SUFFIXES
from diffgal.io.table_stream import table_writer, write_table

META = {"link": "halo", "cosmology": {"h": 0.678, "none": None}, "long": ["it's é & " * 30, 1], "NAXIS1": 5}


def sample():
    columns = {
        "id": MaskedColumn([999999, 2, 3], mask=[0, 1, 0]),
        "name": ["=1+1", 'é, "b"', "#3"],
        "log_m": [9.0, 0.1 + 0.2, np.inf],
        "z": [0.0, 1.0, 2.0],
        "flag": np.array([0, 1, 2], np.int8),
        "valid": [True, False, True],
    }
    return Table(columns, units={"log_m": "dex(solMass)"}, meta=META)


def assert_same(read, table):
    assert {name: read[name].tolist() for name in read.colnames} == {
        n: table[n].tolist() for n in table.colnames
    }
    assert read["log_m"].unit == u.dex(u.solMass)
    assert read.meta == META


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_round_trip(tmp_path, suffix):
    write_table(sample(), tmp_path / f"t{suffix}")
    assert_same(read_table(tmp_path / f"t{suffix}"), sample())


@pytest.mark.parametrize("suffix", CATALOG_SUFFIXES)
@pytest.mark.parametrize("rows", [0, 3])
def test_streamed_round_trip(tmp_path, suffix, rows):
    with table_writer(tmp_path / f"t{suffix}") as writer:
        for start, stop in ((0, 0), (0, min(rows, 1)), (1, rows)):
            writer.write(sample()[start:stop])
    assert_same(read_table(tmp_path / f"t{suffix}"), sample()[:rows])


@pytest.mark.parametrize("suffix", CATALOG_SUFFIXES)
def test_later_chunks_may_widen_a_column_and_astropy_reads_the_result(tmp_path, suffix):
    with table_writer(tmp_path / f"t{suffix}") as writer:
        writer.write(Table({"x": [1], "s": ["a"], "id": [7]}))
        writer.write(Table({"x": [2.5], "s": ["much longer"], "id": ["7b"]}))
    read = Table.read(tmp_path / f"t{suffix}")
    read.convert_bytestring_to_unicode()
    assert read.as_array().tolist() == [(1.0, "a", "7"), (2.5, "much longer", "7b")]


@pytest.mark.parametrize("suffix", [".ecsv", ".fits", ".h5", ".parquet"])
def test_array_columns_are_streamed(tmp_path, suffix):
    with table_writer(tmp_path / f"t{suffix}") as writer:
        writer.write(Table({"flux": [[1.0, 2.0]]}))
        writer.write(Table({"flux": [[3.0, 4.0]]}))
    assert read_table(tmp_path / f"t{suffix}")["flux"].tolist() == [[1, 2], [3, 4]]


def test_csv_is_plain_and_holds_no_formula(tmp_path):
    table = sample()
    table["@name"] = ["-x", "+y", "a;=b"]
    write_table(table, tmp_path / "t.csv")
    frame = pd.read_csv(tmp_path / "t.csv")
    assert frame["name"].tolist() == ["'=1+1", 'é, "b"', "#3"]
    assert frame["'@name"].tolist() == ["'-x", "'+y", "a;=b"]
    assert (frame["z"].dtype, frame["valid"].dtype) == (float, bool)
    assert Table.read(tmp_path / "t.csv")["z"].tolist() == [0, 1, 2]


def test_an_edited_csv_loses_its_stale_metadata(tmp_path):
    write_table(sample(), tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("log_m,z\n1,2\n")
    assert read_table(tmp_path / "t.csv").meta == {}


def test_fits_is_standard_and_astropy_keeps_dex(tmp_path):
    with table_writer(tmp_path / "t.fits") as writer:
        writer.write(sample())
    with fits.open(tmp_path / "t.fits") as hdus:
        hdus.verify("exception")
        assert hdus[1].header["LINK"] == "halo"
    assert Table.read(tmp_path / "t.fits")["log_m"].unit == u.dex(u.solMass)


@given(
    names=st.lists(
        st.text("ab '\",;#=-\n\té", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5
    ),
    suffix=st.sampled_from([".csv", ".ecsv"]),
)
def test_any_text_survives(tmp_path_factory, names, suffix):
    path = tmp_path_factory.getbasetemp() / f"text{suffix}"
    with table_writer(path) as writer:
        writer.write(Table({"name": names, "row": range(len(names))}))
    assert read_table(path)["name"].tolist() == names


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="array column"), table_writer(path) as writer:
        writer.write(Table({"flux": [[1.0, 2.0]]}))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "unit", ["mag(AB)", "AB mag", "2.5 Jy", "dex(1/yr)", "%", "μJy", "10^-3 h3/Mpc3", "☉"]
)
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_fits_survives_any_unit(tmp_path, unit, dtype):
    unit = u.Unit(unit, parse_strict="silent")
    write_table(Table({"x": np.array([23, 24], dtype)}, units={"x": unit}), tmp_path / "t.fits")
    with fits.open(tmp_path / "t.fits") as hdus:
        hdus.verify("exception")
        assert hdus[1].data["x"].tolist() == [23, 24]
    assert read_table(tmp_path / "t.fits")["x"].unit == unit


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
@pytest.mark.parametrize("end", ["min", "max"])
def test_tnull_is_a_stored_value_that_no_cell_has(tmp_path, dtype, end):
    value = getattr(np.iinfo(dtype), end) - (dtype == "u8" and end == "max")
    column = MaskedColumn(np.array([value, 5, 0], dtype), mask=[0, 1, 0])
    write_table(Table({"n": column}), tmp_path / "t.fits")
    with fits.open(tmp_path / "t.fits") as hdus:
        header, start = hdus[1].header, hdus[1].fileinfo()["datLoc"]
    # FITS 4.0, section 7.3.2: TNULL is compared before TZERO is added.
    stored = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8"}[header["TFORM1"]]
    raw = np.fromfile(tmp_path / "t.fits", stored, 3, offset=start).tolist()
    assert [None if n == header["TNULL1"] else n + header.get("TZERO1", 0) for n in raw] == [value, None, 0]
    assert read_table(tmp_path / "t.fits")["n"].tolist() == [value, None, 0]


@pytest.mark.parametrize("suffix", CATALOG_SUFFIXES)
def test_unsigned_integers_keep_their_type(tmp_path, suffix):
    table = Table({dtype: np.array([0, np.iinfo(dtype).max], dtype) for dtype in ("u1", "u2", "u4", "u8")})
    write_table(table, tmp_path / f"t{suffix}")
    read = read_table(tmp_path / f"t{suffix}")
    assert read.dtype == table.dtype and (read == table).all()


def test_fits_drops_the_checksums_of_its_source(tmp_path):
    fits.table_to_hdu(Table({"x": [1.0]})).writeto(tmp_path / "in.fits", checksum=True)
    write_table(Table.read(tmp_path / "in.fits"), tmp_path / "t.fits")
    assert b"CHECKSUM" not in (written := (tmp_path / "t.fits").read_bytes()) and b"DATASUM" not in written


@pytest.mark.parametrize(
    ("suffix", "names", "message"),
    [
        (".fits", [f"c{index}" for index in range(1100)], "999 columns"),
        (".fits", ["n" * 80], "68 ASCII"),
        (".fits", ["σ"], "68 ASCII"),
        (".h5", [f"a_column_with_a_long_name_{index}" for index in range(1100)], "write .parquet"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_at_the_first_chunk(tmp_path, suffix, names, message):
    with pytest.raises(InputError, match=message), table_writer(tmp_path / f"t{suffix}") as writer:
        writer.write(Table({name: [1.0] for name in names}))
        pytest.fail("it went on")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", CATALOG_SUFFIXES)
def test_long_integers_are_not_rounded_when_floats_follow(tmp_path, suffix):
    with table_writer(tmp_path / f"t{suffix}") as writer:
        writer.write(Table({"id": [2**62 + 1], "z": [1]}))
        writer.write(Table({"id": [0.5], "z": [1]}))
    assert read_table(tmp_path / f"t{suffix}")["id"].tolist() == [str(2**62 + 1), "0.5"]


def test_a_declination_is_no_formula(tmp_path):
    write_table(
        Table({"dec": ["-27:48:00.1", "+02 12 21", "-2+3", "-A1"], "n": range(4)}), tmp_path / "t.csv"
    )
    assert pd.read_csv(tmp_path / "t.csv")["dec"].tolist() == ["-27:48:00.1", "+02 12 21", "'-2+3", "'-A1"]
