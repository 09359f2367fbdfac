"""A live camera, on loopback."""

import io
import socket
import threading
from contextlib import suppress

from PIL import Image

_HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"


class Camera:
    """Each script in turn is given one connection. After the last, the camera is gone.

    Attributes:
        ended: Is set when the test is over, for a script that falls silent.
    """

    def __init__(self, *scripts):
        self._listener, self.ended = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.host, self.requests = f"127.0.0.1:{self._listener.getsockname()[1]}", []
        self._scripts = scripts

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self._listener.close()

    def mjpeg(self, connection, images):
        self.requests.append(connection.recv(4096))
        connection.sendall(_HEAD)
        for image in images:
            Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=100)
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
            connection.sendall(part % (file.tell(), file.getvalue()))

    def _serve(self):
        for script in self._scripts:
            with suppress(OSError), self._listener.accept()[0] as connection:
                script(connection)
        self._listener.close()
