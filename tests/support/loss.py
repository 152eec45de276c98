"""Packet loss, for a test that runs in a network namespace of its own."""

import contextlib
import os
import subprocess

# Read on import, before any test has moved.
HOST_NETWORK = os.readlink("/proc/self/ns/net")


@contextlib.contextmanager
def packets_lost(*ports):
    """Meanwhile, whatever is sent to these TCP ports vanishes on its way in."""
    assert os.readlink("/proc/thread-self/ns/net") != HOST_NETWORK, "ask for `two_hosts` first"
    _nft("table inet loss { chain input { type filter hook input priority 0; "
         f"tcp dport {{ {', '.join(map(str, ports))} }} drop; }}; }}")
    try:
        yield
    finally:
        _nft("delete table inet loss")


def _nft(script):
    subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)
