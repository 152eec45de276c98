"""What an app gains: the time that one HTTPS call takes, on a connection of its own."""

import contextlib
import functools
import ssl
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

from support.client import Client
from support.relay import Relay

from .figures import Figure, Row, ratio_at_most
from .lab import Lab
from .origin import Origin
from .proxies import keepwarm_with

TABLE = "Time per one-shot HTTPS call, ms"
HOST = "api.example.test"


def https_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    folder = lab.folder / "interception"
    subprocess.run([lab.options.binary, "ca", "init", "--dir", folder, HOST], check=True,
                   capture_output=True)
    ca = {"cert_file": str(folder / "ca.pem"), "key_file": str(folder / "ca.key")}
    relay = lab.cleanup.enter_context(contextlib.closing(Relay(origin.tls_port, delay=0.020)))

    near = _time_calls(lab, origin.tls_port, ca)
    yield Row(TABLE, "On loopback", near)
    far = _time_calls(lab, relay.port, ca)
    yield Row(TABLE, "20 ms each way", far,
              ratio_at_most(far["Intercepted"], far["Direct"], 0.6, "direct, intercepted"))


def _time_calls(lab: Lab, port: int, ca: dict[str, str]) -> dict[str, Figure]:
    def proxy_port(**settings: Any) -> int:
        rule = {"match": HOST, "connect_to": f"127.0.0.1:{port}", "tls": {"ca_file": lab.ca.file}}
        return keepwarm_with(lab, {"ca": ca, "upstreams": [rule | settings]}).port

    trust, only_ours = lab.ca.client_context(), ssl.create_default_context(cafile=ca["cert_file"])
    calls = {"Direct": functools.partial(_direct, port, trust),
             "Tunnelled": functools.partial(_by_connect, proxy_port(), trust),
             "Intercepted": functools.partial(_by_connect, proxy_port(intercept=True), only_ours),
             "Upgraded": functools.partial(_upgraded, proxy_port(scheme="https"))}
    return lab.interleave({name: functools.partial(_repeat, call, lab.options.seconds / 4)
                           for name, call in calls.items()})


def _repeat(call: Callable[[], bool], seconds: float) -> Figure:
    errors = int(not call())  # the first one warms the pool
    times: list[float] = []
    while sum(times) < seconds:
        start = time.monotonic()
        errors += not call()
        times.append(time.monotonic() - start)
    return Figure([statistics.median(times) * 1e3], errors)


def _direct(port: int, trust: ssl.SSLContext) -> bool:
    with Client(port) as client:
        return _get(client.start_tls(trust, HOST), "/small")


def _by_connect(port: int, trust: ssl.SSLContext) -> bool:
    with Client(port) as client:
        client.tunnel(f"{HOST}:443")
        return _get(client.start_tls(trust, HOST), "/small")


def _upgraded(port: int) -> bool:
    with Client(port) as client:
        return _get(client, f"http://{HOST}/small")


def _get(client: Client, target: str) -> bool:
    return bool(client.get(target, headers={"Host": HOST, "Connection": "close"}).status == 200)
