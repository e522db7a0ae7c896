"""Write files whole or not at all, and never over an input or one another.

Readers open `input_path(path)`, and writers fill `atomic_path(path)`. Within `all_or_nothing()`, as every
command is, the outputs take their places together at the end.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from diffgal.errors import InputError
from diffgal.io.formats.scratch import scratch_folder


@dataclass
class _Run:
    """The files of one run. With `waiting` a list, what is to be done at its end is kept there."""

    waiting: list[Callable[[], object]] | None
    inputs: set[Path] = field(default_factory=set)
    outputs: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    folders: ExitStack = field(default_factory=ExitStack)


_RUN: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def _running(run: _Run) -> Iterator[_Run]:
    outer = _RUN.get()
    _RUN.set(run)
    try:
        with run.folders:
            yield run
    finally:
        _RUN.set(outer)


def _expanded(path: str | os.PathLike) -> Path:
    # Path's own method raises for a name such as ~draft.csv.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _replaces(output: Path, other: Path) -> bool:
    linked = output.exists() and other.exists() and output.samefile(other)
    return linked or _real(other).is_relative_to(_real(output))


def _spare_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    for output, source in itertools.product(outputs, inputs):
        if _replaces(output, source):
            raise InputError(f"writing {output} would replace the input {source}; choose another name")


def _keep_apart(output: Path, others: Iterable[Path]) -> None:
    if any(_replaces(output, other) for other in others):
        raise InputError(f"two outputs would be written to {output}, and one lost; name different files")


def input_path(path: str | os.PathLike) -> Path:
    """A file that is about to be read, with `~` expanded. No output of this run may replace it."""
    path = _expanded(path)
    if run := _RUN.get():
        _spare_inputs(run.outputs, [path])
        run.inputs.add(path)
    return path


def output_path(path: str | os.PathLike) -> Path:
    """A file or folder that is to be written, with `~` expanded. It may not be an input of this run."""
    path = _expanded(path)
    if run := _RUN.get():
        _spare_inputs([path], run.inputs)
        if run.waiting is not None:
            run.outputs.add(path)
    return path


def check_output(path: str | os.PathLike, suffixes: Iterable[str]) -> Path:
    """As `output_path`, but refuse, before any work, a file that can't be written in one of these formats."""
    path, known = output_path(path), list(suffixes)
    name, folder = repr(str(path)), _real(path).parent if path.is_symlink() else path.parent
    if path.suffix.lower() not in known:
        raise InputError(f"can't tell the format of {name}; end its name in one of {', '.join(known)}")
    if not folder.is_dir():
        raise InputError(f"can't write {name}: there is no folder {str(folder)!r}; create it first")
    if path.exists() and not path.is_file():
        raise InputError(f"can't write {name}: it is a folder or a device; give a file's name")
    if not os.access(folder, os.W_OK):
        raise InputError(f"can't write {name}: its folder is read-only; choose another")
    return path


def check_outputs(*outputs: tuple[str | os.PathLike | None, Iterable[str]]) -> None:
    """`check_output` for each pair of a path, or None, and its suffixes. No two may be one file."""
    paths = [check_output(path, suffixes) for path, suffixes in outputs if path is not None]
    for index, path in enumerate(paths):
        _keep_apart(path, paths[:index])


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Hold back every output until the block has finished. Inside another such block, wait for that one."""
    outer = _RUN.get()
    if outer and outer.waiting is not None:
        yield
        return
    with _running(_Run([], outputs=set(outer.outputs) if outer else set())):
        yield
        put_in_place()


def when_in_place(action: Callable[[], object]) -> None:
    """Do this once the outputs written so far are in place: say so, or delete a checkpoint."""
    if (run := _RUN.get()) and run.waiting is not None:
        run.waiting.append(action)
    else:
        action()


def put_in_place() -> None:
    """Keep the outputs written so far, whatever follows; as a run that is about to report failure may."""
    while (run := _RUN.get()) and run.waiting:
        run.waiting.pop(0)()


def flush_to_disk(path: Path) -> None:
    """Return once the file would survive a crash of the machine."""
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def atomic_path(path: str | os.PathLike, *, at_once: bool = False) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block finishes.

    `at_once` is for a checkpoint, which is written many times and must outlive a failure.
    """
    path = output_path(path)
    target, run = _real(path), _RUN.get()
    with ExitStack() as stack:
        if run is None or run.waiting is None or at_once:
            run = stack.enter_context(_running(_Run(None, outputs={path})))
        _keep_apart(path, run.written)
        run.written.add(path)
        scratch = run.folders.enter_context(scratch_folder(target)) / path.name
        yield scratch
        flush_to_disk(scratch)
        when_in_place(lambda: scratch.replace(target))
