"""Effective samples a second on the bundled data: `dg.infer` against emcee on the same compiled density.

Both run on one core and are timed by the processor's clock, since emcee takes many minutes.
"""

import os
import time

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import emcee
import jax
import numpy as np
from harness import finish, report

import diffgal as dg
from diffgal.inference.fit.optimise import Minimiser, starting_points, whitening
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.likelihood import loss_and_prediction

THINNING, STRETCH, AUTOCORRELATION_TIMES = 20, 5000, 50

jax.config.update("jax_enable_compilation_cache", False)
data = dg.read_gsmf()


def nuts(seed):
    """The least bulk ESS, and the seconds of the whole call: search, warm-up, draws and report."""
    start = time.process_time()
    posterior = dg.infer(data, seed=seed, sensitivity=False)
    assert posterior.converged
    return posterior.report.min_bulk_ess, time.process_time() - start


def ensemble():
    """emcee starts from the Laplace approximation free of charge, and none of its steps is discarded."""
    model = jax.device_put(build_model(data)[0])
    size = len(model.space.names)
    best = Minimiser(loss_and_prediction, model).search(starting_points(size, 8, seed=0)).best
    random = np.random.default_rng(0)
    walkers = best.position + random.standard_normal((2 * size + 2, size)) @ whitening(best.hessian).T
    costs = jax.jit(lambda positions: jax.lax.map(model.loss, positions))
    costs(walkers[: size + 1])
    sampler = emcee.EnsembleSampler(*walkers.shape, lambda x: -np.asarray(costs(x)), vectorize=True)
    state = emcee.State(walkers, random_state=np.random.RandomState(0).get_state())
    seconds, steps, longest = 0.0, 0, np.inf
    while steps < AUTOCORRELATION_TIMES * longest:
        start = time.process_time()
        state = sampler.run_mcmc(state, STRETCH // THINNING, thin_by=THINNING, skip_initial_state_check=True)
        seconds, steps = seconds + time.process_time() - start, steps + STRETCH
        longest = THINNING * sampler.get_autocorr_time(tol=0).max()
        print(f"emcee: {steps} steps in {seconds:.0f} s, autocorrelation time {longest:.0f}", flush=True)
    return len(walkers) * steps / longest, seconds


cold_ess, cold_seconds = nuts(seed=0)
ess, seconds = np.sum([nuts(seed) for seed in (1, 2, 3)], axis=0)
report("NUTS, least ESS a second", ess / seconds, detail=f"{ess:.0f} in {seconds:.0f} s over three runs")
report("  with compiling", cold_ess / cold_seconds, detail=f"{cold_ess:.0f} in {cold_seconds:.0f} s")
their_ess, their_seconds = ensemble()
report(
    "emcee, least ESS a second", their_ess / their_seconds, detail=f"{their_ess:.0f} in {their_seconds:.0f} s"
)
report("NUTS over emcee", ess / seconds / (their_ess / their_seconds), at_least=10)
finish()
