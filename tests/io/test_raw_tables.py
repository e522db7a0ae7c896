"""The input boundary: every way of saving one table gives that table."""

import bz2
import gzip
import time

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table, vstack
from hypothesis import given
from hypothesis import strategies as st

from diffgal.errors import InputError
from diffgal.io.catalogs import read_catalog
from diffgal.io.formats.chunks import Chunking
from diffgal.io.formats.raw_tables import read_chunks, read_table

CELLS = {"id": [1, 2, 3], "z": [0.5, 1.25, 2.0], "m": [9.5, 10.125, -99.0]}


def cells(table):
    return {name: table[name].tolist() for name in table.colnames}


def iter_table(path, rows):
    return (chunk.table for chunk in read_chunks(path, None, Chunking(rows)))


def saved(folder, text, name="t.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        "id,z,m\n1,0.5,9.5\n2,1.25,10.125\n3,2,-99",
        "\ufeffid;z;m\r\n1;0,5;9,5\r\n;;\r\n2;1,25;10,125\r\n3;2;-99\r\n",
        'id,z,m\r1,"0,5","9,5"\r2,"1,25","10,125"\r3,2,-99\r',
        "My galaxy table\nMade in 2024\n\nid z m\n--- --- ---\n 1  0.5 9.5\n\n2 1.25 10.125\n3 2 -99\n",
        "id z m\n1 0.5 9.5 # nice\n2 1.25 10.125\n3 2. −99\nEND\n",
        "id,z,m\n,-,[Msun]\n1,0.5,9.5\n2,1.25,10.125\n3,2,-99",
        'Table 1,,\n"# a, b",,\nid, z, m\n1, 0.5, 9.5\n2, 1.25, 10.125\nid, z, m\n3, 2.0, -99\n',
        "# three small galaxies\n#id\t\tz\tm\n1\t\t0.5\t9.5\n# 9 9 9\n2\t\t1.25\t10.125\n3\t\t2e0\t-99\n",
        "\n" * 60 + "id,z,m\n1,0.5,9.5\n2,1.25,10.125\n3,2,-99",
        "id\tz\tm\n1\t0,5\t9,5\n2\t1,25\t10,125\n3\t2\t-99\n",
    ],
)
def test_typed_text(tmp_path, text):
    assert cells(read_table(saved(tmp_path, text))) == CELLS


@given(
    values=st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 3), min_size=1, max_size=8),
    separator=st.sampled_from([",", ";", "\t", " ", "   ", ", "]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    title=st.sampled_from(["", "Table 2: masses\n", "a b c\n", "# note, with 1 comma\n"]),
    decimal_comma=st.booleans(),
    rows=st.integers(1, 4),
)
def test_numbers_survive_any_dialect(tmp_path_factory, values, separator, ending, title, decimal_comma, rows):
    mark = "," if decimal_comma and "," not in separator else "."
    lines = [["x", "y", "z"], *([f"{value:.17e}".replace(".", mark) for value in row] for row in values)]
    path = saved(tmp_path_factory.getbasetemp(), title + ending.join(separator.join(line) for line in lines))
    for table in (read_table(path), vstack(list(iter_table(path, rows=rows)))):
        assert table.colnames == ["x", "y", "z"]
        assert table.as_array().tolist() == values


def test_identifiers_text_and_blanks_are_kept(tmp_path):
    text = 'code,big,note,x\n007,12345678901234567890123,"two\n\n#lines",NA\n#N/A,1,"5"" wide, faint",2.5\n'
    expected = {
        "code": ["007", "#N/A"],
        "big": ["12345678901234567890123", "1"],
        "note": ["two\n\n#lines", '5" wide, faint'],
        "x": [None, 2.5],
    }
    assert cells(read_table(saved(tmp_path, text))) == expected
    assert cells(next(iter_table(tmp_path / "t.txt", rows=1)))["note"] == expected["note"][:1]


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("t.fits", "fits"),
        ("t.ecsv", "ascii.ecsv"),
        ("t.parquet", "parquet"),
        ("t.h5", "hdf5"),
        ("t.xml", "votable"),
        ("t.mrt", "ascii.mrt"),
        ("t.tbl", "ascii.ipac"),
    ],
)
def test_astropy_formats_keep_units_and_masks(tmp_path, name, format):
    table = Table(CELLS | {"n": MaskedColumn([4, 5, 6], mask=[0, 1, 0])}, units={"m": "Mpc"})
    extra = {"path": "t", "serialize_meta": True} if format == "hdf5" else {}
    table.write(tmp_path / name, format=format, **extra)
    chunks = list(iter_table(tmp_path / name, rows=2))
    assert [len(chunk) for chunk in chunks] == [2, 1]
    for read in (read_table(tmp_path / name), vstack(chunks)):
        assert cells(read) == cells(table)
        assert read["m"].unit == "Mpc"
        assert read["z"].dtype.isnative


def test_compressed_in_memory_and_grouped_sources(tmp_path):
    Table(CELLS).write(tmp_path / "t.fits")
    saved(tmp_path, gzip.compress((tmp_path / "t.fits").read_bytes()), "t.fits.gz")
    saved(tmp_path, bz2.compress(pd.DataFrame(CELLS).to_csv(index=False).encode()), "t.csv.bz2")
    with h5py.File(tmp_path / "t.hdf5", "w") as file:
        file.update({f"galaxies/{name}": values for name, values in CELLS.items()})
    for source in (
        tmp_path / "t.fits.gz",
        tmp_path / "t.csv.bz2",
        tmp_path / "t.hdf5",
        pd.DataFrame(CELLS),
        CELLS,
    ):
        assert cells(read_table(source)) == CELLS


def test_one_of_several_tables_must_be_chosen(tmp_path):
    hdus = [fits.BinTableHDU(Table({"x": [value]}), name=name) for value, name in enumerate("AB")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "t.fits")
    with pytest.raises(InputError, match="holds the tables 1, 2"):
        read_table(tmp_path / "t.fits")
    assert [read_table(tmp_path / "t.fits", part=part)["x"][0] for part in ("b", 1)] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4: 2 values"),
        ("1 2\n3 4 5\n6 7 8\n", "line 1: 2 values"),
        ('a,b\n1,2\n3,"x\n4,5\n', "never closed"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("é,b\n1,2\n".encode("latin-1"), "UTF-8"),
        (b"PAR1 and no more", "damaged"),
        (b"SIMPLE  = and no more", "damaged"),
        (b"\x89HDF and no more", "damaged"),
        ("# %ECSV 1.0\n# ---\n# datatype: [\na\n", "damaged"),
    ],
)
def test_bad_files_get_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as raised:
        read_table(saved(tmp_path, text))
    assert "t.txt" in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "text", ['a,b\n"1,234",2\n"5,678",3\n', "a;b\n1,5;2\n2.5;3\n", "a;b\n1.234,5;2\n1;3\n"]
)
def test_a_comma_that_reads_two_ways_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"row 1: a = .* is ambiguous"):
        read_catalog(saved(tmp_path, text), z_column="a", mass_column="b", imf="kroupa")


def test_the_size_limit_counts_decompressed_bytes(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(10**10)
    start = time.process_time()
    for path in (tmp_path / "big.csv", saved(tmp_path, gzip.compress(b"1,2\n" * 6_000_000, 1), "big.csv.gz")):
        with pytest.raises(InputError, match="limit of 20 MB"):
            read_table(path)
    assert time.process_time() - start < 2


def test_real_likelihood_table(shared_data):
    table = read_table(shared_data / "scatter" / "mandelbaum2016.tsv")
    expected = pd.read_csv(shared_data / "scatter" / "mandelbaum2016.tsv", sep="\t", comment="#")
    assert cells(table) == expected.to_dict("list")
    assert np.unique(table["colour"]).tolist() == ["blue", "red"]


@pytest.mark.parametrize("cell", ["#VALUE!", "#DIV/0!", "#REF!", "#NAME?"])
def test_a_row_that_starts_with_a_spreadsheet_error_is_no_comment(tmp_path, cell):
    table = read_table(saved(tmp_path, f"id,z\n{cell},0.5\n#NOTE: a comment\n2,1.5\n{cell},2.5\n"))
    assert table["z"].tolist() == [0.5, 1.5, 2.5]
