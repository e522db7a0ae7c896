"""Sample the posterior of the intrinsic mass function and of its scatter."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import Cosmology
from diffgal.inference.likelihood.building import build_model
from diffgal.inference.likelihood.noise import ErrorModel
from diffgal.inference.parameters.priors import Priors
from diffgal.inference.sampling.checkpoints import Checkpoint
from diffgal.inference.sampling.posterior import Posterior
from diffgal.inference.sampling.sampler import SamplerSettings, sample
from diffgal.inference.sampling.summary import summarise
from diffgal.inference.terms.base import Term
from diffgal.io.fingerprint import fingerprint
from diffgal.mass_functions import MassFunction
from diffgal.model import Source
from diffgal.progress import progress_bar
from diffgal.scatter import Scatter


def infer(
    data: Any = None,
    *,
    terms: Sequence[Term] = (),
    model: Source = None,
    form: str | MassFunction | None = None,
    scatter: str | Scatter | None = None,
    priors: Priors = None,
    errors: ErrorModel | None = None,
    cosmo: Cosmology | None = None,
    growth_prior: bool = True,
    checkpoint: str | Path | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Posterior:
    """Run NUTS on the model of `fit`, with σ_SHMR and σ_ran free as well, about the widths that are given.

    A run that has not converged is returned all the same, with a warning and `converged` false.

    Args:
        data, model, form, scatter, priors, errors, cosmo, growth_prior, progress: As for `fit`.
        terms: Measurements that tell the widths from the shape of the cut-off, such as `read_terms` gives.
        checkpoint: A .npz file, which is written after every block, and from which the same call resumes.
        **settings: `chains`, `warmup`, `draws`, `seed`, `target_accept`, `sensitivity` or `vectorised`;
            see `diffgal.inference.sampling.sampler.SamplerSettings`.
    """
    chosen, errors = SamplerSettings(**settings), errors or ErrorModel()
    saved = Checkpoint(checkpoint)
    likelihood, rows = build_model(
        data,
        model=model,
        form=form,
        scatter=scatter,
        priors=priors,
        terms=terms,
        errors=errors,
        cosmo=cosmo,
        growth_prior=growth_prior,
        cut_priors=saved.version > 1,
    )
    parts = likelihood.parametrisation, likelihood.growth_prior, rows.columns, list(terms), errors
    saved.claim(fingerprint(*parts, replace(chosen, vectorised=None)), likelihood, chosen)
    with progress_bar("fitting" if saved.state is None else "resuming", None, progress) as show:
        for block in sample(likelihood, chosen, saved.state):
            saved.write(block.state)
            show(block.done, block.total, block.stage)
    term_data = {term.name: _numbers(term) for term in terms}
    posterior = summarise(likelihood, rows, block.state, errors, term_data, asdict(chosen))
    if not posterior.converged:
        warnings.warn(f"diffgal infer: not converged: {'; '.join(posterior.report.problems)}", stacklevel=2)
    return posterior


def _numbers(term: Term) -> dict[str, np.ndarray]:
    """A term's arrays, each named by its path."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="_"): np.asarray(leaf, float)
        for path, leaf in jax.tree.flatten_with_path(term)[0]
    }
