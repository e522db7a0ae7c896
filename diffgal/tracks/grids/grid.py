"""A grid of tracks, ready to compute into memory or onto disk."""

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from diffgal.devices import wait_for_all
from diffgal.errors import InputError, keyword, known_name
from diffgal.io.fingerprint import fingerprint
from diffgal.links import Link
from diffgal.model import Source
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.progress import progress_bar
from diffgal.tracks.grids.compute import (
    DTYPES,
    FLAGS,
    POPULATION_VARIABLES,
    TRACK_VARIABLES,
    VARIABLES,
    Request,
    compute_blocks,
    to_host,
)
from diffgal.tracks.grids.ensemble import Ensemble, make_ensemble
from diffgal.tracks.grids.formats import Region, Schema
from diffgal.tracks.grids.layout import BLOCK_POINTS, Layout
from diffgal.tracks.grids.settings import describe
from diffgal.tracks.grids.store import GridStore, size_in_words

if TYPE_CHECKING:
    import xarray

MAX_BYTES_IN_MEMORY = 8 * 10**9


@dataclass(frozen=True)
class Grid:
    """Which tracks to compute, and in what blocks."""

    ensemble: Ensemble
    request: Request
    layout: Layout

    @classmethod
    def of(
        cls,
        ensemble: Ensemble,
        log_mstar0: Numeric,
        z: Numeric,
        variables: Sequence[str] | None = None,
        quantiles: Sequence[float] = (),
        block_points: int = BLOCK_POINTS,
    ) -> "Grid":
        log_mstar0, z, levels = (np.atleast_1d(as_float(axis)) for axis in (log_mstar0, z, quantiles))
        for name, axis in (("log_mstar0", log_mstar0), ("z", z)):
            if axis.ndim != 1 or not axis.size:
                raise InputError(f"{name} has shape {axis.shape}; a grid's axis is a list of numbers")
        if levels.size and not (ensemble.draws and np.all((levels >= 0) & (levels <= 1))):
            raise InputError(
                f"quantiles {levels} must be from 0 to 1, and need draws of a fit or a posterior"
            )
        axes = dict(zip(ensemble.swept, map(np.asarray, ensemble.values), strict=True))
        if ensemble.draws:
            axes |= {"quantile": levels} if levels.size else {"draw": np.arange(ensemble.draws)}
        asked = [
            known_name(name, VARIABLES, "variable")
            for name in (TRACK_VARIABLES if variables is None else variables)
        ]
        if ensemble.of_populations:
            asked += POPULATION_VARIABLES if variables is None else ()
        elif unknown := [name for name in asked if name in POPULATION_VARIABLES]:
            raise InputError(
                f"{unknown[0]} is for true or observed masses; give {keyword('mass', 'observed')}"
            )
        names = tuple(
            dict.fromkeys(["log_mstar", *(name for name in asked if name not in DTYPES), *FLAGS, *asked])
        )
        return cls(
            ensemble,
            Request(names, tuple(levels.tolist()), bool(np.any(z < ensemble.latest_start))),
            Layout.of(
                axes | {"mass": log_mstar0, "z": z}, ensemble.draws if levels.size else 0, block_points
            ),
        )

    def schema(self, settings: Mapping[str, Any] | None = None) -> Schema:
        """Everything about the result but its values."""
        floats = jax.dtypes.canonicalize_dtype(float)
        return Schema(
            self.layout.axes,
            self.layout.block,
            {name: np.dtype(DTYPES.get(name, floats)) for name in self.request.variables},
            VARIABLES,
            describe(self.ensemble) | dict(settings or {}),
        )

    def _fingerprint(self) -> str:
        """Tells these tracks from any others, in every process and every run."""
        run = fingerprint(repr(self.request), self.layout.block, self.ensemble, self.layout.axes)
        return f"{jax.dtypes.canonicalize_dtype(float)}-{run}"

    def _run(
        self,
        blocks: Sequence[tuple[int, Region]],
        keep: Callable[[int, Region, dict[str, np.ndarray]], None],
        progress: bool | None,
    ) -> None:
        """Hand each block to `keep` on another thread, while the next is computed."""
        kept = itertools.count(1)

        def finish(number: int, region: Region, block: Mapping[str, jax.Array]) -> None:
            keep(number, region, to_host(self.layout, region, block))
            show(next(kept), len(blocks), "blocks")

        pending: collections.deque[Future[None]] = collections.deque()
        with (
            progress_bar("blocks", len(blocks), len(blocks) > 1 and progress) as show,
            ThreadPoolExecutor(1) as writer,
        ):
            for started in compute_blocks(self.ensemble, self.request, self.layout, blocks):
                pending.append(writer.submit(finish, *started))
                while len(pending) > jax.local_device_count():
                    pending.popleft().result()
            for last in pending:
                last.result()

    def arrays(self, progress: bool | None = False) -> dict[str, np.ndarray]:
        """Each variable, in the shape of the axes."""
        schema = self.schema()
        if schema.bytes > MAX_BYTES_IN_MEMORY:
            raise InputError(f"this grid is {size_in_words(schema.bytes)}; write it to a .zarr or .nc path")
        whole = {name: np.empty(self.layout.shape, dtype) for name, dtype in schema.dtypes.items()}

        def keep(_: int, region: Region, block: dict[str, np.ndarray]) -> None:
            for name, values in block.items():
                whole[name][region] = values

        self._run(list(enumerate(self.layout.regions())), keep, progress)
        return whole

    def write(
        self, path: str | Path, settings: Mapping[str, Any] | None = None, progress: bool | None = None
    ) -> int:
        """Store the grid, taking up an unfinished run of the same job. Returns the blocks that it had."""
        store = GridStore(Path(path), self.schema(settings), self._fingerprint())
        process, processes = jax.process_index(), jax.process_count()
        with store.locked():
            done = store.check(processes)
            wait_for_all("checked")
            if process == 0:
                store.create()
            wait_for_all("created")
            blocks = [block for block in enumerate(self.layout.regions()) if block[0] not in done]
            with store.writer() as keep:
                self._run(blocks[process::processes], keep, process == 0 and progress)
            wait_for_all("written")
            if process == 0:
                store.finish()
        wait_for_all("finished")
        return len(done)


def track_grid(
    log_mstar0: Numeric,
    z: Numeric,
    z0: Numeric = 0.0,
    gsmf: Source = None,
    link: Link | str | None = None,
    *,
    mass: str | None = None,
    sweep: Mapping[str, Numeric] | None = None,
    draws: int = 0,
    seed: int = 0,
    quantiles: Sequence[float] = (),
    variables: Sequence[str] | None = None,
    path: str | Path | None = None,
    block_points: int = BLOCK_POINTS,
    progress: bool | None = None,
    **model: Any,
) -> "xarray.Dataset":
    """`track` for every mass, redshift and model, with dimensions (sweeps..., draw or quantile, mass, z).

    Args:
        log_mstar0, z: Lists of masses at z0, log10 Msun, and of redshifts.
        gsmf, link, mass, **model: `model`, `scatter`, `cosmo`, `sigma_ran` or `halo_fit`, as for `track`.
        sweep: Values by parameter: omega_m, omega_b, h, n_s, sigma8, sigma_shmr, sigma_ran, z0 or slope. A
            list is a dimension, and one number just sets the parameter.
        draws, seed: How many draws of a fit or a posterior to follow, and which.
        quantiles: Keep only these quantiles of the draws. They are the uncertainty of the median track, not
            the spread among galaxies.
        variables: Of log_n, log_mhalo, growth_rate, efficiency and flags, and for true or observed masses
            log_mstar_lo, log_mstar_hi and survival. log_mstar, valid and extrapolated always come.
        path: Stream to this .zarr or .nc, and open it lazily. The same call resumes an unfinished run.
        block_points: The points that one device computes at a time, which bounds the memory.
        progress: Whether to show a bar on standard error; by default, if that is a terminal.

    >>> grid = track_grid([10.0, 10.5], [0.0, 1.0, 2.0], model="rp25", sweep={"sigma8": [0.75, 0.823]})
    >>> grid.log_mstar.dims, round(float(grid.log_mstar.sel(sigma8=0.823, mass=10.5, z=2.0)), 3)
    (('sigma8', 'mass', 'z'), 8.966)
    """
    import xarray

    ensemble, settings = make_ensemble(z, z0, mass, sweep, draws, seed, gsmf=gsmf, link=link, **model)
    grid = Grid.of(ensemble, log_mstar0, z, variables, quantiles, block_points)
    if path is None:
        return grid.schema(settings).dataset(grid.arrays(progress))
    grid.write(path, settings, progress)
    return xarray.open_dataset(path, engine="zarr" if Path(path).suffix.lower() == ".zarr" else "h5netcdf")
