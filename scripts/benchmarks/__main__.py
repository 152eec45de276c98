"""The command line of scripts/bench."""

import argparse
import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import (apps, budget, calls, captured, chart, cold, cost, grid, https, latency, long_link,
               memory, mirror, race, scaling, tunnels, upgrade)
from .figures import Row, markdown
from .lab import BenchError, Lab, Options, program, progress
from .origin import Origin
from .proxies import NO_PROXY, PROXIES

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/performance.md"
PEERS = {name.lower(): name for name in PROXIES if name != "keepwarm"} | {"direct": NO_PROXY}

WORKLOADS: dict[str, Callable[[Lab, Origin], Iterator[Row]]] = {
    "keep-alive": cost.keep_alive,
    "one-shot": cost.one_shot,
    "one-shot-tls": cost.one_shot_tls,
    "logged": cost.logged,
    "large": cost.large_bodies,
    "http2": cost.http2,
    "intercepted": https.intercepted_calls,
    "mirror": mirror.one_shot_calls,
    "large-tls": grid.large_tls,
    "grid": grid.grid,
    "burst": https.handshake_burst,
    "tunnel": tunnels.bulk,
    "captured": captured.short_tunnels,
    "busy": memory.busy_clients,
    "idle": memory.idle_clients,
    "download": memory.slow_download,
    "budget": budget.stalls,
    "long-link": long_link.download,
    "latency": latency.fixed_rate,
    "scrape": latency.scrape,
    "upgrade": upgrade.under_load,
    "calls": calls.https_calls,
    "apps": apps.real_apps,
    "exec": apps.exec_start,
    "cold": cold.empty_pool,
    "parallel": mirror.parallel_calls,
    "race": race.idle_race,
    "routes": scaling.routes,
    "rules": scaling.rules,
    "waiters": scaling.waiters,
    "clients": scaling.clients,
    "hosts": scaling.hosts,
    "syscalls": cost.system_calls,
}


@dataclass(frozen=True)
class Part:
    """Workloads that are run and published together."""

    workloads: Sequence[str]
    rounds: int = 5
    seconds: float = 0.5


PARTS = {
    "cpu": Part(["keep-alive", "one-shot", "logged", "one-shot-tls", "http2", "intercepted",
                 "mirror", "large", "large-tls", "tunnel", "captured"]),
    "grid": Part(["grid"], 3, 0.3),
    "calls": Part(["apps", "exec", "calls", "cold", "parallel", "long-link"], 3),
    "delays": Part(["latency", "scrape", "upgrade", "burst", "race"], 3),
    "memory": Part(["busy", "idle", "download", "budget"], 1),
    "scale": Part(["routes", "rules", "waiters", "clients", "hosts", "syscalls"], 3),
    # For --binary, so it is not among the parts that run by default.
    "portable": Part(["intercepted", "large-tls"]),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures keepwarm beside its peers, and prints Markdown "
        "tables. Exits 1 if a target is missed or a workload fails.",
        epilog=f"Workloads: {', '.join(WORKLOADS)}")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: every part")
    parser.add_argument("--part", action="append", default=[], choices=PARTS,
                        help="the workloads of one section of docs/performance.md")
    parser.add_argument("--cells", default="", metavar="PATTERN",
                        help="only these cells of the grid, such as 'up: Plain'")
    parser.add_argument("--rounds", type=int, help="default: 1 to 5, by part")
    parser.add_argument("--seconds", type=float, help="of each measurement; default: 0.3 or 0.5")
    parser.add_argument("--peers", default=",".join(PEERS), help="or none; default: %(default)s")
    parser.add_argument("--binary", type=Path, default=ROOT / "build/keepwarm",
                        help="measure this keepwarm, and build nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the CPU table as SVG")
    parser.add_argument("--publish", action="store_true",
                        help="replace the figures of each part in docs/performance.md")
    args = parser.parse_args()
    args.peers = [] if args.peers == "none" else args.peers.lower().split(",")
    for given, known in (args.workloads, list(WORKLOADS)), (args.peers, list(PEERS)):
        for name in set(given) - set(known):
            parser.error(f"{name!r} is not one of {', '.join(known)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds is at least 1")
    if args.seconds is not None and not 0.1 <= args.seconds <= 60:
        parser.error("--seconds is from 0.1 to 60")
    if args.workloads and args.part:
        parser.error("name either workloads or parts")
    if args.publish and (args.workloads or args.cells):
        parser.error("--publish replaces whole parts, so it takes no workload or cell")
    return args


def measure(lab: Lab, names: Sequence[str]) -> tuple[list[Row], bool]:
    """The rows, table by table, and whether every workload ran to its end."""
    rows: list[Row] = []
    complete = True
    for name in names:
        progress(f"bench: {name}")
        try:
            with lab.scope():
                rows += WORKLOADS[name](lab, Origin(lab))
        except (BenchError, AssertionError, OSError, subprocess.SubprocessError) as error:
            progress(f"bench: {name} failed: {error}")
            complete = False
    tables = [row.table for row in rows]
    return sorted(rows, key=lambda row: tables.index(row.table)), complete


def version(name: str, *command: str | Path) -> str:
    """With that of the OpenSSL that it runs on, if it has one."""
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True).stdout
    own = re.findall(r"\d+(?:\.\d+)+", said)[0]
    openssl = re.findall(r"OpenSSL (\d+(?:\.\d+)+)", said)
    return f"{name} {own}" + (f" (OpenSSL {openssl[-1]})" if openssl else "")


def conditions(options: Options, rows: Sequence[Row]) -> str:
    """The machine, the contenders' versions and the length of the run, as a sentence."""
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [f"{os.cpu_count()} cores of {model[0] if model else os.uname().machine}",
             f"Linux {os.uname().release.split('-')[0]}",
             version("keepwarm", options.binary, "--version")]
    columns = {name for row in rows for name in row.cells}
    for name, option in ("HAProxy", "-vv"), ("nginx", "-V"), ("Squid", "-v"):
        if name in options.contenders and (name != "Squid" or name in columns):
            parts.append(version(name, program(name.lower()), option))
    return f"Measured on {', '.join(parts)}. Rounds: {options.rounds}, of {options.seconds:g} s.\n"


def publish(part: str, report: str) -> None:
    start, end = f"<!-- scripts/bench --publish --part {part} -->\n", "<!-- end -->\n"
    before, found, rest = PAGE.read_text().partition(start)
    if not found:
        raise BenchError(f"{PAGE} has no line {start}")
    PAGE.write_text(f"{before}{start}\n{report}\n{end}{rest.partition(end)[2]}")


def run(lab: Lab, args: argparse.Namespace, name: str, part: Part) -> bool:
    """Whether it ran to its end, and met every target."""
    lab.options = replace(lab.options, rounds=args.rounds or part.rounds,
                          seconds=args.seconds or part.seconds)
    rows, complete = measure(lab, part.workloads)
    measured_on = conditions(lab.options, rows)
    print(f"{markdown(rows, targets=True)}\n{measured_on}", flush=True)
    publishes = args.publish and complete
    cpu_rows = [row for row in rows if row.table == cost.CPU_TABLE]
    chart_file = PAGE.with_suffix(".svg") if publishes and name == "cpu" else args.chart
    if cpu_rows and chart_file:
        chart_file.write_text(chart.svg(cpu_rows))
    if publishes:
        shown = [row for row in rows if row.table != cost.RATE_TABLE]
        publish(name, f"{markdown(shown, targets=False)}\n{measured_on}")
    return complete and all(row.verdict.met for row in rows if row.verdict)


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    contenders = ["keepwarm", *(PEERS[peer] for peer in args.peers)]
    names = args.part or [name for name in PARTS if name != "portable"]
    parts = {"": Part(args.workloads)} if args.workloads else {name: PARTS[name] for name in names}
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keepwarm-bench-")))
        folder.chmod(0o755)  # Squid gives up root
        lab = Lab(Options(args.binary.resolve(), contenders, 0, 0, args.cells), folder, cleanup)
        passed = [run(lab, args, name, part) for name, part in parts.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
