"""What a tunnel costs, beside HAProxy in TCP mode."""

import functools
import socket
import threading
from collections.abc import Iterator

from .cost import cost_rows
from .figures import Row
from .https import steady_on_threads
from .lab import MIB, BenchError, Lab, Process, program
from .origin import Origin
from .proxies import keepwarm_with

HAPROXY = """
global
    nbthread 1
    maxconn 512
    tune.pipesize 1048576
defaults
    mode tcp
    timeout connect 10s
    timeout client 10m
    timeout server 10m
listen proxy
    bind 127.0.0.1:{port} defer-accept backlog 4096
    {choice}
    server origin 127.0.0.1:{origin_port}
"""
SPLICE = "option splice-request\n    option splice-response"


def bulk(lab: Lab, origin: Origin) -> Iterator[Row]:
    """The origin's responses are 1 MiB each, so the cost of a request is the cost per MiB."""
    proxies = {"keepwarm": keepwarm_with(lab, {}), **_haproxy(lab, origin.port, SPLICE)}
    yield from cost_rows("A tunnel, per MiB", lab.interleave({
        name: functools.partial(
            steady_on_threads, lab, origin, proxy, 8,
            functools.partial(_download, proxy.port, origin.port if name == "keepwarm" else None))
        for name, proxy in proxies.items()}), 1.0)


def _haproxy(lab: Lab, origin_port: int, choice: str) -> dict[str, Process]:
    if "HAProxy" not in lab.options.contenders:
        return {}
    port = lab.free_port()
    file = lab.write(f"haproxy{port}.cfg",
                     HAPROXY.format(port=port, origin_port=origin_port, choice=choice))
    return {"HAProxy": lab.serve([program("haproxy"), "-db", "-f", file], port, lab.proxy_core)}


def _download(port: int, connect_to: int | None, stop: threading.Event) -> None:
    space = memoryview(bytearray(MIB))
    with socket.create_connection(("127.0.0.1", port), 10) as app:
        if connect_to:
            app.sendall(f"CONNECT 127.0.0.1:{connect_to} HTTP/1.0\r\n\r\n".encode())
            app.recv(1024)
        while not stop.is_set():
            app.sendall(b"GET /large HTTP/1.1\r\nHost: origin\r\n\r\n")
            head, _, body = app.recv(4096).partition(b"\r\n\r\n")
            left = MIB - len(body)
            while left and (count := app.recv_into(space, left)):
                left -= count
            if left or b" 200 " not in head:
                raise BenchError("a wrong answer")
