"""The idle race: POSTs that leave just as the origin gives up on their connection."""

import concurrent.futures
import contextlib
import os
import random
import time
from collections.abc import Iterator

from support.client import Client
from support.distant_hosts import DistantHosts
from support.impatient import ImpatientOrigin

from .figures import Figure, Row, own_limit
from .lab import Lab, progress
from .origin import Origin
from .proxies import PROXIES, Setup, keepwarm_with

IDLE_LIMIT, FIN_DELAY = 1.0, 0.060
POSTS_PER_ROUND = 8
LINK_DELAY, NEW_ROUTES = 0.030, 20


def idle_race(lab: Lab, _: Origin) -> Iterator[Row]:
    """It is nearly all waiting, so the proxies race at the same time, each with its own origin."""
    chance = random.Random(1)
    pauses = [IDLE_LIMIT + chance.uniform(-FIN_DELAY, 2 * FIN_DELAY)
              for _ in range(POSTS_PER_ROUND * lab.options.rounds)]
    with concurrent.futures.ThreadPoolExecutor(len(PROXIES)) as threads:
        races = {}
        for name in filter(PROXIES.__contains__, lab.options.contenders):
            origin = ImpatientOrigin(IDLE_LIMIT, FIN_DELAY)
            lab.cleanup.enter_context(contextlib.closing(origin))
            setup = Setup(origin.port)
            races[name] = threads.submit(_losses, PROXIES[name](lab, setup).port, setup, pauses)
    lost = {name: Figure([race.result()]) for name, race in races.items()}
    yield Row("The idle race", f"POSTs lost, of {len(pauses)}", lost, own_limit(lost, 0))

    if os.geteuid() != 0:
        progress("race: a link with real delay needs root, so those rows are left out")
        return
    for scheme in ("http", "https"):
        lost = {"keepwarm": Figure([_first_losses(lab, scheme)])}
        yield Row("The idle race", f"First races lost to nginx, of {NEW_ROUTES}, {scheme}", lost,
                  own_limit(lost, 0))


def _first_losses(lab: Lab, scheme: str) -> int:
    """Each POST is the second request of a new route, and would cross the FIN on a real link."""
    with contextlib.closing(DistantHosts(LINK_DELAY)) as hosts, lab.scope():
        port = lab.free_port()
        lab.cleanup.enter_context(contextlib.closing(hosts.nginx(
            lab.folder / f"race-{scheme}", port, lab.ca, scheme == "https",
            f"keepalive_timeout {IDLE_LIMIT:.0f}s;")))
        proxy = keepwarm_with(lab, {"upstreams": [
            {"match": "*", "connect_to": f"{hosts.FAR}:{port}", "tls": {"ca_file": lab.ca.file}}]})

        def is_lost(route: int) -> bool:
            url = f"{scheme}://route{route}.example.test/"
            time.sleep(route * LINK_DELAY)  # one at a time, so that each keeps its timing
            _post(proxy.port, url)
            time.sleep(IDLE_LIMIT - LINK_DELAY)
            return not _post(proxy.port, url)

        with concurrent.futures.ThreadPoolExecutor(NEW_ROUTES) as threads:
            return sum(threads.map(is_lost, range(NEW_ROUTES)))


def _post(port: int, url: str) -> bool:
    with contextlib.suppress(OSError), Client(port) as client:
        return bool(client.post(url).status == 200)
    return False


def _losses(port: int, setup: Setup, pauses: list[float]) -> int:
    url = setup.url("/")
    lost = 0
    _post(port, url)
    for pause in pauses:
        time.sleep(pause)
        if not _post(port, url):
            lost += 1
            _post(port, url)  # so that the next one has a connection to race on
    return lost
