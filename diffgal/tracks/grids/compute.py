"""Compute a grid's blocks, one on each device at a time."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from diffgal.devices import local_mesh
from diffgal.flags import Flag
from diffgal.numerics.batching import in_batches
from diffgal.numerics.quantiles import quantiles_of
from diffgal.tracks.grids.ensemble import Ensemble
from diffgal.tracks.grids.layout import ROW_COST, Layout
from diffgal.tracks.of_ranks import with_growth_rate

FLAGS = ("valid", "extrapolated")

# Unit and description, by name.
VARIABLES = {
    "log_mstar": ("dex(solMass)", "stellar mass at z"),
    "log_n": ("dex(Mpc-3)", "rank: the number density of more massive galaxies"),
    "log_mhalo": ("dex(solMass)", "median virial mass of the halo matched at z0"),
    "growth_rate": ("solMass / yr", "net growth of the stellar mass"),
    "efficiency": ("", "stellar mass over the halo's baryonic mass"),
    "log_mstar_lo": ("dex(solMass)", "16th percentile of the population's stellar masses"),
    "log_mstar_hi": ("dex(solMass)", "84th percentile of the population's stellar masses"),
    "survival": ("", "share of the galaxies that has not merged into a larger one"),
    "valid": ("", "whether the model is defined here"),
    "extrapolated": ("", "whether it is outside an ingredient's calibrated range"),
    "flags": ("", f"why: the sum of {', '.join(f'{bit.value} {bit.label}' for bit in Flag)}"),
}
TRACK_VARIABLES = ("log_mstar", "log_n", "log_mhalo", *FLAGS)
POPULATION_VARIABLES = ("log_mstar_lo", "log_mstar_hi", "survival")
DTYPES = {"valid": bool, "extrapolated": bool, "flags": np.uint8}

# Models whose tables are in memory at once, times their redshifts.
_TABLE_ROWS = 2048
_SMALL_JOB = 10**7


@dataclass(frozen=True)
class Request:
    """What a block holds.

    Attributes:
        quantiles: Of the draws; if empty, the draws are kept.
        descends: Whether any z is below any z0.
    """

    variables: tuple[str, ...]
    quantiles: tuple[float, ...]
    descends: bool


def member_tracks(
    ensemble: Ensemble, request: Request, number: Array, log_mstar0: Array, z: Array
) -> dict[str, Array]:
    """One model's variables, each of shape (masses, redshifts)."""
    z0, tracks = ensemble.member(number, request.descends)
    points = log_mstar0[:, None], z, z0
    if "growth_rate" not in request.variables:
        track = tracks(*points)
        return {name: getattr(track, name) for name in request.variables}
    track, rate = with_growth_rate(tracks, *points)
    return {name: rate if name == "growth_rate" else getattr(track, name) for name in request.variables}


def _block(
    ensemble: Ensemble, request: Request, numbers: Array, log_mstar0: Array, z: Array
) -> dict[str, Array]:
    """The variables of these models, or their quantiles, along a leading axis."""
    one = functools.partial(member_tracks, ensemble, request, log_mstar0=log_mstar0, z=z)
    if len(numbers) == 1:
        return jax.tree.map(lambda values: values[None], one(numbers[0]))
    batches = -(-len(numbers) * len(z) // _TABLE_ROWS) if request.quantiles else 1
    tracks = in_batches(jax.vmap(one), numbers, -(-len(numbers) // batches))
    if not request.quantiles:
        return tracks
    reduced = {}
    for name, values in tracks.items():
        if name in DTYPES:
            reduced[name] = jnp.broadcast_to(
                _flag_of_draws(name, values), (len(request.quantiles), *values.shape[1:])
            )
        else:
            reduced[name] = quantiles_of(values, request.quantiles)
    return reduced


def _flag_of_draws(name: str, values: Array) -> Array:
    """Valid where every draw is, extrapolated where half of them are, and flagged as any is."""
    if name == "valid":
        return jnp.all(values, axis=0)
    return (
        2 * jnp.sum(values, axis=0) >= len(values)
        if name == "extrapolated"
        else jnp.bitwise_or.reduce(values, axis=0)
    )


def _on_each_device(mesh: Mesh, ensemble: Ensemble, request: Request, *blocks: Any) -> dict[str, Array]:
    arrays, rest = eqx.partition(ensemble, eqx.is_array)

    def on_device(arrays: Ensemble, *block: Array) -> dict[str, Array]:
        return _block(eqx.combine(arrays, rest), request, *block)

    if mesh.size == 1:
        return on_device(arrays, *blocks)
    split = PartitionSpec(mesh.axis_names)
    specs = (PartitionSpec(), split, split, split)
    return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
        arrays, *blocks
    )


_optimised = eqx.filter_jit(_on_each_device)
# Compiles in half the time, and runs at a third of the speed.
_HASTE: dict[str, Any] = {"compiler_options": {"xla_backend_optimization_level": 0}}
_hasty = eqx.filter_jit(_on_each_device, **_HASTE)


def _arguments(ensemble: Ensemble, layout: Layout, region: tuple[slice, ...]) -> tuple[np.ndarray, ...]:
    """A block's models, masses and redshifts. One at an edge repeats its last, so that all have one shape."""
    *leading, masses, redshifts = (
        np.minimum(cut.start + np.arange(size), cut.stop - 1)
        for cut, size in zip(region, layout.block, strict=True)
    )
    shape = layout.shape[:-2]
    if "quantile" in layout.axes:
        leading[-1], shape = np.arange(ensemble.draws), (*shape[:-1], ensemble.draws)
    numbers = np.ravel_multi_index(np.ix_(*leading), shape) if leading else 0
    return np.ravel(numbers), layout.axes["mass"][masses], layout.axes["z"][redshifts]


def compute_blocks(
    ensemble: Ensemble, request: Request, layout: Layout, blocks: Iterable[tuple[int, tuple[slice, ...]]]
) -> Iterator[tuple[int, tuple[slice, ...], Mapping[str, Array]]]:
    """Start each numbered region's block, and yield it without waiting. `to_host` then gives its values."""
    mesh, remaining = local_mesh("blocks"), iter(blocks)
    ensemble = ensemble.deconvolved()
    work = ensemble.size * len(layout.axes["z"]) * max(len(layout.axes["mass"]), ROW_COST)
    run = _hasty if work < _SMALL_JOB and not ensemble.of_populations else _optimised
    while batch := list(itertools.islice(remaining, mesh.size)):
        arguments = [_arguments(ensemble, layout, region) for _, region in batch]
        arguments += arguments[-1:] * (mesh.size - len(batch))
        results = run(mesh, ensemble, request, *map(np.concatenate, zip(*arguments, strict=True)))
        for device, (number, region) in enumerate(batch):
            yield (
                number,
                region,
                {name: values.addressable_shards[device].data for name, values in results.items()},
            )


def to_host(layout: Layout, region: tuple[slice, ...], block: Mapping[str, Array]) -> dict[str, np.ndarray]:
    """Wait for a block, and cut it to its region."""
    inside = tuple(slice(cut.stop - cut.start) for cut in region)
    return {name: np.asarray(values).reshape(layout.block)[inside] for name, values in block.items()}
