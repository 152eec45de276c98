"""What one request costs: CPU time and system calls."""

import functools
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass

from .figures import WHOLE_MACHINE, Figure, Row, against_better_peer, at_most
from .lab import BenchError, Lab, Process, program
from .load import Load, Sample, running, steady_state
from .origin import Origin
from .proxies import Setup, keepwarm, start_proxies

CPU_TABLE = "Proxy CPU per request, µs"
RATE_TABLE = "Requests per second, limited by the load generator"
SYSCALL_TABLE = "System calls per request"
# One of these serves however many requests are ready, so under load they all but vanish.
PER_BATCH = ("epoll_wait", "epoll_pwait", "accept4 failing")


@dataclass(frozen=True)
class Traffic:
    label: str
    setup: Setup
    load: Load


def keep_alive(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port)
    traffic = Traffic("Keep-alive clients", setup, Load(setup.url("/small"), 64))
    yield from compare(lab, origin, traffic, 0.95)


def logged(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port, log=True)
    traffic = Traffic("Keep-alive clients, logged", setup, Load(setup.url("/small"), 64))
    yield from compare(lab, origin, traffic, 1.0)
    traffic = Traffic("One-shot clients, logged", setup, Load(setup.url("/small"), 32, True))
    yield from compare(lab, origin, traffic, 1.0)


def one_shot(lab: Lab, origin: Origin) -> Iterator[Row]:
    yield from _one_shot(lab, origin, "One-shot clients", Setup(origin.port))


def one_shot_tls(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.tls_port, "tls")
    yield from _one_shot(lab, origin, "One-shot clients, TLS origin", setup)


def _one_shot(lab: Lab, origin: Origin, label: str, setup: Setup) -> Iterator[Row]:
    traffic = Traffic(label, setup, Load(setup.url("/small"), 32, one_shot=True))
    yield from compare(lab, origin, traffic, 0.80)


def large_bodies(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port, large_bodies=True)
    traffic = Traffic("1 MiB bodies", setup, Load(setup.url("/large"), 8))
    yield from compare(lab, origin, traffic, 1.0)


def http2(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.h2_port, "h2")
    traffic = Traffic("Keep-alive clients, HTTP/2 origin", setup, Load(setup.url("/small"), 64))
    yield from compare(lab, origin, traffic, 1.0)


def compare(lab: Lab, origin: Origin, traffic: Traffic, limit: float) -> Iterator[Row]:
    samples = lab.interleave({
        name: functools.partial(steady_state, lab, origin, proxy, traffic.load)
        for name, proxy in start_proxies(lab, traffic.setup).items()})
    yield from cost_rows(traffic.label, samples, limit)


def cost_rows(label: str, samples: dict[str, Sample], limit: float) -> Iterator[Row]:
    """keepwarm's CPU may be `limit` times the better peer's."""
    costs = {name: sample.cost for name, sample in samples.items()}
    machine = against_better_peer({name: each.machine_cost for name, each in samples.items()}, 1)
    cells: dict[str, Figure | str] = {**costs, WHOLE_MACHINE: machine.result if machine else ""}
    yield Row(CPU_TABLE, label, cells, against_better_peer(costs, limit))
    yield Row(RATE_TABLE, label, {name: sample.rate for name, sample in samples.items()})


def system_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    """With one client: under strace a crowd would queue, and take the path for slow requests."""
    setup = Setup(origin.port)
    for label, closes, limit in ("Keep-alive", False, 4), ("One-shot", True, 7):
        calls, errors = _trace(lab, keepwarm(lab, setup), Load(setup.url("/small"), 1, closes))
        common = ", ".join(f"{name} {count:.2f}" for name, count in calls.items() if count >= 0.005)
        own = sum(count for name, count in calls.items() if name not in PER_BATCH)
        total = Figure([round(own, 1)], errors)
        yield Row(SYSCALL_TABLE, label, {"Calls": common}, at_most(total, limit))


def _trace(lab: Lab, proxy: Process, load: Load) -> tuple[dict[str, float], int]:
    """Each system call's count per request, and the number of failed requests."""
    summary = lab.folder / "strace.txt"
    command = [program("strace"), "--summary-only", "--summary-columns=name,calls,errors",
               "--summary-sort-by=calls", f"--output={summary}", f"--attach={proxy.pid}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        try:
            if strace.stderr and "attached" not in (said := strace.stderr.readline()):
                raise BenchError(said.strip())
            with running(lab, proxy, load) as outcome:
                time.sleep(max(lab.options.seconds, 2))
        finally:
            strace.send_signal(signal.SIGINT)
            strace.communicate()
    calls = {}
    for name, count, *blank_or_failed in map(str.split, summary.read_text().splitlines()[2:-2]):
        failed = sum(map(int, blank_or_failed))
        calls[name] = (int(count) - failed) / outcome.requests
        calls[f"{name} failing"] = failed / outcome.requests
    return calls, outcome.errors
