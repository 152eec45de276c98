"""A host with no systemd, whose /etc, /run and trust store only the test can see.

It shares the caller's network, so ask for `two_hosts` first.
"""

import json
import pathlib
import subprocess

import pytest

from .capture import FAR, HOST, require_private_network
from .daemon import BINARY, SANITIZER_REPORT, environment
from .ports import accepts
from .users import NOBODY
from .waiting import PATIENCE, wait_until

SITE = "/etc/site"
FILE = f"{SITE}/keepwarm.yaml"

# The store has one root and no hooks, since the tool takes a second for every hundred.
SET_UP = f"""
mount -t tmpfs -o mode=755 none /run
mkdir /run/upper /run/work /run/bin
cp "$ORIGIN_ROOT" /run/origin.crt
touch /run/bin/keepwarm; mount --bind "$KEEPWARM" /run/bin/keepwarm
mount -t overlay none /etc -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work
for folder in /usr/local/share/ca-certificates /etc/ssl/certs /etc/ca-certificates/update.d; do
    mount -t tmpfs -o mode=755 none $folder
done
echo '#' >/etc/ca-certificates.conf
install -m 644 /run/origin.crt /usr/local/share/ca-certificates/
update-ca-certificates >/dev/null
echo {FAR} {HOST} pay.example.test >>/etc/hosts
mkdir {SITE}
echo private
exec cat
"""


def as_uid(uid):
    return f"setpriv --reuid={uid} --regid={uid} --clear-groups"


class PrivateHost:
    def __init__(self, folder, origin_root, dns):
        require_private_network()
        self._log, self._dns, self._started = folder / "output", dns, []
        self._env = {name: value for name, value in environment().items()
                     if not name.startswith(("SSL_CERT", "CURL_CA", "SUDO_"))}
        self.keepwarm_env = ""  # NAME=VALUE words, for command() alone
        self._env["PATH"] = "/run/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-ec", SET_UP], text=True,
            env={**self._env, "KEEPWARM": str(BINARY), "ORIGIN_ROOT": str(origin_root)},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        if self._holder.stdout.readline() != "private\n":
            pytest.skip(f"cannot make private mounts: {self._holder.communicate()[1]}")
        self.configure()

    def path(self, name):
        """Where the test finds a file of that host."""
        return pathlib.Path(f"/proc/{self._holder.pid}/root{name}")

    def configure(self, **settings):
        self.path(FILE).write_text(json.dumps(
            {"include": "conf.d/*.yaml", "dns": {"servers": [self._dns.address]}, **settings}))

    def popen(self, script, **options):
        return subprocess.Popen(["nsenter", "-m", "-t", str(self._holder.pid), "sh", "-ec", script],
                                env=self._env, text=True, stdin=subprocess.DEVNULL, **options)

    def run(self, script, code=0):
        """Returns all that a shell script wrote."""
        with self.popen(script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.communicate(timeout=4 * PATIENCE)[0]
        assert process.returncode == code and not SANITIZER_REPORT.search(output), output
        return output

    def command(self, arguments):
        return f"exec env {self.keepwarm_env} keepwarm {arguments} -c {FILE}"

    def keepwarm(self, arguments, code=0):
        return self.run(self.command(arguments), code)

    def start(self, command):
        """It runs until the test ends."""
        with open(self._log, "a") as log:
            self._started.append(self.popen(f"exec {command}", stdout=log, stderr=log))
        return self._started[-1]

    def start_daemon(self, uid=NOBODY):
        daemon = self.start(f"{as_uid(uid)} keepwarm -c {FILE}")
        wait_until(lambda: accepts(3181) or daemon.poll() is not None)
        return daemon

    def files(self):
        """All that add and remove may change, with its content."""
        return self.run(f"""find {SITE} /usr/local/share/ca-certificates /etc/ssl/certs \\
            -type f -exec cksum {{}} + -o ! -name conf.d -print | sort""")

    def close(self):
        for process in reversed(self._started):
            process.terminate()
            process.wait(PATIENCE)
        self._holder.communicate(timeout=PATIENCE)
        log = self._log.read_text() if self._log.exists() else ""
        print(log)  # pytest shows it if the test failed
        assert not SANITIZER_REPORT.search(log)
