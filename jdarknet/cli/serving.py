"""The streams of -mjpeg_port and -json_port. Each client has a thread and a queue, so that none holds up the work."""

import collections
import contextlib
import io
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from jdarknet.formats.errors import DarknetError
from jdarknet.results.files import SEPARATOR

_MOST_CLIENTS = 64
_LONGEST_REQUEST = 1 << 16
_PATIENCE = 30.0  # seconds for a client to take one item
_GRACE = 1.0  # seconds for a request to arrive, and for the clients to take what is left at the end
_FOREIGN_HOST = re.compile(rb"(?im)^host:(?!\s*(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\])(:\d+)?\s*$)")


class Form(NamedTuple):
    content_type: str
    opening: bytes
    separator: bytes
    closing: bytes
    backlog: int  # the items that wait for a slow client, which loses the oldest


JSON = Form("application/json", b"[\n", SEPARATOR.encode(), b"\n]", backlog=1000)
MJPEG = Form("multipart/x-mixed-replace; boundary=mjpegstream", b"", b"", b"", backlog=2)


def jpeg_part(pixels: np.ndarray, quality: int) -> bytes:
    """An item of an `MJPEG` stream."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b" % (file.tell(), file.getvalue())


def _head(status: str, content_type: str) -> bytes:
    fields = f"Content-Type: {content_type}", "Cache-Control: no-cache, private", "Connection: close"
    return "\r\n".join([f"HTTP/1.0 {status}", *fields, "", ""]).encode()


def _received(client: socket.socket, until: bytes | None) -> bytes:
    """What a client sends before it closes or falls silent."""
    data = b""
    client.settimeout(_GRACE)
    with contextlib.suppress(TimeoutError):
        while len(data) < _LONGEST_REQUEST and not (until and until in data) and (more := client.recv(4096)):
            data += more
    return data


class Stream:
    """Sends each item to the clients that are there at the time."""

    def __init__(self, form: Form, is_private: bool) -> None:
        self._form, self._is_private = form, is_private
        self._queues: dict[socket.socket, collections.deque[bytes]] = {}
        self._changed, self._has_ended = threading.Condition(), False

    @property
    def is_watched(self) -> bool:
        return bool(self._queues)

    def send(self, item: bytes) -> None:
        with self._changed:
            for queue in self._queues.values():
                queue.append(item)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._queues, _GRACE)

    def serve(self, client: socket.socket) -> None:
        with self._changed:
            if len(self._queues) >= _MOST_CLIENTS:
                return
            queue = self._queues[client] = collections.deque(maxlen=self._form.backlog)
        try:
            with contextlib.suppress(OSError):  # it has gone, or stopped reading
                self._answer(client, queue)
        finally:
            with self._changed:
                del self._queues[client]
                self._changed.notify_all()

    def _answer(self, client: socket.socket, queue: collections.deque[bytes]) -> None:
        """As in Darknet, any request will do, or none. A web page must not get in by pointing its own name here."""
        if _FOREIGN_HOST.search(_received(client, until=b"\r\n\r\n")) and self._is_private:
            advice = b"Open this as localhost. To allow other names, start jdarknet with -bind 127.0.0.1\n"
            client.sendall(_head("403 Forbidden", "text/plain") + advice)
            return
        client.settimeout(_PATIENCE)
        client.sendall(_head("200 OK", self._form.content_type) + self._form.opening)
        separator = b""
        while item := self._next(queue):
            client.sendall(separator + item)
            separator = self._form.separator
        client.sendall(self._form.closing)
        client.shutdown(socket.SHUT_WR)
        _received(client, until=None)  # closing with unread bytes would discard those not yet sent

    def _next(self, queue: collections.deque[bytes]) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: queue or self._has_ended)
            return queue.popleft() if queue else None


def _listening(stream: Stream, address: str, port: int) -> socketserver.TCPServer:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            stream.serve(self.request)

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        return Server((address, port), Handler)
    except OSError as error:
        raise DarknetError(f"cannot serve on port {port} of {address}: {error.strerror}") from None


@contextlib.contextmanager
def serving(form: Form, port: int, address: str | None) -> Iterator[Stream]:
    """Listens on loopback, unless an address is given. Without a port, the stream never has a client."""
    stream, address = Stream(form, is_private=not address), address or "127.0.0.1"
    if port <= 0:
        yield stream
        return
    with _listening(stream, address, port) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}", file=sys.stderr)
        try:
            yield stream
        finally:
            server.shutdown()
            stream.end()
