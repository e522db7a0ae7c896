"""Surveys by name. Downloads come from a server on the loopback address."""

import hashlib
import http.server
import threading

import numpy as np
import pytest

from diffgal.errors import InputError
from diffgal.io.measurements import surveys
from diffgal.io.measurements.surveys import cache_folder, downloadable
from diffgal.io.measurements.tables import read_gsmf

SOURCES = {
    "COSMOS2020": "Weaver2023/shark",
    "cosmos-web": "Shuntov2025/author_shuntov",
    "Weibel+24": "Weibel2024/swift",
    "harvey25": "Harvey2025/author_harvey",
    "Navarro-Carrera+24": "NavarroCarrera2024/swift",
    "zfourge": "Tomczak2014/cohn",
    "UltraVISTA": "Muzzin2013/cohn",
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The server's content: by path, bytes or a list of replies. Any other request is hung up on."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path in files:
                reply = files[self.path].pop(0) if isinstance(files[self.path], list) else files[self.path]
                self.send_response(reply if isinstance(reply, int) else 200)
                self.end_headers()
                self.wfile.write(b"" if isinstance(reply, int) else reply)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DIFFGAL_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(surveys, "_PAUSES_SECONDS", (0, 0))
        yield files
        server.shutdown()


def address(name, file):
    survey = downloadable()[name]
    return "/" + "/".join(filter(None, [survey["repository"], survey["commit"], survey["folder"], file]))


@pytest.mark.parametrize(("alias", "folder"), SOURCES.items())
def test_each_download_equals_its_uniform_table(alias, folder, served, shared_data):
    name = folder.split("/")[0]
    for path in (shared_data / "gsmf/as-published" / folder).iterdir():
        served[address(name, path.name)] = path.read_bytes()
    data, uniform = read_gsmf(alias), read_gsmf(shared_data / "gsmf" / f"{name.lower()}.ecsv")
    for column, values in uniform.columns.items():
        if values.dtype.kind == "f":
            # The uniform tables are rounded to five decimals.
            np.testing.assert_allclose(data.columns[column], values, atol=1e-5, rtol=0, err_msg=column)
        else:
            assert data.columns[column].tolist() == values.tolist()
    for key in ("imf", "h", "omega_m", "area_deg2"):
        assert data.surveys[name][key] == uniform.surveys[name][key]
    served.clear()
    assert len(read_gsmf(alias)) == len(data)


def test_offline_says_which_file_goes_where(served, cli):
    outcome = cli("table", "weibel2024")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert f"fetch Weibel2024.txt, and put each in {cache_folder('Weibel2024')}" in outcome.err


def test_a_wrong_checksum_is_refused_and_not_kept(served):
    served[address("Weibel2024", "Weibel2024.txt")] = b"3.5 4.5 7.75 -1 0.1 0.1\n"
    with pytest.raises(InputError, match="wrong checksum"):
        read_gsmf("Weibel2024")
    assert not list(cache_folder("Weibel2024").iterdir())


def test_a_download_is_tried_again_and_its_status_is_told(served, monkeypatch):
    rows, place = b"3.5 4.5 7.75 -1 0.1 0.1\n", address("Weibel2024", "Weibel2024.txt")
    served[place] = [404, rows]
    with pytest.raises(InputError, match="HTTP 404 Not Found"):
        read_gsmf("Weibel2024")
    served[place] = [503, b"cut short", rows]
    monkeypatch.setitem(
        downloadable()["Weibel2024"]["layout"]["part"][0], "sha256", hashlib.sha256(rows).hexdigest()
    )
    assert len(read_gsmf("Weibel2024")) == 1


def test_a_mirror_that_is_no_address_is_named(served, monkeypatch):
    monkeypatch.setenv("DIFFGAL_MIRROR", "my mirror")
    with pytest.raises(InputError, match=r"no web address\); check DIFFGAL_MIRROR"):
        read_gsmf("Weibel2024")


def test_unknown_names():
    with pytest.raises(InputError, match="did you mean 'cosmos2020'"):
        read_gsmf("cosmos202")
    with pytest.raises(InputError, match="there is no file"):
        read_gsmf("cosmos2020.ecsv")


def test_the_bundle_covers_redshifts_0_to_8():
    data = read_gsmf()
    for z in (0.03, 0.3, 0.5, 0.7, 0.9, 1.4, 1.8, 2.2, 2.8, 3.2, 4, 5, 6, 7, 8):
        assert ((data.z_min < z) & (z < data.z_max)).sum() >= 6
    assert (data.skipped, data.notes, set(data.population)) == ((), (), {"all", "quiescent"})
    assert data.log_phi.min() > -7
    assert set(read_gsmf("baldry2012").survey) == {"Baldry2012"}


@pytest.mark.parametrize(
    "name", ["Baldry2012", "Moustakas2013", "Tomczak2014", "Davidzon2017", "Grazian2015", "Song2016"]
)
def test_the_bundle_meets_independent_copies(name, shared_data):
    bundled = read_gsmf()
    bundled = bundled[bundled.survey == name]
    other = read_gsmf(shared_data / "gsmf" / f"{name.lower()}.ecsv")
    same_shell = (bundled.z_min[:, None] == other.z_min) & (bundled.population[:, None] == other.population)
    distance = np.where(same_shell, abs(bundled.log_mstar[:, None] - other.log_mstar), np.inf)
    # The two read off figures are good to a few hundredths of a dex.
    tolerance = 0.04 if name in ("Davidzon2017", "Grazian2015") else 0.011
    matched = distance.min(axis=1) < tolerance
    assert matched.mean() > 0.9
    assert (
        np.percentile(abs(bundled.log_phi - other.log_phi[distance.argmin(axis=1)])[matched], 90) < tolerance
    )
    assert bundled.log_mstar.min() > other.log_mstar.min() - tolerance  # No lower limit came in.


def test_the_bundles_last_perez_gonzalez_shell_is_emerges(shared_data):
    lines = (shared_data / "gsmf/as-published/Compilations/emerge/smf.dat").read_text().splitlines()
    start = len(lines) - lines[::-1].index("# 6 3.00 3.50 0.24 0.7 Perez-Gonzalez 2008")
    _, log_phi, upper, *_ = np.loadtxt(lines[start : start + 6]).T
    data = read_gsmf("PerezGonzalez2008")
    np.testing.assert_allclose(data[(data.z_min == 3) & (data.z_max == 3.5)].log_phi_err_hi, upper - log_phi)


def test_a_survey_is_not_counted_twice(shared_data):
    data = read_gsmf(["default", shared_data / "gsmf" / "tomczak2014.ecsv"])
    assert (data.survey == "Tomczak2014").sum() == 92 + 92 + 80
    assert "bundled copy is left out" in data.notes[0]
