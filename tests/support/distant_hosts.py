"""Two hosts with real delay between them, so that a request and a FIN can cross."""

import collections
import contextlib
import fcntl
import os
import select
import struct
import time

from .network import TwoHosts, _ip
from .nginx import Nginx
from .server import spawn

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


class DistantHosts(TwoHosts):
    """Adds a second link, of two tun devices, on which each packet takes `delay` seconds."""

    NEAR, FAR = "192.0.2.1", "192.0.2.2"

    def __init__(self, delay):
        super().__init__()
        self._delay, self._closing = delay, False
        self._near = _open_tun(self.NEAR)
        with self.on_other_host():
            self._far = _open_tun(self.FAR)
        self._carrier = spawn(self._carry)

    def nginx(self, folder, port, ca, tls, directives):
        """Starts nginx on the other host, at FAR."""
        listen = f"listen {self.FAR}:{port} {'ssl' * tls};"
        with self.on_other_host():
            return Nginx(folder, port, ca, tls=tls, directives=listen + directives)

    def close(self):
        self._closing = True
        self._carrier.join()
        os.close(self._near)
        os.close(self._far)
        super().close()

    def _carry(self):
        peer = {self._near: self._far, self._far: self._near}
        in_flight = collections.deque()
        while not self._closing:
            wait = in_flight[0][0] - time.monotonic() if in_flight else self._delay
            for tun in select.select(peer, [], [], max(wait, 0))[0]:
                in_flight.append((time.monotonic() + self._delay, peer[tun], os.read(tun, 1 << 16)))
            while in_flight and in_flight[0][0] <= time.monotonic():
                _, tun, packet = in_flight.popleft()
                with contextlib.suppress(OSError):
                    os.write(tun, packet)


def _open_tun(address):
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"slow", IFF_TUN | IFF_NO_PI))
    _ip(f"address add {address}/24 dev slow", "link set slow up")
    return tun
