"""What one request costs: CPU time and system calls."""

import functools
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .figures import Figure, Row, against_better_peer, at_most, own_limit
from .lab import MIB, BenchError, Lab, Process, program
from .load import Load, running, steady_state
from .origin import Origin
from .proxies import NO_PROXY, Setup, keepwarm, start_proxies

CPU_TABLE = "Proxy CPU per request, µs"
RATE_TABLE = "Requests per second, limited by the load generator"
MEMORY_TABLE = "Memory"
SYSCALL_TABLE = "System calls per request"


@dataclass(frozen=True)
class Traffic:
    label: str
    setup: Setup
    load: Load


def keep_alive_traffic(origin: Origin) -> Traffic:
    setup = Setup(origin.port)
    return Traffic("64 keep-alive clients, 1 KiB", setup, Load(setup.url("/small"), 64))


def one_shot_traffic(origin: Origin) -> Traffic:
    setup = Setup(origin.port)
    return Traffic("32 one-shot clients, 1 KiB", setup,
                   Load(setup.url("/small"), 32, one_shot=True))


def keep_alive(lab: Lab, origin: Origin) -> Iterator[Row]:
    traffic = keep_alive_traffic(origin)
    proxies = start_proxies(lab, traffic.setup)
    yield from _compare(lab, origin, proxies, traffic, 0.95)
    resident = {name: Figure([proxy.resident_bytes(peak=True) / MIB])
                for name, proxy in proxies.items()}
    yield Row(MEMORY_TABLE, "Peak resident with 64 keep-alive clients, MiB", resident,
              own_limit(resident, 12, "MiB"))


def one_shot(lab: Lab, origin: Origin) -> Iterator[Row]:
    traffic = one_shot_traffic(origin)
    yield from _compare(lab, origin, start_proxies(lab, traffic.setup), traffic, 0.80)


def one_shot_tls(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.tls_port, "tls")
    load = replace(one_shot_traffic(origin).load, url=setup.url("/small"))
    traffic = Traffic("32 one-shot clients, TLS origin", setup, load)
    yield from _compare(lab, origin, start_proxies(lab, setup), traffic, 0.80)


def large_bodies(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.port, large_bodies=True)
    traffic = Traffic("8 clients, 1 MiB bodies", setup, Load(setup.url("/large"), 8))
    yield from _compare(lab, origin, start_proxies(lab, setup), traffic, 1.0)


def http2(lab: Lab, origin: Origin) -> Iterator[Row]:
    setup = Setup(origin.h2_port, "h2")
    traffic = Traffic("64 keep-alive clients, HTTP/2 origin", setup, Load(setup.url("/small"), 64))
    yield from _compare(lab, origin, start_proxies(lab, setup), traffic, 1.0)


def _compare(lab: Lab, origin: Origin, proxies: dict[str, Process], traffic: Traffic,
             limit: float) -> Iterator[Row]:
    servers = dict(proxies)
    if NO_PROXY in lab.options.contenders and traffic.setup.protocol == "plain":
        servers[NO_PROXY] = Process(origin.pid, origin.port)
    rates = {name: Figure([]) for name in servers}

    def trial(name: str) -> Figure:
        cost, rate = steady_state(lab, origin, servers[name], traffic.load)
        rates[name] += rate
        return cost

    costs = lab.interleave({name: functools.partial(trial, name) for name in servers})
    costs.pop(NO_PROXY, None)
    yield Row(CPU_TABLE, traffic.label, costs, against_better_peer(costs, limit))
    yield Row(RATE_TABLE, traffic.label, rates)


def system_calls(lab: Lab, origin: Origin) -> Iterator[Row]:
    for traffic, limit in (keep_alive_traffic(origin), 4), (one_shot_traffic(origin), 6):
        calls, errors = _trace(lab, keepwarm(lab, traffic.setup), traffic.load)
        common = ", ".join(f"{name} {count:.2f}" for name, count in calls.items() if count >= 0.005)
        # One wait serves however many requests are ready, so it says more about the load.
        own = sum(count for name, count in calls.items() if not name.startswith("epoll_wait"))
        total = Figure([round(own, 1)], errors)
        yield Row(SYSCALL_TABLE, traffic.label, {"Calls": common}, at_most(total, limit))


def _trace(lab: Lab, proxy: Process, load: Load) -> tuple[dict[str, float], int]:
    """Each system call's count per request, and the number of failed requests."""
    summary = lab.folder / "strace.txt"
    command = [program("strace"), "--summary-only", "--summary-columns=name,calls",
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
    rows = (line.split() for line in summary.read_text().splitlines()[2:-2])
    return {name: int(count) / outcome.requests for name, count in rows}, outcome.errors
