"""One request at a scripted origin, and the means to answer it."""

import http
import socket

from .wire import Truncated, chunk, format_fields, has_field, pairs, to_bytes

TCP_ESTABLISHED = 1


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
