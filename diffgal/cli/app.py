"""The `diffgal` program: finds the command, sets JAX up for it, and turns bad input into one line."""

import importlib
import sys
from collections.abc import Sequence

import jax
import typer

from diffgal import __version__
from diffgal.cli.common import say
from diffgal.errors import InputError, known_name, naming_flags
from diffgal.io.cache import cache_home
from diffgal.io.formats.atomic import all_or_nothing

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


def _use_compilation_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_home() / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@naming_flags()
def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        named = arguments and not arguments[0].startswith("-")
        # Only the command asked for is imported, to start quickly.
        names = [known_name(arguments[0], COMMANDS, "command")] if named else list(COMMANDS)
        arguments = [*names, *arguments[1:]] if named else arguments
        with all_or_nothing():
            if status := _build_app(names)(list(arguments), prog_name="diffgal", standalone_mode=False):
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
    say(" ".join(["error:", *message.split()]))
    return 2


def main() -> None:
    """The entry point: float64, with compiled programs kept between runs."""
    jax.config.update("jax_enable_x64", True)
    _use_compilation_cache()
    sys.exit(run(sys.argv[1:]))
