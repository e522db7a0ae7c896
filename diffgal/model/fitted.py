"""What every job may ask of a fit or a posterior, and where their files are opened."""

import abc
import pkgutil
from pathlib import Path
from typing import Any

from diffgal.errors import InputError
from diffgal.model.model import Model

# Each kind of saved result, by its suffix, and its reader. They are named here so that none loads unasked.
_READERS = {
    ".json": "diffgal.inference.fit.result:load_fit",
    ".nc": "diffgal.inference.sampling.posterior:load_posterior",
}


class FittedModel(abc.ABC):
    """A model that was found from measurements, with its uncertainty."""

    @property
    @abc.abstractmethod
    def model(self) -> Model:
        """At a fit's optimum, or a posterior's medians."""

    @property
    @abc.abstractmethod
    def converged(self) -> bool: ...

    @property
    def has_draws(self) -> bool:
        """False where a file could keep only the central function."""
        return True

    @abc.abstractmethod
    def model_draws(self, count: int = 200, seed: int = 0) -> Model:
        """Draws of the model, with a leading axis of `count` on every leaf."""


def names_a_file(source: Any) -> bool:
    """Whether this is meant as a path, and not as a name."""
    if isinstance(source, str):
        return bool(Path(source).suffix) or len(Path(source).parts) > 1
    return isinstance(source, Path)


def load_result(path: str | Path) -> Any:
    """The `Fit` in a .json file, or the `Posterior` in a .nc file."""
    if (reader := _READERS.get(Path(path).suffix.lower())) is None:
        raise InputError(
            f"{str(path)!r} is neither a fit (.json) nor a posterior (.nc); if it is a table of "
            "measurements, fit it first with `diffgal fit TABLE -o fit.json`"
        )
    return pkgutil.resolve_name(reader)(path)
