"""Tracks and their gradients, through the public call with its tables included."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import finish, report, side_by_side
from numpy_tracks import bilinear, grid_baseline, regular_grid, rows_baseline

import diffgal as dg

rng = np.random.default_rng(0)


def compare(name, ours, theirs, points):
    difference = np.max(np.abs(ours().log_mstar - theirs()[0]))
    fast, slow = side_by_side(ours, theirs, repeats=15)
    detail = f"{points / fast:.2g} against {points / slow:.2g} points/s; they differ by {difference:.1g} dex"
    report(name, slow / fast, at_least=3, detail=detail)


def gradient_cost(name, *arguments):
    def total(gsmf, link, *arguments):
        return jnp.sum(dg.track(*arguments, gsmf=gsmf, link=link).log_mstar ** 2)

    model = (dg.load_gsmf(), dg.HaloLink())
    forward, gradient = jax.jit(total), jax.jit(jax.grad(total, argnums=(0, 1)))
    value, slope = side_by_side(lambda: forward(*model, *arguments), lambda: gradient(*model, *arguments))
    detail = f"{1e3 * slope:.1f} ms against {1e3 * value:.1f} ms"
    report(f"gradient in every parameter over its value, {name}", slope / value, at_most=4, detail=detail)


masses, redshifts = rng.uniform(8.5, 11.7, 100_000), np.linspace(0, 10, 100)
baseline = grid_baseline(redshifts)
compare(
    "grid of 1e5 x 100, times NumPy",
    lambda: dg.track(masses[:, None], redshifts),
    lambda: baseline(masses),
    1e7,
)

z0 = rng.uniform(0, 3, 1_000_000)
rows = rng.uniform(8.5, 11.2, len(z0)), z0 + rng.uniform(0, 7, len(z0)), z0
for name, read in (("map_coordinates", bilinear), ("RegularGridInterpolator", regular_grid)):
    by_rows = partial(rows_baseline(read), *rows)
    compare(f"1e6 rows, times NumPy with {name}", lambda: dg.track(*rows), by_rows, 1e6)

gradient_cost("6 x 100", masses[:6, None], redshifts)
gradient_cost("1e5 x 100", masses[:, None], redshifts)
gradient_cost("1e6 rows", *rows)
finish()
