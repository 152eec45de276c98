"""Steady traffic, to run behind something that must not disturb it."""

import itertools
import threading

from .client import Client
from .waiting import in_background, wait_until


class Load:
    """Clients that POST to `url` through the proxy at `address`, each on a new connection.

    `url` must echo bodies. Leaving the `with` block fails unless every request got its own back.
    """

    def __init__(self, address, url, clients=3):
        self._address, self._url = address, url
        self._stop = threading.Event()
        self._serial = itertools.count()
        self.served = []
        self._clients = [in_background(self._send) for _ in range(clients)]

    def __enter__(self):
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for client in self._clients:
            client.result()

    def wait_for_more(self, count=3):
        goal = len(self.served) + count
        wait_until(lambda: len(self.served) >= goal or self._stop.is_set())

    def _send(self):
        try:
            while not self._stop.is_set():
                body = f"request {next(self._serial)}"
                with Client(self._address) as client:
                    response = client.post(self._url, body=body.encode())
                assert (response.status, response.text) == (200, body), response
                self.served.append(body)
        finally:
            self._stop.set()
