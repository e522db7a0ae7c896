"""The ways in which papers and catalogues word a fact are read, or asked about; harmless words are not."""

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

from diffgal import InputError, read_catalog, read_gsmf
from diffgal.io.term_tables import read_terms

COSMO = FlatLambdaCDM(70, 0.3, Ob0=0.05)
STATED = {"imf": "chabrier", "h": 0.7, "omega_m": 0.3, "cosmo": COSMO}
GALAXIES = "z mstar mstar_err\n1 7.9 0.1\n2 9.5 0.1\n"
BINS = "z logM phi phi_err\n1 10 .002 .001\n1 10.5 .001 .0005\n"


@pytest.fixture
def path(tmp_path):
    def write(text):
        (tmp_path / "t.txt").write_text(text)
        return tmp_path / "t.txt"

    return write


@pytest.mark.parametrize(
    ("header", "factor"),
    [
        ("(Omega_m, Omega_L, h) = (0.3, 0.7, 1.0)", 1 / 0.49),
        ("(H0, Om) = (100, 0.3)", 1 / 0.49),
        ("COSMOLOGY 100,0.3,0.7", 1 / 0.49),
        ("COSMOLOGY  : 100.0 0.3 0.7", 1 / 0.49),
        ("COSMO_H0 = 100\n# COSMO_OM = 0.3", 1 / 0.49),
        ("h_70 = 1.2", 1.2**2),
        ("H0 = 100, Omega_Lambda = 0.7", 1 / 0.49),
        ("imf = salp", 0.61),
        ("IMF: K01", 0.61 / 0.66),
        ("H = 24.5 AB", 1),
        ("h: hour angle", 1),
        ("cosmology: flat LCDM", 1),
        ("redshift errors are 95% intervals", 1),
        ("luminosities in 10^38 erg/s; M - 5 log h", 1),
    ],
)
def test_a_catalogues_header_is_read(path, header, factor):
    catalog = read_catalog(path(f"# {header}\n{GALAXIES}"), default_imf="chabrier", cosmo=COSMO)
    np.testing.assert_allclose(catalog.log_mstar, np.log10(factor) + np.array([7.9, 9.5]))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        *((words, "give the unit") for words in ("M* - 2 log h", "masses in little h units")),
        *((words, "give the unit") for words in ("mstar x 1e-10", "mstar [GMsun]", "mass in E10 Msol")),
        ("IMF: Kroupa 1993", "not Kroupa's IMF of 2001"),
        ("We assume a Kroupa et al. (1993) IMF", "leaves its imf unclear"),
        ("H0 = 50, q0 = 0.5", "leaves its omega_m unclear"),
        ("H0 = 70, Omega_m = 0.3, Omega_Lambda = 0", "not flat"),
        ("errors are fractional", "1σ and absolute"),
    ],
)
def test_a_catalogues_header_is_asked_about(path, header, message):
    with pytest.raises(InputError, match=message):
        read_catalog(path(f"# {header}\n{GALAXIES}"), default_imf="chabrier")


def test_omega_lambda_alone_gives_omega_m(path):
    catalog = read_catalog(path(f"# h = 0.7, Omega_L = 0.75\n{GALAXIES}"), imf="chabrier", cosmo=COSMO)
    distances = [cosmo.luminosity_distance([1, 2]).value for cosmo in (COSMO, FlatLambdaCDM(70, 0.25))]
    np.testing.assert_allclose(catalog.log_mstar, [7.9, 9.5] + 2 * np.log10(np.divide(*distances)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [("M10", [6.3, 8.9]), ("Mstar_e10", [6.3, 8.9]), ("mstar", [0.4, 2.5, 6.3, 8.9, 21, 44])],
)
def test_masses_in_1e10_do_not_pass_for_logarithms(name, values):
    table, options = {"z": np.ones(len(values)), name: values}, {"imf": "chabrier", "mass_column": name}
    with pytest.raises(InputError, match="mass_unit='1e10 Msun'"):
        read_catalog(table, **options)
    catalog = read_catalog(table, mass_unit="1e10 Msun", **options)
    np.testing.assert_allclose(catalog.log_mstar, 10 + np.log10(values))


@pytest.mark.parametrize(
    "columns",
    [
        {"Z": 1, "zmax_19p8": 2, "logmstar": 10, "dellogmstar": 0.2},
        {"Z": 1, "LGM_TOT_P50": 10, "LGM_TOT_P16": 9.8, "LGM_TOT_P84": 10.2},
        {"zPDF": 1, "loglpMassmed": 10, "b_loglpMassmed": 9.8, "B_loglpMassmed": 10.2},
        {"z": 1, "M_star_median": 10, "M_star_68.00_low": 9.8, "M_star_68.00_up": 10.2},
        {"z": 1} | {f"mass_stellar_percentile{p}": m for p, m in ((16, 9.8), (50, 10), (84, 10.2))},
        {"x": 9000, "y": 8000, "z(2)": 1, "lmass(3)": 10, "lmass_rms": 0.2},
    ],
    ids=["GAMA", "MPA-JHU", "VizieR", "BEAGLE", "MAGPHYS", "numbered"],
)
def test_each_surveys_names(columns):
    catalog = read_catalog({name: [value] for name, value in columns.items()}, imf="chabrier")
    found = [catalog.z, catalog.log_mstar, catalog.log_mstar_err_lo, catalog.log_mstar_err_hi]
    np.testing.assert_allclose(np.ravel(found), [1, 10, 0.2, 0.2])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": 24, "y": 23, "z": 10, "mass": 10}, "may be no redshift"),
        ({"z [Mpc]": 3, "mass": 10}, "may be no redshift"),
        ({"redshift_50": 1, "input_redshift": 0, "mass": 10}, "z_column='redshift_50'"),
        ({"z": 1, "bayes.stellar.m_star": 1e9, "best.stellar.m_star": 2e9}, "mass_column='bayes"),
    ],
)
def test_a_doubtful_column_is_asked_about(columns, message):
    table = {name: [value, value * 2 if name == "z" else value] for name, value in columns.items()}
    with pytest.raises(InputError, match=message):
        read_catalog(table, imf="chabrier")


def test_yes_and_no_are_numbers(path):
    catalog = read_catalog(path("z mass quiescent\n1 10 T\n1 10 F\n1 10 NA\n"), imf="chabrier")
    np.testing.assert_array_equal(catalog.numbers("quiescent"), [1, 0, np.nan])


def test_a_property_with_no_number_is_refused(cli, path):
    table = path("z mass field\n1.2 10 UDS\n1.4 10.2 EGS\n")
    options = ("--imf", "chabrier", "--log-mstar", 10.7, "--area-arcmin2", 0.3, "--z-edges", "1,2")
    assert "'field' holds no number" in cli("select", table, *options, "--properties", "field").err


@pytest.mark.parametrize(
    ("header", "message", "remedy"),
    [
        ("densities multiplied by 1000", "give the factor", {"phi_scale": 1}),
        ("number densities are per 1000 Mpc^3", "give the factor", {"phi_scale": 1}),
        ("phi is per unit ln M", "give the factor", {"phi_scale": 1}),
        ("phi is per 0.5 dex bin", "give the factor", {"phi_scale": 1}),
        ("phi in Gpc^-3", "give the factor", {"phi_unit": "Mpc-3"}),
        ("phi = dn/dM", "must be per dex", {"columns": {"phi": "phi"}}),
        ("logM is the lower edge of each bin", "bin's centre", {"columns": {"log_mstar": "logM"}}),
        ("Quiescent stellar mass function", "population='quiescent'", {"population": "quiescent"}),
        ("corrected for Eddington bias", "eddington_corrected", {"layout": {"eddington_corrected": True}}),
    ],
)
def test_a_mass_functions_header_is_asked_about(path, header, message, remedy):
    file = path(f"# {header}\n{BINS}")
    with pytest.raises(InputError, match=message):
        read_gsmf(file, **STATED)
    np.testing.assert_allclose(10 ** read_gsmf(file, **STATED, **remedy).log_phi, [0.002, 0.001])


@pytest.mark.parametrize(
    "header",
    [
        "phi = dn/dlog10M",
        "phi in h^{3}_{70} Mpc^{-3}",
        "not corrected for Eddington bias",
        "all galaxies, quiescent or not",
    ],
)
def test_a_mass_functions_header_is_harmless(path, header):
    assert len(read_gsmf(path(f"# {header}\n{BINS}"), **STATED)) == 2


def test_a_layout_may_take_all_galaxies_from_a_file_with_a_type(path):
    layout = {"columns": {"phi": 3, "phi_err": 4}}
    data = read_gsmf(path(f"# column 5 is for quiescent galaxies\n{BINS}"), layout=layout, **STATED)
    assert data.population.tolist() == ["all", "all"]


@pytest.mark.parametrize("header", ["zmin=1 zmax=1.5", "Redshift range: [1.0, 1.5]"])
def test_a_shell_in_the_header(path, header):
    data = read_gsmf(
        path(f"# {header}\nlogM lphi_50 lphi_16 lphi_84\n10 -3 -3.2 -2.9\n"), bin_width=1, **STATED
    )
    assert (data.z_min[0], data.z_max[0], data.log_phi_err_lo[0]) == (1, 1.5, 0.2)


@pytest.mark.parametrize(
    "cell",
    [
        r"$(2 \pm 1) \times 10^{-4}$",
        r"$2^{+1}_{-1} \times 10^{-4}$",
        r"$2\times10^{-4} \pm 1\times10^{-4}$",
        r"$0.0002 \pm 1\times10^{-4}$",
        r"$0.0002^{0.0001}_{0.0001}$",
        r"$0.0002\substack{+0.0001\\-0.0001}$",
        r"$0.0002 \pm 0.0001$$^{a,\dagger}$",
    ],
)
def test_a_papers_table(path, cell):
    text = rf"""$z$ & $\log M_*$ & $\Phi$ \\ (1) & (2) & (3) \\
        \multirow{{2}}{{*}}{{$1.0 < z \leq 1.5$}} & 10.0$^b$ & {cell} \\ & 10.5 & $<10^{{-5}}$ \\"""
    data = read_gsmf(path(text), **STATED)
    np.testing.assert_allclose([10**data.log_phi, data.z_max], [[2e-4, 1e-5], [1.5, 1.5]])
    np.testing.assert_allclose(10 ** data.log_phi_err_hi[0], 1.5)
    assert (data.upper_limit.tolist(), data.skipped) == ([False, True], ())


@pytest.mark.parametrize("title", [r"\multicolumn{2}{c}{$z \sim 4$} \\", r"\cutinhead{$3 \leq z < 4$}"])
def test_a_papers_blocks_are_not_merged(path, title):
    text = rf"logM & logphi \\ 10.0 & $-3\pm0.1$ \\ {title} 10.5 & $-4\pm0.1$ \\"
    with pytest.raises(InputError, match="changes its redshift"):
        read_gsmf(path(text), redshift=1, **STATED)


def test_a_terms_table_follows_the_same_rules(path):
    head, notes = "# imf: Chabrier\n# h: 0.7\n# z: 1\nlog_mstar bias bias_err bias_err_sys\n10 2 .1 .3\n", []
    read_terms(bias=path(head), note=notes.append)
    assert "not used: bias_err_sys (" in notes[0]
    with pytest.raises(InputError, match="changes its redshift"):
        read_terms(bias=path(head + "# 2 < z < 3\n10 3 .1 .3\n"))
    with pytest.raises(InputError, match="must be 1σ"):
        read_terms(bias=path("# errors are 2 sigma\n" + head))
    read_terms(bias=path("# errors are 2 sigma\n" + head), settings={"bias.bias_err": "bias_err"})
