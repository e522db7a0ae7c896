import os
from dataclasses import dataclass
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--reversed", action="store_true", help="Run backwards, to show that order does not matter."
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--reversed"):
        items.reverse()


@pytest.fixture(scope="session", autouse=True)
def share_compiled_programs(tmp_path_factory):
    """Compiling takes most of the suite's time, so its workers share one fresh cache."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        compilation_cache.reset_cache()


@pytest.fixture(scope="module", autouse=True)
def unload_compiled_programs():
    """Together they would exceed the memory maps that Linux allows a process."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def shared_data():
    """Real measurements and merger trees, which can't be redistributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared/data")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    from diffgal.cli.app import run

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke
