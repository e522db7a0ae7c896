"""Expected values from a separate, slow evaluation of the model by adaptive quadrature."""

from pathlib import Path

import numpy as np


def reference(name):
    """The columns of one file in reference/."""
    path = Path(__file__).with_name("reference") / f"{name}.csv"
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
