"""Downloads, against a mock server on the loopback interface."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from everlearn import FileError
from everlearn._data.download import download

BODY = b"the data" * 100
CHECKSUM = hashlib.sha256(BODY).hexdigest()
ANSWERS = {
    "good": (200, BODY),
    "busy": (503, b"later"),
    "page": (200, b"<html>quota</html>"),
    "short": (200, BODY[:10]),
}


@pytest.fixture
def mirrors(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.split("/")[1]
            addresses.asked.append(name)
            status, body = ANSWERS[name]
            self.send_response(status)
            self.send_header("Content-Length", str(len(BODY if name == "short" else body)))
            self.end_headers()
            self.wfile.write(body)

    def addresses(*names):
        return [f"http://127.0.0.1:{server.server_port}/{name}/" for name in names]

    addresses.asked = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield addresses
        server.shutdown()


def test_bad_mirrors_are_passed_over_and_a_present_file_is_not_fetched_again(mirrors, tmp_path):
    for _ in range(2):
        download("set.gz", CHECKSUM, mirrors("busy", "page", "short", "good"), tmp_path)
    assert (tmp_path / "set.gz").read_bytes() == BODY
    assert mirrors.asked == ["busy", "page", "short", "good"]


def test_failure_leaves_nothing_and_gives_manual_steps(mirrors, tmp_path):
    with pytest.raises(FileError, match=f"wrong checksum.*by hand .*{CHECKSUM}"):
        download("set.gz", CHECKSUM, mirrors("busy", "page", "short"), tmp_path)
    assert not list(tmp_path.iterdir())
