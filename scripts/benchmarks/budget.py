"""Resident memory at the default max_buffered, while thousands of apps or an origin stall."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from support.client import Client
from support.wire import format_request

from .figures import Figure, Row, at_most
from .lab import MIB, Lab, Process
from .origin import Origin, start_nginx
from .proxies import keepwarm_with

TABLE = "Peak resident memory with `max_buffered: 128MiB`, MiB"
LIMIT = 128 + 64
LONG_VALUE = "x" * 60_000

# Small socket buffers, and no length that would let a body go through a pipe: what apps leave
# unread has to wait in keepwarm, and not in the kernel.
STREAMING_ORIGIN = """
    large_client_header_buffers 4 128k;
    server {{
        listen 127.0.0.1:{port} backlog=4096 sndbuf=16k;
        listen 127.0.0.1:{h2_port} http2 backlog=4096;
        root .;
        sub_filter_types *;
        sub_filter absent absent;
    }}
}}
"""


class Crowd:
    """A keepwarm whose limits allow a crowd, an origin for the crowd, and one for a healthy app."""

    def __init__(self, lab: Lab, healthy: Origin, http2: bool, **settings: Any) -> None:
        port, h2_port, self.admin = (lab.free_port() for _ in range(3))
        self.origin_pid = start_nginx(
            lab, port, 16384, STREAMING_ORIGIN.format(port=port, h2_port=h2_port), lab.load_core)
        authority = f"127.0.0.1:{h2_port if http2 else port}"
        self.url = f"http://{authority}/huge"
        self.lab, self.healthy = lab, healthy
        self.socket = lab.folder / f"{port}.socket"
        self.proxy: Process = keepwarm_with(lab, {
            "admin": self.admin, "limits": {"max_total": "off"},
            "upstreams": [{
                "match": authority, "listen": f"unix:{self.socket}", "max_per_route": "off",
                "max_pending": "off", "http_version": 2 if http2 else "1.1", **settings}]})

    def send(self, count: int, request: bytes) -> None:
        for _ in range(count):
            client = self.lab.cleanup.enter_context(Client(self.socket))
            with contextlib.suppress(OSError):
                client.sock.setblocking(False)
                client.sock.send(request)

    def freeze_origin(self) -> None:
        os.kill(self.origin_pid, signal.SIGSTOP)

    def peak(self) -> Figure:
        """Once the daemon has come to rest. It is an error if a healthy app is then not served."""
        before, deadline = -1, time.monotonic() + 30
        while (now := self._buffered()) != before and time.monotonic() < deadline:
            before = now
            time.sleep(1)
        with Client(self.proxy.port) as client:
            response = client.get(f"http://127.0.0.1:{self.healthy.port}/large")
        return Figure([self.proxy.resident_bytes(peak=True) / MIB], int(len(response.body) != MIB))

    def _buffered(self) -> int:
        with Client(self.admin) as client:
            return int(json.loads(client.get(f"http://127.0.0.1:{self.admin}/stats").text)
                       ["buffered_bytes"])


def _not_reading(crowd: Crowd) -> None:
    crowd.send(5000, format_request("GET", crowd.url))


def _partial_heads(crowd: Crowd) -> None:
    crowd.send(4000, format_request("GET", crowd.url, {"X-Long": LONG_VALUE})[:-4])


def _held_uploads(crowd: Crowd) -> None:
    crowd.freeze_origin()
    crowd.send(4000, format_request("POST", crowd.url, body=bytes(MIB)))


def _frozen_origin(crowd: Crowd) -> None:
    with Client(crowd.socket) as client:
        client.request("HEAD", crowd.url)
    crowd.freeze_origin()
    request = format_request("GET", crowd.url, {"X-Long": LONG_VALUE})
    for _ in range(100):
        with crowd.lab.scope():
            crowd.send(100, request)
            time.sleep(0.05)


CASES: list[tuple[str, Callable[[Crowd], None], bool, dict[str, Any]]] = [
    ("5,000 apps that don't read, HTTP/1.1", _not_reading, False, {}),
    ("5,000 apps that don't read, HTTP/2", _not_reading, True, {}),
    ("4,000 partial heads of 60 kB", _partial_heads, False, {}),
    ("4,000 held uploads", _held_uploads, False, {"max_per_route": 128}),
    ("10,000 heads of 60 kB for a frozen HTTP/2 origin", _frozen_origin, True,
     {"validate_after_inactivity": "off"}),
]


def stalls(lab: Lab, origin: Origin) -> Iterator[Row]:
    for label, stall, http2, settings in CASES:
        with lab.scope():
            crowd = Crowd(lab, origin, http2, **settings)
            stall(crowd)
            peak = crowd.peak()
        yield Row(TABLE, label, {"keepwarm": peak}, at_most(peak, LIMIT, "MiB"))
