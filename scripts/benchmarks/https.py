"""What HTTPS costs: the handshakes of intercepted calls, and large bodies under TLS."""

import contextlib
import functools
import selectors
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from .cost import Traffic, compare, cost_rows
from .figures import Figure, Row, at_most
from .lab import MIB, BenchError, Lab, Process
from .load import SETTLE_SECONDS, Load, Meter, Outcome, Sample, running
from .origin import Origin
from .proxies import Setup, keepwarm_with, start_proxies

TABLE = "Handshakes and the loop"
HOST = "api.example.test"
CROWD = 5000


@dataclass(frozen=True)
class Calls:
    """HTTPS calls, which wrk can't send through CONNECT."""

    path: str
    body_size: int
    clients: int
    one_shot: bool


def intercepted_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    label = "32 one-shot clients, intercepted"
    setup, calls = Setup(origin.tls_port, "tls"), Calls("/small", 1024, 32, True)
    with lab.scope():
        yield from cost_rows(label, _compare(lab, origin, setup, calls), 0.90)
    # On its one core, keepwarm starts no thread unless it is told to.
    samples = _compare(lab, origin, setup, calls, threads=1)
    yield from cost_rows(f"{label}, `tls_threads: 1`", samples, 0.90)
    share = samples["keepwarm"].loop_share
    yield Row(TABLE, "The loop's share of the CPU with `tls_threads: 1`, %", {"keepwarm": share},
              at_most(share, 25, "%"))


def large_bodies(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.tls_port, "tls", large_bodies=True)
    label = "8 clients, 1 MiB, TLS origin"
    with lab.scope():
        yield from compare(lab, origin, start_proxies(lab, setup),
                           Traffic(label, setup, Load(setup.url("/large"), 8)), 1.0)
    yield from cost_rows("8 intercepted clients, 1 MiB, TLS origin",
                         _compare(lab, origin, setup, Calls("/large", MIB, 8, False)), 1.0)


def handshake_burst(lab: Lab, origin: Origin) -> Iterator[Row]:
    def trial(names: int) -> Figure:
        with lab.scope():
            proxy = _intercepting(lab, origin.tls_port)
            hellos = [(f"h{index % names}.example.test", _hello()) for index in range(CROWD)]
            url = Setup(origin.port).url("/small")
            with running(lab, proxy, Load(url, 1)) as connected, \
                    running(lab, proxy, Load(url, 1, one_shot=True)) as new:
                time.sleep(SETTLE_SECONDS)
                unanswered = _shake_hands_at_once(proxy.port, hellos)
        return Figure([max(connected.slowest, new.slowest) * 1e3],
                      unanswered + connected.errors + new.errors)

    slowest = lab.interleave({"one name": functools.partial(trial, 1),
                              "as many names": functools.partial(trial, CROWD)})
    for names, figure in slowest.items():
        yield Row(TABLE, f"Slowest plain request during {CROWD:,} handshakes for {names}, ms",
                  {"keepwarm": figure}, at_most(figure, 50, "ms"))


def _intercepting(lab: Lab, origin_port: int, threads: int | str = "auto") -> Process:
    folder = lab.folder / "wildcard-ca"
    if not folder.exists():
        subprocess.run([lab.options.binary, "ca", "init", "--dir", folder, "*.example.test"],
                       check=True, capture_output=True)
    return keepwarm_with(lab, {
        "ca": {"cert_file": str(folder / "ca.pem"), "key_file": str(folder / "ca.key")},
        "limits": {"tls_threads": threads},
        "upstreams": [{"match": "*.example.test", "intercept": True,
                       "connect_to": f"127.0.0.1:{origin_port}",
                       "tls": {"ca_file": lab.ca.file}}]})


def _compare(lab: Lab, origin: Origin, setup: Setup, calls: Calls,
             threads: int | str = "auto") -> dict[str, Sample]:
    """The peers end TLS on their own port, so only keepwarm pays for a CONNECT."""
    pem = lab.folder / "p256.pem"
    subprocess.run(["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-subj", f"/CN={HOST}", "-keyout", pem, "-out", pem],
                   check=True, capture_output=True)
    proxies = {"keepwarm": _intercepting(lab, setup.port, threads),
               **start_proxies(lab, replace(setup, certificate=pem))}
    return lab.interleave({
        name: functools.partial(_steady_state, lab, origin, proxy, calls, name == "keepwarm")
        for name, proxy in proxies.items()})


def _steady_state(lab: Lab, origin: Origin, proxy: Process, calls: Calls,
                  by_connect: bool) -> Sample:
    with on_threads(functools.partial(call, ("127.0.0.1", proxy.port), calls, by_connect),
                    calls.clients) as outcome:
        time.sleep(SETTLE_SECONDS)
        start = Meter.read(proxy, origin)
        time.sleep(lab.options.seconds)
        end = Meter.read(proxy, origin)
    return end.sample_since(start, outcome.errors)


@contextlib.contextmanager
def on_threads(client: Callable[[threading.Event], None], count: int) -> Iterator[Outcome]:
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
        yield outcome
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@functools.cache
def _trusting() -> ssl.SSLContext:
    """It verifies nothing, so that the load's core goes further."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _connect_request(host: str) -> bytes:
    return f"CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n".encode()


def call(address: tuple[str, int], calls: Calls, by_connect: bool, stop: threading.Event) -> None:
    closing = "Connection: close\r\n" if calls.one_shot else ""
    request = f"GET {calls.path} HTTP/1.1\r\nHost: {HOST}\r\n{closing}\r\n".encode()
    with socket.create_connection(address, 10) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if by_connect:
            plain.sendall(_connect_request(HOST))
            plain.recv(1024)
        with _trusting().wrap_socket(plain, server_hostname=HOST) as tls, \
                tls.makefile("rb") as answer:
            if by_connect and b"keepwarm" not in (tls.getpeercert(binary_form=True) or b""):
                raise BenchError("the call was only tunnelled")
            while True:
                tls.sendall(request)
                status = answer.readline()
                while answer.readline().strip():
                    pass
                if b" 200 " not in status or len(answer.read(calls.body_size)) < calls.body_size:
                    raise BenchError("a wrong answer")
                if calls.one_shot:
                    answer.read()
                if calls.one_shot or stop.is_set():
                    return


def _hello() -> bytes:
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        _trusting().wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
    return sent.read()


def _shake_hands_at_once(port: int, hellos: list[tuple[str, bytes]]) -> int:
    """Opens every tunnel, and then sends every hello. Returns how many got no hello back."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        apps = []
        for host, _ in hellos:
            apps.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), 10)))
            apps[-1].sendall(_connect_request(host))
        for app in apps:
            app.recv(1024)
            selector.register(app, selectors.EVENT_READ)
        for app, (_, hello) in zip(apps, hellos):
            app.sendall(hello)
        while selector.get_map() and (ready := selector.select(10)):
            for key, _ in ready:
                selector.unregister(key.fileobj)
        answered = sum(app.recv(4096).startswith(b"\x16") for app in apps)
    return len(hellos) - answered
