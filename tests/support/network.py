"""Two hosts on a network of their own, for what loopback can't show."""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


class TwoHosts:
    """Moves the calling thread to a new network namespace, linked to one other and nothing else.

    The sockets, threads and processes that it makes from then on belong to "this host".
    """

    THIS, OTHER = "198.51.100.1", "198.51.100.2"
    THIS_LINK_LOCAL = "169.254.7.1"
    OTHER_UNROUTED = "203.0.113.2"  # the other host's too, but this one has no route to it

    def __init__(self):
        self._home = _current_namespace()
        self._other = _new_namespace()
        self._this = _new_namespace()
        _ip("link set lo up",
            f"link add this type veth peer name other netns /proc/{os.getpid()}/fd/{self._other}",
            f"address add {self.THIS}/24 dev this",
            f"address add {self.THIS_LINK_LOCAL}/24 dev this",
            "link set this up")
        with self.on_other_host():
            _ip("link set lo up", f"address add {self.OTHER}/24 dev other", "link set other up",
                f"address add {self.OTHER_UNROUTED}/32 dev other")

    @contextlib.contextmanager
    def on_other_host(self):
        _checked(LIBC.setns(self._other, CLONE_NEWNET))
        try:
            yield
        finally:
            _checked(LIBC.setns(self._this, CLONE_NEWNET))

    def close(self):
        _checked(LIBC.setns(self._home, CLONE_NEWNET))
        for namespace in (self._home, self._other, self._this):
            os.close(namespace)


def _current_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _new_namespace():
    _checked(LIBC.unshare(CLONE_NEWNET))
    return _current_namespace()


def _checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
