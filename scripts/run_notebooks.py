"""Execute the notebooks, each in an empty folder with this Python, and fail if any does."""

import argparse
import base64
import io
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from PIL import Image

from diffgal.cli.app import run

ROOT = Path(__file__).resolve().parents[1]
FIGURES = ROOT / "docs" / "figures"
FIGURE_TAG = "figure:"
CELL_SECONDS = 1200
WIDEST_PIXELS = 1400


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        # With no folders to search, only this Python's kernel is found, whatever the user has registered.
        kernel = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport="ipc", ip=f"{folder}/kernel"
        )
        client = NotebookClient(notebook, kernel, timeout=CELL_SECONDS)
        return client.execute(cwd=folder, cleanup_kc=True)


def save_small(source, name):
    """A palette makes a plot about a third of the size."""
    image = Image.open(source).convert("RGB")
    image.thumbnail((WIDEST_PIXELS, 2 * WIDEST_PIXELS))
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(FIGURES / f"{name}.png", optimize=True)


def save_figures(notebook):
    """The last image of each cell that is tagged `figure:NAME`, if it drew one."""
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        images = [
            out.data["image/png"] for out in cell.get("outputs", []) if "image/png" in out.get("data", {})
        ]
        for tag in tags if images else ():
            if tag.startswith(FIGURE_TAG):
                save_small(io.BytesIO(base64.b64decode(images[-1])), tag.removeprefix(FIGURE_TAG))


def save_command_figure():
    with tempfile.TemporaryDirectory() as folder:
        plot = Path(folder) / "tracks.png"
        if run(["tracks", "--plot", str(plot)]):
            sys.exit("diffgal tracks failed")
        save_small(plot, "tracks")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of notebooks/")
    parser.add_argument("--figures", action="store_true", help="save the main figures in docs/figures/")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the executed notebooks there")
    options = parser.parse_args()
    paths = options.notebooks or sorted(ROOT.glob("notebooks/*.ipynb"))
    if not paths:
        sys.exit("there are no notebooks")
    failed = []
    for path in paths:
        start = time.monotonic()
        try:
            notebook = execute(path)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"{path.name} failed: {error}", file=sys.stderr, flush=True)
            failed.append(path.name)
            continue
        print(f"{path.name} ran in {time.monotonic() - start:.0f} s", flush=True)
        if options.figures:
            save_figures(notebook)
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, options.keep / path.name)
    if options.figures and not options.notebooks:
        save_command_figure()
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
