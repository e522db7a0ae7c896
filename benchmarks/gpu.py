"""The GPU targets, in float64 with outputs left on the device. It needs no astropy.

With --small it shrinks every job a hundredfold, to check the script itself on a CPU.
"""

import itertools
import os
import subprocess
import sys

if "--two-cores" in sys.argv:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

import jax
import jax.numpy as jnp
import numpy as np
from harness import finish, report, side_by_side

import diffgal as dg
from diffgal.inference.simulation import expected_log_phi, observe, survey_layout

SHRINK = 100 if "--small" in sys.argv else 1
rng = np.random.default_rng(0)


def gradients_a_second(chains):
    """Of the default model's likelihood, on 1,000 mock bins."""
    edges = np.linspace(0, 8, 51)
    layout = survey_layout(list(itertools.pairwise(edges)), np.linspace(8, 10.85, 20), bin_width=0.15)
    expected = expected_log_phi(layout, dg.load_gsmf(), dg.Scatter())
    model, _ = dg.build_model(observe(layout, expected, dg.ErrorModel(), rng))
    positions = jnp.asarray(0.1 * rng.normal(size=(chains, len(model.space.names))))
    gradient = jax.jit(jax.vmap(jax.grad(model.loss)))
    return chains / side_by_side(lambda: gradient(positions))[0]


def grid():
    masses, z = jnp.asarray(rng.uniform(8.5, 11.7, (10**6 // SHRINK, 1))), jnp.linspace(0, 10, 256)
    write = jax.jit(lambda m, z: (m + z, m - z, m * z, m > z, m < z))
    ours, floor = side_by_side(lambda: dg.track(masses, z), lambda: write(masses, z))
    report("grid of 1e6 x 256, points/s", masses.size * z.size / ours, at_least=2.5e10)
    report("the same over only writing its outputs", ours / floor, at_most=3)


def ensemble():
    masses, z, count = jnp.linspace(9, 11.5, 1000)[:, None], jnp.linspace(0, 10, 100), 1000 // SHRINK
    models = (dg.load_gsmf(), dg.Cosmology())
    drawn = jax.tree.map(lambda leaf: jnp.asarray(leaf * rng.uniform(0.98, 1.02, count)), models)
    tracks = jax.jit(jax.vmap(lambda gsmf, cosmo: dg.track(masses, z, gsmf=gsmf, cosmo=cosmo)))
    report(
        "1,000 models x 1,000 masses x 100 redshifts, s", side_by_side(lambda: tracks(*drawn))[0], at_most=0.1
    )


def chains():
    command = [sys.executable, __file__, "--two-cores"]
    on_cpu = float(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}))
    rate = gradients_a_second(1024 // SHRINK)
    report(
        "gradients over 1,024 chains, times two cores", rate / on_cpu, at_least=100, detail=f"{rate:.3g}/s"
    )


def agreement():
    z0 = rng.uniform(0, 3, 100_000)
    cases = {
        "grid": (rng.uniform(8.5, 11.7, (2000, 1)), np.linspace(0, 15, 64)),
        "rows": (rng.uniform(8.5, 11.2, len(z0)), z0 + rng.uniform(0, 7, len(z0)), z0),
    }
    for name, arguments in cases.items():
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(dg.track(*arguments).log_mstar)
        for bits, limit in ((64, 1e-9), (32, 0.005)):
            with jax.enable_x64(bits == 64):
                found = np.asarray(dg.track(*arguments).log_mstar)
            report(
                f"{name} in float{bits} against the CPU, dex", np.max(np.abs(found - expected)), at_most=limit
            )


if "--two-cores" in sys.argv:
    print(max(gradients_a_second(count) for count in (1, 16)))
else:
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    for part in (grid, ensemble, chains, agreement):
        part()
    finish()
