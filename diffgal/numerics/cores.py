"""How many threads are worth starting. JAX runs its programs without Python's lock."""

import os


def usable_cores() -> int:
    """The cores that this process may use, which under a batch system are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
