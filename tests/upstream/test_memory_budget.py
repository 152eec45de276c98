"""limits.max_buffered: apps that stall hold no more than it allows, and shut out nobody else."""

import time

import pytest

from support import Gate, both_protocols, echo, respond, respond_chunked, wait_until
from support.flow import MIB, Flood

BUDGET = 4 * MIB


@pytest.fixture
def proxy(keepwarm, tmp_path):
    """Also on a unix socket, whose buffer is small, so that stalled apps soon hold data back."""
    return keepwarm({"listen": ["127.0.0.1:${PORT}", f"unix:{tmp_path}/s"],
                     "limits": {"max_buffered": "4MiB"}})


def buffered(proxy):
    return proxy.stats()["buffered_bytes"]


def come_to_rest(proxy):
    proxy.close_clients()
    wait_until(lambda: buffered(proxy) == 0)


@both_protocols
def test_apps_that_do_not_read(origin, proxy, tmp_path):
    def flood(exchange):
        exchange.send_head(200)  # with no length, so that it can't go through a pipe
        while True:
            exchange.send_body(bytes(1 << 16))

    origin.script(*[flood] * 60, Flood(MIB))
    stalled = [proxy.connect(tmp_path / "s").send_request("GET", origin) for _ in range(60)]
    wait_until(lambda: len(origin.requests) == 60 and all(each.has_input() for each in stalled))
    assert len(proxy.get(origin).body) == MIB
    assert MIB // 4 < buffered(proxy) <= BUDGET
    come_to_rest(proxy)


@pytest.mark.parametrize("protocol", ["2"])
def test_many_quiet_streams_leave_memory_for_others(make_origin, proxy):
    origin, gate = make_origin(max_streams=1000), Gate()
    origin.script(*[respond_chunked(b"event", gate)] * 150)
    for count in range(1, 151):
        proxy.start_request("GET", origin)
        gate.wait_for(count)
    assert buffered(proxy) < BUDGET // 2


def test_partial_heads(origin, proxy):
    start = f"GET {origin.url} HTTP/1.1\r\nHost: x\r\nX-Long: ".encode() + b"x" * 60_000
    clients = [proxy.connect().send(start) for _ in range(100)]
    wait_until(lambda: sum(client.has_input() for client in clients) >= 100 - BUDGET // 60_000)
    assert buffered(proxy) <= BUDGET
    assert proxy.get(origin, headers={"Cookie": "x" * 8000}).status == 200

    ends = [client.send(b"\r\n\r\n").response() for client in clients]
    assert {response.status for response in ends} == {200, 503}
    assert all("max_buffered" in each.text for each in ends if each.status == 503)
    come_to_rest(proxy)


@both_protocols
def test_held_uploads(make_origin, origin, keepwarm):
    proxy = keepwarm({"limits": {"max_buffered": "4MiB"},
                      "defaults": {"max_per_route": 1, "max_requests": 1}})
    gate = Gate()
    origin.script(gate.then(respond()))
    origin.default = echo()
    proxy.start_request("GET", origin)
    gate.wait_for()
    body = bytes(range(250)) * 240
    clients = [proxy.start_request("POST", origin, body=body) for _ in range(100)]
    proxy.wait_for(pending=100)
    assert buffered(proxy) <= BUDGET
    assert proxy.post(make_origin(), body).status == 200
    gate.open()
    assert all(client.response().body == body for client in clients)
    come_to_rest(proxy)


def test_new_requests_are_refused_once_it_is_spent(origin, keepwarm):
    proxy = keepwarm({"limits": {"max_buffered": "1MiB"}, "defaults": {"max_per_route": 1}})
    gate = Gate()
    origin.script(gate.then(respond()))
    clients = [proxy.start_request("GET", origin, headers={"X-Long": "x" * 3900})
               for _ in range(200)]
    wait_until(clients[-1].has_input)
    response = clients[-1].response()
    assert (response.status, "limits.max_buffered" in response.text) == (503, True)
    gate.open()
    proxy.settle()
    assert proxy.get(origin).status == 200


def test_heads_for_a_frozen_http_2_origin_go_with_their_apps(make_origin, keepwarm):
    origin = make_origin(protocol="2", max_streams=1000)
    proxy = keepwarm({"defaults": {"http_version": 2, "validate_after_inactivity": "off"}})
    proxy.get(origin)
    session = origin.connections[0].http2
    with session.changed:  # which keeps the origin from reading
        for number in range(150):
            client = proxy.start_request("GET", origin, headers={"X-Long": "\x80" * 60_000})
            wait_until(lambda: proxy.total()["requests"] == number + 2)
            client.reset()
        proxy.wait_for(streams=0)
        assert buffered(proxy) <= MIB // 2
    wait_until(lambda: buffered(proxy) == 0)
    assert proxy.get(origin).status == 200
    assert len(origin.requests) < 120  # the others were never given to nghttp2


def fill_half(proxy, origin):
    """For a budget of 1 MiB. The copy of each head takes 64 KiB until its response comes."""
    gate = Gate()
    origin.script(*[gate.then(respond())] * 9)
    for count in range(1, 10):
        proxy.start_request("GET", origin, headers={"X-Long": "x" * 40_000})
        gate.wait_for(count)
        if buffered(proxy) >= MIB // 2:
            return


def test_a_small_window_that_the_app_keeps_shut_is_not_a_silent_upstream(make_origin, keepwarm,
                                                                         tmp_path):
    origin = make_origin(protocol="2")
    origin.script(respond(body=bytes(MIB)))
    proxy = keepwarm({
        "listen": ["127.0.0.1:${PORT}", f"unix:{tmp_path}/s"], "limits": {"max_buffered": "1MiB"},
        "upstreams": [{"match": origin.authority, "http_version": 2, "response_timeout": "1s"}]})
    fill_half(proxy, make_origin())
    client = proxy.connect(tmp_path / "s").send_request("GET", origin)
    wait_until(client.has_input)
    time.sleep(1.5)
    assert len(client.response().body) == MIB


def test_a_body_that_there_is_no_room_to_keep_avoids_the_idle_race(origin, make_origin, keepwarm):
    proxy = keepwarm({"limits": {"max_buffered": "1MiB"}, "defaults": {"retry": "idempotent"}})
    fill_half(proxy, make_origin())
    proxy.get(origin)
    time.sleep(0.8)
    assert proxy.request("PUT", origin, body=bytes(20_000)).status == 200
    assert origin.opened == 2
