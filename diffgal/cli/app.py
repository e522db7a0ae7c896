"""The `diffgal` program: finds the command, sets JAX up for it, and turns bad input into one line."""

import codecs
import importlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import typer

from diffgal import __version__, _interrupts
from diffgal.cli.common import say
from diffgal.errors import InputError, known_name, naming_flags
from diffgal.io.cache import CACHE_WARNING, healed, keep_compiled_programs
from diffgal.io.formats.atomic import all_or_nothing
from diffgal.text import spelt_out

COMMANDS = ("tracks", "table", "fit", "infer", "select", "tension")


def _build_app(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(invoke_without_command=True)
    def diffgal(
        context: typer.Context, version: bool = typer.Option(False, "--version", help="Show the version.")
    ) -> None:
        """How galaxies grew, from stellar mass functions and dark matter halo histories."""
        if context.invoked_subcommand is None:
            typer.echo(f"diffgal {__version__}" if version else context.get_help())

    for name in names:
        app.command(name)(importlib.import_module(f"diffgal.cli.{name}").command)
    return app


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each warning is said once, in one line, without the place in the code."""
    said = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        line = " ".join(str(message).split())
        if not healed(line) and line not in said:
            said.add(line)
            say(f"warning: {line}")

    with warnings.catch_warnings():
        warnings.filterwarnings("always", CACHE_WARNING)
        warnings.showwarning = show
        yield


@naming_flags()
def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status. Its outputs appear only if that is 0."""
    try:
        named = arguments and not arguments[0].startswith("-")
        # Only the command asked for is imported, to start quickly.
        names = [known_name(arguments[0], COMMANDS, "command")] if named else list(COMMANDS)
        arguments = [*names, *arguments[1:]] if named else arguments
        with _plain_warnings(), all_or_nothing():
            status = _build_app(names)(list(arguments), prog_name="diffgal", standalone_mode=False)
            if status or _interrupts.pressed.is_set():
                raise typer.Exit(status)
        return 0
    except typer.Exit as stop:
        return stop.exit_code
    except InputError as error:
        message = str(error)
    except typer.TyperException as error:
        message = error.format_message()
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError as error:
        message = f"out of memory; ask for less at a time. {error}"
    say(" ".join(["error:", *message.split()]))
    return 2


def main() -> None:
    """The entry point: float64, with compiled programs kept between runs."""
    codecs.register_error("spelt_out", spelt_out)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors="spelt_out")  # type: ignore[union-attr]
    jax.config.update("jax_enable_x64", True)
    keep_compiled_programs()
    try:
        _interrupts.tidy_up_from_now()
        sys.exit(run(sys.argv[1:]))
    finally:
        if _interrupts.pressed.is_set():
            sys.exit(_interrupts.STATUS)
