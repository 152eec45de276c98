"""What the real origin servers have in common."""

import collections
import os
import shutil
import subprocess

from .ports import accepts
from .waiting import PATIENCE, wait_until

Served = collections.namedtuple("Served", "connection protocol method target status")


def program(name):
    """The path of a server, though an ordinary user's PATH lacks sbin."""
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or name


class RealServer:
    """Has `port`, `authority`, `route` and `url`, as a scripted origin has.

    It serves the files that a test puts in `root`, and logs each request to `log` as a line of
    the fields of Served.
    """

    def __init__(self, folder, port, tls=False):
        self.port, self.root, self.log = port, folder / "www", folder / "access.log"
        self.authority = f"127.0.0.1:{port}"
        self.route = f"{'https' if tls else 'http'}://{self.authority}"
        self.url = self.route + "/"
        self.root.mkdir(parents=True)
        self.process = None

    def start(self, name, *args, **popen_options):
        self.process = subprocess.Popen([program(name), *args], **popen_options)
        wait_until(lambda: accepts(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, f"{name} did not start"

    def served(self, count=0):
        """The server's own log, once it holds `count` requests."""
        wait_until(lambda: len(self.read_log()) >= count)
        return self.read_log()

    def read_log(self):
        return [Served(*line.split()) for line in self.log.read_text().split("\n")[:-1]]

    def connections_used(self, count):
        """How many connections carried requests, once the server has logged `count` of them."""
        return len({request.connection for request in self.served(count)})

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
