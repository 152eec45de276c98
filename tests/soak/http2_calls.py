"""The requests of one client that go over HTTP/2, several at a time on each connection."""

import collections

from support.http2_client import Http2Client

from .plan import pause, send_slowly

AT_ONCE = 3


class Http2Calls:
    """A client's fault resets or stalls its stream. The other streams must not notice."""

    def __init__(self, ledger, proxy_port, trust):
        self._ledger, self._proxy_port, self._trust = ledger, proxy_port, trust
        self._connections = {}
        self._waiting = collections.defaultdict(list)

    def add(self, plan, authority):
        self._waiting[authority].append(plan)
        if len(self._waiting[authority]) == AT_ONCE:
            self._call(authority, self._waiting.pop(authority))

    def close(self):
        while self._waiting:
            self._call(*self._waiting.popitem())
        for connection in self._connections.values():
            connection.close()

    def _call(self, authority, plans):
        streams, connection = {}, self._connections.pop(authority, None)
        if connection and not connection.takes_requests():
            connection = connection.close()
        for plan in plans:
            with self._ledger.watching(plan):
                connection = connection or Http2Client(
                    self._proxy_port, self._trust, window=30_000).start(authority)
                self._connections[authority] = connection
                streams[plan] = self._send(connection, plan)
        for plan, stream in streams.items():
            with self._ledger.watching(plan):
                if stream:
                    self._receive(stream, plan)

    def _send(self, connection, plan):
        body, fault = plan.request_body, plan.client
        sized = {} if body is None or plan.request_chunked else {"content-length": len(body)}
        if plan.cuts_request_short and not body:
            return self._ledger.note_outcome(plan, "client left")
        stream = connection.open(plan.method, f"/{plan.name}", sized, end=body is None)
        if body is None:
            return stream
        if not fault.phase.startswith("request"):
            return stream.send(body, end=True)
        offset = fault.offset(0, len(body))
        stream.send(body[:offset])
        if not self._suffer(stream, plan):
            return None
        send_slowly(stream.send, body[offset:], fault.kind)
        return stream.send(b"", end=True)

    def _receive(self, stream, plan):
        phase = plan.client.phase
        if phase in ("waiting", "response head") and not self._suffer(stream, plan):
            return
        response = stream.response_head()
        for head in *response.interim, response:
            plan.check_head(head)
        if phase == "response body" and not self._suffer(stream, plan):
            return
        try:
            stream.response()
        finally:
            if plan.method != "HEAD":
                plan.check_body(response)
        self._ledger.note_response(plan, response)

    def _suffer(self, stream, plan):
        """Acts out the client's fault, and says whether it still waits for a response."""
        if plan.client.is_harmless:
            pause(plan.client.kind)
            return True
        if plan.client.kind == "stall":
            stream.reading = False
        else:
            stream.cancel()
        self._ledger.note_outcome(plan, "client left")
        return False
