"""A webhook's receiver, on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0-s3cret"


class Receiver(ThreadingHTTPServer):
    """Gives its `answers` in turn, each a status or one with headers, and then `usual`.

    Attributes:
        asked: The path, headers and message of every request.
        taken: The messages that it answered with 200.
        may_answer: Clear it to keep requests waiting.
    """

    def __init__(self, *answers, usual=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.usual, self.asked, self.taken = [*answers], usual, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}"
        self.may_answer = threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a sender that has given up waiting


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.asked.append((self.path, self.headers, message))
        server.may_answer.wait()
        answer = server.answers.pop(0) if server.answers else server.usual
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        if status == 200:
            server.taken.append(message)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
