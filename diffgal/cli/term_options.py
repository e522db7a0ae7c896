"""The options that add likelihood terms."""

from pathlib import Path
from typing import Any

from diffgal.cli.common import note
from diffgal.cli.reading_options import Options, declaring
from diffgal.errors import InputError
from diffgal.io.term_tables import TERMS, read_terms

_SET = "What one of those tables leaves out, as a value or a column: lensing.z=0.15. Repeatable."
_OPTIONS: Options = {option: (Path, "FILE", text) for _, option, text in TERMS.values()}

with_options = declaring(_OPTIONS | {"term_set": (list[str], "TERM.KEY=VALUE", _SET)})


def pop_terms(options: dict[str, Any], model: str | None) -> list[Any]:
    """Take these options out of a command's, read their tables, and print what was assumed."""
    tables = {name: options.pop(option) for name, (_, option, _) in TERMS.items()}
    settings = {}
    for text in options.pop("term_set") or ():
        key, _, value = text.partition("=")
        if "." not in key or not value.strip():
            raise InputError(f"can't read --term-set {text!r}; give TERM.KEY=VALUE, such as lensing.z=0.15")
        settings[key.strip()] = value.strip()
    return read_terms(model=model, settings=settings, missing=options["missing"], note=note, **tables)
