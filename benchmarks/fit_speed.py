"""The fit against SciPy on NumPy, the cost of a gradient, and how both grow with the number of bins."""

import tracemalloc
from functools import partial

import jax
import numpy as np
from fit_data import mock, uniform_tables
from fit_numpy import Baseline
from harness import finish, report, side_by_side
from scipy import optimize

import diffgal as dg
from diffgal.inference.fit.optimise import Minimiser, one_blas_thread, starting_points
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.likelihood import loss_and_prediction


def whole_fit(name, data):
    """Both begin at the fit's eight starts. SciPy has its best solver here, Levenberg-Marquardt."""
    model = build_model(data, free_scatter=False)[0]
    minimiser, baseline, size = Minimiser(loss_and_prediction, model), Baseline(model), len(model.space.names)
    costs = {}

    def ours(starts):
        costs["ours"] = minimiser.search(starting_points(size, starts, seed=0)).best.loss

    def theirs(starts):
        with one_blas_thread():
            costs["theirs"] = min(
                optimize.least_squares(baseline.residuals, start, method="lm", ftol=1e-6).cost
                for start in starting_points(size, starts, seed=0)
            )

    for starts, label, target in (
        (8, f"fit of {name}, times SciPy", 10),
        (1, "  from one start alone", None),
    ):
        fast, slow = side_by_side(partial(ours, starts), partial(theirs, starts), repeats=5)
        report(label, slow / fast, at_least=target, detail=f"{fast:.3f} s against {slow:.2f} s")
        report("  difference of the optima's costs", abs(costs["ours"] - costs["theirs"]), at_most=0.01)


def gradient_seconds(bins):
    data = mock(bins)
    tracemalloc.start()
    model = build_model(data, free_scatter=False)[0]
    host = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    at, baseline, position = Minimiser(loss_and_prediction, model).at, Baseline(model), model.start + 0.1
    assert np.isclose(at(position).loss, baseline.cost(position), rtol=1e-6)
    gradient, value = side_by_side(lambda: at(position), lambda: baseline.cost(position), repeats=200)
    program = (
        jax.jit(jax.grad(type(model).loss, argnums=1)).lower(model, position).compile().memory_analysis()
    )
    return gradient, value, max(host, program.temp_size_in_bytes + program.argument_size_in_bytes)


whole_fit("the bundled data", dg.read_gsmf())
if tables := uniform_tables():
    whole_fit("15 surveys", tables)

gradient, value, memory = gradient_seconds(2000)
detail = f"{1e6 * gradient:.0f} µs against {1e6 * value:.0f} µs"
report("value and gradient of 2,000 bins, in NumPy values", gradient / value, at_most=2, detail=detail)
large, _, large_memory = gradient_seconds(20_000)
report(
    "time for 20,000 bins over that for 2,000", large / gradient, at_most=10, detail=f"{1e3 * large:.1f} ms"
)
report("memory, likewise", large_memory / memory, at_most=10, detail=f"{large_memory / 1e6:.1f} MB")
finish()
