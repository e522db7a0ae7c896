"""No output replaces an input or another output, and a failed run replaces nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from diffgal.errors import InputError
from diffgal.io.formats.atomic import all_or_nothing, atomic_path, check_output, check_outputs, input_path

CSV = (".csv",)


def write(path, text="new", **options):
    with atomic_path(path, **options) as scratch:
        scratch.write_text(text)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "mine.csv"
    path.write_text("old")
    Path("soft.csv").symlink_to(path)
    Path("hard.csv").hardlink_to(path)
    Path("here").symlink_to(tmp_path)
    return path


@pytest.mark.parametrize("alias", ["mine.csv", "~/mine.csv", "soft.csv", "hard.csv", "here/mine.csv"])
def test_one_file_is_known_under_any_name(mine, alias):
    for source, output in ((mine, alias), (alias, mine)):
        with pytest.raises(InputError, match="replace the input"), all_or_nothing():
            input_path(source)
            write(output)
        with pytest.raises(InputError, match="replace the input"), all_or_nothing():
            check_output(output, CSV)
            input_path(source)
        with pytest.raises(InputError, match="replace the input"), atomic_path(output):
            input_path(source)
    with pytest.raises(InputError, match="two outputs"):
        check_outputs((mine, CSV), (None, CSV), (alias, CSV))
    with pytest.raises(InputError, match="two outputs"), all_or_nothing():
        write(mine)
        write(alias)
    assert mine.read_text() == "old"


def test_outputs_take_their_places_together(mine):
    with pytest.raises(ZeroDivisionError), all_or_nothing():
        write(mine)
        write("checkpoint", "first", at_once=True)
        write("checkpoint", "second", at_once=True)
        raise ZeroDivisionError
    assert (mine.read_text(), Path("checkpoint").read_text()) == ("old", "second")
    with all_or_nothing():
        write("soft.csv")
        write("~/other.csv")
        assert mine.read_text() == "old" and not Path("other.csv").exists()
    assert mine.read_text() == Path("other.csv").read_text() == "new"
    assert Path("soft.csv").is_symlink() and not list(mine.parent.glob(".*"))


@pytest.mark.parametrize("next_output", ["mine.csv", "other.csv"])
def test_a_live_run_is_left_alone_and_a_killed_one_is_cleared(mine, next_output):
    script = (
        "from diffgal.io.formats.atomic import atomic_path\n"
        "with atomic_path('mine.csv') as scratch: scratch.write_text('half'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="another run is writing"):
            write(mine)
        write("beside.csv")
        assert [path.read_text() for path in mine.parent.glob(".*/*/mine.csv")] == ["half"]
        first.kill()
    assert mine.read_text() == "old"
    write(next_output)
    assert not list(mine.parent.glob(".*"))
