"""The error for bad input, which the command line prints as one line."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input that can't be used. The message names the value, the cause and the remedy."""


def known_name(name: str, known: Iterable[str], what: str) -> str:
    """Return the member of `known` that `name` spells, in any letter case, or raise listing them all."""
    names = {member.lower(): member for member in known}
    wanted = name.strip().lower()
    if wanted in names:
        return names[wanted]
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f" (did you mean {names[close[0]]!r}?)" if close else ""
    raise InputError(f"unknown {what} {name!r}{hint}; known: {', '.join(names.values())}")
