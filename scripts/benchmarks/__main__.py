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
from pathlib import Path

from . import (apps, budget, calls, captured, chart, cold, cost, https, latency, long_link, memory,
               race, scaling, tunnels, upgrade)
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
    "large": cost.large_bodies,
    "http2": cost.http2,
    "intercepted": https.intercepted_calls,
    "large-tls": https.large_bodies,
    "burst": https.handshake_burst,
    "tunnel": tunnels.bulk,
    "captured": captured.short_tunnels,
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
    "race": race.idle_race,
    "routes": scaling.routes,
    "rules": scaling.rules,
    "waiters": scaling.waiters,
    "clients": scaling.clients,
    "hosts": scaling.hosts,
    "syscalls": cost.system_calls,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures keepwarm beside its peers, and prints Markdown "
        "tables. Exits 1 if a target is missed or a workload fails.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD",
                        help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.5,
                        help="of each measurement; default: %(default)s")
    parser.add_argument("--peers", default=",".join(PEERS), help="or none; default: %(default)s")
    parser.add_argument("--binary", type=Path, default=ROOT / "build/keepwarm",
                        help="measure this keepwarm, and build nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the CPU table as SVG")
    parser.add_argument("--publish", action="store_true",
                        help="replace the figures and the chart in docs/performance.md")
    args = parser.parse_args()
    args.peers = [] if args.peers == "none" else args.peers.lower().split(",")
    for given, known in (args.workloads, list(WORKLOADS)), (args.peers, list(PEERS)):
        for name in set(given) - set(known):
            parser.error(f"{name!r} is not one of {', '.join(known)}")
    if args.rounds < 1 or not 0.1 <= args.seconds <= 60:
        parser.error("--rounds is at least 1, and --seconds is from 0.1 to 60")
    if args.publish and args.workloads:
        parser.error("--publish replaces every figure, so it takes no workload")
    return args


def measure(options: Options, names: Sequence[str]) -> tuple[list[Row], bool]:
    """The rows, table by table, and whether every workload ran to its end."""
    rows: list[Row] = []
    complete = True
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keepwarm-bench-")))
        folder.chmod(0o755)  # Squid gives up root
        lab = Lab(options, folder, cleanup)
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


def conditions(options: Options) -> str:
    """The machine, the peers' versions and the length of the run, as a sentence."""
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    parts = [f"{os.cpu_count()} cores of {model[0] if model else os.uname().machine}",
             f"Linux {os.uname().release.split('-')[0]}"]
    for name in filter(options.contenders.__contains__, ("HAProxy", "nginx", "Squid")):
        said = subprocess.run([program(name.lower()), "-v"], capture_output=True, text=True)
        parts += [f"{name} {version}"
                  for version in re.findall(r"\d+(?:\.\d+)+", said.stdout + said.stderr)[:1]]
    return f"Measured on {', '.join(parts)}. Rounds: {options.rounds}, of {options.seconds:g} s.\n"


def publish(report: str) -> None:
    start, end = "<!-- scripts/bench --publish -->\n", "<!-- end -->\n"
    before, _, rest = PAGE.read_text().partition(start)
    picture = "![Proxy CPU per request](performance.svg)\n"
    PAGE.write_text(f"{before}{start}\n{picture}\n{report}\n{end}{rest.partition(end)[2]}")


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    contenders = ["keepwarm", *(PEERS[peer] for peer in args.peers)]
    options = Options(args.binary.resolve(), contenders, args.rounds, args.seconds)

    rows, complete = measure(options, args.workloads or list(WORKLOADS))
    report = f"{conditions(options)}\n{markdown(rows)}"
    print(report)
    cpu_rows = [row for row in rows if row.table == cost.CPU_TABLE]
    chart_file = PAGE.with_suffix(".svg") if args.publish and complete else args.chart
    if cpu_rows and chart_file:
        chart_file.write_text(chart.svg(cpu_rows))
    if args.publish and complete:
        publish(report)
    return 0 if complete and all(row.verdict.met for row in rows if row.verdict) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
