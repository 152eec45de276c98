"""Origins that answer each request as its plan says, and check what they receive."""

import collections
import contextlib
import random
import socket

from h2.errors import ErrorCodes
from support.origin import Origin
from support.steps import respond
from support.wire import chunk, format_fields

from .plan import Fault, pause, pieces_of, plan_of, send_slowly

SURPLUS = b"HTTP/1.1 200 OK\r\nX-Name: nobody's\r\nContent-Length: 0\r\n\r\n"


class ChaosOrigin(Origin):
    def __init__(self, route, seed, ledger, tls):
        super().__init__(tls=tls, protocol=route.protocol, max_streams=8)
        self.connections = collections.deque(maxlen=0)  # there would be 100,000 of them
        self._route, self._seed, self._ledger = route, seed, ledger
        self._chance = random.Random(f"{seed}/{route.name}")

    def take_step(self, exchange):
        return respond() if exchange.request.target == "/health" else self._play

    def guarded(self, function, *args):
        super().guarded(function, *args)
        while self._faults:
            self._ledger.violation(f"the origin {self._route.name} met {self._faults.pop()!r}")

    def _converse(self, connection):
        """On a hostile route, some connections end before or during their handshake."""
        if not self._route.hostile or self._chance.random() > 0.02:
            super()._converse(connection)
        elif connection.has_input(self._chance.choice([0, 0.05])):
            connection.reset()

    def _play(self, exchange):
        plan = plan_of(self._seed, exchange.request.target.lstrip("/"))
        is_first = self._ledger.note_arrival(plan)
        fault = plan.origin if is_first or not plan.origin_relents else Fault()
        if fault.kind == "refuse":
            exchange.reset_stream(ErrorCodes.REFUSED_STREAM)
            return
        self._ledger.note_processing(plan)
        if fault.phase == "request body" and not self._suffer(exchange, fault):
            return
        self._check_request(exchange, plan)
        if fault.phase == "waiting" and not self._suffer(exchange, fault):
            return
        if plan.interim:
            exchange.send_head(103, {"X-Name": plan.name})
        answer = self._answer_http2 if self.protocol == "2" else self._answer_http1
        answer(exchange, plan, fault)

    def _check_request(self, exchange, plan):
        request, expected = exchange.request, plan.request_body or b""
        try:
            exchange.read_body()
        finally:
            if request.method != plan.method or plan.route != self._route:
                self._ledger.violation(f"{plan} came to {self._route.name} as {request.method}")
            elif request.complete and plan.cuts_request_short:
                self._ledger.violation(f"{plan} was cut short, yet arrived as if whole")
            elif request.body != (expected if request.complete else expected[:len(request.body)]):
                self._ledger.violation(f"{plan} arrived with the wrong body: {request}")

    def _answer_http1(self, exchange, plan, fault):
        head, body = _http1_response(plan, closing=fault.kind == "retire")
        data = head + body
        if fault.phase.startswith("response"):
            offset = fault.offset(len(head), len(data))
            exchange.connection.send(data[:offset])
            if not fault.is_harmless:
                self._suffer(exchange, fault)
                return
            send_slowly(exchange.connection.send, data[offset:], fault.kind)
        else:
            # Surplus in a later segment could pass for the next response, to any proxy.
            sized = plan.response_framing != "close" and len(data) < 1000
            exchange.connection.send(data + SURPLUS * (fault.kind == "surplus" and sized))
        if plan.response_framing == "close" or fault.kind == "retire":
            exchange.hang_up()
        elif fault.phase == "after" and fault.kind != "surplus":
            self._suffer(exchange, fault)

    def _answer_http2(self, exchange, plan, fault):
        if fault.phase == "response head" and not self._suffer(exchange, fault):
            return
        length = {"Content-Length": len(plan.response_body)}
        exchange.send_head(200, {"X-Name": plan.name,
                                 **(length if plan.response_framing == "length" else {})})
        body = plan.response_body
        if fault.phase == "response body":
            offset = fault.offset(0, len(body)) if body else 0
            exchange.send_body(body[:offset])
            if not self._suffer(exchange, fault):
                return
            send_slowly(exchange.send_body, body[offset:], fault.kind)
        else:
            exchange.send_body(body)
        exchange.end()
        if fault.kind in ("retire", "surplus"):
            exchange.session.goaway()
        elif fault.phase == "after":
            self._suffer(exchange, fault)

    def _suffer(self, exchange, fault):
        """Acts out the fault, and says whether the exchange goes on."""
        if fault.is_harmless:
            pause(fault.kind)
        elif fault.kind == "cancel":
            exchange.reset_stream()
        elif fault.kind == "reset":
            exchange.reset()
        elif fault.kind == "close":
            exchange.hang_up()
        else:
            self._wait_to_be_dropped(exchange, half_closed=fault.kind == "half-close")
        return fault.is_harmless

    def _wait_to_be_dropped(self, exchange, half_closed):
        if half_closed:
            exchange.connection.half_close()
        if self.protocol == "1.1":
            with contextlib.suppress(OSError):
                while socket.socket.recv(exchange.connection.sock, 1 << 16):
                    pass
            exchange.hang_up()


def _http1_response(plan, closing):
    fields, body = {"X-Name": plan.name}, plan.response_body
    if plan.response_framing == "length":
        fields["Content-Length"] = len(body)
    elif plan.response_framing == "chunked":
        fields["Transfer-Encoding"] = "chunked"
        body = b"".join(map(chunk, pieces_of(body))) + b"0\r\n\r\n"
    if closing or plan.response_framing == "close":
        fields["Connection"] = "close"
    return b"HTTP/1.1 200 OK\r\n" + format_fields(fields), b"" if plan.method == "HEAD" else body
