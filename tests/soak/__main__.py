"""The command line of scripts/soak."""

import argparse
import collections
import pathlib
import sys
import tempfile
import time

from .run import Soak


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/soak", description="Puts keepwarm between clients and origins that "
        "misbehave at every phase. Exits 1 if it breaks a promise.")
    parser.add_argument("--requests", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--release", action="store_true",
                        help="run the normal build, not ASan's, and check that memory stays flat")
    args = parser.parse_args()
    if args.requests < 1:
        parser.error("--requests is at least 1")
    return args


def print_counts(title, pairs):
    totals = collections.Counter()
    for name, count in pairs:
        totals[name] += count
    print(f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in (+totals).most_common()))


def report(soak, seconds):
    print(f"{soak.outcomes.total():,} requests in {seconds:.0f} s, with seed {soak.seed}")
    print_counts("Outcomes", ((outcome, count) for (_, outcome), count in soak.outcomes.items()))
    if soak.stats:
        routes = soak.stats["routes"]
        print_counts("Pool", ((key, row[key]) for row in routes
                              for key in ("opened", "reused", "retries", "tunnels")))
        print_counts("Closed", (item for row in routes for item in row["closed"].items()))
    if quarters := soak.memory_by_quarter():
        print("Resident MiB, by quarter: " + ", ".join(f"{size:.1f}" for size in quarters))
    if not soak.loses_packets:
        print("There were no outages by packet loss, which need root")
    for violation in soak.violations:
        print(f"VIOLATION: {violation}")
    print("failed" if soak.violations else "passed")


def main():
    args = parse_arguments()
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="keepwarm-soak-") as folder:
        soak = Soak(pathlib.Path(folder), args.seed, args.requests)
        soak.run()
    report(soak, time.monotonic() - start)
    return 1 if soak.violations else 0


if __name__ == "__main__":
    sys.exit(main())
