"""TCP ports that no parallel test can take."""

import socket


class Ports:
    """Holds each port with a socket that is bound but never listens.

    The kernel gives such a port to nobody who asks for a free one, yet a server that sets
    SO_REUSEADDR can still listen on it. Until one does, connections to it are refused.
    """

    def __init__(self):
        self._holders = []

    def reserve(self):
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        holder = socket.socket(family)
        self._holders.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        return holder.getsockname()[1]

    def close(self):
        for holder in self._holders:
            holder.close()


def accepts(port, host="127.0.0.1"):
    """Whether something listens on the port."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class BlackHole:
    """A loopback port that never answers a SYN, because its accept queue is full."""

    def __init__(self, host="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=0)
        self.port = self._listener.getsockname()[1]
        self._filler = socket.create_connection((host, self.port))
        self.authority = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.route = f"http://{self.authority}"
        self.url = self.route + "/"

    def close(self):
        self._filler.close()
        self._listener.close()
