"""The named mass functions, against closed forms, their papers' own points and published test values."""

import json
from pathlib import Path

import jax
import mpmath
import numpy as np
import pytest
from astropy.table import Table

from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.mass_functions import named_gsmf
from diffgal.mass_functions.binned import BinnedSchechter


def published(name):
    return named_gsmf(name, as_published=True)


def exact_log_n(log_m, log_mc, *terms):
    x = 10 ** (log_m - log_mc)
    return float(mpmath.log10(sum(phi * mpmath.gammainc(alpha + 1, x) for alpha, phi in terms)))


@pytest.mark.parametrize(
    ("name", "z", "fit"),
    [
        ("tomczak14", 0.35, (10.78, (-0.98, 10**-2.54), (-1.90, 10**-4.29))),
        ("ilbert13", 0.65, (11.03, (-1.0, 1.22e-3), (-1.64, 0.16e-3))),
        ("muzzin13", 2.25, (11.0, (-1.2, 2.94e-4))),
        ("baldry12", 0.03, (10.66, (-0.35, 3.96e-3), (-1.47, 0.79e-3))),
        ("leja20", 1.6, (10.88, (-0.28, 10**-3.08), (-1.48, 10**-3.29))),
    ],
)
def test_ranks_are_incomplete_gamma_functions(name, z, fit):
    masses = [8.0, 9.51, 10.93, 11.7]
    expected = [exact_log_n(log_m, *fit) for log_m in masses]
    # The lattice's quadrature errs in proportion to log n, which is below -7 at the last mass.
    np.testing.assert_allclose(published(name).log_n(masses, z), expected, rtol=1e-5)


def test_log_n_is_linear_between_bins_and_phi_is_its_slope():
    gsmf, masses = published("tomczak14"), np.array([9.0, 10.0, 11.0, 11.5])
    first = [exact_log_n(m, 10.74, (0.04, 10**-3.05), (-1.49, 10**-3.38)) for m in masses]
    second = [exact_log_n(m, 10.69, (1.03, 10**-3.80), (-1.33, 10**-3.26)) for m in masses]
    np.testing.assert_allclose(
        gsmf.log_n(masses, 1.85), 0.8 * np.array(first) + 0.2 * np.array(second), atol=1e-5
    )
    below, above = (10 ** gsmf.log_n(masses + step, 1.85) for step in (-1e-4, 1e-4))
    np.testing.assert_allclose(gsmf.log_phi(masses, 1.85), np.log10((below - above) / 2e-4), atol=1e-4)


def test_masses_come_back_when_every_galaxy_has_its_own_redshift():
    gsmf, rng = published("tomczak14"), np.random.default_rng(0)
    masses, z = rng.uniform(8, 11.8, 1000), rng.uniform(0, 3.5, 1000)
    np.testing.assert_allclose(gsmf.log_mass(gsmf.log_n(masses, z), z), masses, atol=1e-6)


def test_ndpredict_readme_case():
    gsmf = published("tomczak14")
    rank = float(gsmf.log_n(10.5, 2.0))
    links = json.loads((Path(__file__).parents[1] / "reference" / "torrey17_coefficients.json").read_text())
    c = np.array(links["illustris"]["descendant_shift"])
    shift = np.einsum(
        "kij,k,i,j",
        c,
        2.0 ** (np.arange(len(c)) + 1),
        rank ** np.arange(c.shape[1]),
        2.0 ** np.arange(c.shape[2]),
    )
    assert float(gsmf.log_mass(rank + shift, 0.0)) == pytest.approx(10.846, abs=1e-3)


def test_held_and_incomplete_regions_are_flagged():
    gsmf = published("tomczak14")
    assert gsmf.log_n(10.0, 0.0) == gsmf.log_n(10.0, 0.35)
    masses, z = [10, 10, 10, 8.5, 8.5, 11.8], [0.0, 0.2, 3.2, 0.35, 2.75, 1.0]
    assert gsmf.extrapolated(masses, z).tolist() == [True, False, True, False, True, True]


def test_illustris_meets_torrey_cmf_and_is_not_converted():
    gsmf = named_gsmf("illustris", Cosmology(h=0.6))
    np.testing.assert_allclose(gsmf.log_n([9, 10, 11, 12], 0.0), [-1.643, -2.249, -3.169, -4.810], atol=6e-4)
    assert gsmf.extrapolated([11.0, 11.0], [0.0, 5.0]).tolist() == [False, True]
    assert (np.diff(gsmf.log_n(np.linspace(0, 15, 76), np.array([[0], [2], [6], [12], [30]]))) < 0).all()


@pytest.mark.parametrize(
    ("name", "z", "mass_shift", "density_shift"),
    [
        ("baldry12", 0.03, 0.0277, -0.0416),  # h alone
        ("leja20", 1.6, None, None),
        ("tomczak14", 2.25, 0.0225, -0.0317),
        ("muzzin13", 2.25, 0.0225 - 0.034, -0.0317),
    ],
)
def test_conversion_to_our_conventions(name, z, mass_shift, density_shift):
    if mass_shift is None:
        from astropy.cosmology import FlatLambdaCDM

        old, new = FlatLambdaCDM(69.7, 0.2865), FlatLambdaCDM(67.8, 0.307)
        mass_shift = 2 * np.log10((new.luminosity_distance(z) / old.luminosity_distance(z)).value)
        density_shift = np.log10(
            (old.differential_comoving_volume(z) / new.differential_comoving_volume(z)).value
        )
    masses = np.array([9.0, 10.0, 10.5, 11.0])
    converted = named_gsmf(name).log_phi(masses + mass_shift, z)
    np.testing.assert_allclose(converted, published(name).log_phi(masses, z) + density_shift, atol=1.5e-3)


@pytest.mark.parametrize(
    ("name", "file", "population"),
    [
        ("tomczak14", "tomczak2014", "all"),
        ("tomczak14-star-forming", "tomczak2014", "star_forming"),
        ("tomczak14-quiescent", "tomczak2014", "quiescent"),
        ("ilbert13", "ilbert2013", "all"),
        ("muzzin13", "muzzin2013", "all"),
        ("liwhite09", "liwhite2009", "all"),
        ("baldry12", "baldry2012", "all"),
        ("davidzon17", "davidzon2017", "all"),
        ("weaver23", "weaver2023", "all"),
    ],
)
def test_each_bin_follows_its_papers_points(name, file, population, shared_data):
    table = Table.read(shared_data / "gsmf" / f"{file}.ecsv")
    table = table[table["population"] == population]
    z = np.array(table["z_min"] + table["z_max"]) / 2
    miss = np.array(published(name).log_phi(np.array(table["log_mstar"]), z) - table["log_phi"])
    for shell in np.unique(z):
        # The lower half of the masses, where the Eddington bias that some fits remove is small.
        rows = (z == shell) & (table["log_mstar"] <= np.median(table["log_mstar"][z == shell]))
        allowed = max(0.12, 1.5 * np.median(table["log_phi_err_hi"][rows]))
        assert abs(np.median(miss[rows])) < allowed, shell


def test_weavers_fits_are_flagged_where_they_fall_under_its_points(shared_data):
    table = Table.read(shared_data / "gsmf" / "weaver2023.ecsv")
    table = table[(table["population"] == "all") & (table["z_min"] >= 3) & ~table["upper_limit"]]
    log_m, z = np.array(table["log_mstar"]), np.array(table["z_min"] + table["z_max"]) / 2
    gsmf = published("weaver23")
    flagged = np.asarray(gsmf.extrapolated(log_m, z))
    assert flagged[np.array(table["log_phi"]) - np.asarray(gsmf.log_phi(log_m, z)) > 0.6].all()
    assert not flagged[(log_m > 10) & (log_m < 10.5)].any()


def test_parts_are_attributes_and_do_not_collapse():
    gsmf = published("tomczak14")
    # The paper's points at 2.5 < z < 3, and the total far below the mass limit.
    np.testing.assert_allclose(gsmf.quiescent.log_phi([11.0, 11.25], 2.75), [-4.51, -4.61], atol=0.35)
    assert gsmf.quiescent.log_phi(7.0, 2.25) < gsmf.log_phi(7.0, 2.25)
    assert gsmf.star_forming.log_phi(10.0, 1.0) == published("tomczak14-star-forming").log_phi(10.0, 1.0)


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="rising redshifts"):
        BinnedSchechter([2, 1], [11, 11], [[-3], [-3]], [[-1], [-1]])
    with pytest.raises(InputError, match="components"):
        BinnedSchechter([1, 2], [11, 11], [-3, -3], [-1, -1])
    with pytest.raises(InputError, match="traced"):
        jax.jit(lambda h: named_gsmf("baldry12", Cosmology(h=h)).log_n(10.0, 0.0))(0.7)
