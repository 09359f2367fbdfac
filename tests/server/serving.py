"""A real server on loopback, in a thread of the test, and pictures to send it."""

import io
import threading
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from urllib.parse import urlencode

import httpx
import numpy as np
from PIL import Image

import everlearn
from everlearn._server.app import create_app
from everlearn._server.listening import bound_socket, http_server, url_of
from everlearn._server.service import Options, Service
from everlearn._workspace.workspace import Workspace, open_workspace

COLOURS = {
    "red": (200, 0, 0),
    "green": (0, 200, 0),
    "blue": (0, 0, 200),
    "yellow": (200, 200, 0),
    "pink": (200, 60, 200),
}
KNOWN = ("red", "green", "blue")
SETTINGS = {"backbone": "patches", "image_size": 16, "width": 0.5, "device": "cpu"}
TOKEN = "a-token-for-tests"


@cache
def _swatch(colour, number):
    """Noisy cloth. Each colour has a weave of its own, and differs alike from all the others."""
    rng, (rows, columns) = np.random.default_rng([number, *COLOURS[colour]]), np.indices((16, 16))
    weaves = rows, columns, rows + columns, rows - columns, rows // 2 * 2 + columns // 2 * 2
    weave = weaves[[*COLOURS].index(colour)] // 2 % 2
    pixels = (0.4 + 0.6 * weave[..., None]) * COLOURS[colour] + rng.integers(0, 56, (16, 16, 3))
    return f"{colour}-{number}.png", encoded(pixels.astype(np.uint8))


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def swatches(colour, count, start=0):
    """Pairs of a name and a file's content."""
    return [_swatch(colour, number) for number in range(start, start + count)]


def mixed(colours, each, start):
    files = [file for colour in colours for file in swatches(colour, each, start)]
    return [files[row] for row in np.random.default_rng(start).permutation(len(files))]


def washed_out(files):
    """As through a fogged lens."""
    pictures = ((name, np.asarray(Image.open(io.BytesIO(content)))) for name, content in files)
    return [(name, encoded(pixels // 5 + 150)) for name, pixels in pictures]


def changing_traffic():
    """Ninety images of the known classes, and then 150 in which two new ones are among them."""
    return mixed(KNOWN, 30, start=100) + mixed(COLOURS, 30, start=200)


def contents(files):
    return [content for _, content in files]


def ids(images):
    return [image["id"] for image in images]


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def hold(monkeypatch, owner, name):
    """Make a method wait. Gives events: that a call has arrived, and that calls may go on."""
    arrived, released, method = threading.Event(), threading.Event(), getattr(owner, name)

    def held(*arguments, **keywords):
        arrived.set()
        assert released.wait(60)
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, name, held)
    return arrived, released


def colour_of(image):
    return image["name"].split("-")[0]


def trained(labels=KNOWN, **settings):
    files, model = mixed(KNOWN, 40, start=0), everlearn.VariGrow(**{**SETTINGS, **settings})
    names = dict(zip(KNOWN, labels, strict=True))
    opened = [io.BytesIO(content) for content in contents(files)]
    for file, (name, _) in zip(opened, files, strict=True):
        file.name = name
    return model.partial_fit(opened, [names[name.split("-")[0]] for name, _ in files]).flush()


class Client(httpx.Client):
    def send_files(self, path, files, **fields):
        return self.post(path, files=[("files", file) for file in files], data=fields)

    def predict(self, files, **query):
        return ok(self.send_files(f"/predict?{urlencode(query)}", files))["results"]

    def learn(self, files, label):
        return ok(self.send_files("/learn", files, label=label))

    def read(self, path, **query):
        return ok(self.get(path, params=query))

    def do(self, path, **body):
        return ok(self.post(path, json=body))

    def groups_by_colour(self):
        return {colour_of(group["images"][0]): group for group in self.read("/groups")["groups"]}


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


@contextmanager
def serving(path, token=None, settings=SETTINGS, ask_token=None, **options):
    new_model = partial(everlearn.VariGrow, **settings)
    with (
        bound_socket("127.0.0.1", 0, has_token=token is not None) as listener,
        nullcontext(Workspace(path))
        if options.get("read_only")
        else open_workspace(path) as workspace,
        closing(Service(workspace, new_model, Options(**options))) as service,
    ):
        server, url = http_server(create_app(service, token, ask_token)), url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with Client(base_url=url, timeout=120, trust_env=False) as client:
                client.service, client.url = service, url
                yield client
        finally:
            server.should_exit = True
            thread.join()
