"""What tells one run from another, so that a checkpoint or an unfinished grid resumes only its own."""

import hashlib
import re
from typing import Any

import jax
import numpy as np


def fingerprint(*parts: Any) -> str:
    """A hash of any pytrees, less what differs between processes and machines: addresses, and last digits."""
    leaves, structure = jax.tree.flatten(parts)
    digest = hashlib.sha256()
    for part in (structure, *leaves):
        if isinstance(part, np.ndarray | np.generic | jax.Array | float):
            array = np.asarray(part)
            digest.update(np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None).data)
            part = array.shape
        digest.update(re.sub(r" at 0x\w+", "", repr(part)).encode())
    return digest.hexdigest()
