"""A sampler's state on disk, so that a run that was stopped can go on."""

import zipfile
from pathlib import Path

import jax
import numpy as np

from diffgal.errors import InputError
from diffgal.inference.fit.optimise import Minimiser
from diffgal.inference.likelihood.likelihood import Likelihood, loss_and_prediction
from diffgal.inference.result_files import check_version
from diffgal.inference.sampling.nuts import BLOCK
from diffgal.inference.sampling.sampler import SamplerSettings, State
from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.suffixes import CHECKPOINT_SUFFIXES

_VERSION = 2


class Checkpoint:
    """A run's file, if it has one.

    Attributes:
        state: What the file held when it was opened; None for a new run.
        version: The file's. A run begun in version 1 stays in it, since its default priors were not cut.
    """

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else check_output(path, CHECKPOINT_SUFFIXES)
        self.state: State | None = None
        self.version, self._run = _VERSION, ""
        if self.path is None or not self.path.exists():
            return
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                state = dict(archive)
            run, version, tuned = (
                str(state.pop("fingerprint")),
                int(state.pop("version", 1)),
                state["done"] > 0,
            )
        except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is not a checkpoint, or is damaged; move it away to start afresh"
            ) from None
        check_version(self.path, version, _VERSION, "checkpoint", "move it away to start afresh")
        if version > 1 or tuned:  # Before its first block, version 1 holds nothing to keep or to check.
            self.state, self.version, self._run = state, version, run

    def claim(self, run: str, likelihood: Likelihood, settings: SamplerSettings) -> None:
        """Take the file for the run of this fingerprint, or refuse one that another run left."""
        if self.state is not None and not (
            self._run == run if self.version > 1 else _continues(self.state, likelihood, settings)
        ):
            raise InputError(
                f"{self.path} is the checkpoint of a run with other data, priors, settings or version; "
                "repeat that run to finish it, or delete the file to start afresh"
            )
        self._run = run

    def write(self, state: State) -> None:
        """Replace the file whole, if this is the first process."""
        if self.path is not None and jax.process_index() == 0:
            with atomic_path(self.path, at_once=True) as scratch, scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, fingerprint=self._run, version=self.version, **state)


def _continues(state: State, likelihood: Likelihood, settings: SamplerSettings) -> bool:
    """Whether the state's gradients are this likelihood's. Version 1's fingerprint can't be remade."""
    if state["position"].shape != (settings.chains, len(likelihood.space.names)):
        return False
    if state["positions"].shape[1] >= settings.most_draws + BLOCK:
        return False
    at, saved = Minimiser(loss_and_prediction, likelihood).at, state["recent_gradients"][0, -10:]
    found = [at(position).gradient for position in state["recent_positions"][0, -10:]]
    return bool(np.linalg.norm(found - saved) < 1e-3 * np.linalg.norm(saved))
