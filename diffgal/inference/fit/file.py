"""The file of a fit: versioned JSON, with one entry to a line."""

import json
from pathlib import Path
from typing import Any

from diffgal import __version__
from diffgal.errors import InputError
from diffgal.inference.result_files import check_version, strict_json
from diffgal.io.formats.atomic import atomic_path, check_output
from diffgal.io.formats.suffixes import FIT_SUFFIXES

MAX_BYTES = 100_000_000

_FORMAT, _VERSION = "diffgal-fit", 2


def write_document(path: str | Path, entries: dict[str, Any]) -> None:
    """Write the file whole, or leave the path as it was."""
    path = check_output(path, FIT_SUFFIXES)
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        "diffgal": __version__,
        "kind": "intrinsic",
        **entries,
    }
    lines = [f" {json.dumps(key)}: {json.dumps(strict_json(entry))}" for key, entry in document.items()]
    with atomic_path(path) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def read_document(path: Path) -> dict[str, Any]:
    """The entries of a file of any version up to this one."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is over {MAX_BYTES // 10**6} MB, so it is no fit; give a file from `diffgal fit`"
        )
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(
            f"{path} is not a diffgal fit, or is cut short; make one with `diffgal fit -o FILE.json`"
        )
    check_version(path, document.get("version"), _VERSION, "fit", "fit again")
    return document
