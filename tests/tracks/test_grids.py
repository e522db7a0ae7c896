import errno
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references import reference
from stores import contents, files_capped_at

import diffgal as dg
from diffgal.tracks.grids import formats as grid_formats
from diffgal.tracks.grids import settings as grid_settings
from diffgal.tracks.grids import store as grid_store
from diffgal.tracks.grids.layout import Layout
from diffgal.tracks.grids.store import GridStore

MASSES, REDSHIFTS = np.linspace(9, 11.5, 11), np.array([0.0, 1.0, 2.0])
FIT = Path(__file__).parents[1] / "inference" / "fit_v1.json"


def small_grid(path=None, **settings):
    """Three blocks of four masses, of which the last is short."""
    return dg.track_grid(MASSES, REDSHIFTS, path=path, block_points=12, **settings)


def assert_meets_reference(grid, name="tracks"):
    rows = reference(name)
    rows = rows[(rows["z0"] == 0) & np.isin(rows["z"], grid.z) & np.isin(rows["log_mstar0"], grid.mass)]
    assert len(rows) >= 6
    for row in rows:
        point = grid.sel(mass=row["log_mstar0"], z=row["z"])
        names = ("log_mstar", "log_n", "log_mhalo")
        assert_allclose([point[name] for name in names], [row[name] for name in names], atol=0.002)


@pytest.mark.parametrize("name", [None, "grid.zarr", "grid.nc"])
def test_xarray_opens_the_grid(tmp_path, name):
    with small_grid(name and tmp_path / name) as grid:
        assert_meets_reference(grid)
        assert grid.log_mstar.dims == ("mass", "z") and grid.log_mstar.attrs["units"] == "dex(solMass)"
        assert grid.valid.dtype == bool and grid.valid.all() and not grid.extrapolated.any()
        assert (grid.attrs["kind"], grid.attrs["h"], grid.attrs["format_version"]) == ("intrinsic", 0.678, 1)
    assert [path.name for path in tmp_path.iterdir()] == ([name] if name else [])


@pytest.mark.parametrize("name", ["grid_v1.nc", "grid_v1.zarr"])
def test_a_stored_grid_still_opens(name):
    with xarray.open_dataset(Path(__file__).with_name(name)) as grid:
        assert_meets_reference(grid, "tracks_rp25")
        assert grid.attrs["format_version"] == 1 and grid.valid.dtype == bool


def test_each_sweep_is_a_leading_dimension():
    sweep = {"sigma8": [0.7, 0.823, 0.9], "z0": [0.0, 1.0]}
    grid = dg.track_grid(MASSES, REDSHIFTS, sweep=sweep, block_points=40_000)
    assert grid.log_mstar.dims == ("sigma8", "z0", "mass", "z") and "sigma8" not in grid.attrs
    assert_meets_reference(grid.sel(sigma8=0.823, z0=0))
    expected = dg.track(MASSES[:, None], REDSHIFTS, 1.0, cosmo=dg.Cosmology(sigma8=0.9))
    assert_allclose(grid.log_mstar.sel(sigma8=0.9, z0=1), expected.log_mstar, atol=1e-9)


def test_removing_more_scatter_lowers_a_massive_galaxys_rank():
    grid = dg.track_grid(11.3, 0.0, gsmf="rp25-true", sweep={"sigma_shmr": [0.0, 0.15]})
    expected = [dg.load_gsmf(name).log_n(11.3, 0.0) for name in ("rp25-true", "rp25-intrinsic")]
    assert_allclose(grid.log_n.squeeze(), expected, atol=0.03)
    assert grid.attrs["kind"] == "intrinsic"


def test_draws_and_their_quantiles():
    fit, levels = dg.load_fit(FIT), [0.16, 0.5, 0.84]
    draws = dg.track_grid(MASSES, REDSHIFTS, gsmf=fit, draws=9, seed=4)
    seventh = jax.tree.map(lambda leaf: leaf[7], fit.draws(9, 4))
    assert_allclose(
        draws.log_mstar[7], dg.track(MASSES[:, None], REDSHIFTS, gsmf=seventh).log_mstar, atol=1e-9
    )
    bands = dg.track_grid(MASSES, REDSHIFTS, gsmf=FIT, draws=9, seed=4, quantiles=levels, block_points=60)
    assert bands.log_mstar.dims == ("quantile", "mass", "z")
    assert_allclose(bands.log_mstar, np.quantile(draws.log_mstar, levels, axis=0), atol=1e-9)
    assert_array_equal(bands.valid[0], draws.valid.all("draw"))


@given(st.lists(st.integers(1, 12), min_size=3, max_size=5), st.integers(1, 10**5), st.booleans())
def test_blocks_cover_the_grid_once_within_their_budget(shape, points, reduced):
    layout = Layout.of(
        {str(axis): np.zeros(length) for axis, length in enumerate(shape)}, 3 * reduced, points
    )
    visits = np.zeros(shape)
    for region in layout.regions():
        visits[region] += 1
    assert np.all(visits == 1)
    assert 3 * np.prod(layout.block[-2:]) <= max(points, 3) if reduced else np.prod(layout.block) <= points


def fill_the_disk_after_one_block(path, monkeypatch):
    def fill_up(_):
        if list(path.parent.glob("*.partial/done/*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(grid_formats, "flush_to_disk", fill_up)
        with pytest.raises(OSError, match="make room and repeat"):
            small_grid(path)


@pytest.mark.parametrize("name", ["grid.zarr", "grid.nc"])
def test_a_full_disk_loses_no_finished_block(tmp_path, monkeypatch, name):
    whole, path = tmp_path / f"whole-{name}", tmp_path / name
    small_grid(whole).close()
    fill_the_disk_after_one_block(path, monkeypatch)
    assert not path.exists()
    with pytest.raises(dg.InputError, match=r"another unfinished run, with h = 0.678, not 0.7;"):
        small_grid(path, cosmo=dg.Cosmology(h=0.7))
    with pytest.raises(dg.InputError, match="another unfinished run, with other axes"):
        dg.track_grid(MASSES + 0.1, REDSHIFTS, path=path, block_points=12)

    (tmp_path / f"{name}.partial" / "done" / ".DS_Store").touch()
    flushed = []
    monkeypatch.setattr(grid_formats, "flush_to_disk", flushed.append)
    small_grid(path).close()
    assert contents(path) == contents(whole)
    assert len(flushed) == 2 * (5 if name == "grid.zarr" else 1)


@pytest.mark.parametrize("name", ["grid.zarr", "grid.nc"])
def test_a_block_whose_write_failed_is_not_marked_as_done(tmp_path, monkeypatch, name):
    whole, path = tmp_path / f"whole-{name}", tmp_path / name
    small_grid(whole).close()
    with (
        pytest.raises(OSError, match="make room and repeat"),
        monkeypatch.context() as patch,
        ExitStack() as caps,
    ):

        def cap_once_begun(_):
            if list(tmp_path.glob("*.partial/job")):
                caps.enter_context(files_capped_at(1))

        patch.setattr(grid_formats, "flush_to_disk", cap_once_begun)
        small_grid(path)
    small_grid(path).close()
    assert contents(path) == contents(whole)


def test_a_netcdf_file_over_the_systems_limit_is_refused_at_once(tmp_path):
    with pytest.raises(dg.InputError, match=r"one file of 26.* MB.* write \.zarr"), files_capped_at(10**7):
        dg.track_grid(np.full(10**4, 10.0), np.ones(100), path=tmp_path / "grid.nc")
    assert not list(tmp_path.iterdir())


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=2, max_size=4),
    st.sampled_from(["f4", "f8", "bool"]),
    st.sampled_from([1, 100, 10**5]),
)
def test_netcdf_blocks_land_where_xarray_looks_for_them(tmp_path_factory, sizes, dtype, patch_bytes):
    axes = {f"axis{number}": np.arange(length) for number, (length, _) in enumerate(sizes)}
    layout, path = Layout(axes, tuple(block for _, block in sizes)), tmp_path_factory.mktemp("nc") / "grid.nc"
    values = np.random.default_rng(0).integers(3, size=layout.shape).astype(dtype)
    schema = grid_formats.Schema(axes, layout.block, {"values": values.dtype}, {}, {})
    grid_formats.create_netcdf(path, schema)
    with pytest.MonkeyPatch.context() as patch, grid_formats.netcdf_writer(path, schema) as write:
        patch.setattr(grid_formats, "_PATCH_BYTES", patch_bytes)
        for region in reversed(list(layout.regions())):
            write(region, {"values": values[region]})
    assert_array_equal(xarray.load_dataset(path)["values"], values, strict=True)


@pytest.mark.parametrize(
    ("upgrade", "cause"),
    [
        ("release", rf"begun by diffgal {dg.__version__}, .* this one's \(9.9\)"),
        ("revision", "begun by another revision"),
        ("from 0.1.0", r"begun by .*diffgal 0.1.0"),
    ],
)
def test_two_versions_never_share_a_grid(tmp_path, monkeypatch, upgrade, cause):
    fill_the_disk_after_one_block(tmp_path / "grid.zarr", monkeypatch)
    if upgrade == "release":
        monkeypatch.setattr(grid_settings, "__version__", "9.9")
    elif upgrade == "revision":
        monkeypatch.setattr(grid_store, "source_digest", lambda: "other code")
    else:
        record = ["float64-0123", {"diffgal": "0.1.0", "kind": "intrinsic"}]
        (tmp_path / "grid.zarr.partial" / "job").write_text(json.dumps(record))
    before = contents(tmp_path)
    with pytest.raises(dg.InputError, match=rf"{cause}.* its 1 finished block"):
        small_grid(tmp_path / "grid.zarr")
    assert contents(tmp_path) == before


def test_a_grid_does_not_replace_its_posterior(cli):
    path = Path(shutil.copy(FIT.with_name("posterior_v1.nc"), "run.nc"))
    outcome = cli("tracks", "--gsmf", path, "-o", path)
    assert outcome.status == 2 and "would replace the input" in outcome.err
    outcome = cli("tracks", "-o", path)
    assert outcome.status == 2 and "is a posterior, whose draws would be lost" in outcome.err
    assert contents(path) == contents(FIT.with_name("posterior_v1.nc"))


def test_only_a_grid_is_replaced(tmp_path):
    path = tmp_path / "grid.zarr"
    small_grid(path)
    assert small_grid(path, cosmo=dg.Cosmology(h=0.7)).attrs["h"] == 0.7
    shutil.rmtree(path)
    (path / "thesis").mkdir(parents=True)
    with pytest.raises(dg.InputError, match="no diffgal grid"):
        small_grid(path)
    assert (path / "thesis").exists()


def test_what_cannot_fit_is_refused_with_its_size(cli):
    outcome = cli(
        "tracks", "--log-mstar", "9:11:1000000", "--z", "0:10:100000", "--h", "0.6:0.8:1000", "-o", "g.zarr"
    )
    assert outcome.status == 2 and "needs 2.6 PB" in outcome.err and not list(Path().iterdir())
    with pytest.raises(dg.InputError, match="260 GB"):
        dg.track_grid(np.full(10**6, 10.0), np.ones(10**4))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sweep": {"sigma_8": [0.8]}}, "did you mean 'sigma8'"),
        ({"sweep": {"h": []}}, "list of finite numbers"),
        ({"sweep": {"slope": [0.1]}}, "slope link"),
        ({"quantiles": [0.5]}, "need draws"),
        ({"gsmf": "rp25-observed"}, "deconvolve"),
        ({"z0": [0, 1]}, "one redshift"),
    ],
)
def test_bad_requests(settings, cause):
    with pytest.raises(dg.InputError, match=cause):
        small_grid(**settings)


@pytest.mark.parametrize("name", ["grid.zarr", "grid.nc"])
def test_two_runs_on_one_grid_are_kept_apart(tmp_path, monkeypatch, name):
    create, refusals = GridStore.create, []

    def create_and_meet_another(store):
        create(store)
        with pytest.raises(dg.InputError, match="another run is writing") as refusal:
            dg.track_grid([10.0], [1.0], path=tmp_path / name)
        refusals.append(refusal)

    monkeypatch.setattr(GridStore, "create", create_and_meet_another)
    assert dg.track_grid([10.0], [1.0], path=tmp_path / name).valid.all() and refusals
    assert [path.name for path in tmp_path.iterdir()] == [name]
