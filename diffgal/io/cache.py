"""Where diffgal keeps what it can compile or download again."""

import os
from pathlib import Path


def cache_home() -> Path:
    """The folder `diffgal` in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diffgal"
