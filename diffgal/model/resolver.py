"""Stellar mass functions by name or from a saved result."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from diffgal.calibration import beyond
from diffgal.cosmology import Cosmology
from diffgal.errors import InputError
from diffgal.mass_functions import MassFunction, named_gsmf
from diffgal.numerics.arrays import Numeric, as_float, fresh


def is_saved_result(source: str | Path) -> bool:
    """Whether this is meant as a file, and not as a published function's name."""
    return isinstance(source, Path) or bool(Path(source).suffix) or len(Path(source).parts) > 1


def load_result(path: str | Path) -> Any:
    """The `Fit` in a .json file, or the `Posterior` in a .nc file."""
    match Path(path).suffix.lower():
        case ".json":
            from diffgal.inference.fit.file import load_fit

            return load_fit(path)
        case ".nc":
            from diffgal.inference.sampling.file import load_posterior

            return load_posterior(path)
    raise InputError(
        f"{str(path)!r} is neither a fit (.json) nor a posterior (.nc); if it is a table of measurements, "
        "fit it first with `diffgal fit TABLE -o fit.json`"
    )


def load_gsmf(
    source: str | Path = "rp25-intrinsic", cosmo: Cosmology | None = None, *, as_published: bool = False
) -> MassFunction:
    """A published stellar mass function by name (see `gsmf_names`), or a saved result's intrinsic one.

    A survey's published fit is converted to a Chabrier IMF and to `cosmo`, unless `as_published`. RP25's
    fits, a simulation's and saved results stay in their own cosmology.

    >>> load_gsmf("rp25-observed").kind
    'observed'
    """
    if is_saved_result(source):
        return load_result(source).gsmf
    return jax.tree.map(fresh, named_gsmf(str(source), cosmo, as_published=as_published))


def require_evolution(source: Any, *redshifts: Numeric) -> None:
    """Refuse to take a fit or a posterior of one epoch, which has no evolution, to other redshifts."""
    if not hasattr(source, "parametrisation") or getattr(source.parametrisation.form, "evolves", True):
        return
    low, high = source.gsmf.calibration.z_range
    if any(np.any(beyond(as_float(z), (low, high))) for z in redshifts):
        raise InputError(
            f"this function was fitted at z = {low:g} to {high:g} alone and does not evolve, so it says "
            "nothing of other redshifts; fit tables that span them, such as yours together with 'default'"
        )
