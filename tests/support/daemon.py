"""The keepwarm under test."""

import contextlib
import json
import os
import pathlib
import re
import signal
import subprocess

import yaml

from .client import Client
from .ports import accepts
from .waiting import PATIENCE, wait_until
from .wire import Truncated

ROOT = pathlib.Path(__file__).resolve().parents[2]
BINARY = pathlib.Path(os.environ.get("KEEPWARM_BINARY", ROOT / "build-test/keepwarm")).resolve()
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")


def environment(extra=None):
    """This process's environment, less whatever would steer a proxy or its client."""
    inherited = {name: value for name, value in os.environ.items()
                 if not name.lower().endswith("_proxy")
                 and name not in ("NOTIFY_SOCKET", "STATE_DIRECTORY")}
    return {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1", **inherited, **(extra or {})}


def run_cli(*args, env=None, timeout=PATIENCE, **options):
    """Runs `keepwarm ARGS` to its end, and returns a CompletedProcess with text output."""
    result = subprocess.run([BINARY, *map(str, args)], env=environment(env), timeout=timeout,
                            capture_output=True, text=True, errors="replace", **options)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


class Daemon:
    """A running keepwarm.

    port, admin_port  where it listens, unless the config says otherwise
    url               for http_proxy
    folder            holds `config_file` and its output
    process           the Popen
    """

    def __init__(self, folder, free_port, dns, protocol="1.1"):
        folder.mkdir()
        self.folder, self.config_file = folder, folder / "keepwarm.yaml"
        self.port, self.admin_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin_address = f"127.0.0.1:{self.admin_port}"
        self.process = None
        self.presets = {"defaults": {"http_version": 2}} if protocol == "2" else {}
        self.client_type = Client
        self._dns = dns
        self._clients = []
        self._has_admin = True

    def configure(self, config=None):
        """Writes the config file from a dict or from YAML text.

        Adds `listen`, `admin` and `dns` where they are missing, and to a dict also `dns.servers`.
        Text may say ${PORT}, ${ADMIN_PORT} and ${DNS}.
        """
        ours = {"listen": f"127.0.0.1:{self.port}", "admin": self.admin_address,
                "dns": {"servers": [self._dns.address]}, **self.presets}
        if isinstance(config, str):
            missing = {key: value for key, value in ours.items()
                       if not re.search(f"^{key}:", config, re.MULTILINE | re.IGNORECASE)}
            text = config + "\n" + (yaml.safe_dump(missing) if missing else "")
            self._has_admin = "admin" in missing or "${ADMIN_PORT}" in config
        else:
            merged = _merge(ours, config or {})
            text = yaml.safe_dump(json.loads(json.dumps(merged, default=str)), sort_keys=False)
            self._has_admin = merged["admin"] == self.admin_address
        self.config_file.write_text(text)

    def start(self, config=None, args=(), env=None, prefix=(), ready=None, **popen_options):
        """Starts it, behind a `prefix` such as ["prlimit", "--nofile=64"], and waits for it.

        It is ready when /healthz answers; with an `admin` of the test's own, when `port` accepts;
        or else when `ready()` is true.
        """
        self.configure(config)
        names = {"PORT": str(self.port), "ADMIN_PORT": str(self.admin_port),
                 "DNS": self._dns.address}
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                [*prefix, BINARY, "-c", self.config_file, *args],
                env=environment({**names, **(env or {})}),
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output,
                   **popen_options})
        wait_until(lambda: self.process.poll() is not None or (ready or self._is_ready)())
        assert self.process.poll() is None, f"keepwarm did not start:\n{self.log()}"
        return self

    def reload(self, config=None):
        """Rewrites the config file, and returns the response to POST /reload."""
        self.configure(config)
        return self.admin("/reload", "POST")

    # As an app

    def connect(self, address=None, **options):
        """A Client, which is closed at teardown."""
        self._clients.append(self.client_type(address or self.port, **options))
        return self._clients[-1]

    def request(self, method, target, **options):
        """One request, on a connection of its own."""
        with self.client_type(self.port) as client:
            return client.request(method, target, **options)

    def get(self, target, **options):
        return self.request("GET", target, **options)

    def post(self, target, body=b"data", **options):
        return self.request("POST", target, body=body, **options)

    def outcome(self, method, target, **options):
        """The status of one request, or "truncated" if its response visibly ended short."""
        try:
            return self.request(method, target, **options).status
        except Truncated:
            return "truncated"

    def start_request(self, method, target, **options):
        """Sends a request on a new connection, and returns the Client that awaits the response."""
        return self.connect().send_request(method, target, **options)

    # As an operator

    def admin(self, path, method="GET", headers=None):
        with Client(self.admin_port) as client:
            return client.request(method, path, {"Host": self.admin_address, **(headers or {})},
                                  body=b"" if method == "POST" else None)

    def admin_json(self, path):
        response = self.admin(path)
        assert response.status == 200, response
        return json.loads(response.text)

    def cli(self, *args, **options):
        """Runs a subcommand, such as "stats", against this daemon."""
        return run_cli(args[0], "--admin", self.admin_address, *args[1:], **options)

    def stats(self):
        return self.admin_json("/stats")

    def total(self):
        return self.stats()["total"]

    def route(self, route, rule=None):
        """The one row of /stats for an origin, or for a route's name."""
        name = getattr(route, "route", route)
        every = self.stats()["routes"]
        rows = [row for row in every if row["route"] == name and rule in (None, row["rule"])]
        assert len(rows) == 1, f"expected one row for {name} in {every}"
        return rows[0]

    def closed(self, route):
        """The route's close reasons that are not zero."""
        return {reason: count for reason, count in self.route(route)["closed"].items() if count}

    def wait_closed(self, route, **reasons):
        """Waits for as many closes as these, as in wait_closed(origin, ttl=1), and checks why."""
        wait_until(lambda: sum(self.closed(route).values()) >= sum(reasons.values()))
        assert self.closed(route) == reasons

    def wait_for(self, **totals):
        """Waits until the totals have these values, as in wait_for(pending=2)."""
        seen = {}

        def reached():
            seen.update(self.total())
            return totals.items() <= seen.items()

        try:
            wait_until(reached)
        except AssertionError:
            raise AssertionError(f"waited for {totals}, and last saw {seen}") from None

    def settle(self):
        self.wait_for(leased=0, pending=0)

    def log(self):
        return (self.folder / "output").read_text(errors="replace")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def sockets(self):
        descriptors = pathlib.Path(f"/proc/{self.process.pid}/fd").iterdir()
        return sum(descriptor.is_socket() for descriptor in descriptors)

    def resident_bytes(self):
        pages = pathlib.Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self):
        fields = pathlib.Path(f"/proc/{self.process.pid}/stat").read_text().split(") ")[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @contextlib.contextmanager
    def paused(self):
        """Stops the process meanwhile, so that it meets several events at once."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    # The end

    def stop(self, signal_number=signal.SIGTERM):
        """Signals it, waits, and returns its exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(PATIENCE)

    def close_clients(self):
        for client in self._clients:
            client.close()

    def finish(self):
        """The checks that end every test. Only a test that collected the exit code owns it."""
        if not self.process:
            return
        try:
            if self.process.returncode is None:
                if self._has_admin and accepts(self.admin_port):
                    self.settle()
                assert self.stop() == 0
        finally:
            self.process.kill()
            self.process.wait()
            print(self.log()[-8000:])  # pytest shows it if the test failed
            assert not SANITIZER_REPORT.search(self.log()), "the log has a sanitizer report"

    def _is_ready(self):
        if not self._has_admin:
            return accepts(self.port)
        try:
            return self.admin("/healthz").status == 200
        except OSError:
            return False


def _merge(base, over):
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
