"""Run several searches at once, so that one call of the objective serves them all.

Calling a compiled program costs about as much as a small model's arithmetic.
"""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np

from diffgal.numerics.cores import usable_cores

T = TypeVar("T")

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Minus the log posterior at positions of shape (..., free), or inf if undefined; and its gradients."""

Task: TypeAlias = Generator[np.ndarray, tuple[np.ndarray, np.ndarray], T]
"""Yields positions of shape (count, free), is sent the objective there, and at last returns its result."""


def _together(objective: Objective, tasks: Sequence[Task[T]], on_end: Callable[[], None]) -> list[T]:
    asked, results = {index: next(task) for index, task in enumerate(tasks)}, {}
    while asked:
        (costs, gradients), end = objective(np.concatenate(list(asked.values()))), 0
        for index, part in list(asked.items()):
            start, end = end, end + len(part)
            try:
                asked[index] = tasks[index].send((costs[start:end], gradients[start:end]))
            except StopIteration as finished:
                del asked[index]
                results[index] = finished.value
                on_end()
    return [results[index] for index in range(len(tasks))]


def in_lockstep(objective: Objective, tasks: Sequence[Task[T]], on_end: Callable[[], None]) -> list[T]:
    """The tasks' results. Each core takes a share of them, and calls `on_end` as each ends."""
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        shares = list(pool.map(lambda core: _together(objective, tasks[core::cores], on_end), range(cores)))
    return [shares[index % cores][index // cores] for index in range(len(tasks))]


def run_alone(objective: Objective, task: Task[T]) -> T:
    """One task's result. Each core takes a share of its positions."""
    cores = usable_cores()

    def shared(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, *others = np.array_split(positions, min(cores, len(positions)))
        coming = pool.map(objective, others)
        costs, gradients = map(np.concatenate, zip(objective(own), *coming, strict=True))
        return costs, gradients

    with ThreadPoolExecutor(cores) as pool:
        return _together(shared, [task], lambda: None)[0]
