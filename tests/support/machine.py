"""A real systemd, as PID 1 of namespaces of its own."""

import os
import pathlib
import signal
import subprocess

import pytest

from .waiting import PATIENCE, wait_until

BOOT = pathlib.Path(__file__).with_name("boot.sh")
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Machine:
    """Shares the caller's network, so ask for `two_hosts` first. Its files are its own, except
    that `folder` appears there as /run/test.
    """

    def __init__(self, folder):
        self.folder = folder
        self._cgroup = make_cgroup()
        self._unshare = subprocess.Popen(
            ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup,
             "unshare", "-mpfuiC", "--mount-proc", "--kill-child", "sh", BOOT],
            cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def wait_for_boot(self):
        wait_until(lambda: self._unshare.poll() is not None or self._has_booted())
        if self._unshare.poll() is not None:
            pytest.skip(f"systemd can't boot in a namespace here: {self._unshare.stderr.read()}")

    def run(self, script, check=True):
        """Runs a shell script there as root, and returns the CompletedProcess."""
        result = subprocess.run(["nsenter", "--all", "-t", self._init(), "sh", "-ec", script],
                                env={"PATH": PATH}, capture_output=True, text=True,
                                stdin=subprocess.DEVNULL, timeout=4 * PATIENCE)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def show(self, name):
        """A property of keepwarm.service."""
        return self.run(f"systemctl show --value -p {name} keepwarm.service").stdout.strip()

    def log(self):
        file = self.folder / "keepwarm.log"
        return file.read_text() if file.exists() else ""

    def close(self):
        print(self.log())  # pytest shows it if the test failed
        if self._unshare.poll() is None:
            os.kill(int(self._init()), signal.SIGKILL)
        self._unshare.communicate(timeout=PATIENCE)
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def _init(self):
        pid = self._unshare.pid
        return pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def _has_booted(self):
        comm = pathlib.Path(f"/proc/{self._init() or 'none'}/comm")
        return (comm.exists() and comm.read_text() == "systemd\n"
                and self.run("systemctl is-active default.target", check=False).returncode == 0)


def make_cgroup():
    mounts = [line.split() for line in pathlib.Path("/proc/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        pytest.skip("this needs a writable cgroup2 hierarchy")
    cgroup = pathlib.Path(roots[0], f"keepwarm-test.{os.getpid()}")
    cgroup.mkdir()
    return cgroup
