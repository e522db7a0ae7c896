"""NUTS on a `Likelihood`, in blocks that can be saved and resumed.

A state holds everything, the draws too. Resumed with the same model and settings, it gives the very draws of
an unbroken run; a finished state yields one block, itself. Checking that model and settings are the same is
the caller's job. `block.total` grows if more draws are needed. Everything runs in float64 by itself.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from diffgal.errors import InputError, keyword
from diffgal.inference.fit.optimise import Minimiser, Optimum, one_blas_thread, starting_points, whitening
from diffgal.inference.likelihood.likelihood import Likelihood, loss_and_prediction
from diffgal.inference.sampling import geometry as coordinates
from diffgal.inference.sampling.diagnostics import bulk_ess, r_hat
from diffgal.inference.sampling.identification import wider_prior
from diffgal.inference.sampling.nuts import BLOCK, run_block
from diffgal.inference.sampling.report import MAX_R_HAT, MIN_ESS

MAX_TOTAL_DRAWS = 200_000
MAX_STORED = 500_000_000
"""Of chains × draws × bins, for each of which a log likelihood is kept."""
STATISTICS = ("potential", "energy", "diverging", "acceptance_rate", "n_steps", "tree_depth", "step_size")

_STARTS = 8
_FEWEST_DRAWS, _MOST_DRAWS = 2000, 16_000  # of all chains together, when the run decides
_MOST_RESTARTS = 3
_WIDE_TUNING_BLOCKS, _WIDE_DRAWS = 2, 800
_WIDE_ACCEPT = 0.75  # Only a median is wanted, and a higher one would crawl along the prior's far walls.
_MOST_REMEMBERED = 3000

State = dict[str, np.ndarray]


@dataclass(frozen=True)
class SamplerSettings:
    """How to sample.

    Attributes:
        chains: How many.
        warmup: Transitions of each chain that tune the sampler, rounded up to blocks of 50.
        draws: Kept transitions of each chain, likewise. None goes on until the run has converged, and
            starts the draws again with a shorter step if one diverges.
        target_accept: The mean acceptance to which the step is tuned; nearer 1 gives fewer divergences.
        sensitivity: Whether a shorter run under a wider prior on the shape follows.
        vectorised: One program for all chains, sharded over the devices, or a thread for each chain. None
            vectorises on a GPU only.
    """

    chains: int = 4
    warmup: int = 300
    draws: int | None = None
    seed: int = 0
    target_accept: float = 0.9
    sensitivity: bool = True
    vectorised: bool | None = None

    def __post_init__(self) -> None:
        limits = {
            "chains": (1, 1024),
            "warmup": (100, 20_000),
            "draws": (50, 100_000),
            "seed": (0, 2**63 - 1),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if not (
                (name == "draws" and value is None)
                or (isinstance(value, int | np.integer) and low <= value <= high)
            ):
                raise InputError(
                    f"{keyword(name, value)} is out of range; give a whole number, {low} to {high}"
                )
        if self.chains * (self.draws or 0) > MAX_TOTAL_DRAWS:
            raise InputError(f"chains × draws is over the limit of {MAX_TOTAL_DRAWS}; ask for fewer")
        if not 0.5 <= self.target_accept < 1:
            raise InputError(f"{keyword('target_accept')} must be 0.5 or more, and below 1")

    @property
    def most_draws(self) -> int:
        """Of each chain, after which a run that has not converged gives up."""
        return self.draws or min(max(1000, _MOST_DRAWS // self.chains), MAX_TOTAL_DRAWS // self.chains)


class Block(NamedTuple):
    """Where a run stands. `stage` is "fitting", "warm-up", "sampling" or "wider prior"."""

    stage: str
    done: int
    total: int
    state: State


def sample(likelihood: Likelihood, settings: SamplerSettings, state: State | None = None) -> Iterator[Block]:
    """Search for the optimum, tune, draw, and draw again under a wider prior; yield after every block."""
    if (size := settings.chains * settings.most_draws * len(likelihood.survey)) > MAX_STORED:
        raise InputError(
            f"chains × draws × bins could reach {size:.1e}, over the limit of {MAX_STORED:.0e}; "
            "ask for fewer draws"
        )
    with jax.enable_x64():
        done = multihost_utils.process_allgather(np.array(-1) if state is None else state["done"])
    if np.ptp(done):
        raise InputError("the processes see different checkpoints; write to a folder that all of them share")
    run = _Run(likelihood, settings, dict(state) if state is not None else _start(likelihood, settings))
    yield run.block()
    while True:
        with one_blas_thread():
            if not run.advance():
                return
        yield run.block()


def _start(likelihood: Likelihood, settings: SamplerSettings) -> State:
    size, minimiser = len(likelihood.space.names), Minimiser(loss_and_prediction, likelihood)
    found = minimiser.search(starting_points(size, _STARTS, settings.seed))
    if not np.isfinite(found.best.loss):
        raise InputError("the model is undefined all over its prior; check the priors and the fixed values")
    # Chains start in every mode that could matter, so that R-hat shows if they stay apart.
    modes = [optimum for optimum in found.optima if optimum.loss < found.best.loss + 6]
    random = np.random.default_rng([settings.seed, 0])
    positions = [_near(modes[chain % len(modes)], minimiser, random) for chain in range(settings.chains)]
    geometry = coordinates.linear_geometry(
        likelihood.space, found.best.position, whitening(found.best.hessian)
    )
    no_draws = np.zeros((settings.chains, 0, size))
    return {
        "done": np.array(0),
        "tuned": np.array(0),
        "wide_blocks": np.array(0),
        "restarts": np.array(0),
        "drawn": np.array(False),
        "modes": np.array(len(modes)),
        "log_step": np.array(math.log(0.2)),
        "position": np.array(positions),
        "recent_positions": no_draws,
        "recent_gradients": no_draws,
        "positions": no_draws,
        "wide_positions": no_draws,
        **coordinates.as_arrays(geometry),
    }


def _as_first_process_has(arrays: Any) -> Any:
    """Machines round differently, and all must move their chains in the same coordinates."""
    with jax.enable_x64():
        return multihost_utils.broadcast_one_to_all(arrays)


def _near(optimum: Optimum, minimiser: Minimiser, random: np.random.Generator) -> np.ndarray:
    """A draw of the Laplace approximation, drawn in until it is plausible."""
    offset = whitening(optimum.hessian) @ random.standard_normal(len(optimum.position))
    for _ in range(30):
        if minimiser.at(optimum.position + offset).loss < optimum.loss + len(offset) + 5:
            break
        offset *= 0.7
    return optimum.position + offset


class _Run:
    """The schedule. Entries of the state are replaced, never changed, so that a yielded one stays valid."""

    def __init__(self, likelihood: Likelihood, settings: SamplerSettings, state: State) -> None:
        self.likelihood, self.settings, self.state = likelihood, settings, state
        self.vectorised = (
            jax.default_backend() != "cpu" if settings.vectorised is None else settings.vectorised
        )
        self.warmup_blocks = math.ceil(settings.warmup / BLOCK)
        self.draw_blocks = math.ceil((settings.draws or max(100, _FEWEST_DRAWS / settings.chains)) / BLOCK)
        self.wide_widths = wider_prior(likelihood.space)
        wanted = (
            settings.sensitivity
            and (self.wide_widths > 1).any()
            and likelihood.space.has_role("scatter").any()
        )
        self.wide_blocks = int(wanted) * (
            _WIDE_TUNING_BLOCKS + math.ceil(_WIDE_DRAWS / settings.chains / BLOCK)
        )

    def block(self) -> Block:
        state = self.state
        done, kept = int(state["done"]), state["positions"].shape[1] // BLOCK
        to_draw = 0 if state["drawn"] else max(1, self.draw_blocks - kept)
        left = self.warmup_blocks - state["tuned"] + to_draw + self.wide_blocks - state["wide_blocks"]
        stage = (
            "wider prior"
            if state["wide_blocks"]
            else "sampling"
            if kept
            else "warm-up"
            if done
            else "fitting"
        )
        return Block(stage, done, done + int(left), dict(state))

    def advance(self) -> bool:
        """Run the next block, if there is one."""
        if self.state["tuned"] < self.warmup_blocks:
            self._tune()
        elif not self.state["drawn"]:
            self._draw()
        elif self.state["wide_blocks"] < self.wide_blocks:
            self._draw_wide()
        else:
            return False
        return True

    def _move(self, gain: float, wide: bool = False) -> dict[str, np.ndarray]:
        """One block of every chain. `gain` is how quickly the step adapts; zero for draws that are kept."""
        state = self.state
        geometry, position, log_step = _as_first_process_has(
            (coordinates.from_arrays(state), state["position"], state["log_step"])
        )
        state["done"] = np.array(state["done"] + 1)
        seeds = np.random.SeedSequence([self.settings.seed, int(state["done"])]).generate_state(
            self.settings.chains
        )
        target_accept = 1 - (1 - self.settings.target_accept) / 2.5 ** state["restarts"]
        tuning = {
            "gain": gain,
            "target_accept": _WIDE_ACCEPT if wide else target_accept,
            "log_step": log_step,
        }
        likelihood = self.likelihood.widened(self.wide_widths) if wide else self.likelihood
        record = run_block(likelihood, geometry, tuning, position, seeds, self.vectorised)
        record["positions"] = geometry.position(record["point"])
        state["position"] = record["positions"][:, -1]
        if gain:
            record["gradients"] = geometry.position_gradient(record["point"], record["gradient"])
            state["log_step"] = np.array(np.log(record["step_size"][:, BLOCK // 2 :]).mean())
        return record

    def _extend(self, name: str, rows: np.ndarray) -> None:
        self.state[name] = np.concatenate([self.state.get(name, rows[:, :0]), rows], axis=1)

    def _learn(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        every = math.ceil(positions[..., 0].size / _MOST_REMEMBERED)
        positions, gradients = (rows.reshape(-1, rows.shape[-1])[::every] for rows in (positions, gradients))
        old = coordinates.from_arrays(self.state)
        learnt = coordinates.learn_geometry(self.likelihood.space, positions, gradients, old)
        self.state |= coordinates.as_arrays(learnt)

    def _tune(self) -> None:
        """The coordinates are refitted after each block but the last two, which settle the step."""
        state = self.state
        index, left = int(state["tuned"]), self.warmup_blocks - int(state["tuned"])
        record = self._move(gain=0.15 if left == 1 else 0.3)
        state["tuned"] = np.array(index + 1)
        if left > 2 or (index == 0 and not state["restarts"]):
            most = max(BLOCK, _MOST_REMEMBERED // self.settings.chains)
            for name in ("positions", "gradients"):
                # The first transitions are still leaving the optimum.
                self._extend(f"recent_{name}", record[name][:, 0 if index else 10 :])
                state[f"recent_{name}"] = state[f"recent_{name}"][:, -most:]
            self._learn(state["recent_positions"], state["recent_gradients"])

    def _draw(self) -> None:
        state, record = self.state, self._move(gain=0.0)
        for name in ("positions", *STATISTICS):
            self._extend(name, record[name])
        draws, automatic = state["positions"], self.settings.draws is None
        if automatic and record["diverging"].any() and state["restarts"] < _MOST_RESTARTS:
            state |= {name: state[name][:, :0] for name in ("positions", *STATISTICS)}
            state |= {"restarts": np.array(state["restarts"] + 1), "tuned": np.array(self.warmup_blocks - 1)}
            state["log_step"] = np.array(state["log_step"] + math.log(0.7))
        elif draws.shape[1] >= self.draw_blocks * BLOCK:
            exhausted = draws.shape[1] >= self.settings.most_draws
            state["drawn"] = np.array(
                exhausted or (r_hat(draws).max() < MAX_R_HAT and bulk_ess(draws).min() >= MIN_ESS)
            )

    def _draw_wide(self) -> None:
        index = int(self.state["wide_blocks"])
        record = self._move(gain=0.3 if index < _WIDE_TUNING_BLOCKS else 0.0, wide=True)
        self.state["wide_blocks"] = np.array(index + 1)
        if index == 0:
            self._learn(record["positions"][:, 10:], record["gradients"][:, 10:])
        elif index >= _WIDE_TUNING_BLOCKS:
            self._extend("wide_positions", record["positions"])
