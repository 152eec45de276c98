"""An origin for what nginx can't be told to do: exact chunks, paced events, and reading uploads."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .lab import KIB, Lab
from .origin import start_nginx

HOST = "api.example.test"
EVENT_INTERVAL = 0.001

HTTP2_FRONT = """
    upstream scripted {{
        server 127.0.0.1:{origin_port};
        keepalive 64;
        keepalive_requests 1000000000;
    }}
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate {cert_file};
        ssl_certificate_key {key_file};
        ssl_protocols TLSv1.3;
        client_max_body_size 0;
        client_body_buffer_size 1m;
        location / {{
            proxy_pass http://scripted;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_request_buffering off;
            proxy_buffering off;
            proxy_buffer_size 256k;
            proxy_buffers 4 256k;
        }}
    }}
}}
"""


@dataclass(frozen=True)
class Script:
    """One request and its response. Bodies hold nothing but the letter x."""

    download: int = KIB
    chunk: int = 0  # the size of the response's chunks, if it has any
    paced: bool = False  # each chunk is sent alone, and counts as a request
    upload: int = 0
    chunked_upload: bool = False

    def writes(self) -> Sequence[bytes]:
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
        if not self.chunk:
            return [head + b"Content-Length: %d\r\n\r\n" % self.download + b"x" * self.download]
        pieces = [b"%x\r\n%s\r\n" % (self.chunk, b"x" * self.chunk)] * (self.download // self.chunk)
        pieces[0] = head + b"Transfer-Encoding: chunked\r\n\r\n" + pieces[0]
        pieces[-1] += b"0\r\n\r\n"
        return pieces if self.paced else [b"".join(pieces)]


class ScriptedOrigin:
    """Follows its script for every request, on a port for each protocol: plain, tls and h2-tls."""

    def __init__(self, lab: Lab, script: Script) -> None:
        self._script, self._writes = script, script.writes()
        self._done = 0.0
        self._tls = lab.ca.server_context(HOST, "localhost", "127.0.0.1")
        self.ports = {name: lab.free_port() for name in ("plain", "tls", "h2-tls")}
        for name in "plain", "tls":
            listener = socket.create_server(("127.0.0.1", self.ports[name]), reuse_port=True)
            lab.cleanup.enter_context(listener)
            lab.cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
            threading.Thread(target=self._accept, args=(listener, name == "tls")).start()
        cert_file, key_file = lab.ca.issue(HOST, "localhost", "127.0.0.1")
        start_nginx(lab, self.ports["h2-tls"], 1024, HTTP2_FRONT.format(
            port=self.ports["h2-tls"], origin_port=self.ports["plain"], cert_file=cert_file,
            key_file=key_file), lab.load_core)

    def requests(self) -> float:
        """An upload counts bit by bit, as a round has only a few."""
        return self._done

    def _accept(self, listener: socket.socket, tls: bool) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0], tls),
                                 daemon=True).start()

    def _serve(self, sock: socket.socket, tls: bool) -> None:
        space = bytearray(256 * KIB)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), \
                self._tls.wrap_socket(sock, server_side=True) if tls else sock as peer:
            while received := peer.recv(4 * KIB):
                if self._script.upload:
                    self._read_upload(peer, received, space)
                for write in self._writes:
                    peer.sendall(write)
                    self._done += not self._script.upload
                    if self._script.paced:
                        time.sleep(EVENT_INTERVAL)

    def _read_upload(self, peer: socket.socket, received: bytes, space: bytearray) -> None:
        head, _, tail = received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        size = len(tail)
        self._done += size / self._script.upload
        while size < int(length[1]) if length else not tail.endswith(b"\r\n0\r\n\r\n"):
            if not (count := peer.recv_into(space)):
                raise ConnectionAbortedError
            size += count
            tail = tail[-8:] + space[max(0, count - 8):count]
            self._done += count / self._script.upload
