"""Apps that time out and retry, through pauses of the daemon and outages of the network."""

import collections
import contextlib
import itertools
import random
import socket
import threading
import time
import typing

from support import in_background, respond, wait_until
from support.client import Client
from support.http2_client import Http2Client
from support.loss import flows_forgotten, packets_lost
from support.origin import Origin

from .plan import Route

ROUTES = [Route("pay", "1.1", False, False, 0, {"max_per_route": 3}),
          Route("pay-tls", "1.1", True, False, 0, {"intercept": True}),
          Route("pay-h2", "2", False, False, 0),
          Route("pay-mirror", "2", True, False, 0, {"intercept": True, "http_version": "mirror"})]
MIRRORED = ROUTES[-1]
APPS_PER_ROUTE = 3
# In seconds.
APP_TIMEOUT = 0.12
DISRUPTION = 0.5
NOTICE = 0.2  # that the daemon gets to see an app leave, before the packets flow again
LONGEST_LAG = 3  # from a write's arrival to its origin's thread, on a machine this busy


class Attempt(typing.NamedTuple):
    """One that timed out."""

    name: str
    route: Route
    how: str
    sent: float
    left: float


class Disruption(typing.NamedTuple):
    kind: str
    began: float
    ended: float
    flows: typing.Optional[list]  # the connections that it struck, if not all

    def held_back(self, attempt, connection):
        """Whether no byte of the attempt can have reached its origin before its app left."""
        struck = self.flows is None or connection in self.flows
        return struck and self.began < attempt.sent and attempt.left < self.ended


class Payments:
    """Runs the apps until `close`. `outcomes` then counts what was put to the test."""

    def __init__(self, seed, daemon, server_context, trust, http2_trust):
        self.outcomes, self.violations = collections.Counter(), []
        self._daemon, self._trust, self._http2_trust = daemon, trust, http2_trust
        self._arrivals, self._given_up, self._forgotten, self._disruptions = {}, [], [], []
        self._origins = {route.name: self._start_origin(route, server_context) for route in ROUTES}
        self._stop, self._half_closed = threading.Event(), []
        self._apps = [in_background(self._pay, route, f"{seed}-{route.name}-{index}")
                      for route in ROUTES for index in range(APPS_PER_ROUTE)]
        self._apps.append(in_background(self._fire_and_forget, ROUTES[0]))

    def pause_daemon(self):
        with self._daemon.paused():
            self._disrupt("a pause")

    def lose_packets(self):
        with packets_lost(*(origin.port for origin in self._origins.values())):
            self._disrupt("packet loss")
            self._let_daemon_notice()

    def forget_flows(self):
        flows = [each for origin in self._origins.values() for each in list(origin.connections)
                 if not each.closed]
        with flows_forgotten(*flows):
            self._disrupt("forgotten flows", flows)
            self._let_daemon_notice()

    def _let_daemon_notice(self):
        time.sleep(NOTICE)
        for _ in range(2):  # so a whole turn of its loop has passed
            self._daemon.admin("/healthz")

    def close(self):
        self._stop.set()
        try:
            for app in self._apps:
                app.result()
            with contextlib.suppress(AssertionError):
                wait_until(lambda: self._arrivals.keys() >= set(self._forgotten))
            self._judge()
        finally:
            self._close_half_closed()
            for origin in self._origins.values():
                origin.close()

    def _disrupt(self, kind, flows=None):
        self._close_half_closed()
        began = time.monotonic()
        time.sleep(DISRUPTION)
        self._disruptions.append(Disruption(kind, began, time.monotonic(), flows))

    def _judge(self):
        self.violations += [f"the fire-and-forget write {name} was lost"
                            for name in self._forgotten if name not in self._arrivals]
        for attempt in self._given_up:
            arrived, connection = self._arrivals.get(attempt.name, (None, None))
            cause = next((each.kind for each in self._disruptions
                          if each.held_back(attempt, connection)), None)
            outcome = f"gave up during {cause}" if cause else "gave up"
            self.outcomes[attempt.route.name, outcome] += 1
            if arrived and (cause or arrived > attempt.left + LONGEST_LAG):
                self.violations.append(
                    f"the write {attempt.name} was first sent after its app gave up, by "
                    f"{attempt.how} ({cause or 'no disruption'}, {arrived - attempt.left:.3f} s)")

    def _start_origin(self, route, server_context):
        def take_step(exchange):
            name = exchange.request.target.lstrip("/")
            if name in self._arrivals:
                self.violations.append(f"the write {name} reached the origin twice")
            self._arrivals[name] = time.monotonic(), exchange.connection
            return respond()

        origin = Origin(tls=server_context() if route.tls else None, protocol=route.protocol)
        origin.take_step = take_step
        return origin

    def _authority(self, route):
        return f"{route.host}:{self._origins[route.name].port}"

    def _connect(self, route):
        if route is MIRRORED:
            return Http2Client(self._daemon.port, self._http2_trust).start(self._authority(route))
        client = Client(self._daemon.port)
        if route.tls:
            assert client.tunnel(self._authority(route)).status == 200
            client.start_tls(self._trust, route.host)
        return client

    def _post(self, client, route, name):
        scheme = "https" if route.tls else "http"
        return client.send_request("POST", f"{scheme}://{self._authority(route)}/{name}", body=name)

    def _pay(self, route, app):
        chance, client = random.Random(app), None
        for number in itertools.takewhile(lambda _: not self._stop.is_set(), itertools.count()):
            name, client = f"{app}-{number}", client or self._connect(route)
            gently = "close_notify" if route.tls else "half-close"
            how = chance.choice(["close", "reset", "cancel" if route is MIRRORED else gently])
            time.sleep(chance.uniform(0.02, 0.1))
            if route is MIRRORED and not client.takes_requests():
                client = client.close()
                continue
            sent = time.monotonic()
            self._post(client, route, name)
            if how == "half-close":
                client.half_close()
            client.sock.settimeout(APP_TIMEOUT * (1 + (how == "half-close")))
            try:
                response = client.response()
                self.outcomes[route.name, response.error or "paid"] += 1
                if how != "half-close" and chance.random() < 0.7:
                    continue
                client.close()
            except TimeoutError:
                self._leave(client, how)
                self._given_up.append(Attempt(name, route, how, sent, time.monotonic()))
            client = None
        if client:
            client.close()

    def _leave(self, client, how):
        if how == "cancel":
            client.cancel()
        elif how == "close_notify":
            # As asyncio does, which keeps its socket open until the other side has closed.
            client.sock.setblocking(False)
            with contextlib.suppress(OSError):
                client.sock.unwrap()
        else:
            client.reset() if how == "reset" else client.close()
            return
        self._half_closed.append(client)

    def _close_half_closed(self):
        while self._half_closed:
            self._half_closed.pop().close()

    def _fire_and_forget(self, route):
        while not self._stop.wait(0.2):
            self._forgotten.append(f"forgotten-{len(self._forgotten)}")
            with self._connect(route) as client:
                client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # FIN and all
                self._post(client, route, self._forgotten[-1])
