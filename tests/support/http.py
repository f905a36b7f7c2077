"""A loopback HTTP server in a thread, with a request log and one hook for faults."""

import json
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    """By lower-case name."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def __str__(self):
        return f"{self.method} {self.path}"


@dataclass(frozen=True)
class Fault:
    """What the client gets in place of the true reply. With no status, the connection drops."""

    status: int | None = None
    body: object = "made-up fault"
    hang: bool = False
    """Say nothing until the client gives up."""
    after: bool = False
    """The request takes effect first."""
    headers: tuple[tuple[str, str], ...] = ()
    then: Callable[[], object] | None = None
    """Called before the client hears anything: the moment to kill it."""
    drip: bytes | None = None
    """Send these bytes, and then one more every 20 ms until the client gives up."""
    raw: bytes = b""
    """With no status: send these bytes before the connection drops."""


DRIPS = {
    "headers": Fault(drip=b"HTTP/1.1 200 OK\r\nX-Slow: "),
    "body": Fault(drip=b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"),
}


def limited(requests, seconds=60, *, says_until=False):
    """A hook that answers 429 past that many requests in any stretch of that length."""
    served = deque(maxlen=requests)

    def hook(request):
        now = time.time()
        if len(served) == requests and (reset := served[0] + seconds) > now:
            return _too_many(reset if says_until else None)
        served.append(now)
        return None

    return hook


def refusing(seconds, after=0, on="", *, says_until=False):
    """A hook that serves `after` requests, and then answers 429 for that long."""
    reset = None

    def hook(request):
        nonlocal after, reset
        if on not in str(request) or (after := after - 1) >= 0:
            return None
        reset = reset or time.time() + seconds
        return _too_many(reset if says_until else None) if time.time() < reset else None

    return hook


def _too_many(reset):
    headers = (("X-RateLimit-Reset", str(math.ceil(reset))),) if reset else ()
    return Fault(429, {"message": "too many requests."}, headers=headers)


class ErrorReply(Exception):
    """Raised while answering, to reply with this status and body."""

    def __init__(self, status, body):
        super().__init__(status, body)
        self.status, self.body = status, body


class LoopbackServer:
    """Use in a `with` block. A subclass gives `answer(request) -> (status, body)`."""

    def __init__(self):
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Fault | None] | None = None
        self.latency = 0
        """The seconds that each reply takes."""
        self.lock = threading.RLock()
        self._http = _Server(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """From now on, connections are refused."""
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fail(self, fault, on="", times=math.inf):
        """Set the hook to meet requests whose "METHOD /path" contains `on` with `fault`."""

        def hook(request):
            nonlocal times
            if times > 0 and on in str(request):
                times -= 1
                return fault
            return None

        self.fault = hook

    def received(self, on=""):
        """The requests whose "METHOD /path" contains `on`."""
        return [request for request in self.requests if on in str(request)]

    def answer(self, request):
        raise NotImplementedError

    def _serve(self, request):
        """A status and a body, or else the fault that takes their place."""
        with self.lock:
            self.requests.append(request)
            fault = self.fault(request) if self.fault else None
            if fault and not fault.after:
                return fault
            try:
                reply = self.answer(request)
            except ErrorReply as error:
                reply = error.status, error.body
            return fault or reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, owner):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.owner = owner
        self.connections = set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError("the client died while sending")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(
            self.command, unquote(url.path), dict(parse_qsl(url.query)), headers, body
        )
        outcome = self.server.owner._serve(request)
        if latency := self.server.owner.latency:
            time.sleep(latency)
        if isinstance(outcome, Fault):
            self._misbehave(outcome)
        else:
            self._reply(*outcome)

    do_POST = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _misbehave(self, fault):
        if fault.then:
            fault.then()
        if fault.drip:
            self.wfile.write(fault.drip)
            while True:
                time.sleep(0.02)
                self.wfile.write(b" ")
        if fault.raw:
            self.wfile.write(fault.raw)
        if fault.hang:
            self.rfile.read()
        if fault.status is None:
            self.close_connection = True
        else:
            self._reply(fault.status, fault.body, fault.headers)

    def _reply(self, status, body, headers=()):
        is_text = isinstance(body, str)
        content = body
        if not isinstance(body, bytes):
            content = (body if is_text else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_text else "application/json")
        self.send_header("Content-Length", str(len(content)))
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
