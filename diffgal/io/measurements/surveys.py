"""Surveys by name: bundled, or downloaded once from a public repository at a fixed commit."""

import difflib
import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from diffgal.errors import InputError
from diffgal.io.cache import cache_home
from diffgal.io.formats.cells import simplified
from diffgal.io.formats.raw_tables import read_table
from diffgal.io.measurements.layouts import TableLayout, load_parts, load_toml

_DATA = Path(__file__).resolve().parents[2] / "data"
BUNDLED_COMPILATION = _DATA / "default_gsmf.ecsv"

_HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20
_PAUSES_SECONDS = (0.2, 1.0)


@cache
def bundled_names() -> tuple[str, ...]:
    """The surveys of the default compilation."""
    return tuple(read_table(BUNDLED_COMPILATION).meta["surveys"])


@cache
def downloadable() -> dict[str, dict]:
    """Each survey that can be downloaded: its aliases, repository, commit, folder and layout."""
    return load_toml(_DATA / "surveys.toml")


def survey_name(text: str) -> str:
    """The survey that `text` names, in any letter case and punctuation, or "default"."""
    names = {name: name for name in ("default", *bundled_names())}
    for name, survey in downloadable().items():
        names |= dict.fromkeys((name, *survey["aliases"]), name)
    spelt = {simplified(alias): name for alias, name in names.items()}
    if simplified(text) in spelt and not Path(text).is_dir():
        return spelt[simplified(text)]
    if Path(text).is_dir():
        raise InputError(f"{text} is a folder; name the files in it, such as {Path(text) / '*.ecsv'}")
    if Path(text).suffix or Path(text).name != text:
        raise InputError(f"there is no file {text}; check its name and folder")
    close = difflib.get_close_matches(text.lower(), [name.lower() for name in names], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"{text!r} is neither a file nor a known survey{hint}; surveys: {', '.join(names)}")


def cache_folder(name: str) -> Path:
    """Where a survey's files are kept."""
    return cache_home() / "surveys" / name


def _download(url: str, sha256: str, path: Path) -> str | None:
    """Fetch a file unless a good copy is there, trying again where that may help. Returns why it failed."""
    import pooch
    import requests

    for pause in (0, *_PAUSES_SECONDS):
        time.sleep(pause)
        try:
            downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
            pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
            return None
        except requests.RequestException as error:
            if isinstance(error, ValueError):
                return "that is no web address"
            if (answer := error.response) is None:
                cause = "no answer in time" if isinstance(error, requests.Timeout) else "no connection"
                continue
            cause = f"HTTP {answer.status_code} {answer.reason}"
            if answer.status_code < 500 and answer.status_code not in (408, 429):
                break
        except ValueError:
            cause = "it arrived with the wrong checksum, and was discarded"
    return cause


def survey_parts(name: str) -> Iterator[tuple[Path, TableLayout]]:
    """Each of a survey's files, fetched if need be and checked against its checksum, with its layout."""
    survey, folder, mirror = downloadable()[name], cache_folder(name), os.environ.get("DIFFGAL_MIRROR")
    places = [(mirror or _HOST).rstrip("/"), survey["repository"], survey["commit"], survey["folder"]]
    address, parts = "/".join(places).rstrip("/"), load_parts(survey["layout"])
    for part in parts:
        file = part["file"]
        if cause := _download(f"{address}/{file}", part["sha256"], folder / file):
            missing = [part["file"] for part in parts if not (folder / part["file"]).is_file()]
            raise InputError(
                f"can't download {name} from {address}/ ({cause}); "
                + "check DIFFGAL_MIRROR, or " * bool(mirror)
                + f"fetch {', '.join(dict.fromkeys([file, *missing]))}, and put each in {folder}"
            )
        yield folder / file, {"survey": name} | part
