"""Plain text for a terminal."""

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
