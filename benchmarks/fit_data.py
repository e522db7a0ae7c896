"""The real tables that the fitting and inference benchmarks share."""

from pathlib import Path

import jax
import numpy as np

import diffgal as dg
from diffgal.inference.likelihood.forward_model import ForwardModel
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.simulation import join, observe, survey_layout

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def uniform_tables():
    """Fifteen surveys, which can't be redistributed; None, with a word of why, where they are absent."""
    paths = sorted((SHARED / "gsmf").glob("*.ecsv"))
    if not paths:
        print("skipped the 15 surveys: they need the third-party data in ../shared/data")
    return dg.read_gsmf(paths) if paths else None


def mock(bins):
    """Ten surveys of both populations, with 20 bins a shell and no shell like another."""
    random = np.random.default_rng(0)
    starts = random.uniform(0, 4, (10, bins // 400))
    layout = join(
        *(
            survey_layout(
                [(z, z + 0.2 * (1 + z)) for z in lows],
                np.linspace(8.6, 11.4, 20) + random.uniform(0, 0.1),
                bin_width=0.15,
                survey=f"mock{index}",
                population=population,
            )
            for index, lows in enumerate(starts)
            for population in ("star_forming", "quiescent")
        )
    )
    expected = jax.jit(ForwardModel.log_phi)(
        ForwardModel(layout, dg.Scatter(), dg.Cosmology()), dg.load_gsmf(), dg.Scatter()
    )
    return observe(layout, np.asarray(expected), ErrorModel(), random)
