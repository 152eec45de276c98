"""A client that sends exactly what the test says."""

import re
import socket
import time

from .waiting import PATIENCE
from .wire import Response, Wire, format_request


class Client(Wire):
    """One connection, to a loopback port, a (host, port) or the path of a unix socket.

    `request` is a whole round trip. For anything else, `send` bytes and call `response`.
    A target is a string, or anything with a `url`, such as an origin.
    """

    def __init__(self, address, source=None):
        if isinstance(address, int):
            address = ("127.0.0.1", address)
        if isinstance(address, tuple):
            sock = socket.create_connection(address, PATIENCE, source and (source, 0))
        else:
            sock = socket.socket(socket.AF_UNIX)
            sock.settimeout(PATIENCE)
            sock.connect(str(address))
        super().__init__(sock)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def give_up(self, how="close"):
        """Waits for longer than an app that fires and forgets would, and then leaves."""
        time.sleep(0.06)
        getattr(self, how)()

    def send_request(self, method, target, headers=(), body=None, version="1.1"):
        return self.send(format_request(method, target, headers, body, version))

    def request(self, method, target, headers=(), body=None, version="1.1"):
        return self.send_request(method, target, headers, body, version).response(method)

    def get(self, target, **options):
        return self.request("GET", target, **options)

    def post(self, target, body=b"data", **options):
        return self.request("POST", target, body=body, **options)

    def tunnel(self, authority):
        """Sends CONNECT for HOST:PORT, and returns the response."""
        return self.request("CONNECT", authority, {"Host": authority})

    def start_tls(self, context, server_name):
        assert not self.buffer
        self.sock = context.wrap_socket(self.sock, server_hostname=server_name)
        return self

    def response_head(self):
        """The next head, interim or final, with its body still unread."""
        line, headers, head = self.read_head()
        status = re.fullmatch(r"HTTP/(1\.[01]) (\d{3}) ([^\r\n\0]*)", line)
        assert status, f"malformed status line: {line!r}"
        return Response(status[1], int(status[2]), status[3], headers, head)

    def read_body(self, response):
        """Reads the body into `response`. Raises Truncated if it visibly ends short."""
        for piece in self.body_pieces(response, until_close=True):
            response.body += piece
        return response

    def response(self, method="GET"):
        """The next final response, whole, to a request that had this method."""
        interim = []
        while (response := self.response_head()).status < 200 and response.status != 101:
            interim.append(response)
        response.interim = interim
        tunnel = method == "CONNECT" and response.status < 300
        if tunnel or method == "HEAD" or response.status in (101, 204, 304):
            return response
        return self.read_body(response)
