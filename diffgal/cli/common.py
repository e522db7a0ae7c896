"""What every command does alike: declare options, speak on standard error, and draw."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diffgal.io.formats.atomic import check_output, when_in_place
from diffgal.io.formats.suffixes import FIGURE_SUFFIXES
from diffgal.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def option(metavar: str, text: str, *names: str) -> Any:
    """An option that takes a value."""
    return typer.Option(*names, metavar=metavar, help=text)


PlotOption = Annotated[Path | None, option("FILE", "Draw to .png, .pdf or .svg.")]


def say(line: str) -> None:
    """Progress and notes go to standard error, and only results to standard output."""
    print(printable(line), file=sys.stderr)


def wrote(line: str) -> None:
    """Say that a file was written, once it is in place."""
    when_in_place(lambda: say(line))


def note(line: str) -> None:
    """Say what was assumed or left out."""
    say(f"note: {line}")


def check_plot(path: Path | None) -> None:
    """Refuse a figure's path before any work is done."""
    if path:
        check_output(path, FIGURE_SUFFIXES)


def draw(figure: "Figure", path: Path) -> None:
    """Save a figure, and say so."""
    from diffgal.plots.style import save_figure

    save_figure(figure, path)
    wrote(f"drew {path}")
