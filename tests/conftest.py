from dataclasses import dataclass
from pathlib import Path

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
