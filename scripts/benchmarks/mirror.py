"""Intercepted apps that speak HTTP/2: their parallel calls, and what a one-shot call costs."""

import contextlib
import functools
import json
import os
import ssl
import subprocess
import time
from collections.abc import Iterator

from h2 import connection, events  # type: ignore[import]
from support.client import Client
from support.distant_hosts import DistantHosts
from support.nginx import Nginx

from .cold import CURL_ENV
from .cost import cost_rows
from .figures import Figure, Row, ratio_at_most
from .https import CLIENTS, Caller, steady_on_threads
from .interception import Contender, intercepting, start_ending_tls
from .lab import Lab, program, progress
from .origin import Origin
from .proxies import Setup
from .scripted_origin import HOST

CALLS = 30
TABLE = f"Time for {CALLS} parallel HTTP/2 calls from one curl, 50 ms each way, ms"


def parallel_calls(lab: Lab, _: Origin) -> Iterator[Row]:
    if os.geteuid() != 0:
        progress("parallel: a link with real delay needs root, so it is left out")
        return
    with contextlib.closing(DistantHosts(0.05)) as hosts, lab.scope():
        port = lab.free_port()
        with hosts.on_other_host():
            lab.cleanup.enter_context(contextlib.closing(Nginx(
                lab.folder / f"parallel{port}", port, lab.ca, tls=True,
                directives=f"listen {hosts.FAR}:{port} ssl http2;")))
        proxy = intercepting(lab, Setup(port, "h2-tls", http2_apps=True, address=hosts.FAR))
        direct = ["--cacert", lab.ca.file, "--connect-to", f"::{hosts.FAR}:{port}"]
        intercepted = ["--cacert", str(proxy.signer),
                       "-x", f"http://127.0.0.1:{proxy.process.port}"]
        admin = json.loads((lab.folder / f"keepwarm{proxy.process.port}.yaml").read_text())["admin"]

        def after_drain(*options: str) -> Figure:
            with Client(admin) as client:
                client.post("/drain", b"", headers={"Host": "localhost"})
            return _time_calls(*options)

        for method, body in {"GET": ["-G"], "POST": ["-d", "pay"]}.items():
            _time_calls(*intercepted, *body)
            for pool, call, limit in ("warm", _time_calls, 1.0), ("empty", after_drain, 1.05):
                times = lab.interleave({
                    "Direct": functools.partial(_time_calls, *direct, *body),
                    "Intercepted": functools.partial(call, *intercepted, *body)})
                yield Row(TABLE, f"{method}, with the pool {pool}", times,
                          ratio_at_most(times["Intercepted"], times["Direct"], limit, "direct"))


def _time_calls(*options: str) -> Figure:
    start = time.monotonic()
    said = subprocess.run(
        [program("curl"), "-q", "-sZ", "-o", "/dev/null", "--max-time", "30", *options,
         "-w", "%{http_version} %{http_code}\n", f"https://{HOST}/?[1-{CALLS}]"],
        capture_output=True, text=True, env=CURL_ENV).stdout
    return Figure([(time.monotonic() - start) * 1000], CALLS - said.count("2 200"))


def one_shot_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    with lab.on_both_cores():
        contenders = start_ending_tls(lab, Setup(origin.h2_tls_port, "h2-tls", http2_apps=True))
        yield from cost_rows("One-shot HTTP/2 clients, intercepted", lab.interleave({
            name: functools.partial(steady_on_threads, lab, origin, each.process, CLIENTS,
                                    Http2Caller(each))
            for name, each in contenders.items()}), 1.0)


class Http2Caller(Caller):
    def __init__(self, contender: Contender) -> None:
        super().__init__(("127.0.0.1", contender.process.port), contender.signer,
                         contender.by_proxy)
        self._context.set_alpn_protocols(["h2", "http/1.1"])

    def _get(self, tls: ssl.SSLSocket) -> bytes:
        session, body = connection.H2Connection(), b""
        session.initiate_connection()
        session.send_headers(1, [(":method", "GET"), (":scheme", "https"), (":authority", HOST),
                                 (":path", "/small")], end_stream=True)
        tls.sendall(session.data_to_send())
        while received := tls.recv(1 << 16):
            for event in session.receive_data(received):
                body += event.data if isinstance(event, events.DataReceived) else b""
                if isinstance(event, events.StreamEnded):
                    return body
            if pending := session.data_to_send():
                tls.sendall(pending)
        return b""
