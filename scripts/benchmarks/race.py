"""The idle race: POSTs that leave just as the origin gives up on their connection."""

import concurrent.futures
import contextlib
import random
import time
from collections.abc import Iterator

from support.client import Client
from support.impatient import ImpatientOrigin

from .figures import Figure, Row, own_limit
from .lab import Lab
from .origin import Origin
from .proxies import PROXIES, Setup

IDLE_LIMIT, FIN_DELAY = 1.0, 0.060
POSTS_PER_ROUND = 8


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


def _losses(port: int, setup: Setup, pauses: list[float]) -> int:
    def post() -> bool:
        with contextlib.suppress(OSError), Client(port) as client:
            return bool(client.post(setup.url("/")).status == 200)
        return False

    for _ in range(3):  # three closes to learn from
        post()
        time.sleep(IDLE_LIMIT + 3 * FIN_DELAY)
    lost = 0
    post()
    for pause in pauses:
        time.sleep(pause)
        if not post():
            lost += 1
            post()  # so that the next one has a connection to race on
    return lost
