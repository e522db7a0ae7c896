"""Make Ctrl-C stop the command line, which Python alone does not.

It raises KeyboardInterrupt wherever it happens to be: an import may turn that into another error, and JAX's
callback in the garbage collector discards it. The package imports this first, as JAX loads before `main`.
"""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

STATUS = 130
pressed = threading.Event()

_SECONDS_TO_TIDY = 2.0


def _leave(*_: Any) -> None:
    os._exit(STATUS)


def _unwind(*_: Any) -> None:
    pressed.set()
    signal.signal(signal.SIGINT, _leave)
    sys.unraisablehook = lambda error: None
    deadline = threading.Timer(_SECONDS_TO_TIDY, _leave)
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def tidy_up_from_now() -> None:
    """From here on, give the program a moment to remove its scratch files and restore the terminal."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, _unwind)


def _is_the_command() -> bool:
    """While `python -m NAME` imports its package, only the interpreter's own arguments hold the name."""
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
    return Path(program).name.removeprefix("-m").removesuffix(".exe") == "diffgal"


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
