"""Each quantity has one owner, and no argument is ignored."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from astropy.cosmology import WMAP9
from numpy.testing import assert_allclose

import diffgal as dg
from diffgal.model import resolve

FIT = Path(__file__).parents[1] / "inference" / "fit_v1.json"
MINE = dg.Schechter(dg.Evolving(-2.6, p4=-0.2), 10.8, -1.3, kind="intrinsic")
LOW = dg.Cosmology(sigma8=0.7)


def test_a_model_derives_the_kinds_of_mass_that_it_was_not_given():
    """For a power law of slope -1, a scatter raises the counts by ln10 σ² / 2 dex."""
    power_law = dg.CustomMassFunction(lambda log_m, z: 7 - log_m + 0 * z, kind="intrinsic")
    model = dg.Model(power_law, dg.Scatter(0.2, 0.3))
    found = [model.mass_function(kind).log_phi(10.0, 1.0) for kind in ("intrinsic", "true", "observed")]
    assert_allclose(found, -3 + np.log(10) / 2 * np.array([0, 0.04, 0.13]), atol=1e-5)
    assert dg.load_model("tomczak14").given.kind == "observed" and len(repr(model)) < 200


def test_a_links_parts_are_the_models():
    by_link, by_name = dg.track(10.5, 2.0, link=dg.HaloLink(gsmf=MINE)), dg.track(10.5, 2.0, gsmf=MINE)
    assert (
        by_link.log_mstar == by_name.log_mstar
        and abs(by_link.log_mstar - dg.track(10.5, 2.0).log_mstar) > 0.1
    )
    wide, usual = dg.baryon_limit(12.0, 2.0, link=dg.HaloLink(sigma_shmr=0.3)), dg.baryon_limit(12.0, 2.0)
    assert_allclose(wide.n_sigma_intrinsic, usual.n_sigma_intrinsic / 2)


def test_a_link_takes_from_the_model_what_it_was_not_given():
    found = resolve(dg.Model(MINE, dg.Scatter(0.3), LOW), link=dg.HaloLink(subhalos=False))
    assert (found.link.cosmo.sigma8, found.link.sigma_shmr, found.link.gsmf) == (0.7, 0.3, MINE)
    assert found.model.halos.subhalos is None


def test_each_keyword_replaces_one_part():
    fitted = dg.load_fit(FIT)
    for source in ({"model": FIT}, {"gsmf": str(FIT)}, {"gsmf": fitted}):
        found = resolve(**source, sigma_ran=0.25, cosmo=LOW)
        assert found.model.gsmf == fitted.gsmf and found.model.scatter.sigma_shmr == fitted.scatter.sigma_shmr
        assert (found.model.scatter.sigma_ran, found.model.cosmo.sigma8) == (0.25, 0.7)
    draws = found.draws(3, 0)
    assert_allclose([draws.scatter.sigma_ran, draws.cosmo.sigma8], [[0.25] * 3, [0.7] * 3])
    assert not dg.load_model("rp25").replace(gsmf=MINE).halos.history.follows_spectrum


@pytest.mark.parametrize(
    "arguments",
    [
        {"cosmo": dg.Cosmology(), "link": dg.HaloLink(LOW)},
        {"model": dg.Model(cosmo=LOW), "link": dg.HaloLink(dg.Cosmology())},
        {"model": "rp25", "link": dg.HaloLink(sigma_shmr=0.3)},
        {"scatter": dg.Scatter(0.2), "link": dg.HaloLink(sigma_shmr=0.3)},
        {"scatter": dg.Scatter(), "sigma_ran": 0.3},
        {"gsmf": "rp25-intrinsic", "link": dg.HaloLink(gsmf=MINE)},
        {"model": "tomczak14", "link": dg.HaloLink(gsmf=MINE)},
        {"model": "rp25", "gsmf": FIT},
    ],
)
@pytest.mark.parametrize(
    "job", [dg.track, dg.population, dg.baryon_limit, dg.stellar_mass, dg.type_tracks, dg.track_grid]
)
def test_two_arguments_that_disagree_raise(job, arguments):
    with pytest.raises(dg.InputError, match="each give"):
        job(11.0, 2.0, **arguments)


def test_two_that_agree_do_not():
    observed = dg.Scatter(0.2).apply(MINE)
    found = resolve(
        gsmf=observed, cosmo=replace(LOW), scatter=dg.Scatter(0.2), link=dg.HaloLink(LOW, MINE, 0.2)
    )
    assert found.model.gsmf is MINE and found.model.observed is observed


def test_an_astropy_cosmology_is_accepted_wherever_ours_is():
    ours = dg.Cosmology.from_astropy(WMAP9)
    for job in (
        lambda cosmo: dg.stellar_mass(12.0, 2.0, cosmo=cosmo),
        lambda cosmo: dg.track(10.5, 2.0, model=dg.Model(cosmo=cosmo)).log_mstar,
        lambda cosmo: dg.track(10.5, 2.0, link=dg.HaloLink(cosmo)).log_mstar,
        lambda cosmo: dg.HaloMassFunction(cosmo).log_n(12.0, 2.0),
        lambda cosmo: dg.HaloHistory().log_mass(12.0, 2.0, cosmo=cosmo),
        lambda cosmo: dg.load_gsmf("tomczak14", cosmo).log_mc[0],
        lambda cosmo: dg.slice_volumes(1.0, [0, 2], 100, cosmo),
    ):
        assert job(WMAP9) == job(ours) != job(None)


def test_gradients_reach_every_part_of_a_model():
    slopes = jax.grad(lambda model: dg.baryon_limit(12.0, 2.0, model=model).n_sigma_observed)(dg.Model())
    assert slopes.scatter.sigma_shmr < 0 and slopes.cosmo.omega_b > 0 and slopes.gsmf.log_mc.p1 < 0


def test_jobs_share_the_programs_that_build_a_models_tables(caplog):
    dg.track(10.5, 2.0)
    with jax.log_compiles():
        dg.baryon_limit([12.0, 13.0], np.linspace(0, 8, 40)[:, None], model="rp25", cosmo=LOW)
        dg.stellar_mass(np.full(300, 12.0), np.linspace(0, 8, 300))
    compiled = " ".join(record.message for record in caplog.records)
    assert "_follow" in compiled and "rank_rows" not in compiled and "variance" not in compiled


def test_a_scatter_is_never_applied_in_vain():
    with pytest.raises(dg.InputError, match="kind='intrinsic'"):
        dg.Scatter(0.4, 0.4).apply(dg.Schechter(-3.0, 11.0, -1.2))


def test_a_subclass_may_state_its_kind():
    class Plain(dg.MassFunction):
        kind = "intrinsic"
        slope: float

        def log_phi(self, log_m, z):
            return 7 - self.slope * log_m + 0 * z

    class Annotated(Plain):
        kind: str = "true"

    assert [each.kind for each in (Plain(1.0), Annotated(1.0), Plain(1.0, kind="true"))] == [
        "intrinsic",
        "true",
        "true",
    ]
    by_sigma = jax.grad(lambda sigma: dg.Scatter(sigma, 0.4).apply(Plain(1.0)).log_phi(10.0, 1.0))(0.4)
    assert_allclose(by_sigma, np.log(10) * 0.4, rtol=1e-4)
