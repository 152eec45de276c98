"""Packet loss, for a test that runs in a network namespace of its own."""

import contextlib
import os
import subprocess

# Read on import, before any test has moved.
HOST_NETWORK = os.readlink("/proc/self/ns/net")


def packets_lost(*ports):
    """Meanwhile, whatever is sent to these TCP ports vanishes on its way in."""
    return _dropping("dport", ports)


def flows_forgotten(*connections):
    """The same for what is sent on these connections of an origin, while new ones get through."""
    return _dropping("sport", [0, *(connection.peer_port for connection in connections)])


@contextlib.contextmanager
def _dropping(field, ports):
    assert os.readlink("/proc/thread-self/ns/net") != HOST_NETWORK, "ask for `two_hosts` first"
    _nft("table inet loss { chain input { type filter hook input priority 0; "
         f"tcp {field} {{ {', '.join(map(str, ports))} }} drop; }}; }}")
    try:
        yield
    finally:
        _nft("delete table inet loss")


def still_sending_to(port):
    """Whether any socket here, closed or not, has bytes for this port that it may yet send."""
    return any(int(row[4][:8], 16) for row in _sockets_to(port))


def retransmitting_to(port):
    return any(int(row[6], 16) for row in _sockets_to(port))


def _sockets_to(port):
    with open("/proc/thread-self/net/tcp") as table:
        rows = [line.split() for line in table][1:]
    return [row for row in rows if int(row[2][-4:], 16) == port]


def _nft(script):
    subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)
