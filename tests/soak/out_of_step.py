"""Apps whose origins answer twice, or refuse a body without reading it."""

import collections
import contextlib
import itertools
import random
import threading

from support import in_background, respond
from support.client import Client
from support.origin import Origin

from .plan import Route

TWICE = Route("twice", "1.1", False, False, 0, {"max_per_route": 2})
UNREAD = Route("unread", "1.1", False, False, 0)
ROUTES = [TWICE, UNREAD]
APPS_PER_ROUTE = 3


class OutOfStep:
    """Runs the apps until `close`. A second answer shows only over the long link of `hosts`."""

    def __init__(self, seed, daemon, dns, hosts):
        self.outcomes, self.violations = collections.Counter(), []
        self._daemon, self._stop, self._chance = daemon, threading.Event(), random.Random(seed)
        self._origins = {UNREAD.name: _origin("127.0.0.1", self._refuse_unread)}
        if hosts:
            with hosts.on_other_host():
                self._origins[TWICE.name] = _origin(hosts.FAR, self._answer_twice)
        routes = [route for route in ROUTES if route.name in self._origins]
        for route in routes:
            dns.set(route.host, self._origins[route.name].host)
        self._apps = [in_background(self._call, route, f"{seed}-{index}")
                      for route in routes for index in range(APPS_PER_ROUTE)]

    def close(self):
        self._stop.set()
        with contextlib.ExitStack() as cleanup:
            for origin in self._origins.values():
                cleanup.callback(origin.close)
            for app in self._apps:
                app.result()

    def _answer_twice(self, exchange):
        body = exchange.request.target
        answer = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        exchange.connection.send(answer)
        if self._chance.random() < 0.2:
            self.outcomes[TWICE.name, "answered twice"] += 1
            self._stop.wait(0.002)
            exchange.connection.send(answer)

    def _refuse_unread(self, exchange):
        """The next request on this connection is read from the start of the body."""
        if exchange.request.method == "POST":
            self.outcomes[UNREAD.name, "refused unread"] += 1
            exchange.connection.send("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
        else:
            respond(body=(exchange.request.method + exchange.request.target).encode())(exchange)

    def _call(self, route, app):
        chance = random.Random(app)
        for number in itertools.takewhile(lambda _: not self._stop.wait(0.02), itertools.count()):
            path, posts = f"/{app}/{number}", route is UNREAD and chance.random() < 0.3
            url = f"http://{route.host}:{self._origins[route.name].port}{path}"
            with Client(self._daemon.port) as client:
                response = client.post(url, "password=") if posts else client.get(url)
            self.outcomes[route.name, response.error or "ok"] += 1
            if not (posts or response.error or response.text in (path, "GET" + path)):
                self.violations.append(f"{url} got another request's data: {response}")


def _origin(host, step):
    origin = Origin(host=host)
    origin.take_step = lambda _: step
    return origin
