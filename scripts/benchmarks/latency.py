"""How long requests take: the tail at a fixed rate, and the pause that a scrape causes."""

import collections
import contextlib
import functools
import select
import socket
import statistics
import time
from collections.abc import Iterator

from support.client import Client
from support.waiting import PATIENCE
from support.wire import format_request

from .figures import Figure, Row, own_limit
from .lab import BenchError, Lab
from .origin import SMALL_BODY, Origin
from .proxies import NO_PROXY, Setup, keepwarm_with, start_proxies
from .scaling import many_hosts

TABLE = "Latency"
RATE = 5000
SAMPLES = 1000
CONNECTIONS = 32
ROUTES = 1000


def fixed_rate(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port)
    ports = {name: proxy.port for name, proxy in start_proxies(lab, setup).items()}
    if NO_PROXY in lab.options.contenders:
        ports[NO_PROXY] = origin.port
    medians = {name: Figure([]) for name in ports}

    def trial(name: str) -> Figure:
        with contextlib.closing(Pacer(ports[name], setup.url("/small"))) as pacer:
            pacer.run(SAMPLES // 10)
            percentiles = statistics.quantiles(pacer.run(SAMPLES), n=100)
        medians[name] += Figure([percentiles[49] * 1e6])
        return Figure([percentiles[98] * 1e6], pacer.errors)

    # The machine's own pauses set the tail of a long round, so there are many short ones.
    tails = lab.interleave({name: functools.partial(trial, name) for name in ports}, times=5)
    yield Row(TABLE, f"Median at {RATE:,} requests a second, µs", medians)
    yield Row(TABLE, "99th percentile, µs", tails)


class Pacer:
    """Sends requests on a schedule, and times each from when it was due, not from when it left."""

    def __init__(self, port: int, url: str) -> None:
        self.errors = 0
        self._request: bytes = format_request("GET", url)
        self._sockets: list[socket.socket] = [Client(port).sock for _ in range(CONNECTIONS)]
        self._free = collections.deque(self._sockets)
        self._busy: dict[socket.socket, tuple[float, bytearray]] = {}

    def close(self) -> None:
        for sock in self._sockets:
            sock.close()

    def run(self, count: int) -> list[float]:
        start = time.monotonic()
        schedule = collections.deque(start + index / RATE for index in range(count))
        latencies: list[float] = []
        while schedule or self._busy:
            while schedule and self._free and schedule[0] <= time.monotonic():
                sock = self._free.popleft()
                sock.send(self._request)
                self._busy[sock] = schedule.popleft(), bytearray()
            can_send = schedule and self._free
            pause = max(0, schedule[0] - time.monotonic()) if can_send else PATIENCE
            ready = select.select(list(self._busy), [], [], pause)[0]
            if not ready and not can_send:
                raise BenchError("a request went unanswered")
            for sock in ready:
                latencies += self._receive(sock)
        return latencies

    def _receive(self, sock: socket.socket) -> list[float]:
        due, response = self._busy[sock]
        if not (data := sock.recv(4096)):
            raise BenchError(f"the proxy hung up after {bytes(response[:200])!r}")
        response += data
        if response.startswith(b"HTTP/1.1 200") and not response.endswith(SMALL_BODY):
            return []
        self.errors += not response.endswith(SMALL_BODY)
        del self._busy[sock]
        self._free.append(sock)
        return [time.monotonic() - due]


def scrape(lab: Lab, origin: Origin) -> Iterator[Row]:
    admin_port = lab.free_port()
    proxy = keepwarm_with(lab, {"admin": admin_port})
    url = many_hosts(lab, origin, ROUTES).url
    with Client(proxy.port) as app:
        errors = sum(app.get(url % (index + 1)).status != 200 for index in range(ROUTES))
        for path in "/metrics", "/stats":
            pauses = [_longest_wait(app, url % 1, admin_port, path) * 1e3
                      for _ in range(4 * lab.options.rounds)]
            figures = {"keepwarm": Figure(pauses, errors)}
            yield Row(TABLE, f"Slowest request during a scrape of `{path}`, {ROUTES:,} routes, ms",
                      figures, own_limit(figures, 10, "ms"))


def _longest_wait(app: Client, url: str, admin_port: int, path: str) -> float:
    """Sends the app's requests back to back for as long as one scrape lasts."""
    with Client(admin_port) as scraper:
        scraper.send_request("GET", path, {"Host": "localhost", "Connection": "close"})
        longest, pieces = 0.0, list[bytes]()
        while not pieces or pieces[-1]:
            start = time.monotonic()
            app.get(url)
            longest = max(longest, time.monotonic() - start)
            if scraper.has_input():
                pieces.append(scraper.read_some())
    if not pieces[0].startswith(b"HTTP/1.1 200"):
        raise BenchError(f"{path} answered {pieces[0][:200]!r}")
    return longest
