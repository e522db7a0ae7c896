"""Sample the posterior of the intrinsic mass function and of its scatter."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.inference.fit.job import measurements
from diffgal.inference.likelihood.likelihood import build_model
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.priors import Priors
from diffgal.inference.sampling.checkpoints import load_checkpoint, save_checkpoint
from diffgal.inference.sampling.fingerprint import fingerprint
from diffgal.inference.sampling.posterior import Posterior
from diffgal.inference.sampling.sampler import Settings, sample
from diffgal.inference.sampling.summary import summarise
from diffgal.inference.terms.base import Term
from diffgal.io.formats.atomic import check_output
from diffgal.io.formats.suffixes import CHECKPOINT_SUFFIXES
from diffgal.mass_functions import MassFunction
from diffgal.progress import progress_bar
from diffgal.scatter import Scatter


def infer(
    data: Any = None,
    *,
    terms: Sequence[Term] = (),
    form: str | MassFunction = "rp25",
    scatter: str | Scatter = "gaussian",
    priors: Priors = None,
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    growth_prior: bool = True,
    checkpoint: str | Path | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Posterior:
    """Run NUTS on the model of `fit`, with σ_SHMR and σ_ran free as well.

    A run that has not converged is returned all the same, with a warning and `converged` false.

    Args:
        data, form, priors, errors, cosmo, growth_prior, progress: As for `fit`.
        terms: Measurements that tell the widths from the shape of the cut-off, such as `read_terms` gives.
        scatter: A kernel's name, or a `Scatter`, on whose widths the default priors are centred.
        checkpoint: A .npz file, which is written after every block, and from which the same call resumes.
        **settings: `chains`, `warmup`, `draws`, `seed`, `target_accept`, `sensitivity` or `vectorised`;
            see `diffgal.inference.sampling.sampler.Settings`.
    """
    chosen, errors = Settings(**settings), errors or ErrorModel()
    if checkpoint is not None:
        check_output(Path(checkpoint), CHECKPOINT_SUFFIXES)
    with jax.enable_x64():
        model, rows = build_model(
            measurements(data, cosmo),
            form=form,
            scatter=scatter,
            priors=priors,
            terms=terms,
            errors=errors,
            cosmo=cosmo,
            growth_prior=growth_prior,
        )
    term_data = {term.name: _numbers(term) for term in terms}
    run = fingerprint(model, rows, errors, term_data, chosen)
    state = None if checkpoint is None else load_checkpoint(Path(checkpoint), run)
    with progress_bar("fitting" if state is None else "resuming", None, progress) as show:
        for block in sample(model, chosen, state):
            if checkpoint is not None and jax.process_index() == 0:
                save_checkpoint(Path(checkpoint), block.state, run)
            show(block.done, block.total, block.stage)
    posterior = summarise(model, rows, block.state, errors, term_data, asdict(chosen))
    if not posterior.converged:
        warnings.warn(f"diffgal infer: not converged: {'; '.join(posterior.report.problems)}", stacklevel=2)
    return posterior


def _numbers(term: Term) -> dict[str, np.ndarray]:
    """A term's arrays, each named by its path."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="_"): np.asarray(leaf, float)
        for path, leaf in jax.tree.flatten_with_path(term)[0]
    }
