"""Starts the daemon and the processes that load it, and checks it during the run and after."""

import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import os
import pathlib
import ssl
import statistics
import sys
import time

from support import in_background, run_cli, wait_until
from support.certs import Authority
from support.daemon import Daemon
from support.distant_hosts import DistantHosts
from support.dns import DnsStub
from support.ports import Ports

from . import out_of_step, payments
from .clients import ChaosClient
from .ledger import Ledger
from .origins import ChaosOrigin
from .plan import ROUTES

CLIENTS_PER_PROCESS = 16
HOSTILE_TIMEOUTS = {"response_timeout": "250ms", "connect_timeout": "1s", "lease_timeout": "2s",
                    "validate_timeout": "100ms"}
TURNS_BETWEEN_DISRUPTIONS = 8
OWN_SOCKETS = 3  # two listeners, and one to ask the kernel who clients are
MIB = 1 << 20


class Soak:
    """After `run`: `outcomes` counts (route, outcome), and `violations` should be empty."""

    def __init__(self, folder, seed, requests):
        self.folder, self.seed, self.requests = folder, seed, requests
        self.outcomes = collections.Counter()
        self.violations = []
        self.resident = []  # the daemon's memory, twice a second
        self.stats = None
        self.sanitized = False
        self.loses_packets = False  # that takes a network namespace, and so root

    def run(self):
        with contextlib.ExitStack() as cleanup:
            hosts = None
            if os.geteuid() == 0 and os.path.exists("/dev/net/tun"):
                hosts = cleanup.enter_context(contextlib.closing(DistantHosts(delay=0.1)))
                self.loses_packets = True
            dns = cleanup.enter_context(contextlib.closing(DnsStub()))
            ports = cleanup.enter_context(contextlib.closing(Ports()))
            for route in ROUTES + payments.ROUTES:
                dns.set(route.host, "127.0.0.1", ttl=2)
            ca = Authority(self.folder / "origins")
            daemon = Daemon(self.folder / "keepwarm", ports.reserve, dns)
            try:
                self._exercise(daemon.start(self._config(ca)), ca, dns, hosts)
            except (AssertionError, OSError) as error:
                self.violations.append(f"the daemon: {error!r}")
            finally:
                self._finish(daemon)

    def _config(self, ca):
        folder = self.folder / "interception"
        made = run_cli("ca", "init", "--dir", folder, "*.example.test")
        assert made.returncode == 0, made.stderr
        # A wildcard, so that min_idle warms the origins' ports after first use, and never port 80.
        rules = [{"match": f"*.{route.name}.example.test", "name": route.name,
                  "http_version": route.protocol, "scheme": "https" if route.tls else "keep",
                  **(HOSTILE_TIMEOUTS if route.hostile else {}), **route.settings}
                 for route in ROUTES + payments.ROUTES + out_of_step.ROUTES]
        return {"limits": {"max_total": 96, "client_head_timeout": "5s",
                           "client_stall_timeout": "5s"},
                "log": {"access": os.devnull},
                "ca": {"cert_file": folder / "ca.pem", "key_file": folder / "ca.key"},
                "defaults": {"tls": {"ca_file": ca.file}}, "upstreams": rules}

    def _exercise(self, daemon, ca, dns, hosts):
        self.sanitized = "libasan" in pathlib.Path(f"/proc/{daemon.process.pid}/maps").read_text()
        wait_until(lambda: daemon.sockets() == OWN_SOCKETS)  # it has let go of the health check
        descriptors = daemon.descriptors()
        cores = sorted(os.sched_getaffinity(0))[:2]
        files = (ca.issue(*(route.host for route in ROUTES + payments.ROUTES)),
                 [ca.file, daemon.admin("/ca.pem").text])
        with concurrent.futures.ProcessPoolExecutor(
                len(cores), multiprocessing.get_context("spawn")) as processes:
            shares = [processes.submit(_load, self.seed, range(index, self.requests, len(cores)),
                                       core, daemon.port, *files)
                      for index, core in enumerate(cores)]
            apps = payments.Payments(self.seed, daemon, lambda: _server_context(files[0]),
                                     _trust(files[1]), _trust(files[1], "h2", "http/1.1"))
            others = out_of_step.OutOfStep(self.seed, daemon, dns, hosts)
            with contextlib.closing(apps), contextlib.closing(others):
                self._operate(daemon, shares, apps)
            for outcomes, violations in [(apps.outcomes, apps.violations),
                                         (others.outcomes, others.violations),
                                         *(share.result() for share in shares)]:
                self.outcomes += outcomes
                self.violations += violations
            daemon.settle()
        self.stats = daemon.stats()
        wait_until(lambda: daemon.descriptors() == descriptors)
        self._check_memory()

    def _operate(self, daemon, shares, apps):
        """Does what an operator or a bad day may do at any time, until the load ends."""
        chores = itertools.cycle([("/metrics", "GET"), ("/reload", "POST"), ("/connections", "GET"),
                                  ("/drain", "POST"), ("/doctor", "GET")])
        disruptions = {1: apps.pause_daemon, 2: self.loses_packets and apps.lose_packets,
                       3: self.loses_packets and apps.forget_flows}
        report_at = time.monotonic() + 30
        for turn in itertools.count():
            if turn > max(disruptions) and all(share.done() for share in shares):
                break
            time.sleep(0.5)
            if disrupt := disruptions.get(turn % TURNS_BETWEEN_DISRUPTIONS):
                disrupt()
            assert (response := daemon.admin(*next(chores))).status == 200, response
            stats = daemon.stats()
            for row in stats["total"], *stats["routes"]:
                assert row["leased"] + row["available"] <= row["max"], row
            self.resident.append(daemon.resident_bytes())
            if time.monotonic() > report_at:
                report_at += 30
                print(f"{stats['total']['requests']:,} requests, "
                      f"{self.resident[-1] / MIB:.1f} MiB", file=sys.stderr, flush=True)

    def memory_by_quarter(self):
        """The median of each quarter of the run, in MiB; nothing under ASan or in a short run."""
        size = len(self.resident) // 4
        if self.sanitized or size < 10:
            return []
        return [statistics.median(self.resident[size * index:][:size]) / MIB for index in range(4)]

    def _check_memory(self):
        if quarters := self.memory_by_quarter():
            assert quarters[3] <= quarters[1] * 1.1, f"memory grew, in MiB by quarter: {quarters}"

    def _finish(self, daemon):
        try:
            with contextlib.redirect_stdout(None):
                daemon.finish()
        except (AssertionError, OSError) as error:
            self.violations.append(f"the daemon, at the end: {error!r}\n{daemon.log()[-8000:]}")


def _load(seed, numbers, core, proxy_port, certificate, trusted):
    """One process's share. It has origins of its own, so one ledger sees both ends of a request."""
    os.sched_setaffinity(0, {core})  # threads that share the interpreter's lock do best on one
    ledger = Ledger()
    ports = {route.name: ChaosOrigin(route, seed, ledger,
                                     _server_context(certificate) if route.tls else None).port
             for route in ROUTES}
    trust = _trust(trusted), _trust(trusted, "h2", "http/1.1")
    remaining = iter(numbers)
    clients = [in_background(ChaosClient(seed, ledger, proxy_port, ports, *trust).run, remaining)
               for _ in range(CLIENTS_PER_PROCESS)]
    for client in clients:
        client.result()
    return ledger.outcomes, ledger.violations


def _trust(trusted, *protocols):
    context = ssl.create_default_context(cafile=trusted[0], cadata=trusted[1])
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


def _server_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    return context
