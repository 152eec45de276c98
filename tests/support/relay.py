"""A TCP relay that stands in for the network between keepwarm and an origin."""

import contextlib
import queue
import socket
import time

from .server import Server, shut_down, spawn
from .wire import Wire


class Relay:
    """Carries bytes and FINs to a loopback port, `delay` seconds late in each direction.

    port, authority  where it listens, for `connect_to`
    opened           how many connections it has accepted
    """

    def __init__(self, target_port, delay=0.0):
        self.delay = delay
        self._target_port = target_port
        self._flows = []
        self._forgotten = []
        self._server = Server(self._serve)
        self.port = self._server.port
        self.authority = f"127.0.0.1:{self.port}"

    @property
    def opened(self):
        return len(self._flows)

    def forget_flows(self):
        """Swallows, from now on, whatever the present connections carry, as a middlebox may."""
        self._forgotten = list(self._flows)

    def close(self):
        self._server.close()
        for flow in self._flows:
            for wire in flow:
                shut_down(wire.sock)

    def _serve(self, near):
        with near, socket.socket() as far, contextlib.suppress(OSError):
            flow = (Wire(near), Wire(far))
            self._flows.append(flow)
            far.connect(("127.0.0.1", self._target_port))
            back = spawn(self._carry, flow, far, near)
            self._carry(flow, near, far)
            back.join()

    def _carry(self, flow, source, sink):
        in_flight = queue.SimpleQueue()
        writer = spawn(self._deliver, flow, in_flight, sink)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                in_flight.put((time.monotonic() + self.delay, data))
        in_flight.put((time.monotonic() + self.delay, b""))
        writer.join()

    def _deliver(self, flow, in_flight, sink):
        data = None
        while data != b"":
            due, data = in_flight.get()
            time.sleep(max(0, due - time.monotonic()))
            if flow not in self._forgotten:
                with contextlib.suppress(OSError):
                    sink.sendall(data) if data else sink.shutdown(socket.SHUT_WR)
