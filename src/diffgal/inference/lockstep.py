"""Run several searches at once, so that one call of the objective serves them all.

Calling a compiled program costs about as much as a small model's arithmetic.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np

from diffgal.numerics.cores import usable_cores

T = TypeVar("T")

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Minus the log posterior at positions of shape (..., free), or inf if undefined; and its gradients."""

Task: TypeAlias = Generator[np.ndarray, tuple[np.ndarray, np.ndarray], T]
"""Yields positions of shape (count, free), is sent the objective there, and at last returns its result."""


def in_lockstep(objective: Objective, tasks: Sequence[Task[T]]) -> Iterator[tuple[int, T]]:
    """Each task's index and result, as it ends."""
    asked = {index: next(task) for index, task in enumerate(tasks)}
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        while asked:
            positions = np.concatenate(list(asked.values()))
            own, *others = np.array_split(positions, min(cores, len(positions)))
            coming = pool.map(objective, others)
            costs, gradients = map(np.concatenate, zip(objective(own), *coming, strict=True))
            end = 0
            for index, part in list(asked.items()):
                start, end = end, end + len(part)
                try:
                    asked[index] = tasks[index].send((costs[start:end], gradients[start:end]))
                except StopIteration as finished:
                    del asked[index]
                    yield index, finished.value


def run_alone(objective: Objective, task: Task[T]) -> T:
    """One task's result."""
    [(_, result)] = in_lockstep(objective, [task])
    return result
