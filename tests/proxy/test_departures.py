"""Clients that leave early, and clients that only seem to."""

import pytest

from support import (Gate, all_protocols, both_protocols, echo, format_request, respond,
                     respond_chunked, sequence, stall, stays, wait_until)
from support.flow import MIB, Flood

either_way = pytest.mark.parametrize("leave", ["close", "reset"])


@pytest.fixture
def blocked(make_origin, keepwarm):
    """blocked() gives an origin, a daemon whose one connection to it is held, and the gate."""
    def start(**settings):
        origin, gate = make_origin(max_streams=1), Gate()
        origin.script(gate.then(respond()))
        proxy = keepwarm({"defaults": {"max_per_route": 1, **settings}})
        proxy.start_request("GET", origin.url + "holder")
        gate.wait_for()
        return origin, proxy, gate
    return start


def targets(origin):
    return [request.target for request in origin.requests]


@all_protocols
@either_way
def test_get_abandoned_in_the_queue_is_never_sent(blocked, leave):
    origin, proxy, gate = blocked()
    client = proxy.start_request("GET", origin.url + "abandoned")
    proxy.wait_for(pending=1)
    client.give_up(leave)
    proxy.wait_for(pending=0)
    gate.open()
    assert proxy.get(origin.url + "next").status == 200
    assert (targets(origin), origin.opened) == (["/holder", "/next"], 1)


def test_reset_that_comes_with_the_request_is_noticed(blocked, make_origin):
    origin, proxy, gate = blocked(lease_timeout="1h")
    client = proxy.connect()
    client.get(make_origin())
    with proxy.paused():
        client.send_request("GET", origin).give_up("reset")
    proxy.wait_for(requests=3, pending=0)
    gate.open()


@either_way
def test_client_that_leaves_during_the_dial_frees_its_place(keepwarm, black_hole, leave):
    proxy = keepwarm({"defaults": {"connect_timeout": "1h"}})
    client = proxy.start_request("GET", black_hole)
    proxy.wait_for(leased=1)
    client.give_up(leave)
    proxy.wait_for(leased=0, pending=0)


@both_protocols
@either_way
def test_client_that_leaves_before_the_response_frees_its_place(origin, proxy, leave):
    origin.script(stall())
    client = proxy.start_request("GET", origin)
    wait_until(lambda: origin.requests)
    getattr(client, leave)()
    proxy.wait_for(leased=0)


@all_protocols
def test_response_to_a_client_that_left_reaches_nobody_else(blocked):
    origin, proxy, gate = blocked()
    origin.default = echo()
    proxy.close_clients()
    waiter = proxy.start_request("POST", origin, body=b"mine")
    gate.open()
    assert waiter.response().text == "mine"


def test_short_remainder_is_read_to_save_the_connection(origin, proxy):
    gate = Gate()
    origin.script(respond_chunked(b"a" * 1000, gate, b"b" * 1000, headers={"Content-Length": 2000}))
    client = proxy.start_request("GET", origin)
    client.response_head()
    client.reset()
    assert proxy.closed(origin) == {}  # by the time it answers this, it has seen the reset
    gate.open()
    proxy.wait_for(leased=0)
    assert proxy.get(origin).text == "ok"
    assert origin.opened == 1


def test_long_remainder_is_not_read(origin, proxy):
    flood = Flood(1024 * MIB)
    origin.script(flood)
    with proxy.start_request("GET", origin) as client:
        client.response_head()
    wait_until(lambda: origin.open_now == 0)
    assert flood.sent < 64 * MIB
    assert proxy.closed(origin) == {"client_aborted": 1}


@both_protocols
@either_way
def test_quiet_stream_ends_when_its_client_leaves(origin, proxy, leave):
    def begin(exchange):
        exchange.send_head(200, {"Content-Type": "text/event-stream"})

    origin.script(sequence(begin, stall()))
    client = proxy.start_request("GET", origin)
    client.response_head()
    getattr(client, leave)()
    proxy.wait_for(leased=0)


@both_protocols
def test_post_is_sent_though_its_client_closes_at_once(origin, proxy):
    body = bytes(range(256)) * 200
    for _ in range(5):
        proxy.start_request("POST", origin, body=body).close()
    wait_until(lambda: sum(request.complete for request in origin.requests) == 5)
    proxy.settle()
    assert [request.body for request in origin.requests] == [body] * 5


@both_protocols
def test_fire_and_forget_post_keeps_its_place_in_the_queue(blocked):
    origin, proxy, gate = blocked()
    proxy.start_request("POST", origin.url + "event", body=b"paid").close()
    proxy.wait_for(pending=1)
    assert stays(lambda: proxy.total()["pending"] == 1)
    gate.open()
    wait_until(lambda: origin.requests[-1].body == b"paid")
    assert targets(origin) == ["/holder", "/event"]


@both_protocols
@pytest.mark.parametrize("headers", [{}, {"Expect": "100-continue"}], ids=["plain", "expect"])
def test_fire_and_forget_post_may_be_larger_than_the_buffers(origin, proxy, headers):
    def go_ahead(exchange):
        if headers:
            exchange.send_head(100)

    origin.script(sequence(go_ahead, respond()))
    with proxy.paused():
        proxy.start_request("POST", origin, headers=headers, body=bytes(90_000)).close()
    wait_until(lambda: origin.requests and origin.requests[0].complete)
    assert len(origin.requests[0].body) == 90_000


def test_fire_and_forget_post_waits_no_longer_than_the_lease_timeout(blocked):
    origin, proxy, gate = blocked(lease_timeout="500ms")
    proxy.start_request("POST", origin, body=b"paid").close()
    proxy.wait_for(requests=2, pending=0)
    gate.open()
    proxy.settle()
    assert targets(origin) == ["/holder"]


@both_protocols
def test_fire_and_forget_post_larger_than_the_buffers_keeps_its_place(blocked):
    origin, proxy, gate = blocked()
    proxy.start_request("POST", origin, body=bytes(100_000)).close()
    proxy.wait_for(pending=1)
    assert stays(lambda: proxy.total()["pending"] == 1)
    gate.open()
    wait_until(lambda: len(origin.requests[-1].body) == 100_000)


@either_way
@pytest.mark.parametrize("sent", [4, 100_000])
def test_unfinished_post_is_dropped_from_the_queue(blocked, leave, sent):
    origin, proxy, gate = blocked()
    client = proxy.start_request("POST", origin, headers={"Content-Length": MIB}, body=bytes(sent))
    proxy.wait_for(pending=1)
    getattr(client, leave)()
    proxy.wait_for(pending=0)
    gate.open()
    proxy.settle()
    assert targets(origin) == ["/holder"]


@both_protocols
def test_client_that_leaves_while_the_origin_holds_up_its_upload_frees_its_place(origin, proxy):
    origin.script(Gate().hold)
    flood = Flood(1024 * MIB)
    client = proxy.start_request("POST", origin, headers={"Content-Length": flood.size})
    client.sock.settimeout(0.3)
    with pytest.raises(TimeoutError):
        flood.pour(client.send)
    client.reset()
    proxy.wait_for(leased=0)


@both_protocols
@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_half_closed_client_gets_its_whole_response(origin, proxy, method, version):
    before_head, in_body = Gate(), Gate()
    origin.script(before_head.then(respond_chunked(b"begun", in_body, bytes(MIB), status=201)))
    client = proxy.start_request(method, origin, body=b"", version=version)
    client.half_close()
    for gate in (before_head, in_body):
        gate.wait_for()
        assert stays(lambda: proxy.total()["leased"] == 1, seconds=0.05)
        gate.open()
    response = client.response()
    assert (response.status, response.body) == (201, b"begun" + bytes(MIB))
    assert client.read_to_end() == b""


def test_half_closed_client_keeps_its_place_in_the_queue(blocked):
    origin, proxy, gate = blocked()
    client = proxy.start_request("GET", origin)
    client.half_close()
    proxy.wait_for(pending=1)
    assert stays(lambda: proxy.total()["pending"] == 1)
    gate.open()
    assert client.response().text == "ok"


def test_half_closed_client_gets_a_well_formed_error(origin, keepwarm):
    origin.script(stall())
    client = keepwarm({"defaults": {"response_timeout": "200ms"}}).start_request("GET", origin)
    client.half_close()
    assert client.response().status == 504


def test_half_closed_client_gets_every_pipelined_response(origin, proxy):
    origin.default = echo()
    client = proxy.connect().send(b"".join(format_request("PUT", origin, body=n) for n in "123"))
    client.half_close()
    assert [client.response().text for _ in range(3)] == ["1", "2", "3"]


def test_unix_socket_tells_half_closed_from_gone(origin, keepwarm, tmp_path):
    gate = Gate()
    origin.default = gate.then(respond())
    proxy = keepwarm({"listen": f"unix:{tmp_path}/s"})
    staying, leaving = (proxy.connect(tmp_path / "s").send_request("GET", origin) for _ in range(2))
    gate.wait_for(2)
    staying.half_close()
    leaving.close()
    proxy.wait_for(leased=1)
    gate.open()
    assert staying.response().text == "ok"
