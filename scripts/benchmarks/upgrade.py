"""What an upgrade does to the requests that arrive meanwhile."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator

from .figures import Figure, Row, at_most
from .lab import Lab, Process
from .load import SETTLE_SECONDS, Load, running
from .origin import Origin
from .proxies import Setup, keepwarm_with

CLIENTS = 32
UPGRADES_PER_ROUND = 3


def under_load(lab: Lab, origin: Origin) -> Iterator[Row]:
    admin = lab.free_port()

    def command(*words: str) -> bytes:
        return subprocess.check_output([lab.options.binary, *words, "--admin", str(admin)])

    def one_round(proxy: Process, load: Load) -> Figure:
        with running(lab, proxy, load) as outcome:
            for _ in range(UPGRADES_PER_ROUND):
                time.sleep(SETTLE_SECONDS)
                command("upgrade")
            time.sleep(SETTLE_SECONDS)
        return Figure([outcome.slowest * 1000], outcome.errors)

    proxy = keepwarm_with(lab, {"admin": admin})
    # The lab knows only the first process.
    lab.cleanup.callback(
        lambda: os.kill(json.loads(command("stats", "--json"))["pid"], signal.SIGKILL))
    for label, one_shot in ("Keep-alive clients", False), ("One-shot clients", True):
        load = Load(Setup(origin.port).url("/small"), CLIENTS, one_shot)
        slowest = lab.interleave({"keepwarm": lambda: one_round(proxy, load)})
        yield Row(f"The slowest request during {UPGRADES_PER_ROUND} upgrades, ms", label, slowest,
                  at_most(slowest["keepwarm"], 100, "ms"))
