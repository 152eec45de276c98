"""What every workload shares: the options, a scratch folder, two cores and the servers on them."""

import contextlib
import functools
import operator
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from support.certs import Authority
from support.dns import DnsStub
from support.ports import Ports, accepts
from support.waiting import wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

Result = TypeVar("Result")  # a Figure, or anything else that adds up


class BenchError(Exception):
    """A measurement could not be taken."""


@dataclass(frozen=True)
class Options:
    binary: Path
    contenders: Sequence[str]
    rounds: int
    seconds: float
    cells: str  # a pattern that chooses among those of the grid


@dataclass(frozen=True)
class Process:
    """A server that runs as a single process."""

    pid: int
    port: int

    def cpu_seconds(self) -> float:
        """User and system time together, from the scheduler's nanosecond counters."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def resident_bytes(self, peak: bool = False) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) * KIB

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


class Lab:
    """The proxy under test gets one core; this process and all else that it starts, another."""

    def __init__(self, options: Options, folder: Path, cleanup: contextlib.ExitStack) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise BenchError("it takes two cores: one for the proxy and one for the load")
        self.load_core, self.proxy_core = map(str, cores[:2])
        os.sched_setaffinity(0, {cores[0]})
        self.options, self.folder, self.cleanup = options, folder, cleanup
        self.ca = Authority(folder / "ca")
        self.dns = cleanup.enter_context(contextlib.closing(DnsStub()))
        self.free_port: Callable[[], int] = cleanup.enter_context(
            contextlib.closing(Ports())).reserve

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Whatever starts inside is stopped on the way out."""
        outer = self.cleanup
        try:
            with contextlib.ExitStack() as self.cleanup:
                yield
        finally:
            self.cleanup = outer

    @contextlib.contextmanager
    def on_both_cores(self) -> Iterator[None]:
        """A proxy that starts inside may use the load's core too."""
        own = self.proxy_core
        try:
            self.proxy_core = f"{self.load_core},{own}"
            yield
        finally:
            self.proxy_core = own

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def serve(self, command: Sequence[str | Path], port: int, core: str) -> Process:
        """Starts a server on that core, and waits until it listens."""
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(["taskset", "-c", core, *command], cwd=self.folder,
                                       stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        wait_until(lambda: process.poll() is not None or accepts(port))
        if process.poll() is not None:
            raise BenchError(f"{command[0]} did not start:\n{log.read_text()}")
        return Process(process.pid, port)

    def interleave(self, trials: Mapping[str, Callable[[], Result]],
                   times: int = 1) -> dict[str, Result]:
        """Runs every trial `times` a round. The order rotates, so that drift favours none."""
        results: dict[str, list[Result]] = {name: [] for name in trials}
        names = list(trials)
        for _ in range(self.options.rounds * times):
            for name in names:
                results[name].append(trials[name]())
            names = names[1:] + names[:1]
        return {name: functools.reduce(operator.add, each) for name, each in results.items()}


def machine_cpu_seconds() -> float:
    """The time that all cores have been busy, in interrupts too."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def program(name: str) -> str:
    """Servers live in /usr/sbin, which is on root's PATH alone."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if not path:
        raise BenchError(f"{name} is not installed")
    return path


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
