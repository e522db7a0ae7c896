"""Timing and reporting shared by the benchmarks. Each script exits non-zero if it misses a target."""

import sys
import time

import jax

jax.config.update("jax_enable_x64", True)

_missed = []


def seconds(call):
    """The wall time of one call, waiting for JAX's results."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def side_by_side(*calls, repeats=5):
    """Each call's best time after one warm-up. They take turns, so that noise falls on all alike."""
    rounds = [[seconds(call) for call in calls] for _ in range(repeats + 1)]
    return [min(times) for times in zip(*rounds[1:], strict=True)]


def report(name, value, *, at_least=None, at_most=None, detail=""):
    """Print one figure beside its target."""
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:g}" if at_most is not None else ""
    verdict = "" if not target else "ok" if met else "MISSED"
    print(f"{name:<58} {value:>9.3g} {target:<10} {verdict:<6} {detail}", flush=True)
    if not met:
        _missed.append(name)


def finish():
    sys.exit(f"missed: {'; '.join(_missed)}" if _missed else 0)
