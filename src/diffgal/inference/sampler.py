"""NUTS on a `Model`, in blocks that can be saved and resumed.

    model, rows = build_model(data, priors=..., terms=...)      # diffgal.inference.model
    for block in sample(model, Settings(seed=1), state=saved):  # `saved` is None, or any `block.state`
        save(block.state)                                       # a flat dict of NumPy arrays, as np.savez takes
        show(block.stage, block.done, block.total)
    run = summarise(model, rows, block.state)                   # diffgal.inference.summary

A state holds everything, the draws too. Resumed with the same model and settings, it gives the very draws of
an unbroken run; a finished state yields one block, itself. Checking that model and settings are the same is
the caller's job. `block.total` grows if more draws are needed. Everything runs in float64 by itself.

`run.parametrisation.components(values)` turns one draw's named values into (gsmf, scatter, cosmo), and can be
traced; `.at(values)` does so for arrays of draws. `.to_json()` and `Parametrisation.from_json` save it, and
need no NumPyro. A `Run` has:

    parametrisation   with the data's reach set
    draws             name -> (chains, draws), the free parameters
    sample_stats      ArviZ's names (lp, energy, diverging, acceptance_rate, n_steps, tree_depth, step_size)
    log_likelihood    "gsmf" and each term's name -> (chains, draws, rows)
    predicted         (chains, draws, rows), each bin's model log φ with its survey's offsets
    report            a `Report`: `.converged`, `str(report)`, `.to_json()`, `Report.from_json`

`summarise(model, rows, state)` and `Run` are in diffgal.inference.summary; `Report` is in
diffgal.inference.report, which does not import NumPyro. The public NumPyro model is
`diffgal.inference.numpyro_model.numpyro_model(model)`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

State = dict[str, np.ndarray]


@dataclass(frozen=True)
class Settings:
    """How to sample.

    Attributes:
        chains: How many.
        warmup: Transitions of each chain that tune the sampler, rounded up to blocks of 50.
        draws: Kept transitions of each chain, likewise. None goes on until the run has converged.
        target_accept: The mean acceptance to which the step is tuned; nearer 1 gives fewer divergences.
        sensitivity: Whether a shorter run under a wider prior on the shape follows.
        vectorised: One program for all chains, or a thread for each. None vectorises on a GPU only.
    """

    chains: int = 4
    warmup: int = 300
    draws: int | None = None
    seed: int = 0
    target_accept: float = 0.9
    sensitivity: bool = True
    vectorised: bool | None = None


class Block(NamedTuple):
    """Where a run stands. `stage` is "fitting", "warm-up", "sampling" or "wider prior"."""

    stage: str
    done: int
    total: int
    state: State
