"""A scripted origin server that counts its connections and records what it receives."""

import collections
import contextlib
import re
import socket
import struct
import threading

from .exchange import Exchange
from .http2 import Http2Session
from .server import Server, shut_down
from .steps import respond
from .wire import Request, Wire

ALPN = {"1.1": ["http/1.1"], "2": ["h2"], "auto": ["h2", "http/1.1"]}


class Origin:
    """Each request, on whichever connection, gets the script's next step, and then `default`.

    Steps are in steps.py. `tls` is a server's SSLContext; see Authority.server_context.
    `protocol` is "1.1", "2", or "auto" for whichever the client speaks. `max_streams` is what an
    HTTP/2 connection announces.

    connections  every Connection accepted so far, in order
    requests     every Request whose head has arrived; its body grows as a step reads it
    """

    def __init__(self, tls=None, protocol="1.1", host="127.0.0.1", port=0, max_streams=100):
        self.tls, self.protocol, self.host = tls, protocol, host
        self.max_streams = max_streams
        self.default = respond()
        self.connections = []
        self.requests = []
        self.ending = threading.Event()
        self._steps = collections.deque()
        self._faults = []
        self._lock = threading.Lock()
        if tls:
            tls.set_alpn_protocols(ALPN[protocol])
            tls.sni_callback = lambda sock, name, _: setattr(sock, "requested_name", name)
        self._server = Server(self._serve, host, port)
        self.port = self._server.port
        self.authority = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.route = f"{'https' if tls else 'http'}://{self.authority}"
        self.url = self.route + "/"

    def script(self, *steps):
        self._steps.extend(steps)

    @property
    def opened(self):
        return len(self.connections)

    @property
    def open_now(self):
        return sum(not connection.closed for connection in self.connections)

    def hang_up_all(self):
        for connection in self.connections:
            connection.hang_up()

    def stop_listening(self):
        self._server.close()

    def end_waits(self):
        """Makes every step that waits, now or later, hang up instead."""
        self.ending.set()

    def close(self):
        self.end_waits()
        self.stop_listening()
        self.hang_up_all()
        if self._faults:
            raise self._faults[0]

    def take_step(self, exchange):
        """Records the request, and returns the step that is due."""
        with self._lock:
            self.requests.append(exchange.request)
            exchange.request.connection = exchange.connection
            exchange.connection.requests.append(exchange.request)
            return self._steps.popleft() if self._steps else self.default

    def guarded(self, function, *args):
        """A peer may vanish at any time. Any other exception fails the test at teardown."""
        try:
            function(*args)
        except OSError:
            pass
        except Exception as fault:
            self._faults.append(fault)

    def _serve(self, sock):
        connection = Connection(sock)
        self.connections.append(connection)
        self.guarded(self._converse, connection)
        connection.close()
        connection.closed = True

    def _converse(self, connection):
        if self.tls:
            connection.accept_tls(self.tls)
        if self.protocol == "2" or self.protocol == "auto" and connection.opens_with(b"PRI "):
            connection.http2 = Http2Session(self, connection)
            connection.http2.serve()
            return
        while not connection.closed:
            exchange = Exchange(self, connection, connection.read_request())
            self.take_step(exchange)(exchange)


class Connection(Wire):
    """One accepted connection. After a TLS handshake, the TLS attributes are set.

    `http2` is its Http2Session, if it speaks that.
    """

    def __init__(self, sock):
        super().__init__(sock)
        self.requests = []
        self.closed = False
        self.peer_port = 0
        with contextlib.suppress(OSError):
            self.peer_port = sock.getpeername()[1]
        self.http2 = None
        self.server_name = self.resumed = self.client_certificate = self.tls_version = None

    def accept_tls(self, context):
        self.sock = context.wrap_socket(self.sock, server_side=True, do_handshake_on_connect=False)
        self.sock.do_handshake()
        self.server_name = getattr(self.sock, "requested_name", None)
        self.resumed = self.sock.session_reused
        self.client_certificate = self.sock.getpeercert()
        self.tls_version = self.sock.version()

    def opens_with(self, prefix):
        self.buffer[:0] = self.read_exactly(len(prefix))
        return self.buffer.startswith(prefix)

    def read_request(self):
        line, headers, head = self.read_head()
        parts = re.fullmatch(r"([^ ]+) ([^ ]+) HTTP/(1\.[01])", line)
        assert parts, f"malformed request line: {line!r}"
        return Request(parts[1], parts[2], parts[3], headers, head)

    def hang_up(self):
        """Sends FIN, with no TLS close_notify. Any thread may call this."""
        self.closed = True
        shut_down(self.sock)

    def reset(self):
        """Sends RST once the connection's own thread lets go. Any thread may call this."""
        self.closed = True
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        shut_down(self.sock, socket.SHUT_RD)
