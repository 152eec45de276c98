"""A scripted origin server that counts its connections and records what it receives."""

import collections
import http
import re
import socket
import struct
import threading

from .server import Server, shut_down
from .steps import respond
from .wire import Request, Truncated, Wire, chunk, format_fields, has_field, pairs, to_bytes


class Origin:
    """Each request, on whichever connection, gets the script's next step, and then `default`.

    Steps are in steps.py. `tls` is a server's SSLContext; see Authority.server_context.

    connections  every Connection accepted so far, in order
    requests     every Request whose head has arrived; its body grows as a step reads it
    """

    def __init__(self, tls=None, protocol="1.1", host="127.0.0.1", port=0):
        self.tls, self.protocol, self.host = tls, protocol, host
        self.default = respond()
        self.connections = []
        self.requests = []
        self.ending = threading.Event()
        self._steps = collections.deque()
        self._faults = []
        self._lock = threading.Lock()
        if tls:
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

    def play(self, exchange):
        """Records the request, and runs the step that is due."""
        with self._lock:
            self.requests.append(exchange.request)
            exchange.request.connection = exchange.connection
            exchange.connection.requests.append(exchange.request)
            step = self._steps.popleft() if self._steps else self.default
        step(exchange)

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
        while not connection.closed:
            self.play(Exchange(self, connection, connection.read_request()))


class Connection(Wire):
    """One accepted connection. After a TLS handshake, the TLS attributes are set."""

    def __init__(self, sock):
        super().__init__(sock)
        self.requests = []
        self.closed = False
        self.server_name = self.resumed = self.client_certificate = self.tls_version = None

    def accept_tls(self, context):
        self.sock = context.wrap_socket(self.sock, server_side=True, do_handshake_on_connect=False)
        self.sock.do_handshake()
        self.server_name = getattr(self.sock, "requested_name", None)
        self.resumed = self.sock.session_reused
        self.client_certificate = self.sock.getpeercert()
        self.tls_version = self.sock.version()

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


class BaseExchange:
    """What a step works with, in either protocol.

    request, connection
    body_pieces()               yields the request's body as it arrives, without keeping it
    read_body()                 reads the rest of it into request.body
    send_head(status, headers)  1xx or final; without Content-Length, a body of unknown length
    send_body(data), end(trailers)
    hang_up(), reset()          end the connection with FIN or RST
    abandoned()                 whether keepwarm has given up on this exchange
    wait(event)                 pauses the step
    """

    def __init__(self, origin, connection, request):
        self.origin, self.connection, self.request = origin, connection, request

    def read_body(self):
        if not self.request.complete:
            for piece in self.body_pieces():
                self.request.body += piece
        return self.request.body

    def hang_up(self):
        self.connection.hang_up()

    def reset(self):
        self.connection.reset()

    def wait(self, event):
        while not event.wait(0.02):
            if self.origin.ending.is_set():
                self.hang_up()
                raise Truncated("the test is over")


class Exchange(BaseExchange):
    """An HTTP/1.1 exchange. For raw bytes, use `connection`, which is a Wire."""

    _chunked = False

    def body_pieces(self):
        return self.connection.body_pieces(self.request)

    def send_head(self, status, headers=()):
        headers = pairs(headers)
        bodiless = status < 200 or status in (204, 304) or self.request.method == "HEAD"
        self._chunked = not bodiless and not has_field(headers, "content-length")
        if self._chunked:
            headers.append(("Transfer-Encoding", "chunked"))
        phrase = {code.value: code.phrase for code in http.HTTPStatus}.get(status, "Unknown")
        self.connection.send(to_bytes(f"HTTP/1.1 {status} {phrase}\r\n") + format_fields(headers))

    def send_body(self, data):
        if data and self.request.method != "HEAD":
            self.connection.send(chunk(data) if self._chunked else data)

    def end(self, trailers=()):
        if self._chunked:
            self.connection.send(b"0\r\n" + format_fields(trailers))

    def abandoned(self):
        state = self.connection.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
        return state != TCP_ESTABLISHED


TCP_ESTABLISHED = 1
