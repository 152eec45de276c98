"""Clients that send each request as its plan says, and check what comes back."""

import collections
import contextlib

from support.client import Client
from support.wire import chunk, format_request

from .http2_calls import Http2Calls
from .plan import pause, pieces_of, plan_of, send_slowly

STALLED_AT_ONCE = 2  # per client; by then the oldest has usually met its time-out


class ChaosClient:
    """Sends one request after another, and keeps the connections that are still good."""

    def __init__(self, seed, ledger, proxy_port, origin_ports, trust, http2_trust):
        self._seed, self._ledger, self._trust = seed, ledger, trust
        self._proxy_port, self._origin_ports = proxy_port, origin_ports
        self._kept = {}
        self._stalled = collections.deque()
        self._http2 = Http2Calls(ledger, proxy_port, http2_trust)

    def run(self, numbers):
        for number in numbers:
            plan = plan_of(self._seed, str(number))
            if plan.way == "http/2":
                self._http2.add(plan, self._authority(plan))
            else:
                with self._ledger.watching(plan):
                    self._attempt(plan)
            if self._ledger.has_seen_enough:
                break
        self._http2.close()
        for connection in [*self._kept.values(), *self._stalled]:
            connection.close()

    def _attempt(self, plan):
        key = plan.route.name if plan.way in ("tunnel", "intercepted") else None
        with contextlib.ExitStack() as cleanup:
            connection = cleanup.enter_context(self._kept.pop(key, None) or self._connect(plan))
            if self._converse(connection, plan):
                self._kept[key] = connection
                cleanup.pop_all()
            elif plan.client.kind == "stall":
                self._stalled.append(connection)
                cleanup.pop_all()
        if len(self._stalled) > STALLED_AT_ONCE:
            self._stalled.popleft().close()

    def _connect(self, plan):
        connection = Client(self._proxy_port)
        if plan.way in ("tunnel", "intercepted"):
            response = connection.tunnel(self._authority(plan))
            assert response.status == 200, f"CONNECT got {response}"
            connection.start_tls(self._trust, plan.route.host)
        return connection

    def _converse(self, connection, plan):
        """Whether the connection can take another request afterwards."""
        follower = plan_of(self._seed, plan.name + "+") if plan.way == "pipelined" else None
        with contextlib.suppress(ConnectionError):  # a refusal may be waiting to be read
            if not self._send(connection, plan):
                return False
            if follower:
                self._send(connection, follower)
        reusable = self._receive(connection, plan)
        if follower and reusable:
            try:
                return self._receive(connection, follower)
            except ConnectionError as error:
                self._ledger.note_outcome(follower, "cut off", repr(error))
                return False
        return reusable

    def _send(self, connection, plan):
        head, body = self._request(plan)
        data, fault = head + body, plan.client
        if not fault.phase.startswith("request"):
            connection.send(data)
            return True
        offset = fault.offset(len(head), len(data))
        connection.send(data[:offset])
        if fault.is_harmless:
            send_slowly(connection.send, data[offset:], fault.kind)
            return True
        return self._suffer(connection, plan)

    def _receive(self, connection, plan):
        phase = plan.client.phase
        if phase == "response head":
            connection.buffer += connection.sock.recv(1 + int(plan.client.where * 40))
        if phase in ("waiting", "response head") and not self._suffer(connection, plan):
            return False
        response = _final_head(connection, plan)
        if phase == "response body" and not self._suffer(connection, plan):
            return False
        _read_checked_body(connection, response, plan)
        self._ledger.note_response(plan, response)
        half_closed = plan.client.kind == "half-close"
        return not half_closed and response.header("Connection") != "close"

    def _suffer(self, connection, plan):
        """Acts out the client's fault, and says whether it still waits for a response."""
        kind = plan.client.kind
        if plan.client.is_harmless:
            pause(kind)
            return True
        if kind == "half-close":
            connection.half_close()
            # Under TLS, a FIN with no close_notify is a client that broke off.
            if plan.way not in ("tunnel", "intercepted"):
                return True
        elif kind == "reset":
            connection.reset()
        self._ledger.note_outcome(plan, "client left")
        return False

    def _authority(self, plan):
        return f"{plan.route.host}:{self._origin_ports[plan.route.name]}"

    def _request(self, plan):
        fields, body = {"Host": self._authority(plan)}, plan.request_body
        if plan.request_chunked:
            fields["Transfer-Encoding"] = "chunked"
            body = b"".join(map(chunk, pieces_of(body))) + b"0\r\n\r\n"
        elif body is not None:
            fields["Content-Length"] = len(body)
        if plan.way == "one-shot":
            fields["Connection"] = "close"
        prefix = "" if plan.way in ("tunnel", "intercepted") else f"http://{fields['Host']}"
        version = "1.0" if plan.way == "http/1.0" else "1.1"
        head = format_request(plan.method, f"{prefix}/{plan.name}", fields, version=version)
        return head, body or b""


def _final_head(connection, plan):
    while True:
        response = connection.response_head()
        plan.check_head(response)
        if response.status >= 200:
            return response
        assert plan.way != "http/1.0", "an HTTP/1.0 client got a 1xx"


def _read_checked_body(connection, response, plan):
    if plan.method == "HEAD":
        return
    try:
        connection.read_body(response)
    finally:
        plan.check_body(response)
