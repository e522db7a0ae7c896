"""Where diffgal keeps what it can compile or download again."""

import os
import re
from contextlib import suppress
from pathlib import Path

import jax

MAX_COMPILED_BYTES = 500_000_000
# How JAX warns of an entry that it could not use. It then compiles, but never overwrites the entry.
CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'"


def cache_home() -> Path:
    """The folder `diffgal` in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diffgal"


def keep_compiled_programs() -> None:
    """Turn on JAX's cache: in the folder that the user has named, or else in ours, whose size is limited."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "jax"))
        _drop_oldest(cache_home() / "jax")


def _drop_oldest(folder: Path) -> None:
    # JAX's own limit locks the folder at every look-up, which stalls a cluster's jobs on a shared home.
    with suppress(OSError):
        entries = {path: path.stat() for path in folder.iterdir()}
        total = 0
        for path in sorted(entries, key=lambda path: -max(entries[path].st_atime, entries[path].st_mtime)):
            total += entries[path].st_size
            if total > MAX_COMPILED_BYTES:
                path.unlink(missing_ok=True)


def healed(warning: str) -> bool:
    """If this warning is of a cache entry, delete that program's entries, so that JAX writes them anew."""
    if match := re.match(CACHE_WARNING, warning):
        with suppress(OSError):
            for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{match[2]}-*"):
                entry.unlink(missing_ok=True)
    return bool(match)
