"""The far end of a tunnel."""

import contextlib
import queue

from .server import Server
from .waiting import PATIENCE
from .wire import Wire


class Peer:
    """A TCP server whose connections the test drives itself."""

    def __init__(self, cleanup):
        self._cleanup, self._accepted = cleanup, queue.SimpleQueue()
        server = cleanup.enter_context(contextlib.closing(Server(self._accepted.put)))
        self.authority = f"127.0.0.1:{server.port}"

    def accept(self):
        sock = self._cleanup.enter_context(self._accepted.get(timeout=PATIENCE))
        sock.settimeout(PATIENCE)
        return Wire(sock)
