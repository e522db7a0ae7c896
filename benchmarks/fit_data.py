"""The real tables that the fitting and inference benchmarks share."""

from pathlib import Path

import diffgal as dg

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def uniform_tables():
    """Fifteen surveys, which can't be redistributed; None, with a word of why, where they are absent."""
    paths = sorted((SHARED / "gsmf").glob("*.ecsv"))
    if not paths:
        print("skipped the 15 surveys: they need the third-party data in ../shared/data")
    return dg.read_gsmf(paths) if paths else None
