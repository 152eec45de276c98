"""An origin that gives up on idle connections without a hint: the far end of the idle race."""

import contextlib

from .origin import Connection
from .server import Server


class ImpatientOrigin:
    """Answers 200 until a connection has idled for `limit` seconds, which a test may change.

    Its FIN then takes `fin_delay` seconds to arrive, and a request sent meanwhile gets a reset.

    served   the methods of the requests that it answered
    lost     how many requests arrived too late
    gave_up  how many connections it has ended, either way
    """

    def __init__(self, limit, fin_delay=0.0):
        self.limit, self.fin_delay = limit, fin_delay
        self.served = []
        self.opened = self.lost = self.gave_up = 0
        self._server = Server(self._serve)
        self.port = self._server.port
        self.route = f"http://127.0.0.1:{self.port}"
        self.url = self.route + "/"

    def close(self):
        self._server.close()

    def _serve(self, sock):
        self.opened += 1
        connection = Connection(sock)
        with sock, contextlib.suppress(OSError):
            self._answer(connection)
            while connection.has_input(self.limit):
                self._answer(connection)
            if connection.has_input(self.fin_delay) and connection.read_some():
                self.lost += 1
                connection.reset()
            self.gave_up += 1

    def _answer(self, connection):
        request = connection.read_request()
        request.body += b"".join(connection.body_pieces(request))
        self.served.append(request.method)
        connection.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
