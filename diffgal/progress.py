"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[int, int | None, str], None]
"""Takes the steps done, their total if it is known, and the name of the stage."""


@contextmanager
def progress_bar(label: str, total: int | None, show: bool | None) -> Iterator[Show]:
    """A bar on a terminal, unless `show` is false. Elsewhere, as in a job's log, `show` gives plain lines."""
    if not sys.stderr.isatty() or show is False:
        yield _print_line if show else lambda done, total, stage: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done, total, stage: progress.update(task, completed=done, total=total, description=stage)


def _print_line(done: int, total: int | None, stage: str) -> None:
    print(f"{stage}: {done}/{total}", file=sys.stderr, flush=True)
