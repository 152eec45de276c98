"""Following a daemon through `keepwarm upgrade`. A test file imports `adopt_orphans` too."""

import contextlib
import ctypes
import os
import signal

import pytest

from .waiting import wait_until

PR_SET_CHILD_SUBREAPER = 36


class Successor:
    """Stands in for the Popen of a daemon, so that the checks at teardown follow an upgrade."""

    def __init__(self, pid):
        self.pid, self.returncode = pid, None

    def poll(self):
        # It is ours only once its parent has gone.
        with contextlib.suppress(ChildProcessError):
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, _timeout=None):
        wait_until(lambda: self.poll() is not None)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@pytest.fixture(autouse=True)
def adopt_orphans(cleanup):
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cleanup.callback(prctl, PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def follow(proxy):
    """Has the fixture follow the new process, and returns the old one."""
    old, proxy.process = proxy.process, Successor(proxy.stats()["pid"])
    assert proxy.process.pid != old.pid
    return old


def upgrade(proxy):
    result = proxy.cli("upgrade")
    assert result.returncode == 0, result.stderr
    old = follow(proxy)
    assert f"process {proxy.process.pid} " in result.stdout
    return old
