"""What the handshakes of intercepted calls cost, and what threads gain in a burst of them."""

import contextlib
import functools
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .cost import cost_rows
from .figures import Figure, Row, at_most
from .interception import intercepting, start_ending_tls
from .lab import BenchError, Lab, Process
from .load import SETTLE_SECONDS, Load, Outcome, Sample, measure, running
from .origin import SMALL_BODY, Origin
from .proxies import Setup
from .scripted_origin import HOST

TABLE = "5,000 handshakes at once, on two cores, ms"
CROWD = 5000
CLIENTS = 32


def intercepted_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    def compare(label: str, resumes: bool = False) -> list[Row]:
        with lab.scope():
            contenders = start_ending_tls(lab, Setup(origin.tls_port, "tls", tickets=resumes))
            return list(cost_rows(label, lab.interleave({
                name: functools.partial(
                    steady_on_threads, lab, origin, each.process, CLIENTS,
                    Caller(("127.0.0.1", each.process.port), each.signer, each.by_proxy, resumes))
                for name, each in contenders.items()}), 0.90))

    with lab.on_both_cores():
        yield from compare("One-shot clients, intercepted")
        yield from compare("The same, and they try to resume", resumes=True)


@dataclass(frozen=True)
class Burst:
    total: Figure
    slowest_other: Figure

    def __add__(self, other: "Burst") -> "Burst":
        return Burst(self.total + other.total, self.slowest_other + other.slowest_other)


def handshake_burst(lab: Lab, origin: Origin) -> Iterator[Row]:
    def trial(hellos: list[tuple[str, bytes]], threads: int | str) -> Burst:
        with lab.scope(), lab.on_both_cores():
            proxy = intercepting(lab, Setup(origin.tls_port, "tls"), threads).process
            url = Setup(idle_origin.port).url("/small")
            with running(lab, proxy, Load(url, 1)) as connected, \
                    running(lab, proxy, Load(url, 1, one_shot=True)) as new:
                time.sleep(SETTLE_SECONDS)
                total = _shake_hands_at_once(proxy.port, hellos)
        return Burst(total, Figure([max(connected.slowest, new.slowest) * 1e3],
                                   connected.errors + new.errors))

    idle_origin = Origin(lab)  # the other is busy with a handshake for each name
    default = "`tls_threads: auto`"
    for label, names in ("one name", 1), ("as many names", CROWD):
        hellos = [(f"h{index % names}.example.test", _hello()) for index in range(CROWD)]
        bursts = lab.interleave({default: functools.partial(trial, hellos, "auto"),
                                 "`tls_threads: 0`": functools.partial(trial, hellos, 0)})
        yield Row(TABLE, f"For {label}: until all are answered",
                  {name: burst.total for name, burst in bursts.items()})
        slowest = {name: burst.slowest_other for name, burst in bursts.items()}
        yield Row(TABLE, "The slowest plain request meanwhile", slowest,
                  at_most(slowest[default], 50, "ms"))


def steady_on_threads(lab: Lab, origin: Origin, proxy: Process, count: int,
                      client: Callable[[threading.Event], None]) -> Sample:
    """One round, in which each thread runs the client again and again."""
    outcome, stop = Outcome(), threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            try:
                client(stop)
            except (OSError, BenchError):
                outcome.errors += 1

    threads = [threading.Thread(target=repeat) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        sample = measure(lab, origin, proxy)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    return sample.with_errors(outcome.errors)


class Caller:
    """Makes an HTTPS call on a new connection, and trusts one signer alone."""

    def __init__(self, address: tuple[str, int], signer: Path | None, by_connect: bool = False,
                 resumes: bool = False) -> None:
        self._address, self._by_connect, self._resumes = address, by_connect, resumes
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.load_verify_locations(signer)
        self._session: ssl.SSLSession | None = None

    def __call__(self, _: threading.Event) -> None:
        with socket.create_connection(self._address, 10) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._by_connect:
                plain.sendall(_connect_request(HOST))
                plain.recv(1024)
            with self._context.wrap_socket(plain, server_hostname=HOST,
                                           session=self._session) as tls:
                if not self._get(tls).endswith(SMALL_BODY):
                    raise BenchError("a wrong answer")
                if self._resumes:  # once, as Python is slow to copy a session
                    self._resumes, session = False, tls.session
                    self._session = session if session and session.has_ticket else None

    def _get(self, tls: ssl.SSLSocket) -> bytes:
        tls.sendall(f"GET /small HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n".encode())
        return b"".join(iter(lambda: tls.recv(4096), b""))


def _connect_request(host: str) -> bytes:
    return f"CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n".encode()


@functools.cache
def _hello() -> bytes:
    """It names no host, so the certificate is for that of the CONNECT."""
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
    return sent.read()


def _shake_hands_at_once(port: int, hellos: list[tuple[str, bytes]]) -> Figure:
    """Opens every tunnel, sends every hello, and times the answers."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        apps = []
        for host, _ in hellos:
            apps.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), 10)))
            apps[-1].sendall(_connect_request(host))
        for app in apps:
            app.recv(1024)
            selector.register(app, selectors.EVENT_READ)
        start = time.monotonic()
        for app, (_, hello) in zip(apps, hellos):
            app.sendall(hello)
        while selector.get_map() and (ready := selector.select(10)):
            for key, _ in ready:
                selector.unregister(key.fileobj)
        elapsed = time.monotonic() - start
        answered = sum(app.recv(4096).startswith(b"\x16") for app in apps)
    return Figure([elapsed * 1e3], len(hellos) - answered)
