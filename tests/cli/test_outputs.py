"""Every command spares its inputs, and replaces nothing if it fails."""

import shutil
from pathlib import Path

import pytest

from diffgal.plots import style

TESTS = Path(__file__).parents[1]
SURVEY = ("galaxies.csv", "--imf", "chabrier", "--area-arcmin2", 1, "--z-edges", "1,2")
SELECT, TENSION = ("select", *SURVEY, "--log-mstar", 10.7), ("tension", *SURVEY)


@pytest.fixture(autouse=True)
def inputs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for case in (TESTS / "io" / "cases" / "layout_output_overwrites_input").iterdir():
        shutil.copyfile(case, case.name)
    for saved in ("fit_v1.json", "posterior_v1.nc"):
        shutil.copyfile(TESTS / "inference" / saved, saved)
    Path("galaxies.csv").write_text("z,log_mstar\n1.2,10.1\n1.7,10.6\n")
    Path("priors.toml").write_text("")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("arguments", "source", "suffix"),
    [
        (("tracks", "--model", "~/fit_v1.json", "-o"), "fit_v1.json", ".csv"),
        (("tracks", "--gsmf", "fit_v1.json", "-o"), "fit_v1.json", ".nc"),
        (("table", "mine.toml", "-o"), "mine.csv", ".csv"),
        (("table", "~/mine.toml", "--plot"), "mine.toml", ".png"),
        (("fit", "mine.toml", "-o"), "mine.csv", ".json"),
        (("fit", "--priors", "priors.toml", "-o"), "priors.toml", ".json"),
        (("infer", "mine.toml", "-o"), "mine.csv", ".nc"),
        (("infer", "--model", "posterior_v1.nc", "-o"), "posterior_v1.nc", ".nc"),
        ((*SELECT, "-o"), "galaxies.csv", ".csv"),
        ((*SELECT, "--model", "fit_v1.json", "--summary"), "fit_v1.json", ".fits"),
        ((*TENSION, "-o"), "galaxies.csv", ".csv"),
        ((*TENSION, "--gsmf", "fit_v1.json", "--summary"), "fit_v1.json", ".csv"),
    ],
)
def test_no_output_replaces_an_input(cli, arguments, source, suffix, link):
    link(Path(f"alias{suffix}"), source)
    before = files()
    outcome = cli(*arguments, f"~/alias{suffix}")
    assert outcome.status == 2 and "would replace the input" in outcome.err and files() == before


@pytest.mark.parametrize("arguments", [("tracks",), ("table",), SELECT, (*TENSION, "--no-sensitivity")])
def test_a_figure_that_fails_leaves_the_table_as_it_was(cli, monkeypatch, arguments):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(style, "save_figure", fail)
    Path("out.csv").write_text("old")
    before = files()
    outcome = cli(*arguments, "-o", "out.csv", "--plot", "out.png")
    assert outcome.status == 2 and "disk is full" in outcome.err and "wrote" not in outcome.err
    assert files() == before
