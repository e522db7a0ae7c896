"""Every elementwise feature through each Python interface, at 1, 1e3 and 1e7 elements.

Each runs in its own process, so that compile time and peak memory are its own. Names as arguments pick some.
The floor is a compiled sum of the same inputs into as many outputs.
"""

import functools
import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from harness import seconds

import diffgal as dg

jax.config.update("jax_enable_compilation_cache", False)

LARGE = 10**7
RP25, HALOS, LINK = dg.load_gsmf(), dg.HaloMassFunction(), dg.HaloLink()
OBSERVED, ILLUSTRIS = dg.Scatter().apply(RP25), dg.SimulationLink("illustris")
deconvolved = functools.cache(lambda: dg.deconvolve(dg.load_gsmf("rp25-observed")))

# Each takes masses from 9 to 11 and redshifts from 1 to 3, and gives its main result.
FEATURES = {
    "comoving_distance": lambda m, z: LINK.cosmo.comoving_distance(z),
    "log_phi": RP25.log_phi,
    "log_n": RP25.log_n,
    "log_mass": lambda m, z: RP25.log_mass(7 - m, z),
    "halo_log_phi": HALOS.log_phi,
    "convolved": OBSERVED.log_phi,
    "deconvolved": lambda m, z: deconvolved().log_phi(m, z),
    "bin_average": lambda m, z: dg.bin_average(RP25, m, 0.2, z, z + 0.3),
    "stellar_mass": lambda m, z: dg.stellar_mass(m + 2, z),
    "track": lambda m, z: dg.track(m, z).log_mstar,
    "track_constant": lambda m, z: dg.track(m, z, link=dg.ConstantLink()).log_mstar,
    "descendants": lambda m, z: dg.track(m, 0.5, z).log_mstar,
    "growth_rate": dg.growth_rate,
    "link_median": lambda m, z: LINK.median(7 - m, z),
    "simulation_cdf": lambda m, z: ILLUSTRIS.cdf(7.5 - m, 7 - m, z),
    "type_tracks": lambda m, z: dg.type_tracks(10.7, z).quiescent.log_mstar,
    "population_quantile": lambda m, z: dg.population(10.7, z).quantile((m - 8) / 4),
    "population_cdf": lambda m, z: dg.population(10.7, z).cdf(m),
    "weights": lambda m, z: dg.weights(m, z, log_mstar0=10.7, volume=1e6),
    "mock_sample": lambda m, z: dg.mock_sample(jax.random.key(0), m, z).log_sfr,
    "baryon_limit": lambda m, z: dg.baryon_limit(m + 3, z).n_sigma_observed,
}
# A bin is a mean over this many points, which count as the elements.
POINTS_EACH = {"bin_average": 144}
HEADER = (
    "feature",
    "first call, s",
    "scalar, ms",
    "1e3, ms",
    "1e7, s",
    "1e7 under jit, s",
    "its gradient, s",
    "times the floor",
    "peak, GiB",
    "compilations in 20 lengths",
)


def sample(count):
    rng = np.random.default_rng(count)
    return rng.uniform(9, 11, count), rng.uniform(1, 3, count)


def best(function, *arguments, repeats):
    return min([seconds(lambda: function(*arguments)) for _ in range(repeats + 1)][1:])


def measure(name):
    feature, compilations = FEATURES[name], []
    first = seconds(lambda: feature(10.0, 2.0))
    scalar, thousand = best(feature, 10.1, 2.1, repeats=30), best(feature, *sample(1000), repeats=10)
    jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: compilations.append(event))
    for count in range(1100, 5100, 200):
        feature(*sample(count))
    compiled = sum("backend_compile" in event for event in compilations)

    large = sample(LARGE // POINTS_EACH.get(name, 1))
    plain = best(feature, *large, repeats=2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    large = jax.device_put(large)
    under_jit = best(jax.jit(feature), *large, repeats=1)
    gradient = best(jax.jit(jax.grad(lambda m, z: jnp.nansum(feature(m, z)), (0, 1))), *large, repeats=1)
    floor = best(jax.jit(jnp.add), *jax.device_put(sample(LARGE)), repeats=3)
    figures = (first, 1e3 * scalar, 1e3 * thousand, plain, under_jit, gradient, plain / floor, peak, compiled)
    print("|", " | ".join([name, *(f"{float(f'{figure:.2g}'):g}" for figure in figures)]), "|", flush=True)


if len(sys.argv) == 2:
    measure(sys.argv[1])
else:
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}", flush=True)
    for name in sys.argv[1:] or FEATURES:
        subprocess.run([sys.executable, __file__, name], check=True)
