import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dares.shared.data.formats import downloads
from dares.shared.data.loading import load_dataset
from dares.shared.errors import DataError


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server that has a tiny ml-100k, the same bytes as ml-1m, and nothing else."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("ml-100k/u.data", "1\t2\t3\t881250949\n")
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if self.path in ("/ml-100k.zip", "/ml-1m.zip") else 404)
            self.end_headers()
            self.wfile.write(archive.getvalue())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(downloads.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv(downloads.CACHE_VARIABLE, str(tmp_path / "cache"))
        checksum = hashlib.md5(archive.getvalue()).hexdigest()
        monkeypatch.setitem(downloads.CHECKSUMS, "ml-100k", checksum)
        yield requests
        server.shutdown()


def test_a_known_name_is_downloaded_once(mirror):
    first, second = load_dataset("ml-100k"), load_dataset("ml-100k")
    assert (first.name, len(first), len(second)) == ("ml-100k", 1, 1)
    assert mirror == ["/ml-100k.zip"]


def test_a_local_folder_of_that_name_comes_first(mirror, write):
    write("ml-100k/u.data", "1\t2\t3\t4\n5\t6\t1\t8\n")
    assert (len(load_dataset("ml-100k")), mirror) == (2, [])


@pytest.mark.parametrize(("name", "message"), [("ml-1m", "checksum"), ("ml-10m", "HTTP 404")])
def test_a_failed_download_leaves_nothing_in_the_cache(mirror, tmp_path, name, message):
    with pytest.raises(DataError, match=f"{message}.*DARES_DATA_MIRROR"):
        load_dataset(name)
    assert list((tmp_path / "cache").iterdir()) == []
