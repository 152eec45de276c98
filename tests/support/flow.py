"""Bodies too large to hold, for tests of backpressure."""

import time

from .waiting import wait_until

MIB = 1 << 20
BLOCK = bytes(64 << 10)

# For a daemon whose memory is measured: ASan otherwise keeps what has been freed.
NO_QUARANTINE = {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}


class Flood:
    """`size` bytes, and how many of them have been `sent`. As a step, it responds with them."""

    def __init__(self, size):
        self.size, self.sent = size, 0
        self._last_progress = None

    def __call__(self, exchange):
        exchange.read_body()
        exchange.send_head(200, {"Content-Length": self.size})
        self.pour(exchange.send_body)
        exchange.end()

    def pour(self, send):
        while self.sent < self.size:
            send(BLOCK)
            self.sent += len(BLOCK)
            self._last_progress = time.monotonic()

    def wait_until_blocked(self):
        """Returns how much was sent before the receiver stopped taking more."""
        wait_until(lambda: self._last_progress and time.monotonic() - self._last_progress > 0.3)
        return self.sent


def upload(client, target, flood):
    """POSTs the flood, and returns the response."""
    client.send_request("POST", target, {"Content-Length": flood.size})
    flood.pour(client.send)
    return client.response()
