"""The error for bad input, which the command line prints as one line, and the names that messages use."""

import difflib
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_on_command_line = False


class InputError(ValueError):
    """Input that can't be used. The message names the value, the cause and the remedy (see `keyword`)."""


def keyword(name: str, value: Any = None, *, flag: str | None = None) -> str:
    """An argument as its user would type it, for errors, notes and warnings. Call it as the message is made.

    Args:
        name: The Python keyword. While a command runs, it is spelt as a flag, with hyphens.
        value: An example or a remedy. For a command, a list or dict is joined, and True is the bare flag.
        flag: The command line's spelling, where that is not the keyword's.

    >>> keyword("z_edges", [1, 2]), keyword("imf", "kroupa"), keyword("z_column")
    ('z_edges=[1, 2]', "imf='kroupa'", 'z_column')
    >>> with naming_flags():
    ...     keyword("z_edges", [1, 2]), keyword("imf", "kroupa"), keyword("z_column")
    ('--z-edges 1,2', '--imf kroupa', '--z-column')
    """
    if not _on_command_line:
        return name if value is None else f"{name}={value!r}"
    flag = flag or f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    value = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else value
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {shlex.quote(text)}"


@contextmanager
def naming_flags() -> Iterator[None]:
    """Within this, `keyword` gives the command line's flags."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def known_name(name: str, known: Iterable[str], what: str) -> str:
    """Return the member of `known` that `name` spells, in any letter case, or raise listing them all."""
    names = {member.lower(): member for member in known}
    wanted = name.strip().lower()
    if wanted in names:
        return names[wanted]
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f" (did you mean {names[close[0]]!r}?)" if close else ""
    raise InputError(f"unknown {what} {name!r}{hint}; known: {', '.join(names.values())}")
