"""What tells one run of the sampler from another, so that a checkpoint resumes only its own."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from diffgal.inference.likelihood.likelihood import Model
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.likelihood.overlap import group_rows
from diffgal.inference.sampling.sampler import STATE_VERSION, Settings
from diffgal.io.measurements.bins import Measurements


def fingerprint(
    model: Model,
    rows: Measurements,
    errors: ErrorModel,
    term_data: Mapping[str, Mapping[str, np.ndarray]],
    settings: Settings,
) -> str:
    """A hash that leaves out what differs between processes and machines: addresses, and the last digits."""
    head = f"({STATE_VERSION}, {replace(settings, vectorised=None)!r}, {errors!r}, {_outline(model, rows)})"
    arrays = (
        repr((array.astype(np.float32) if array.dtype.kind == "f" else array).tolist())
        for array in jax.tree.leaves((rows.columns, term_data))
    )
    return hashlib.sha256("\n".join([re.sub(r" at 0x\w+", "", head), *arrays]).encode()).hexdigest()


def _outline(model: Model, rows: Measurements) -> str:
    """The model's form, priors and terms, in the words that version 1 of the checkpoint hashed.

    They were those of its pytree. They are spelt out, so that how the likelihood is computed can change.
    """
    pairs = zip(map(bool, rows.eddington_corrected), map(str, rows.population), strict=True)
    sheets, shells = tuple(sorted(set(pairs))), group_rows(rows.survey, rows.z_min, rows.z_max).max() + 1
    each = _branches((0,) * len(sheets))
    return (
        f"PyTreeDef(CustomNode(Model[(Missing, {model.survey_labels}, {model.parametrisation!r}, "
        f"{model.growth_prior})], [CustomNode(Lattice[(Missing, {sheets}, {len(rows)})], "
        f"[*, *, *, {each}, {each}, *, *, *, *, *]), CustomNode(Noise[(Missing, {shells})], "
        f"{_branches([0] * 12)}), *, {_branches(model.terms)}]))"
    )


def _branches(tree: Any) -> str:
    return str(jax.tree.structure(tree)).removeprefix("PyTreeDef(").removesuffix(")")
