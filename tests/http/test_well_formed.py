"""Whatever leaves keepwarm is well formed, in the eyes of a second parser: h11."""

import contextlib
import os
import queue
import random
import re

import h11

from support import raw
from support.odd_replies import ODD_LINES, OddReply
from support.server import Server
from support.wire import Wire

ROUNDS = int(os.environ.get("KEEPWARM_FUZZ_ROUNDS", 500))
NOISE = [b"\r", b"\n", b"\r\n", b"\r\n ", b" ", b"\t", b":", b",", b";", b"\0", b"\x0b", b"\x0c",
         b"\x7f", b"\xff", b"0", b"", b"\r\nContent-Length: 1", b"\r\nTransfer-Encoding: chunked"]


def mutated(data, pick, start=0):
    for _ in range(pick.randrange(3)):
        at = pick.randrange(start, len(data))
        data = data[:at] + pick.choice(NOISE) + data[at + pick.randrange(2):]
    return data


def read_with_h11(parser, data):
    """The events of one message, as far as it goes. h11 raises if it is malformed."""
    head = data.split(b"\r\n\r\n")[0]
    assert not re.search(rb"\n[ \t]|(?<!\r)\n", head), "h11 would mend a fold or a bare LF"
    parser.receive_data(data)
    events = []
    while (event := parser.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
        events.append(event)
    assert not events or not isinstance(events[-1], h11.EndOfMessage) or not parser.trailing_data[0]
    return events


def everything_from(wire):
    data = b""
    with contextlib.suppress(ConnectionError):
        while more := wire.read_some():
            data += more
    return data


def test_responses(origin, proxy):
    delivered = 0
    for seed in range(ROUNDS):
        reply = mutated(OddReply(seed).bytes, random.Random(seed))
        origin.default = raw(reply, close=True)
        with proxy.connect() as client:
            data = everything_from(client.send_request("GET", origin, {"Connection": "close"}))
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
        try:
            events = read_with_h11(parser, data) if data else []
        except (h11.ProtocolError, AssertionError) as error:
            raise AssertionError(f"{reply!r} became {data!r}") from error
        delivered += b"Proxy-Status" not in data and h11.EndOfMessage in map(type, events)
    assert ROUNDS / 3 < delivered < ROUNDS


def test_requests(proxy, cleanup):
    complete, faults = queue.SimpleQueue(), []

    def serve(sock):
        with sock, contextlib.suppress(OSError):
            wire, data = Wire(sock), b""
            while more := wire.read_some():
                data += more
                try:
                    events = read_with_h11(h11.Connection(h11.SERVER), data)
                except (h11.ProtocolError, AssertionError) as error:
                    return faults.append((data, error))
                if events and isinstance(events[-1], h11.EndOfMessage):
                    complete.put(data)
                    wire.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
                    return None

    port = cleanup.enter_context(contextlib.closing(Server(serve))).port
    line = b"POST http://127.0.0.1:%d/ HTTP/1.1\r\n" % port
    odd_lines = [each.encode("latin-1") for each in ODD_LINES if each.startswith(("X-A:", "Conn"))]
    bodies = [b"Content-Length: 2\r\n\r\nok",
              b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n"]
    for seed in range(ROUNDS):
        pick = random.Random(seed)
        request = line + b"Host: a\r\n" + pick.choice(odd_lines) + b"\r\n" + pick.choice(bodies)
        with proxy.connect() as client, contextlib.suppress(ConnectionError):
            client.send(mutated(request, pick, start=len(line))).half_close()
            everything_from(client)
    assert faults == []
    assert ROUNDS / 4 < complete.qsize() < ROUNDS
