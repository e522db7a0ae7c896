"""Tables that no universe could give stop a fit, and no row leaves one uncounted."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diffgal as dg
from diffgal.inference.likelihood.plausibility import check_measurements
from diffgal.inference.simulation import join, survey_layout

COSMO = dg.Cosmology()


@pytest.fixture(scope="module")
def bundled():
    return dg.read_gsmf()


def shifted(data, survey, dex):
    return replace(data, log_phi=data.log_phi + dex * (data.survey == survey))


@pytest.mark.parametrize("job", [dg.fit, dg.infer])
@pytest.mark.parametrize("width", [0.0, 0.1])
def test_more_stars_than_baryons_stop_the_job(job, width):
    """With α = -1 the stars sum to φ* M*, and the baryons are 0.048 × 2.775e11 × 0.678² = 6.1e9."""
    masses = np.arange(7.05, 12, 0.1)
    layout = survey_layout([(0, 0.1)], masses, bin_width=width, error=0.01)
    unit = np.log10(np.log(10) / 10**10.7) - 10 ** (masses - 10.7) / np.log(10)
    check_measurements(replace(layout, log_phi=unit + np.log10(5.7e9)), COSMO)
    with pytest.raises(dg.InputError, match=r"mock holds 6\.\de\+09 .* baryons \(6\.1e\+09\)"):
        job(replace(layout, log_phi=unit + np.log10(6.8e9)))


@given(st.integers(0, 7), st.floats(2, 6), st.sampled_from([-1, 1]))
def test_a_survey_in_the_wrong_unit_is_named(bundled, index, dex, sign):
    survey = np.unique(bundled.survey)[index]
    with pytest.raises(dg.InputError, match=f"^{survey} (holds|lies .* {'above' if sign > 0 else 'below'})"):
        check_measurements(shifted(bundled, survey, sign * dex), COSMO)


def test_real_surveys_agree_well_enough(bundled, shared_data):
    everything = dg.read_gsmf(sorted((shared_data / "gsmf").glob("*.ecsv")))
    for data in (bundled, everything):
        check_measurements(data, COSMO)
        for survey in np.unique(data.survey):
            with pytest.raises(dg.InputError, match=survey):
                check_measurements(shifted(data, survey, -2.0), COSMO)


def test_one_odd_shell_does_not_condemn_a_survey():
    starts, masses = np.linspace(0, 3, 16), np.linspace(9, 11, 20)
    # The two surveys are most alike in their first shell.
    first, second = (
        survey_layout([(z, z + 0.2) for z in lows], masses, survey=name)
        for name, lows in (("a", starts), ("b", 1.02 * starts))
    )
    check_measurements(join(first, replace(second, log_phi=second.log_phi + (second.z_min == 0))), COSMO)


def test_quiescent_galaxies_may_be_a_thousand_times_rarer_early_on():
    near, far = (
        survey_layout([(z, z)], [10.0, 10.5, 11.0], survey=f"z{z}", population="quiescent") for z in (0, 3.5)
    )
    check_measurements(join(replace(near, log_phi=np.full(3, -3.0)), far), COSMO)


def test_surveys_of_different_epochs_may_differ():
    near, far = (survey_layout([(z, z)], [9.0, 9.5, 10.0], survey=f"z{z}") for z in (0, 7))
    data = join(replace(near, log_phi=np.full(3, -2.0)), far)
    assert len(dg.build_model(data)[1]) == 6


@given(
    st.lists(st.sampled_from(["all", "star_forming", "quiescent"]), min_size=1, unique=True), st.booleans()
)
def test_every_row_is_fitted_or_named(populations, five_components):
    parts = [survey_layout([(0, 1)], [9.0, 10.0], population=name) for name in populations]
    data = replace(
        join(*parts, survey_layout([(2, 3)], [9.0], survey="b")), skipped=("one.csv row 3: no mass",)
    )
    rows = dg.build_model(data, form="rp25" if five_components else "schechter", free_scatter=False)[1]
    assert len(rows) + len(rows.skipped) == len(data) + 1 and len(set(rows.skipped)) == len(rows.skipped)


def test_the_summary_and_the_file_count_the_rows_left_out(tmp_path):
    fit = dg.load_fit(__file__.replace("test_plausibility.py", "fit_v1.json"))
    both = join(*(survey_layout([(0, 1)], [9.0, 10.0], population=name) for name in ("all", "quiescent")))
    rows = dg.build_model(replace(both, skipped=("one.csv row 3: no mass",)), form="schechter")[1]
    replace(fit, data=replace(fit.data, skipped=rows.skipped)).save(tmp_path / "fit.json")
    text = dg.load_fit(tmp_path / "fit.json").summary()
    assert "2 more rows were left out, as this form fits totals" in text
    assert "1 more rows were skipped in reading" in text
