"""What a scripted origin does with one request.

A step is any function of an exchange (see BaseExchange), so a test can write its own. Those here
first read the request's whole body, and all but `raw` work over either protocol.
"""

import threading

from .waiting import wait_until
from .wire import has_field, pairs


def respond(status=200, body=b"ok", headers=()):
    """A response with Content-Length."""
    def step(exchange):
        exchange.read_body()
        bodiless = status in (204, 304)
        fields = pairs(headers)
        if not bodiless and not has_field(fields, "content-length"):
            fields.append(("Content-Length", len(body)))
        exchange.send_head(status, fields)
        exchange.send_body(b"" if bodiless else body)
        exchange.end()
    return step


def respond_chunked(*pieces, status=200, headers=(), trailers=()):
    """A response of unknown length. A Gate among the pieces holds back the rest."""
    def step(exchange):
        exchange.read_body()
        exchange.send_head(status, headers)
        for piece in pieces:
            if isinstance(piece, Gate):
                piece(exchange)
            else:
                exchange.send_body(piece)
        exchange.end(trailers)
    return step


def echo():
    """A 200 with the request's body, and with its target in X-Target."""
    def step(exchange):
        headers = {"X-Target": exchange.request.target}
        respond(body=bytes(exchange.read_body()), headers=headers)(exchange)
    return step


def truncate(body=b"half", length=None):
    """Part of a body of this length, or of unknown length, and then FIN."""
    def step(exchange):
        exchange.read_body()
        exchange.send_head(200, {} if length is None else {"Content-Length": length})
        exchange.send_body(body)
        exchange.hang_up()
    return step


def raw(data, close=False):
    """Exactly these bytes, in one write."""
    def step(exchange):
        exchange.read_body()
        exchange.connection.send(data)
        if close:
            exchange.hang_up()
    return step


def hang_up():
    """FIN instead of a response."""
    def step(exchange):
        exchange.read_body()
        exchange.hang_up()
    return step


def reset():
    """RST instead of a response."""
    def step(exchange):
        exchange.read_body()
        exchange.reset()
    return step


def stall():
    """Silence, until keepwarm gives up or the test ends."""
    def step(exchange):
        exchange.read_body()
        while not exchange.abandoned():
            if exchange.origin.ending.wait(0.02):
                exchange.hang_up()
                return
    return step


def sequence(*steps):
    """Several steps on one request."""
    def step(exchange):
        for each in steps:
            each(exchange)
    return step


class Gate:
    """A step that waits for the test. `gate.then(respond())` holds a response until `open`."""

    def __init__(self):
        self.arrivals = []
        self._opened = threading.Event()

    def __call__(self, exchange):
        exchange.read_body()
        self.hold(exchange)

    def hold(self, exchange):
        """The same step, but it leaves the request's body unread."""
        self.arrivals.append(exchange)
        exchange.wait(self._opened)

    def then(self, *steps):
        return sequence(self, *steps)

    def wait_for(self, count=1):
        """Returns once this many requests have reached the gate."""
        wait_until(lambda: len(self.arrivals) >= count)

    def open(self):
        self._opened.set()
