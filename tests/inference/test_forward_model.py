"""The fast forward model, against reference values and against the library's exact convolution."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import integrate, special

import diffgal as dg
from diffgal.inference.likelihood.forward_model import ForwardModel
from diffgal.inference.simulation import expected_log_phi, join, survey_layout
from diffgal.scatter.banded import Blurred

RP25 = dg.load_gsmf("rp25-intrinsic")


def forward(layout, gsmf, scatter, offset=None):
    return np.asarray(
        jax.jit(ForwardModel.log_phi)(ForwardModel(layout, scatter, dg.Cosmology()), gsmf, scatter, offset)
    )


def test_reference_bins():
    table = np.genfromtxt(Path(__file__).parents[1] / "reference/survey_bins.csv", delimiter=",", names=True)
    bins = [
        survey_layout([(r["z_min"], r["z_max"])], r["log_mstar"], bin_width=r["bin_width"]) for r in table
    ]
    # Other shells make it interpolate in redshift, as real data do.
    others = survey_layout([(z, z + 0.3) for z in np.linspace(0, 12, 20)], 9.0)
    for layout in (join(*bins), join(*bins, others)):
        np.testing.assert_allclose(
            forward(layout, RP25, dg.Scatter())[: len(table)], table["log_phi"], atol=0.005
        )


def test_populations_corrected_tables_and_offsets():
    shells, masses = [(z, z + 0.15 * (1 + z)) for z in np.linspace(0, 5, 9)], np.arange(8.1, 12, 0.3)
    parts = [survey_layout(shells, masses, population=name) for name in ("all", "star_forming", "quiescent")]
    layout = join(*parts, replace(parts[0], eddington_corrected=np.ones(len(parts[0]), bool)))
    offset = np.random.default_rng(0).uniform(-0.3, 0.3, len(layout))
    exact = expected_log_phi(replace(layout, log_mstar=layout.log_mstar - offset), RP25, dg.Scatter())
    measurable = exact > -7.5
    np.testing.assert_allclose(
        forward(layout, RP25, dg.Scatter(), offset)[measurable], exact[measurable], atol=0.005
    )


@pytest.mark.parametrize(
    ("beta", "scatter"),
    [
        (4.0, dg.Scatter(0.25, 0.07)),
        (1.0, dg.Scatter(0.0, 0.0)),
        (1.0, dg.Scatter(0.15, dg.StudentT(0.2))),
        (1.0, dg.Scatter(0.15, dg.GaussianLorentzian(0.12))),
        (1.0, dg.Scatter(0.15, dg.Gaussian(0.25, mass_slope=-0.1))),
        (1.0, dg.Scatter(dg.Gaussian(0.2, mass_slope=-0.15), 0.1)),
        (1.0, dg.Scatter(dg.StudentT(0.15), 0.1)),
        (2.0, dg.Scatter(dg.Gaussian(0.04, mass_slope=-0.1), dg.Gaussian(0.2, mass_slope=0.1))),
    ],
    ids=[
        "sharp",
        "none",
        "student-t",
        "gaussian-lorentzian",
        "mass-dependent",
        "shmr-by-mass",
        "shmr-student-t",
        "both-by-mass",
    ],
)
def test_kernels(beta, scatter):
    gsmf = dg.ModifiedSchechter(-3.0, 10.7, -1.6, beta, kind="intrinsic")
    layout = survey_layout([(1.0, 1.0)], np.arange(8.0, 12.2, 0.17), bin_width=0.0)
    exact = np.asarray(scatter.apply(gsmf).log_phi(layout.log_mstar, 1.0))
    np.testing.assert_allclose(forward(layout, gsmf, scatter)[exact > -8], exact[exact > -8], atol=0.005)


def test_a_blurred_cutoff_has_the_right_ranks_and_passes_for_scatter():
    source = dg.Schechter(-3.0, 10.7, -1.3, kind="intrinsic")
    blurred = Blurred(source, dg.Gaussian(0.2), kind="intrinsic")
    masses, x = np.array([8.0, 10.5, 11.5, 12.2]), np.linspace(-4.7, 3, 4001)
    phi = np.log(10) * 1e-3 * 10 ** (-0.3 * x) * np.exp(-(10**x))
    ranks = np.log10(integrate.simpson(phi * special.ndtr((x + 10.7 - masses[:, None]) / 0.2), x=x))
    np.testing.assert_allclose(blurred.log_n(masses, 1.0), ranks, atol=1e-3)
    np.testing.assert_allclose(blurred.log_mass(ranks, 1.0), masses, atol=1e-3)

    layout = survey_layout([(1.0, 1.0)], masses)
    exact = expected_log_phi(layout, source, dg.Scatter(0.25, 0.1))
    np.testing.assert_allclose(forward(layout, blurred, dg.Scatter(0.15, 0.1)), exact, atol=0.005)
