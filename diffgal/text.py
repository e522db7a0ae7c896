"""Plain text for a terminal."""

import unicodedata
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def aligned(rows: Iterable[Sequence[str]], left: int = 1) -> list[str]:
    """Lines with this many columns to the left, and the others to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])])
        for row in cells
    ]


def spelt_out(error: UnicodeError) -> tuple[str, int]:
    """A codec's handler for what a stream can't encode: σ becomes "sigma", ☉ "sun", and others an escape."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
    if name.startswith("GREEK") or name == "SUN":
        spelt = name.split()[-1].title() if "CAPITAL" in name else name.split()[-1].lower()
    else:
        spelt = ascii(unicodedata.normalize("NFKC", character).replace("−", "-"))[1:-1]
    return spelt, error.start + 1
