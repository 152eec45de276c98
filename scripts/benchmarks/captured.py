"""What a short captured tunnel costs. It runs in a network namespace of its own."""

import contextlib
import functools
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

from support.capture import CAPTURED, FAR, nft
from support.network import TwoHosts
from support.users import as_user

from .cost import cost_rows
from .figures import Row
from .https import CLIENTS, Caller, steady_on_threads
from .lab import BenchError, Lab, Process, program
from .load import Sample
from .origin import Origin
from .proxies import keepwarm_with
from .scripted_origin import HOST

DIALLED_PORTS = {"keepwarm": 443, "HAProxy": 8443}

HAPROXY = """
global
    nbthread 1
defaults
    mode tcp
    timeout connect 10s
    timeout client 10m
    timeout server 10m
    option tcp-smart-accept
    option tcp-smart-connect
frontend captured
    bind 127.0.0.1:{port} defer-accept backlog 4096
    tcp-request inspect-delay 5s
    tcp-request content accept if {{ req.ssl_hello_type 1 }}
    use_backend origin if {{ req.ssl_sni -i {host} }}
backend origin
    server origin 127.0.0.1:{origin_port}
"""


def short_tunnels(lab: Lab, _: Origin) -> Iterator[Row]:
    """Both proxies get connections meant for another host, choose by SNI, and dial one address."""
    with contextlib.closing(TwoHosts()), lab.scope():
        origin = Origin(lab)
        starts = {"keepwarm": _keepwarm, "HAProxy": _haproxy}
        samples = lab.interleave({
            name: functools.partial(_steady_state, lab, origin, start(lab, origin),
                                    DIALLED_PORTS[name])
            for name, start in starts.items() if name in lab.options.contenders})
    yield from cost_rows("A short captured tunnel", samples, 1.0)


def _keepwarm(lab: Lab, origin: Origin) -> Process:
    capture = {"users": [CAPTURED], "ports": [DIALLED_PORTS["keepwarm"]]}
    proxy = keepwarm_with(lab, {"capture": capture, "upstreams": [
        {"match": HOST, "connect_to": f"127.0.0.1:{origin.tls_port}"}]})
    file = lab.write("capture.yaml", f"capture: {capture}")
    process = lab.cleanup.enter_context(subprocess.Popen(
        [lab.options.binary, "capture", "-c", file, "--user", "root"], stderr=subprocess.PIPE,
        text=True))
    lab.cleanup.callback(process.terminate)
    if process.stderr and "capturing" not in (said := process.stderr.readline()):
        raise BenchError(said.strip())
    return proxy


def _haproxy(lab: Lab, origin: Origin) -> Process:
    port = lab.free_port()
    nft("add table ip bench; add chain ip bench output { type nat hook output priority -100; };"
        f"add rule ip bench output tcp dport {DIALLED_PORTS['HAProxy']} redirect to :{port}")
    file = lab.write("captured.cfg",
                     HAPROXY.format(port=port, host=HOST, origin_port=origin.tls_port))
    return lab.serve([program("haproxy"), "-db", "-f", file], port, lab.proxy_core)


def _steady_state(lab: Lab, origin: Origin, proxy: Process, port: int) -> Sample:
    def call_as_app(stop: threading.Event) -> None:
        with as_user(CAPTURED):
            caller(stop)

    caller = Caller((FAR, port), Path(lab.ca.file))
    return steady_on_threads(lab, origin, proxy, CLIENTS, call_as_app)
