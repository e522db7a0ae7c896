"""A sampler's state on disk, so that a run that was stopped can go on."""

import zipfile
from pathlib import Path

import numpy as np

from diffgal.errors import InputError
from diffgal.io.formats.atomic import atomic_path


def save_checkpoint(path: Path, state: dict[str, np.ndarray], fingerprint: str) -> None:
    """Replace the checkpoint whole. `fingerprint` stands for the run's data, model and settings."""
    with atomic_path(path, at_once=True) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, fingerprint=fingerprint, **state)


def load_checkpoint(path: Path, fingerprint: str) -> dict[str, np.ndarray] | None:
    """The state that this same run saved; None if there is no file yet."""
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            state = dict(archive)
        saved = str(state.pop("fingerprint"))
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a checkpoint, or is damaged; move it away to start afresh") from None
    if saved != fingerprint:
        raise InputError(
            f"{path} is the checkpoint of a run with other data, priors, settings or version; "
            "repeat that run to finish it, or delete the file to start afresh"
        )
    return state
