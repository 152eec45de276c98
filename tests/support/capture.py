"""`keepwarm capture`, beside a daemon. Only ever start it inside `two_hosts`."""

import re
import signal
import socket
import subprocess

from .daemon import BINARY, SANITIZER_REPORT, environment
from .network import TwoHosts
from .users import WWW_DATA
from .waiting import PATIENCE, wait_until

CAPTURED = WWW_DATA
CAPTURE_PORT = 3182
HOST = "api.example.test"
FAR, SECOND, FAR6 = TwoHosts.OTHER, "198.51.100.3", "2001:db8::2"  # all the other host's
THIS6 = "2001:db8::1"


def get(client, host=HOST):
    return client.get("/", headers={"Host": host})


def require_private_network():
    assert {name for _, name in socket.if_nameindex()} == {"lo", "this"}, "not in two_hosts"


class Capture:
    """Reads the file of `daemon`, which runs as root."""

    def __init__(self, daemon, args=("--user", "root"), prefix=()):
        require_private_network()
        self._output = daemon.folder / f"capture{id(self)}.log"
        with open(self._output, "ab") as output:
            self.process = subprocess.Popen(
                [*prefix, BINARY, "capture", "-c", daemon.config_file, *args], env=environment(),
                stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def log(self):
        return self._output.read_text()

    def status(self):
        lines = re.findall(r": (capturing|paused.*)", self.log())
        return lines[-1] if lines else ""

    def wait_for(self, status):
        wait_until(lambda: status in self.status() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        return self

    def reload(self):
        """Returns whether the file was accepted."""
        before = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        said = wait_until(lambda: re.search(": (reloaded|reload refused)", self.log()[before:]))
        return said[1] == "reloaded"

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(PATIENCE)

    def refusal(self):
        assert self.process.wait(PATIENCE) == 1
        return self.log()

    def close(self):
        try:
            if self.process.returncode is None:
                self.process.send_signal(signal.SIGCONT)
                assert self.stop() == 0
        finally:
            self.process.kill()
            self.process.wait()
            print(self.log())  # pytest shows it if the test failed
            assert not SANITIZER_REPORT.search(self.log())


def ip(*commands):
    require_private_network()
    return "".join(subprocess.run(["ip", *command.split()], capture_output=True, text=True,
                                  check=True).stdout for command in commands)


def nft(*args):
    require_private_network()
    return subprocess.run(["/usr/sbin/nft", *args], capture_output=True, text=True,
                          check=True).stdout
