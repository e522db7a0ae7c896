"""Find the most probable parameters with Optax, from several starts, and the curvature there.

Each run of the optimiser moves in coordinates in which a Hessian is the identity, so that a unit step is
about one standard deviation of the posterior.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from threadpoolctl import ThreadpoolController

from diffgal.numerics.arrays import Numeric
from diffgal.numerics.cores import usable_cores


def _backtracking(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Take back part of any step that raised the loss.

    Optax's line searches call the loss themselves, and each call is another copy of it to compile.
    """

    def update(slope: jax.Array, state: tuple, at: jax.Array, *, value: jax.Array, **_: Any) -> tuple:
        inner_state, lowest, last_step = state
        step, advanced = inner.update(slope, inner_state, at)
        step = jnp.where(step @ slope > 0, -step, step)  # Where the loss is not convex, it may point uphill.
        back = -0.6 * last_step, (inner_state, lowest, 0.4 * last_step)
        return optax.tree.where(value <= lowest, (step, (advanced, value, step)), back)

    return optax.GradientTransformationExtraArgs(lambda at: (inner.init(at), jnp.inf, at), update)


LBFGS = _backtracking(optax.lbfgs(memory_size=20, linesearch=None))
STRAINED = 3.5
"""How many standard deviations out in its prior a parameter is suspect."""

# An optimum is reached when a Newton step would gain less log probability than this.
_GAIN_TOLERANCE = 1e-3
# Where a run stops: near enough to recognise an optimum, and to print the same digits by any path.
_ROUGHLY, _EXACTLY = 3e-5, 1e-9
_SAME_OPTIMUM = 0.05
_RUNS = 6
_PATIENCE = 200  # steps for which the loss may fail to fall
_THREAD_POOLS = ThreadpoolController()


class Point(NamedTuple):
    """A position, with the loss, its gradient and the loss function's second result there."""

    position: Numeric
    loss: Numeric
    gradient: Numeric
    predicted: Numeric


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where the optimiser ended, from one start.

    Attributes:
        hessian: Of the loss, shape (free, free).
        gain: What a Newton step would still take off the loss; inf if this is no minimum.
    """

    point: Point
    hessian: np.ndarray
    gain: float

    @property
    def position(self) -> np.ndarray:
        return self.point.position

    @property
    def loss(self) -> float:
        return float(self.point.loss)

    @property
    def converged(self) -> bool:
        return self.gain < _GAIN_TOLERANCE

    def holds(self, point: Point) -> bool:
        """Whether a point is within a standard deviation of this optimum, and on its bowl."""
        offset = point.position - self.position
        rise = offset @ self.hessian @ offset / 2
        return bool(rise < 0.5 and abs(point.loss - self.loss - rise) < _SAME_OPTIMUM)


@dataclass(frozen=True)
class Search:
    """The distinct optima found, best first, and the loss at which each start ended."""

    optima: tuple[Optimum, ...]
    losses: tuple[float, ...]

    @property
    def best(self) -> Optimum:
        return self.optima[0]

    @property
    def agreeing(self) -> int:
        """How many starts reached the best optimum."""
        return sum(loss < self.best.loss + _SAME_OPTIMUM for loss in self.losses)


@partial(jax.jit, static_argnums=(0, 1))
def _run(
    optimiser: Any, structure: Any, leaves: list, start: Any, axes: Any, tolerance: Any, steps: Any
) -> Point:
    """The best point of a run. A run of no steps gives the gradient, so that there is one program in all."""
    function, optimiser = structure.unflatten(leaves), optax.with_extra_args_support(optimiser)
    state = optimiser.init(zeros := jnp.zeros_like(start))

    def step(at: jax.Array, state: Any, point: Point) -> tuple[jax.Array, Any]:
        slope = point.gradient @ axes
        extra = {"value": point.loss, "grad": slope, "value_fn": lambda at: function(start + axes @ at)[0]}
        update, state = optimiser.update(slope, state, at, **extra)
        return optax.apply_updates(at, update), state

    def iterate(carry: tuple) -> tuple:
        _, count, improved, best, at, state = carry
        position = start + axes @ at
        (loss, predicted), gradient = jax.value_and_grad(function, has_aux=True)(position)
        defined = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
        point = Point(position, jnp.where(defined, loss, jnp.inf), gradient, predicted)
        better = (point.loss < best.loss) | (count == 0)
        best, improved = optax.tree.where(better, (point, count), (best, improved))
        going = jnp.isfinite(position).all() & (count < jnp.minimum(steps, improved + _PATIENCE))
        going &= (point.loss > best.loss + 1e-6) | (jnp.sum((gradient @ axes) ** 2) / 2 > tolerance)
        at, state = jax.lax.cond(going, step, lambda at, state, _: (at, state), at, state, point)
        return going, count + 1, improved, best, at, state

    none = Point(start, jnp.inf, zeros, optax.tree.zeros_like(jax.eval_shape(function, start)[1]))
    return jax.lax.while_loop(lambda carry: carry[0], iterate, (True, 0, 0, none, zeros, state))[3]


def whitening(hessian: np.ndarray) -> np.ndarray:
    """Columns that are steps of about one standard deviation, even where the loss is not convex."""
    curvatures, directions = np.linalg.eigh(hessian)
    return directions / np.sqrt(np.maximum(np.abs(curvatures), 1.0))


def starting_points(size: int, starts: int, seed: int) -> np.ndarray:
    """The centre of the prior, and then random draws of it; shape (starts, size)."""
    return np.vstack([np.zeros(size), np.random.default_rng(seed).standard_normal((starts - 1, size))])


def one_blas_thread() -> Any:
    """A context for small matrices, on which BLAS's idle threads would take the cores that JAX needs."""
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


class Minimiser:
    """Minimises `function(data, position)[0]` in float64, for NumPy positions. Threads may share it.

    Args:
        data: A pytree of arrays. Others of the same structure reuse the compiled program.
        max_steps: Of each run of the optimiser.
    """

    def __init__(self, function: Callable, data: Any, optimiser: Any = LBFGS, max_steps: int = 5000) -> None:
        with jax.enable_x64():
            # Taking the data apart at every call would cost a third as much as the arithmetic.
            leaves, structure = jax.tree.flatten(jax.device_put(jax.tree_util.Partial(function, data)))
        self._program, self._max_steps = partial(_run, optimiser, structure, leaves), max_steps

    def _run(self, start: np.ndarray, axes: np.ndarray, tolerance: float, steps: int) -> Point:
        with jax.enable_x64():  # The setting belongs to a thread.
            return Point._make(map(np.asarray, self._program(start, axes, tolerance, steps)))

    def at(self, position: np.ndarray) -> Point:
        """The loss, which is inf where it is undefined, and its gradient."""
        return self._run(position, np.eye(len(position)), 0.0, 0)

    def _hessian(self, point: Point) -> np.ndarray:
        """By differences of exact gradients."""
        steps = 1e-6 * np.eye(len(point.position))
        rows = np.array([self.at(point.position + step).gradient for step in steps]) - point.gradient
        return np.nan_to_num((rows + rows.T) / 2e-6, posinf=0.0, neginf=0.0)

    def minimise(
        self, start: np.ndarray, hessian: Any = None, known: Sequence[Optimum] = (), held: int | None = None
    ) -> Optimum:
        """Run the optimiser, with a new Hessian each time, until it reaches an optimum.

        Args:
            hessian: That of a similar problem, to begin with; by default the one at the start.
            known: Optima to return if a run ends in one.
            held: An element of the position that stays as it is.
        """
        moved = np.eye(len(start))
        moved = moved if held is None else np.delete(moved, held, axis=1)

        def run(position: np.ndarray, tolerance: float) -> Point:
            axes = moved @ whitening(moved.T @ hessian @ moved) @ moved.T
            return self._run(position, axes, tolerance, self._max_steps)

        hessian = self._hessian(self.at(start)) if hessian is None else hessian
        for _ in range(_RUNS):
            end = run(start, _EXACTLY if held is None and not known else _ROUGHLY)
            if same := [optimum for optimum in known if optimum.converged and optimum.holds(end)]:
                return same[0]
            end = run(end.position, _EXACTLY) if held is None and known else end
            start, hessian = end.position, self._hessian(end)
            curvature, slope = moved.T @ hessian @ moved, end.gradient @ moved
            convex = np.isfinite(end.loss) and np.linalg.eigvalsh(curvature)[0] > 0
            gain = float(slope @ np.linalg.solve(curvature, slope) / 2) if convex else np.inf
            if gain < _GAIN_TOLERANCE:
                break
        return Optimum(end, hessian, gain)

    def _settle(self, start: np.ndarray, guides: list[Optimum]) -> Optimum:
        for _ in range(5 * bool(guides)):  # Back out of a corner of the prior where the model is undefined.
            if np.isfinite(self.at(start).loss):
                break
            start = (start + guides[0].position) / 2
        hessian = guides[0].hessian if guides and guides[0].converged else None
        end = self.minimise(start, hessian, guides)
        # A parameter far out in its prior often marks a trap, such as one survey shifted onto its outliers.
        if (strained := np.abs(end.position) > STRAINED).any():
            released = self.minimise(np.where(strained, 0.0, end.position), end.hessian, [*guides, end])
            return min(end, released, key=lambda optimum: optimum.loss)
        return end

    def search(self, starts: np.ndarray, on_end: Callable[[int], None] = lambda done: None) -> Search:
        """Minimise from each start: from the first alone, whose Hessian then guides the others."""
        with one_blas_thread(), ThreadPoolExecutor(usable_cores()) as pool:
            ends = [self._settle(starts[0], [])]
            on_end(1)
            for end in pool.map(partial(self._settle, guides=ends[:1]), starts[1:]):
                ends.append(end)
                on_end(len(ends))
        optima: list[Optimum] = []
        for end in sorted(ends, key=lambda end: end.loss):
            if not optima or (end.converged and end.loss > optima[-1].loss + _SAME_OPTIMUM):
                optima.append(end)
        return Search(tuple(optima), tuple(end.loss for end in ends))
