import equinox as eqx
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.io.term_tables import read_terms

HEADER = "# z: 0.2\n# imf: Salpeter\n# h: 0.7\n# omega_m: 0.307\n# definition: M200c\n# halo_unit: Msun\n"
LENSING = HEADER + "log_mstar,log_mhalo,log_mhalo_err\n11.2,13.0,0.05\n10.7,12.3,0.1\n"
COLOURED = (
    HEADER + "colour,log_mstar,log_mhalo,log_mhalo_err,red_fraction\nRed,11,13,0.1,0.5\nblue,11,12,0.1,0.5\n"
)


@pytest.fixture
def read(tmp_path):
    def one(term, text, **settings):
        (path := tmp_path / "table.csv").write_text(text)
        return read_terms(**{term: path}, settings={f"{term}.{key}": x for key, x in settings.items()})[0]

    return one


def test_lensing_masses_are_converted(read):
    term, log_h = read("lensing", LENSING), np.log10(0.7 / 0.678)
    np.testing.assert_allclose(term.log_mstar, np.array([10.7, 11.2]) + np.log10(0.61) + 2 * log_h)
    np.testing.assert_allclose(term.log_mhalo, np.array([12.3, 13.0]) + log_h)
    assert (term.definition, term.redshifts.tolist()) == ("200c", [0.2])
    per_h = read("lensing", LENSING, halo_unit="msun/h", z="0.3")
    np.testing.assert_allclose(per_h.log_mhalo, np.array([12.3, 13.0]) - np.log10(0.678))
    assert per_h.redshifts.tolist() == [0.3]
    np.testing.assert_allclose(read("lensing", COLOURED).log_mhalo, np.log10(5.5e12) + log_h)


def test_columns_may_be_named_by_a_setting(read):
    term = read("sigma_ran", "Z;width;Sigma Err;lower_limit\n1;0,1;0,02;no\n2;0,2;0,03;yes\n", sigma="width")
    assert (term.sigma.tolist(), term.lower_limit.tolist()) == ([0.1, 0.2], [False, True])


@pytest.mark.parametrize(
    ("term", "text", "message"),
    [
        ("lensing", LENSING.replace("# halo_unit: Msun\n", ""), "'lensing.halo_unit': "),
        ("lensing", LENSING.replace("# imf: Salpeter\n", ""), "does not give imf"),
        ("lensing", LENSING.replace("M200c", "200"), "definition"),
        ("lensing", LENSING.replace("h: 0.7", "h: 7"), "h: 7.0 is not a number from 0.4 to 1"),
        ("lensing", LENSING.replace("12.3,0.1", "12.3,"), "row 2: log_mhalo_err is missing"),
        ("lensing", COLOURED.replace("blue", "red"), "both colours"),
        ("lensing", COLOURED.replace("blue", "all"), "counts the red and blue rows again"),
        ("lensing", COLOURED.replace("blue", "green"), "green"),
        ("sigma_ran", "z,sigma,sigma_err,limit\n1,0.1,0.02,1\n", "does not give lower_limit"),
        ("sigma_ran", "z,sigma,sigma_err,lower_limit\n1,0.1,0.02,\n", "row 1: lower_limit is blank"),
        ("sigma_ran", "z,sigma,sigma_err,lower_limit\n", "no rows"),
        ("mass_pairs", "z,log_mstar_1,log_mstar_2\n" + "-99,10,10.1\n" * 30, "0 of 30 rows pass"),
        ("bias", "z,log_mstar,bias,bias_err,imf,h\n9,9,10,1,kroupa,0.7\n", "bias.z_limit"),
    ],
)
def test_what_is_unclear_is_refused_by_name(read, term, text, message):
    with pytest.raises(dg.InputError, match=message):
        read(term, text)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("lensing.zz=1", "unknown lensing setting"), ("bias.h=0.7", "has no table"), ("z=1", "TERM.KEY=VALUE")],
)
def test_a_stray_setting_is_refused(cli, tmp_path, setting, message):
    (tmp_path / "table.csv").write_text(LENSING)
    assert message in cli("infer", "--lensing", "table.csv", "--term-set", setting).err


def test_masses_go_to_the_models_cosmology(tmp_path):
    (path := tmp_path / "table.csv").write_text(LENSING)
    (term,) = read_terms(lensing=path, model=dg.Model(cosmo=dg.Cosmology(h=0.7)))
    np.testing.assert_allclose(term.log_mhalo, [12.3, 13.0])


@given(st.integers(0, 10**6))
def test_the_order_of_pairs_is_immaterial(seed):
    random = np.random.default_rng(seed)
    z, masses = random.integers(0, 3, 450), random.normal(10, 0.1, (2, 450)).round(2)
    table = Table({"z": z, "log_mstar_1": masses[0], "log_mstar_2": masses[1]})
    assert eqx.tree_equal(read_terms(mass_pairs=table), read_terms(mass_pairs=table[random.permutation(450)]))


def test_the_published_tables(shared_data):
    folder, notes = shared_data / "scatter", []
    limits, pairs, lensing, bias = read_terms(
        folder / "mass_pair_scatter.ecsv",
        shared_data / "catalogs" / "zfourge_cosmos.ecsv",
        folder / "mandelbaum2016.tsv",
        folder / "paquereau2025_bias.ecsv",
        settings={"mass_pairs.log_mstar_min": 9.5},
        note=notes.append,
    )
    summary = Table.read(folder / "mass_pair_scatter.ecsv")
    assert limits.lower_limit.all()
    np.testing.assert_allclose(limits.sigma, summary["nmad_diff"] / np.sqrt(2))

    assert pairs.correlation is None
    assert pairs.count.sum() == pytest.approx(summary["n"].sum(), rel=0.01)
    middles = (summary["zlo"] + summary["zhi"]) / 2
    np.testing.assert_allclose(pairs.nmad, np.interp(pairs.z[:, 1], middles, summary["nmad_diff"]), rtol=0.25)

    raw = Table.read(folder / "mandelbaum2016.tsv", format="ascii.tab", comment="#")
    red, blue = np.reshape(raw["logM200m_hinv"] - np.log10(0.678), (2, 7))
    assert ((blue < lensing.log_mhalo) & (lensing.log_mhalo < red)).all()
    (other,) = read_terms(
        lensing=folder / "mandelbaum2016.tsv", settings={"lensing.log_mstar": "logMs_eff_MPA"}
    )
    assert ((other.log_mstar - lensing.log_mstar > 0.05) & (other.log_mstar - lensing.log_mstar < 0.12)).all()
    assert (len(bias.bias), bias.redshifts.max()) == (50, 7.0)
    assert all(any(word in note for note in notes) for word in ("z = 0.1", "red_fraction", "left out 3 rows"))
