"""Load from wrk, and what it costs a proxy."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from support.waiting import wait_until

from .figures import Figure
from .lab import BenchError, Lab, Process, machine_cpu_seconds, program

SETTLE_SECONDS = 0.2
SPARE_SECONDS = 120  # wrk stops by itself this long after it should have been stopped


class Counter(Protocol):
    def requests(self) -> float:
        """How many have reached this origin."""


@dataclass(frozen=True)
class Load:
    url: str
    clients: int
    one_shot: bool = False
    hosts: int | None = None  # if set, the %d in `url` goes round from 1 to this


@dataclass
class Outcome:
    requests: int = 0
    errors: int = 0
    slowest: float = 0  # seconds


@dataclass(frozen=True)
class Sample:
    """What rounds of one load showed."""

    cost: Figure  # the proxy's CPU per request, µs
    machine_cost: Figure  # the same for the whole machine, with the load and the origin
    rate: Figure

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.cost + other.cost, self.machine_cost + other.machine_cost,
                      self.rate + other.rate)

    def with_errors(self, errors: int) -> "Sample":
        return Sample(Figure(self.cost.samples, errors), self.machine_cost, self.rate)


@dataclass(frozen=True)
class Meter:
    """A proxy's CPU time, and the requests that have reached the origin, at one moment."""

    at: float
    cpu_seconds: float
    requests: float
    machine_seconds: float

    @staticmethod
    def read(proxy: Process, origin: Counter) -> "Meter":
        requests = origin.requests()
        return Meter(time.monotonic(), proxy.cpu_seconds(), requests, machine_cpu_seconds())

    def cost_since(self, start: "Meter") -> float:
        """Microseconds of CPU per request."""
        if self.requests == start.requests:
            raise BenchError("no request reached the origin")
        return (self.cpu_seconds - start.cpu_seconds) * 1e6 / (self.requests - start.requests)

    def rate_since(self, start: "Meter") -> float:
        return (self.requests - start.requests) / (self.at - start.at)

    def sample_since(self, start: "Meter") -> Sample:
        cost = self.cost_since(start)
        machine_cost = ((self.machine_seconds - start.machine_seconds) * 1e6
                        / (self.requests - start.requests))
        return Sample(Figure([cost]), Figure([machine_cost]), Figure([self.rate_since(start)]))


def measure(lab: Lab, origin: Counter, proxy: Process, settle: float = SETTLE_SECONDS) -> Sample:
    """One round of a load that is running."""
    time.sleep(settle)
    start = Meter.read(proxy, origin)
    time.sleep(lab.options.seconds)
    return Meter.read(proxy, origin).sample_since(start)


@contextlib.contextmanager
def running(lab: Lab, proxy: Process, load: Load) -> Iterator[Outcome]:
    """Keeps up the load for the length of the block. The outcome is filled in afterwards."""
    command = [program("wrk"), "--threads=1", f"--connections={load.clients}", "--timeout=30",
               f"--duration={int(lab.options.seconds) + SPARE_SECONDS}",
               f"--script={Path(__file__).with_name('load.lua')}", f"http://127.0.0.1:{proxy.port}",
               "--", load.url, "close" if load.one_shot else "", str(load.hosts or "")]
    outcome = Outcome()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            yield outcome
        finally:
            wrk.send_signal(signal.SIGINT)
        report = wrk.communicate()[0]
    if wrk.returncode:
        raise BenchError(f"wrk failed against port {proxy.port}")
    outcome.requests, outcome.errors, microseconds = map(int, report.splitlines()[-1].split())
    outcome.slowest = microseconds / 1e6


def steady_state(lab: Lab, origin: Counter, proxy: Process, load: Load) -> Sample:
    """One round, measured once every client has connected."""
    with running(lab, proxy, load) as outcome:
        time.sleep(SETTLE_SECONDS)
        if not load.one_shot:
            wait_until(lambda: proxy.descriptors() > load.clients)
        sample = measure(lab, origin, proxy, 2 * SETTLE_SECONDS * (load.clients > 1000))
    return sample.with_errors(outcome.errors)
