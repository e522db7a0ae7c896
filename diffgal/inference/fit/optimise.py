"""Find the most probable parameters from several starts, and the curvature there.

One compiled value-and-gradient serves the whole search, so that there is little to compile. Positions are
those of `ParameterSpace`, in which the prior alone has unit curvature.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from diffgal.inference.fit.lockstep import Objective, Task, in_lockstep, run_alone

# An optimum is reached when a Newton step would gain less log probability than this.
_GAIN_TOLERANCE = 1e-3
_SAME_OPTIMUM = 0.05
# In the prior's standard deviations.
_LONGEST_STEP = 4.0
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


def _at(position: np.ndarray) -> Task[tuple[float, np.ndarray]]:
    costs, gradients = yield position[None]
    return float(costs[0]), gradients[0]


def _curvature(position: np.ndarray) -> Task[tuple[float, np.ndarray, np.ndarray]]:
    """The cost, its gradient, and the Hessian by differences of exact gradients."""
    step = 1e-6
    costs, gradients = yield position + step * np.eye(len(position) + 1, len(position), -1)
    rows = gradients[1:] - gradients[0]
    return float(costs[0]), gradients[0], np.nan_to_num((rows + rows.T) / (2 * step), posinf=0.0, neginf=0.0)


def whitening(hessian: np.ndarray) -> np.ndarray:
    """Columns that are steps of about one standard deviation, even where the cost is not convex."""
    curvatures, directions = np.linalg.eigh(hessian)
    return directions / np.sqrt(np.maximum(np.abs(curvatures), 1.0))


def _descend(
    position: np.ndarray, hessian: np.ndarray, known: Sequence[Optimum]
) -> Task[np.ndarray | Optimum]:
    """Where BFGS ends, or the known optimum that it falls into."""
    steps = whitening(hessian)
    inverse = steps @ steps.T
    cost, gradient = yield from _at(position)
    for _ in range(300 if np.isfinite(cost) else 0):
        step = -inverse @ gradient
        if -gradient @ step / 2 < _GAIN_TOLERANCE / 30:
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        for _ in range(20):
            new_cost, new_gradient = yield from _at(position + step)
            fall = -gradient @ step
            if new_cost <= cost - 1e-4 * fall:
                break
            # To the bottom of the parabola through what is known of this line.
            step *= max(0.1, fall / (2 * (new_cost - cost + fall)))
        else:
            break
        change, position, cost, gradient = new_gradient - gradient, position + step, new_cost, new_gradient
        for optimum in known:
            if optimum.holds(position, cost):
                return optimum
        inverse = _updated(inverse, step, change)
    return position


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The inverse Hessian, after a step that changed the gradient by this much."""
    bend, moved = step @ change, inverse @ change
    if bend <= 0:  # Not convex here, so longer steps are due.
        return 2 * inverse
    half = np.outer(step, ((1 + change @ moved / bend) * step / 2 - moved) / bend)
    return inverse + half + half.T


def _minimise(
    position: np.ndarray, known: Sequence[Optimum], hessian: np.ndarray | None = None
) -> Task[Optimum]:
    """The best of the `known` optima lends its Hessian, and a descent that ends in one returns it."""
    known = sorted({optimum for optimum in known if optimum.converged}, key=lambda optimum: optimum.cost)
    if hessian is None:
        hessian = known[0].hessian if known else (yield from _curvature(position))[2]
    for _ in range(6):
        end = yield from _descend(position, hessian, known)
        if isinstance(end, Optimum):
            return end
        position = end
        cost, gradient, hessian = yield from _curvature(position)
        convex = np.isfinite(cost) and np.linalg.eigvalsh(hessian)[0] > 0
        gain = float(gradient @ np.linalg.solve(hessian, gradient) / 2) if convex else np.inf
        if gain < _GAIN_TOLERANCE:
            break
    return Optimum(position, cost, hessian, gain)


def minimise(objective: Objective, start: np.ndarray, hessian: np.ndarray | None = None) -> Optimum:
    """BFGS from the Hessian, or that of a similar problem, which is renewed until an optimum is reached."""
    return run_alone(objective, _minimise(start, (), hessian))


def starting_points(size: int, starts: int, seed: int) -> np.ndarray:
    """The centre of the prior, and then random draws of it; shape (starts, size)."""
    return np.vstack([np.zeros(size), np.random.default_rng(seed).standard_normal((starts - 1, size))])


def _settle(start: np.ndarray, ends: list[Optimum]) -> Task[Optimum]:
    for _ in range(5 * bool(ends)):  # Back out of a corner of the prior where the model is undefined.
        if np.isfinite((yield from _at(start))[0]):
            break
        start = (start + ends[0].position) / 2
    end = yield from _minimise(start, ends)
    # A parameter far out in its prior often marks a trap, such as one survey shifted onto its outliers.
    if (strained := np.abs(end.position) > STRAINED).any():
        released = yield from _minimise(np.where(strained, 0.0, end.position), [*ends, end])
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
        guide, done = run_alone(objective, _settle(first, [])), itertools.count(2)
        on_start(1)
        tasks = [_settle(start, [guide]) for start in others]
        ends = [guide, *in_lockstep(objective, tasks, lambda: on_start(next(done)))]
    optima: list[Optimum] = []
    for end in sorted(ends, key=lambda end: end.cost):
        if not optima or (end.converged and end.cost > optima[-1].cost + _SAME_OPTIMUM):
            optima.append(end)
    return Search(tuple(optima), tuple(end.cost for end in ends))
