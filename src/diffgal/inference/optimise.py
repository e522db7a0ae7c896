"""Find the most probable parameters from several starts, and the curvature there.

One compiled value-and-gradient serves the whole search, so that there is little to compile. Positions are
those of `ParameterSpace`, in which the prior alone has unit curvature.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import ThreadpoolController

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Minus the log posterior at a position, and its gradient."""

# An optimum is reached when a Newton step would gain less log probability than this.
_GAIN_TOLERANCE = 1e-3
_SAME_OPTIMUM = 0.05
_THREAD_POOLS = ThreadpoolController()
STRAINED = 3.5
"""How many standard deviations out in its prior a parameter is suspect."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where one descent ended.

    Attributes:
        cost: Minus the log posterior, up to a constant.
        hessian: Of the cost, shape (free, free).
        gain: What a Newton step would still take off the cost; inf if this is no minimum.
    """

    position: np.ndarray
    cost: float
    hessian: np.ndarray
    gain: float

    @property
    def converged(self) -> bool:
        return self.gain < _GAIN_TOLERANCE

    def holds(self, position: np.ndarray, cost: float) -> bool:
        """Whether a point is within a standard deviation of this optimum, and on its bowl."""
        offset = position - self.position
        rise = offset @ self.hessian @ offset / 2
        return bool(rise < 0.5 and abs(cost - self.cost - rise) < _SAME_OPTIMUM)


@dataclass(frozen=True)
class Search:
    """The distinct optima found, best first, and the cost at which each start ended."""

    optima: tuple[Optimum, ...]
    costs: tuple[float, ...]

    @property
    def best(self) -> Optimum:
        return self.optima[0]

    @property
    def agreeing(self) -> int:
        """How many starts reached the best optimum."""
        return sum(cost < self.best.cost + _SAME_OPTIMUM for cost in self.costs)


def on_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, with a thread for each core. JAX runs its programs without Python's lock."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(function, items)


def curvature(objective: Objective, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """The Hessian, by differences of exact gradients."""
    step = 1e-6
    moved = on_threads(objective, position + step * np.eye(len(position)))
    rows = np.array([slope for _, slope in moved]) - gradient
    return np.nan_to_num((rows + rows.T) / (2 * step), posinf=0.0, neginf=0.0)


def whitening(hessian: np.ndarray) -> np.ndarray:
    """Columns that are steps of about one standard deviation, even where the cost is not convex."""
    curvatures, directions = np.linalg.eigh(hessian)
    return directions / np.sqrt(np.maximum(np.abs(curvatures), 1.0))


def _descend(
    objective: Objective, start: np.ndarray, hessian: np.ndarray, known: Sequence[Optimum]
) -> np.ndarray | Optimum:
    """Where L-BFGS ends, or the known optimum that it falls into."""
    steps = whitening(hessian)
    reached: list[Optimum] = []

    def whitened(point: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = objective(start + steps @ point)
        # The line search backs away from a large number, but stops at an infinite one.
        return (cost, gradient @ steps) if np.isfinite(cost) else (1e12, np.zeros_like(point))

    def stop_if_known(intermediate_result: optimize.OptimizeResult) -> None:
        position = start + steps @ intermediate_result.x
        reached.extend(optimum for optimum in known if optimum.holds(position, intermediate_result.fun))
        if reached:
            raise StopIteration

    options = {"maxcor": 30, "maxiter": 300, "gtol": 5e-3, "ftol": 0.0}
    found = optimize.minimize(
        whitened, np.zeros_like(start), jac=True, method="L-BFGS-B", callback=stop_if_known, options=options
    )
    return reached[0] if reached else start + steps @ found.x


def minimise(
    objective: Objective, start: np.ndarray, known: Sequence[Optimum] = (), hessian: np.ndarray | None = None
) -> Optimum:
    """L-BFGS, preconditioned by the Hessian, which is renewed until an optimum is reached.

    Args:
        known: Optima found before. The best lends its Hessian, and a descent that ends in one returns it.
        hessian: Of a similar problem, to start with.
    """
    known = sorted({optimum for optimum in known if optimum.converged}, key=lambda optimum: optimum.cost)
    position = start
    if hessian is None:
        hessian = known[0].hessian if known else curvature(objective, position, objective(position)[1])
    for _ in range(6):
        end = _descend(objective, position, hessian, known)
        if isinstance(end, Optimum):
            return end
        position = end
        cost, gradient = objective(position)
        hessian = curvature(objective, position, gradient)
        convex = np.isfinite(cost) and np.linalg.eigvalsh(hessian)[0] > 0
        gain = float(gradient @ np.linalg.solve(hessian, gradient) / 2) if convex else np.inf
        if gain < _GAIN_TOLERANCE:
            break
    return Optimum(position, cost, hessian, gain)


def starting_points(size: int, starts: int, seed: int) -> np.ndarray:
    """The centre of the prior, and then random draws of it; shape (starts, size)."""
    return np.vstack([np.zeros(size), np.random.default_rng(seed).standard_normal((starts - 1, size))])


def _settle(objective: Objective, start: np.ndarray, ends: list[Optimum]) -> Optimum:
    for _ in range(5 * bool(ends)):  # Back out of a corner of the prior where the model is undefined.
        if np.isfinite(objective(start)[0]):
            break
        start = (start + ends[0].position) / 2
    end = minimise(objective, start, ends)
    # A parameter far out in its prior often marks a trap, such as one survey shifted onto its outliers.
    if (strained := np.abs(end.position) > STRAINED).any():
        released = minimise(objective, np.where(strained, 0.0, end.position), [*ends, end])
        return min(end, released, key=lambda optimum: optimum.cost)
    return end


def one_blas_thread() -> Any:
    """A context for small matrices, on which BLAS's idle threads would take the cores that JAX needs."""
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


def search(
    objective: Objective,
    size: int,
    starts: int,
    seed: int,
    on_start: Callable[[int], None] = lambda done: None,
) -> Search:
    """Descend from each of the `starting_points`: from the first alone, which then guides the others."""
    first, *others = starting_points(size, starts, seed)
    with one_blas_thread():
        guide = _settle(objective, first, [])
        ends = [guide]
        on_start(1)
        for end in on_threads(lambda start: _settle(objective, start, [guide]), others):
            ends.append(end)
            on_start(len(ends))
    optima: list[Optimum] = []
    for end in sorted(ends, key=lambda end: end.cost):
        if not optima or (end.converged and end.cost > optima[-1].cost + _SAME_OPTIMUM):
            optima.append(end)
    return Search(tuple(optima), tuple(end.cost for end in ends))
