"""One table, written in many ways, gives the same numbers; and what can't be read that way is refused."""

import gzip

import astropy.units as u
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st

from diffgal.errors import InputError
from diffgal.io.catalogs import iter_catalog, read_catalog
from diffgal.io.formats.units import parse_heading, parse_unit
from diffgal.io.measurements.tables import read_gsmf
from diffgal.io.term_tables import read_terms

# With one matter density, masses go as 1/h² and densities as h³ exactly.
COSMO = FlatLambdaCDM(70, 0.3, Ob0=0.05)
Z, LOG_M = np.array([0.5, 1.25, 2.0, 3.5]), np.array([9.5, 10.0, 10.5, 11.0])
LOG_PHI, BELOW, ABOVE = np.array([-2.6, -2.8, -3.1, -3.9]), 0.15, 0.2

IMFS = st.sampled_from([("Chabrier", 1), ("Kroupa", 0.61 / 0.66), ("Salpeter", 0.61)])
FORMATS = st.sampled_from(["csv", "tsv", "txt", "tex", "ecsv", "fits", "primary", "hdf5", "parquet"])
SENTINELS = st.sampled_from([-99, -99.999, -999.9, -9999, np.nan])
# A name, the unit's factor and power of h, and whether the column holds logarithms.
MASSES = st.sampled_from(
    [
        *((name, 1, 0, True) for name in ("log_mstar", "LMASS", "logM*", "log10(M*/Msun)", "mass")),
        ("stellar_mass", 1, 0, False),
        ("Mstar [1e10 Msun]", 1e10, 0, False),
        ("mass_in_1e9_Msun", 1e9, 0, False),
        ("M_star (10^10 h^-2 M_sun)", 1e10, -2, False),
        ("logM [Msun/h^2]", 1, -2, True),
    ]
)


def save(path, columns, imf, h, form, prose):
    """The columns, with the IMF and cosmology where this format keeps such things."""
    meta, table = {"IMF": imf, "H0": 100 * h, "Omega_m": 0.3}, Table(columns)
    lines = [f"{key}: {value}" for key, value in meta.items()]
    lines = [f"We assume a {imf} (2003) IMF; H_0 = {100 * h:g} km/s/Mpc and Omega_M=0.3"] if prose else lines
    rows = [table.colnames, *([repr(float(cell)) for cell in row] for row in table)]
    if form in ("csv", "tsv", "txt"):
        separator = {"csv": ",", "tsv": "\t", "txt": "  "}[form]
        path.write_text("\n".join([*(f"# {line}" for line in lines), *map(separator.join, rows)]))
    elif form == "tex":
        body = " \\\\\n".join(" & ".join(f"${cell}$" for cell in row) for row in rows)
        path.write_text(
            f"\\caption{{{'; '.join(lines)}}}\n\\begin{{tabular}}{{cc}}\n{body}\n\\end{{tabular}}"
        )
    elif form == "primary":
        fits.HDUList([fits.PrimaryHDU(header=fits.Header(meta)), fits.BinTableHDU(table)]).writeto(path)
    elif form == "parquet":
        pyarrow.parquet.write_table(pa.table(columns, metadata={k: str(v) for k, v in meta.items()}), path)
    elif form == "hdf5":
        with h5py.File(path, "w", userblock_size=512) as file:
            file["table"] = table.as_array()
            file.create_group("Header").attrs.update(meta)
    else:
        table.meta = {"comments": lines} if prose else meta
        table.write(path, format={"ecsv": "ascii.ecsv"}.get(form, form))
    return path


def published(log_m, imf, h, mass):
    _, factor, power, log = mass
    values = 10**log_m / imf[1] * (0.7 / h) ** 2 / (factor * h**power)
    return np.log10(values) if log else values


@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
@settings(max_examples=60)
@given(
    z=st.sampled_from(["z", "Redshift", "z_phot", "Z_BEST", "zred_50"]),
    mass=MASSES,
    errors=st.sampled_from(
        [("{}_err_lo", "{}_err_hi"), ("e_{}", "E_{}"), ("{}_16", "{}_84"), ("l68_{}", "u68_{}")]
    ),
    conventions=st.tuples(IMFS, st.sampled_from([0.7, 0.678, 1.0])),
    saved=st.tuples(FORMATS, st.booleans()),
    sentinel=SENTINELS,
)
def test_a_catalogue(tmp_path_factory, z, mass, errors, conventions, saved, sentinel):
    middle, low, high = (published(LOG_M + shift, *conventions, mass) for shift in (0, -BELOW, ABOVE))
    ends = (low, high) if "8" in errors[1] else (middle - low, high - middle)
    names = [form.format(parse_heading(mass[0]).stem) for form in errors]
    columns = {z: Z, mass[0]: middle} | dict(zip(names, ends, strict=True))
    columns = {name: np.append(values, 1 if name == z else sentinel) for name, values in columns.items()}
    path = save(tmp_path_factory.mktemp("t") / "t", columns, conventions[0][0], conventions[1], *saved)
    catalog = read_catalog(path, cosmo=COSMO)
    found = np.array([catalog.z, catalog.log_mstar, catalog.log_mstar_err_lo, catalog.log_mstar_err_hi])
    np.testing.assert_allclose(found[:, :4], np.broadcast_arrays(Z, LOG_M, BELOW, ABOVE), atol=1e-6)
    assert np.isnan(found[:, 4]).all()


@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
@settings(max_examples=60)
@given(
    mass=MASSES,
    density=st.sampled_from(
        [
            *((name, 1, 0, True) for name in ("log_phi", "log10(Phi)", "lg-phi")),
            ("Phi", 1, 0, False),
            ("phi [1e-4 Mpc-3 dex-1]", 1e-4, 0, False),
            ("phi (10^-3 h^3/Mpc^3/dex)", 1e-3, 3, False),
            ("logPhi [(Mpc/h)^-3]", 1, 3, True),
        ]
    ),
    errors=st.sampled_from([("{}_err_low", "{}_err_upp"), ("e_{}", "E_{}"), ("{}_p16", "{}_p84")]),
    conventions=st.tuples(IMFS, st.sampled_from([0.7, 0.678, 1.0])),
    saved=st.tuples(FORMATS, st.booleans()),
    sentinel=SENTINELS,
)
def test_a_mass_function(tmp_path_factory, mass, density, errors, conventions, saved, sentinel):
    (name, factor, power, log), h = density, conventions[1]
    linear = 10 ** (LOG_PHI + np.array([[0], [-BELOW], [ABOVE]])) * (h / 0.7) ** 3 / (factor * h**power)
    middle, low, high = np.log10(linear) if log else linear
    ends = (low, high) if "8" in errors[1] else (middle - low, high - middle)
    columns = {name: middle} | {
        form.format(parse_heading(name).stem): end for form, end in zip(errors, ends, strict=True)
    }
    columns = {key: np.append(values, sentinel) for key, values in columns.items()}
    columns |= {"z": np.ones(5), mass[0]: published(np.append(LOG_M, 11.5), *conventions, mass)}
    path = save(tmp_path_factory.mktemp("t") / "t", columns, conventions[0][0], h, *saved)
    data = read_gsmf(path, cosmo=COSMO)
    found = [data.log_mstar, data.log_phi, data.log_phi_err_lo, data.log_phi_err_hi, data.bin_width]
    np.testing.assert_allclose(found, np.broadcast_arrays(LOG_M, LOG_PHI, BELOW, ABOVE, 0.5), atol=1e-6)
    assert len(data.skipped) == 1


@pytest.mark.filterwarnings("ignore::astropy.io.fits.verify.VerifyWarning")
@given(
    mass=MASSES,
    errors=st.sampled_from([{"bias_err": 0.2}, {"e_bias": 0.2}, {"bias_16": 1.9, "bias_84": 2.3}]),
    conventions=st.tuples(IMFS, st.sampled_from([0.7, 1.0])),
    saved=st.tuples(FORMATS, st.booleans()),
)
def test_a_terms_table(tmp_path_factory, mass, errors, conventions, saved):
    columns = {"redshift": Z, mass[0]: published(LOG_M, *conventions, mass)}
    columns |= {name: np.full(4, value) for name, value in ({"bias": 2.0} | errors).items()}
    path = save(tmp_path_factory.mktemp("t") / "t", columns, conventions[0][0], conventions[1], *saved)
    exact = {f"bias.{key}": 0 for key in ("floor", "shell_error", "calibration")}
    (term,) = read_terms(bias=path, cosmo=COSMO, settings=exact)
    np.testing.assert_allclose(term.log_mstar, LOG_M, atol=1e-6)
    np.testing.assert_allclose(1 / np.diag(term.errors.whitening), 0.2 / 2.0)


@pytest.mark.parametrize(
    ("text", "base", "h", "log"),
    [
        ("10+10Msun", "1e10 solMass", 0, False),
        (r"$10^{10}\,h^{-1}\,{\rm M}_\odot$", "1e10 solMass", -1, False),
        ("10¹⁰ M☉", "1e10 solMass", 0, False),
        ("[h-2.Msun]", "solMass", -2, True),
        ("log10(M/Msol)", "solMass", 0, True),
        ("h70^-2 Msun", "0.49 solMass", -2, False),
        ("×10^-4 per cMpc^3 per dex", "1e-4 Mpc-3", 0, False),
        ("(h^-1 Mpc)^-3", "Mpc-3", 3, False),
        ("dex(1 / (dex Mpc3))", "Mpc-3", 0, True),
    ],
)
def test_units(text, base, h, log):
    unit = parse_unit(text)
    assert (unit.base.to(u.Unit(base)), unit.h, unit.log) == (pytest.approx(1), h, log)


@pytest.fixture
def path(tmp_path):
    def write(text, name="t.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("# stellar masses are in Msun/h", "give the unit"),
        ("# Mstar in units of $10^{10}$ solar masses", "give the unit"),
        ("# masses in billions of solar masses", "give the unit"),
        ("# multiply by 1e10", "give the unit"),
        ("# stellar and gas masses: 10^10 Msun", "give the unit"),
        ("# log(M h^2/Msun)", "give the unit"),
        ("# H0, Om: 100, 0.3", "leaves its h unclear"),
        ("# mass_scale: 1e10", "give the unit"),
        ("# masses converted from h = 1", "leaves its h unclear"),
        ("# we use the Planck cosmology", "leaves its h unclear"),
        ("# h: 0.7\n# H0 = 100", "gives h as both"),
        ("# Omega_m = 0.25", "needs the Hubble constant"),
        ("# imf: Salpeter", "which imf contradicts"),
        ("# errors are 95% intervals", "must be 1σ"),
    ],
)
def test_what_could_change_a_mass_is_not_passed_over(path, header, message):
    with pytest.raises(InputError, match=message):
        read_catalog(path(f"{header}\nz mstar mstar_err\n1 7.9 0.1\n2 9.5 0.1\n"), imf="chabrier")


@pytest.mark.parametrize(
    "header",
    [
        "# galaxies above 10^9 Msun, with M > 1e9 Msun",
        "# halo masses are in 1e10 Msun/h",
        "# stellar masses in a 100 Mpc/h box, or 75 h^-1 Mpc",
        "# Authors: Smith, Kroupa, Jones",
        "# H < 27; exposure 2 h",
        "# SFRs were converted from Salpeter",
    ],
)
def test_what_could_not_is(path, header):
    assert read_catalog(path(f"{header}\nz mstar\n1 9.5\n"), imf="chabrier").log_mstar.tolist() == [9.5]


def test_a_key_that_changes_below_the_first_chunk(path):
    text = "# imf: Kroupa\nz mass\n" + "1 10\n" * 2_000_000 + "# imf: Salpeter\n1 10\n"
    with pytest.raises(InputError, match="both Salpeter and Kroupa"):
        list(iter_catalog(path(text), rows=500_000))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# z logM phi phi_err\n# - Msun 1e-4/Mpc3 1e-4/Mpc3\n1 10 2 1\n", 2e-4),
        ("# phi_unit: 1e-5 Mpc^-3\nz logM phi phi_err\n1 10 2 1\n", 2e-5),
        ("# phi is in 10^-4 Mpc^-3 dex^-1\nz logM phi phi_err\n1 10 2 1\n", "give the factor"),
        ("z,logM,phi,phi_err\n,,1e-4,1e-4\n1,10,2,1\n", 2e-4),
        ("# scale: 1e-3\nz logM phi phi_err\n1 10 2 1\n", "give the factor"),
        ("# cumulative number densities\nz logM phi phi_err\n1 10 .002 .001\n", "cumulative function"),
        ("z logM phi phi_err\n1 10 .002 .001\n# quiescent\n1 11 .002 .001\n", "changes its population"),
        ("z logM phi phi_err\n1 10 .002 .001\n# phi_scale: 1e-3\n1 11 2 1\n", "only among its rows"),
        ("z logM phi phi_err imf\n1 10 .002 .001 Salpeter\n", "states its own imf"),
        ("# phi = dn/dlnM\nz logM phi phi_err\n1 10 .002 .001\n", "give the factor"),
        ("# densities in h^3 Mpc^-3\nz logM phi phi_err\n1 10 .002 .001\n", "give the unit"),
        ("z logM phi phi_err\n1 10 .002 .1\n", "in dex, or a linear density"),
        ("logM phi phi_err\n# 1<z<2\n10 .002 .001\n# 2<z<3\n11 .002 .001\n", "changes its redshift"),
        ("# z = 1\nlogM phi phi_err\n10 .002 .001\n", 0.002),
        (r"$z$ & $\log(M_\star/M_\odot)$ & $\log\phi$ \\ \hline 1 & 10 & $-3^{+0.1}_{-0.2}$ \\", 1e-3),
        (r"z & logM & $\Phi$ \\ & & ($10^{-4}$ Mpc$^{-3}$) \\ 1 & 10 & $2 \pm 1$ \\", 2e-4),
    ],
)
def test_what_a_mass_function_states(path, text, expected):
    options = {"imf": "chabrier", "h": 0.7, "omega_m": 0.3, "bin_width": 0.5, "cosmo": COSMO}
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_gsmf(path(text), **options)
    else:
        data = read_gsmf(path(text), **options)
        assert (10 ** data.log_phi[0], data.z_min[0], data.notes) == (pytest.approx(expected), 1, ())


@pytest.mark.parametrize(
    "columns",
    [
        {"log_mstar": 10, "mass_err": 0.2},
        {"logmass": 10, "sigma_logmass": 0.2},
        {"logmass_50": 10, "logmass_q16": 9.8, "logmass_q84": 10.2},
        {"MASS_MED": 10, "MASS_INF": 9.8, "MASS_SUP": 10.2},
        {"lp_mass_med": 10, "lp_mass_med_min68": 9.8, "lp_mass_med_max68": 10.2},
        {"bayes.stellar.m_star": 1e10, "bayes.stellar.m_star_err": 10**10.2 - 1e10},
        {"mass": 1e10, "mass_p": 10 ** np.array([9.6, 9.8, 10, 10.2, 10.4])},
        {"ez_mass": 10, "ez_mass_p160": 9.8, "ez_mass_p840": 10.2},
    ],
)
def test_each_fitting_codes_errors(columns):
    catalog = read_catalog({name: [value] for name, value in ({"z": 1} | columns).items()}, imf="chabrier")
    np.testing.assert_allclose([catalog.log_mstar[0], catalog.log_mstar_err_hi[0]], [10, 0.2])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"mass": 10, "mass_err": 0.1, "mass_sigma": 0.2}, "could each be the errors"),
        ({"mass": 1e10, "mass_lo": 5e9, "mass_hi": 2e10}, "offsets or the ends"),
        ({"mass": 10, "mass_err_lo": 9.8, "mass_err_hi": 10.2}, "interval_columns='mass_err_lo,mass_err_hi'"),
        ({"mass": 10, "stellar_mass_50": 10.1}, "could each be the stellar mass"),
        ({f"f{n}": 1 for n in range(40)} | {"sed_total_mass": 10}, r"columns: sed_total_mass, "),
    ],
)
def test_two_readings_are_not_guessed_between(columns, message):
    with pytest.raises(InputError, match=message):
        read_catalog({name: [value] for name, value in ({"z": 1} | columns).items()}, imf="chabrier")


@given(
    marker=st.sampled_from([-1, 99, -99.999, 999, -999, -9999.9]),
    dtype=st.sampled_from(["f4", "f8"]),
    middle=st.sampled_from([0.52, -0.5, 100]),
    seed=st.integers(0, 100),
)
def test_a_pile_in_a_property_is_missing(marker, dtype, middle, seed):
    values = np.random.default_rng(seed).normal(middle, abs(middle) / 2, 200).astype(dtype)
    columns = {
        "z": np.ones(230),
        "mass": np.full(230, 10),
        "x": np.append(values, np.full(30, marker, dtype)),
    }
    catalog = read_catalog(columns, imf="chabrier")
    np.testing.assert_array_equal(catalog.numbers("x"), np.append(values, np.full(30, np.nan)))
    assert (catalog.passing("x < 1e5").sum(), catalog.passing(f"x == {marker}").sum()) == (200, 30)


def test_values_that_only_look_like_markers_are_kept():
    rounded = np.random.default_rng(0).normal(0, 1, 300).round(1)
    columns = {"z": np.repeat([0, 1, 2], 100), "mass": np.full(300, 10), "id": np.arange(300), "x": rounded}
    catalog = read_catalog(columns, imf="chabrier")
    assert (rounded == -1).sum() > 2
    assert np.isfinite([catalog.z, catalog.numbers("id"), catalog.numbers("x")]).all()
    assert np.isnan(read_catalog(columns, imf="chabrier", missing="-1,7").numbers("id")).sum() == 1


def test_a_pile_at_redshift_zero_is_missing():
    catalog = read_catalog({"z": [0, 0.3, 0, 1.2, 0, 0.7], "mass": [10] * 6}, imf="chabrier")
    assert catalog.valid.tolist() == [False, True] * 3
    assert "z = 0 exactly" in catalog.notes[0]


def test_lines_that_are_left_out_are_counted(path):
    catalog = read_catalog(
        path("id,z,mass\n1,1,10\n#2,1,10\n# a remark\n3,1,10\nnone found\nMean,1,10\n"), imf="chabrier"
    )
    assert (len(catalog), catalog.notes[0][:7]) == (2, "3 line(")


def test_a_readme_with_a_wildcard_beside_a_compressed_file(tmp_path):
    table = Table({"z": Z, "Mass": LOG_M}, units={"Mass": u.dex(u.solMass)})
    table.write(tmp_path / "whole", format="ascii.mrt")
    lines = (tmp_path / "whole").read_text().splitlines()
    (tmp_path / "ReadMe").write_text(
        "\n".join(["IMF: Chabrier", *lines[:-4]]).replace("table.dat", "a.dat t*.dat")
    )
    (tmp_path / "t2.dat.gz").write_bytes(gzip.compress("\n".join(lines[-4:]).encode()))
    assert read_catalog(tmp_path / "t2.dat.gz").log_mstar.tolist() == LOG_M.tolist()


def test_binary_and_array_columns_are_carried(tmp_path):
    pyarrow.parquet.write_table(
        pa.table({"z": [1], "mass": [10], "blob": [b"\xff\0"]}), tmp_path / "t.parquet"
    )
    catalog = read_catalog(tmp_path / "t.parquet", imf="chabrier")
    assert (catalog.arrow["blob"].to_pylist(), catalog.table["blob"].tolist()) == ([b"\xff\0"], ["ff00"])
    grid, ragged = (
        np.ma.array(np.ones((2, 2, 3)), mask=np.eye(4, 3)),
        np.array([np.ones(1), np.ones(2)], object),
    )
    Table({"z": [1, 2], "mass": [10, 11], "grid": grid, "ragged": ragged}).write(tmp_path / "t.ecsv")
    catalog = read_catalog(tmp_path / "t.ecsv", imf="chabrier")
    assert (catalog.table["grid"].tolist(), catalog.arrow["ragged"].to_pylist()) == (
        grid.tolist(),
        [[1], [1, 1]],
    )


def test_results_have_short_reprs():
    assert (
        repr(read_gsmf("Baldry2012"))
        == "<Measurements: 20 bins of Baldry2012, z = 0.002 to 0.06; 0 rows skipped>"
    )
    catalog = read_catalog({"z": Z, "mass": LOG_M}, imf="chabrier")
    assert repr(catalog) == "<Catalog of the table: 4 rows, 4 usable at z = 0.5 to 3.5>"
