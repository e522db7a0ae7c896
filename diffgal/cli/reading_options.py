"""The options that every table is read with, and the way to declare a set of options once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from diffgal.cli.common import option

# Each option's type, the name of its value, and its help.
Options = dict[str, tuple[Any, str, str]]
Command = Callable[..., None]

SHARED: Options = {
    "imf": (str, "NAME", "chabrier, kroupa or salpeter, for tables that don't state theirs."),
    "h": (float, "H", "H0/100, for tables that don't state theirs."),
    "omega_m": (float, "OM", "Matter density, for tables that don't state theirs."),
    "mass_unit": (str, "UNIT", "The masses' unit, such as '1e10 Msun' or Msun/h; by default the file's."),
    "missing": (str, "LIST", "Numbers that mean no value, besides -99, -999 and their like: -1,0."),
    "part": (str, "NAME", "The FITS extension or HDF5 path, in a file of several tables."),
}


def declaring(options: Options) -> Callable[[Command], Command]:
    """A decorator that shows typer these options in place of a command's `**options`; None if not given."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        for name, (kind, metavar, text) in options.items():
            declared = Annotated[kind | None, option(metavar, text, f"--{name.replace('_', '-')}")]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=declared)
            )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate
