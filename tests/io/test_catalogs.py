import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

from diffgal.errors import InputError
from diffgal.io.catalogs import PROBLEMS, iter_catalog, read_catalog


def read(columns, **options):
    return read_catalog(Table(columns), **{"imf": "chabrier"} | options)


def test_bad_rows_are_flagged_and_kept():
    z = MaskedColumn([1, 2, -99, np.nan, 1, 1, 1, 99, 0], mask=[0, 1, 0, 0, 0, 0, 0, 0, 0])
    table = Table({"Redshift": z, "logM": [10, 10, 10, 10, -99, np.inf, 0, 10, 9], "name": list("abcdefghi")})
    catalog = read_catalog(table, imf="salpeter")
    causes = ["usable", *["no redshift"] * 3, *["no mass"] * 3, "no redshift", "usable"]
    assert [PROBLEMS[code] for code in catalog.problem] == causes
    np.testing.assert_allclose(catalog.log_mstar, [9.785, *[np.nan] * 7, 8.785], atol=1e-3)
    assert catalog.table.pformat() == table.pformat()
    assert table["logM"][0] == 10


@pytest.mark.parametrize(
    ("columns", "options", "errors"),
    [
        ({"mass": [10.0], "mass_err": [0.2]}, {}, (0.2, 0.2)),
        ({"mass": [10.0], "masslo": [9.7], "masshi": [10.1]}, {}, (0.3, 0.1)),
        ({"mass": [10.0], "mass_lo": [-0.3], "mass_hi": [0.1]}, {}, (0.3, 0.1)),
        ({"lmass": [10.0], "l68_lmass": [9.7], "u68_lmass": [10.1]}, {}, (0.3, 0.1)),
        ({"lmass": [10.0], "l68_lmass": [-99], "u68_lmass": [10.1]}, {}, (np.nan, np.nan)),
        ({"mass": [10.0], "mass_err": [-1.0]}, {}, (np.nan, np.nan)),
        ({"mstar": [1e10], "mstar_err": [1e10]}, {}, (np.inf, np.log10(2))),
        ({"mstar": [1e10], "e": [0.2]}, {"error_columns": "E"}, (0.2, 0.2)),
        ({"w": [1e10], "a": [1e9], "b": [1e11]}, {"mass_column": "w", "interval_columns": "a,b"}, (1, 1)),
        (
            {"mstar": MaskedColumn([1.0], unit="1e10 solMass"), "e_mstar": [0.5]},
            {"mass_scale": "linear"},
            np.log10([2, 1.5]),
        ),
        ({"mstar": MaskedColumn([1.0], unit="1e10 solMass")}, {"mass_scale": "linear"}, (np.nan, np.nan)),
    ],
)
def test_masses_and_errors(columns, options, errors):
    catalog = read({"z": [1.0]} | columns, **options)
    found = [catalog.log_mstar[0], catalog.log_mstar_err_lo[0], catalog.log_mstar_err_hi[0]]
    np.testing.assert_allclose(found, [10, *errors])


def test_cosmology_and_volumes():
    volumes = MaskedColumn([1e-3, -1], unit="Gpc3")
    catalog = read({"z": [2.0, 2.0], "mass": [10.0, 10.0], "v": volumes}, h=0.7, volume_column="v")
    np.testing.assert_allclose(
        [catalog.log_mstar[0], np.log10(catalog.volume[0])], [10.0226, 6.0320], atol=1e-4
    )
    assert PROBLEMS[catalog.problem[1]] == "no volume"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"z": [1], "mass": [10]}, {"imf": None}, "does not state its IMF; give imf='chabrier'"),
        ({"z_phot": [1], "z_spec": [1], "mass": [10]}, {}, "z_phot and z_spec could each be the redshift"),
        ({"z": [1], "weight": [10]}, {}, "give mass_column .columns: z, weight"),
        ({"z": [1], "mass": [10]}, {"mass_column": "mas"}, "did you mean 'mass'"),
        ({"z": [24.5], "mass": [10]}, {}, "may be no redshift"),
        ({"z": [1], "mass": [0.7]}, {}, "typically 0.7"),
        ({"z": [1], "mass": [10]}, {"mass_scale": "linear"}, "no galaxy's mass in Msun"),
        ({"z": [1], "mass": MaskedColumn([1e10], unit="m")}, {}, "from m to solMass"),
        ({"z": [1], "mass": [10]}, {"omega_m": 0.3}, "needs the Hubble constant too; give h=0.7"),
    ],
)
def test_ambiguity_is_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        read(columns, **options)


def test_words_among_numbers_are_noted():
    catalog = read({"z": ["1.5", "NA", "star"], "mass": [10.0] * 3})
    assert catalog.valid.tolist() == [True, False, False]
    assert "row 3: z = 'star' is not a number" in catalog.notes[0]


def test_a_default_imf_is_noted():
    catalog = read({"z": [1], "mass": [10]}, imf=None, default_imf="chabrier")
    assert "no IMF is stated, so Chabrier is assumed" in catalog.notes[0]


@pytest.mark.parametrize("text", ["id,z,mass\n", "# id z lmass\n", "Galaxies of note\nid;z;mass\n\n"])
def test_empty_catalogues(tmp_path, text):
    (tmp_path / "c.txt").write_text(text)
    for catalog in (
        read_catalog(tmp_path / "c.txt", imf="kroupa"),
        *iter_catalog(tmp_path / "c.txt", imf="kroupa"),
    ):
        assert (len(catalog), len(catalog.table.columns), catalog.log_mstar.dtype) == (0, 3, float)


@given(st.lists(st.sampled_from([1e9, 1e11, -99.0, np.nan]), max_size=9), st.integers(1, 4))
def test_chunks_join_up_to_the_whole(masses, rows):
    table = Table({"z": np.ones(len(masses)), "mass": np.array(masses)}, meta={"imf": "Chabrier"})
    chunks = list(iter_catalog(table, rows=rows))
    expected = [{1e9: 9, 1e11: 11}.get(mass, np.nan) for mass in masses]
    np.testing.assert_allclose(np.concatenate([chunk.log_mstar for chunk in chunks]), expected)
    assert sum((chunk.notes for chunk in chunks), ()) == read_catalog(table).notes


def test_real_catalogues(shared_data):
    folder = shared_data / "catalogs"
    fast, subset = (
        read_catalog(folder / "cosmos.v1.3.6.fout.bz2"),
        read_catalog(folder / "zfourge_cosmos.ecsv"),
    )
    raw = np.loadtxt(folder / "cosmos.v1.3.6.fout.bz2")
    np.testing.assert_array_equal(fast.table.as_array().tolist(), raw)
    assert fast.valid.tolist() == ((raw[:, 1] >= 0) & (raw[:, 6] >= 1) & (raw[:, 6] <= 14)).tolist()
    assert (len(subset), subset.valid.all(), subset.settings["imf"]) == (10025, True, "Chabrier")
    np.testing.assert_array_equal(subset.log_mstar, fast.log_mstar[subset.table["id"] - 1])

    with pytest.raises(InputError, match="imf="):
        read_catalog(folder / "labbe2023.ecsv")
    labbe, table = (
        read_catalog(folder / "labbe2023.ecsv", imf="salpeter"),
        Table.read(folder / "labbe2023.ecsv"),
    )
    np.testing.assert_allclose(labbe.log_mstar_err_lo, table["mass"] - table["masslo"])
