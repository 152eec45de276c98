"""Bodies stream both ways, whole, in bounded memory, and never with an invented end."""

import contextlib
import random
import socket
import statistics
import time

import pytest

from support import (PATIENCE, Gate, Truncated, both_protocols, echo, in_background, raw, respond,
                     respond_chunked, sequence, stays, truncate, wait_until)
from support.flow import MIB, NO_QUARANTINE, Flood, upload
from support.relay import Relay
from support.wire import chunk

CHUNKED = {"Transfer-Encoding": "chunked"}
NOISE = random.Random(1).randbytes(MIB + 1)


@both_protocols
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_bodies_of_awkward_sizes_arrive_whole(make_origin, keepwarm, ca, secure):
    origin = make_origin(tls=secure and ca.server_context())
    origin.default = echo()
    client = keepwarm({"defaults": {"tls": {"ca_file": ca.file}}}).connect()
    for size in (0, 1, 16383, 16384, 16385, 65535, 65536, 65537, MIB + 1):
        body = NOISE[:size]
        assert client.post(origin, body).body == body
        framed = (chunk(body) if body else b"") + b"0\r\n\r\n"
        assert client.post(origin, framed, headers=CHUNKED).body == body
    assert origin.opened == 1


@both_protocols
def test_many_small_chunks_arrive_whole_both_ways(origin, proxy):
    pieces = [NOISE[start:start + 1 + start % 7] for start in range(1000)]
    origin.script(respond_chunked(*pieces))
    response = proxy.post(origin, b"".join(map(chunk, pieces)) + b"0\r\n\r\n", headers=CHUNKED)
    assert response.body == origin.requests[0].body == b"".join(pieces)


def test_every_legal_spelling_of_a_chunk_is_read(origin, proxy):
    body = '00A;name=value;q="a;b"\r\n0123456789\r\nb ;x\r\n0123456789a\r\n000;last\r\n\r\n'
    origin.script(raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n" + body))
    response = proxy.post(origin, body, headers={"transfer-encoding": "CHUNKED"})
    assert response.text == origin.requests[0].text == "01234567890123456789a"


@both_protocols
def test_trailers_stay_trailers_both_ways(origin, proxy):
    origin.script(respond_chunked(b"down", trailers={"X-Down": "2"}))
    response = proxy.post(origin, "2\r\nup\r\n0\r\nX-Up: 1\r\n\r\n", headers=CHUNKED)
    [request] = origin.requests
    assert [(name.lower(), value) for name, value in request.trailers] == [("x-up", "1")]
    assert response.trailers == [("X-Down", "2")]
    assert request.header("X-Up") is response.header("X-Down") is None


@both_protocols
def test_http_1_0_client_gets_an_unsized_body_bare(origin, proxy):
    origin.default = respond_chunked(b"one ", b"two", trailers={"X-Sum": "1"})
    for _ in range(2):
        response = proxy.get(origin, version="1.0")
        assert (response.text, response.header("Transfer-Encoding")) == ("one two", None)
    assert origin.opened == 1


def test_body_that_ends_with_the_connection_is_reframed(origin, proxy):
    origin.script(raw(b"HTTP/1.0 200 OK\r\n\r\n" + NOISE, close=True))
    client = proxy.connect()
    assert client.get(origin).body == NOISE
    assert client.get(origin).text == "ok"


@both_protocols
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_each_server_sent_event_arrives_before_the_next_is_written(origin, proxy, version):
    gates = [Gate(), Gate(), Gate()]
    origin.script(respond_chunked(gates[0], b"data: 1\n\n", gates[1], b"data: 2\n\n", gates[2]))
    client = proxy.connect().send_request("GET", origin, version=version)
    pieces = client.body_pieces(client.response_head(), until_close=True)
    for number, gate in enumerate(gates[:2], 1):
        gate.open()
        assert next(pieces) == b"data: %d\n\n" % number
    gates[2].open()
    assert list(pieces) == []


@both_protocols
def test_both_directions_run_at_once(origin, proxy):
    def shout_back(exchange):
        exchange.send_head(200)
        for piece in exchange.body_pieces():
            exchange.send_body(piece.upper())
        exchange.end()

    origin.script(shout_back)
    client = proxy.connect().send_request("POST", origin, CHUNKED)
    pieces = client.body_pieces(client.response_head())
    for word in (b"ping", b"pong"):
        client.send(chunk(word))
        assert next(pieces) == word.upper()
    client.send("0\r\n\r\n")
    assert list(pieces) == []


@both_protocols
def test_expect_forwards_the_head_and_relays_the_go_ahead(origin, proxy):
    origin.script(sequence(lambda exchange: exchange.send_head(100), echo()))
    client = proxy.connect()
    client.send_request("PUT", origin, {"Expect": "100-continue", "Content-Length": 4})
    assert client.response_head().status == 100
    assert client.send("data").response().text == "data"
    assert client.get(origin).status == 200
    assert origin.opened == 1


@both_protocols
def test_client_may_send_its_body_without_the_go_ahead(origin, proxy):
    origin.script(echo())
    client = proxy.connect()
    client.send_request("PUT", origin, {"Expect": "100-continue", "Content-Length": 4})
    wait_until(lambda: origin.requests)
    assert client.send("data").response().text == "data"


@both_protocols
def test_upload_that_is_accepted_early_is_still_delivered(origin, proxy):
    origin.script(sequence(accept_early(), lambda exchange: exchange.read_body()))
    client = proxy.start_request("POST", origin, headers={"Content-Length": len(NOISE)})
    assert client.response().status == 202
    assert client.send(NOISE).get(origin).text == "ok"
    wait_until(lambda: origin.requests[0].complete)
    assert (origin.requests[0].body, origin.opened) == (NOISE, 1)


def accept_early(headers=()):
    def step(exchange):
        exchange.send_head(202, {"Content-Length": 0, **dict(headers)})
        exchange.end()
    return step


def test_origin_that_accepts_early_and_stops_reading_times_out(origin, keepwarm):
    origin.script(sequence(accept_early(), Gate().hold))
    proxy = keepwarm({"defaults": {"response_timeout": "1s"}})
    assert proxy.post(origin, bytes(32 * MIB)).status == 202
    proxy.wait_for(leased=0)


def test_client_is_told_of_the_close_that_follows_an_early_answer(origin, proxy):
    origin.script(sequence(accept_early({"Connection": "close"}), lambda each: each.hang_up()))
    response = proxy.post(origin, bytes(16 * MIB))
    assert (response.status, response.header("Connection")) == (202, "close")


def refuse_early(exchange):
    exchange.send_head(413, {"Content-Length": 7})
    exchange.send_body(b"too big")
    exchange.end()


@both_protocols
def test_refused_expectation_leaves_no_half_sent_request_in_the_pool(origin, proxy):
    origin.script(sequence(refuse_early, lambda exchange: exchange.read_body()))
    client = proxy.connect()
    client.send_request("PUT", origin, {"Expect": "100-continue", "Content-Length": 1000})
    response = client.response()
    assert (response.status, response.text) == (413, "too big")
    assert len(response.interim) == (origin.protocol == "2")  # there the go-ahead is our own
    assert proxy.get(origin).text == "ok"
    assert origin.requests[0].body == b""


@pytest.mark.parametrize("ending", ["hang_up", "reset"])
def test_early_refusal_of_a_large_upload_reaches_the_client(origin, proxy, ending):
    origin.script(sequence(refuse_early, lambda exchange: getattr(exchange, ending)()))
    # Like most clients, this one reads only once it has written everything.
    response = proxy.post(origin, bytes(8 * MIB))
    assert (response.status, response.text) == (413, "too big")
    assert proxy.get(origin).status == 200


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_early_refusal_may_end_with_the_connection(origin, proxy, version):
    def refuse(exchange):
        exchange.connection.send("HTTP/1.0 413 Content Too Large\r\n\r\ntoo big")
        exchange.reset()

    origin.script(refuse)
    response = proxy.post(origin, bytes(16 * MIB), version=version)
    assert (response.status, response.text) == (413, "too big")


@both_protocols
def test_early_refusal_reaches_the_client_though_the_origin_stops_reading(origin, proxy):
    origin.script(sequence(refuse_early, lambda exchange: exchange.origin.ending.wait()))
    assert proxy.post(origin, bytes(16 * MIB)).status == 413
    assert proxy.get(origin).status == 200


def begin_refusal(exchange):
    exchange.send_head(413, {"Content-Length": 7})
    exchange.send_body(b"too")


@both_protocols
def test_client_may_half_close_on_a_refusal_and_read_the_rest(origin, proxy):
    def finish(exchange):
        exchange.send_body(b" big")
        exchange.end()

    gate = Gate()
    origin.script(sequence(begin_refusal, gate.hold, finish))
    client = proxy.start_request("POST", origin, headers={"Content-Length": MIB}, body=b"some")
    response = client.response_head()
    client.half_close()
    assert stays(lambda: proxy.total()["leased"] == 1)
    gate.open()
    assert client.read_body(response).text == "too big"
    assert client.read_to_end() == b""


@both_protocols
def test_client_that_closes_on_a_refusal_frees_its_place(origin, proxy):
    origin.script(sequence(begin_refusal, Gate().hold))
    with proxy.start_request("POST", origin, headers={"Content-Length": MIB}) as client:
        client.read_until(b"\r\n\r\ntoo")
    proxy.wait_for(leased=0)


@both_protocols
def test_rest_of_a_refused_upload_is_never_read_as_a_request(origin, proxy):
    origin.script(sequence(refuse_early, lambda exchange: exchange.read_body()))
    rest = f"DELETE {origin.url} HTTP/1.1\r\nHost: {origin.authority}\r\n\r\n"
    client = proxy.connect().send_request("POST", origin, {"Content-Length": len(rest)})
    assert client.response().status == 413
    client.send(rest).half_close()
    assert client.read_to_end() == b""
    assert [request.method for request in origin.requests] == ["POST"]


@both_protocols
@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("length", [100, None], ids=["sized", "unsized"])
def test_client_can_tell_that_a_body_was_cut_short(origin, proxy, version, length):
    gate = Gate()

    def begin(exchange):
        exchange.send_head(200, {} if length is None else {"Content-Length": length})
        exchange.send_body(b"half")

    origin.script(sequence(begin, gate, lambda exchange: exchange.hang_up()))
    client = proxy.connect().send_request("GET", origin, version=version)
    response = client.response_head()
    gate.open()
    with pytest.raises(Truncated):
        client.read_body(response)
    assert len(origin.requests) == 1


@both_protocols
@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_body_cut_short_at_once_is_no_success(origin, proxy, version):
    origin.script(truncate(length=100), truncate())
    for _ in range(2):
        assert proxy.outcome("GET", origin, version=version) == "truncated"


@both_protocols
def test_upload_cut_short_is_never_completed_for_the_origin(origin, proxy):
    client = proxy.connect().send_request("POST", origin, CHUNKED, chunk("pay 10"))
    wait_until(lambda: origin.requests and origin.requests[0].body == b"pay 10")
    client.close()
    proxy.settle()
    assert proxy.get(origin).status == 200
    assert not origin.requests[0].complete


@both_protocols
def test_slow_reader_holds_back_the_origin(origin, keepwarm):
    proxy = keepwarm(env=NO_QUARANTINE)
    flood = Flood(48 * MIB)
    origin.script(respond(), flood)
    proxy.get(origin)
    before = proxy.resident_bytes()

    client = proxy.connect().send_request("GET", origin)
    assert flood.wait_until_blocked() < flood.size / 2
    assert proxy.resident_bytes() - before < 4 * MIB
    assert sum(map(len, client.body_pieces(client.response_head()))) == flood.size


@pytest.mark.parametrize("protocol", ["2"])
def test_app_that_does_not_read_widens_no_window_on_a_long_link(origin, keepwarm, cleanup):
    link = cleanup.enter_context(contextlib.closing(Relay(origin.port, 0.05)))
    proxy, flood = keepwarm(), Flood(48 * MIB)
    origin.script(flood)
    client = proxy.start_request("GET", f"http://{link.authority}/")
    assert flood.wait_until_blocked() < 2 * MIB
    client.reset()


@both_protocols
def test_slow_origin_holds_back_the_upload(origin, keepwarm):
    proxy = keepwarm(env=NO_QUARANTINE)
    gate, flood = Gate(), Flood(48 * MIB)

    def count(exchange):
        gate.hold(exchange)
        size = sum(map(len, exchange.body_pieces()))
        respond(body=b"%d" % size)(exchange)

    origin.script(respond(), count)
    proxy.get(origin)
    before = proxy.resident_bytes()

    response = in_background(upload, proxy.connect(), origin, flood)
    assert flood.wait_until_blocked() < flood.size / 2
    assert proxy.resident_bytes() - before < 4 * MIB
    gate.open()
    assert response.result(PATIENCE).text == str(flood.size)


def test_length_beyond_32_bits_is_kept(origin, proxy):
    origin.script(lambda exchange: exchange.send_head(200, {"Content-Length": 5 << 32}))
    client = proxy.connect().send_request("PUT", origin, {"Content-Length": 3 << 32}, "start")
    assert client.response_head().header("Content-Length") == str(5 << 32)
    assert origin.requests[0].header("Content-Length") == str(3 << 32)


def test_origin_with_nagle_on_is_not_left_waiting_for_an_ack(origin, proxy):
    """Nagle holds the body until the head is acknowledged, which Linux delays by 40 ms."""
    def head_then_body(exchange):
        exchange.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)
        respond()(exchange)

    def timed_request():
        start = time.monotonic()
        client.get(origin)
        return time.monotonic() - start

    origin.default = head_then_body
    client = proxy.connect()
    # A delayed ACK slows nearly every request; a busy machine slows only some.
    assert statistics.quantiles([timed_request() for _ in range(40)])[0] < 0.035


def test_slow_origin_holds_back_a_client_that_has_half_closed(origin, keepwarm):
    proxy = keepwarm(env=NO_QUARANTINE)
    proxy.get(origin)
    before, resident = proxy.resident_bytes(), []

    def sip(exchange):
        for _ in exchange.body_pieces():
            resident.append(proxy.resident_bytes())
            exchange.origin.ending.wait(0.01)
        respond()(exchange)

    origin.script(sip)
    client = proxy.start_request("POST", origin, body=bytes(40 * MIB))
    client.half_close()
    assert client.response().status == 200
    assert max(resident) - before < 2 * MIB
